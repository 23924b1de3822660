// Runs the virtual-host filter.

import { read } from "./api.js";
import { fill, html, part } from "./dom.js";
import { amended, scope } from "./route.js";

const select = part("vhost", HTMLSelectElement);
select.addEventListener("change", () =>
  location.assign(amended({ vhost: select.value, page: "" })),
);

/** @param {AbortSignal} cancel */
export async function refreshScope(cancel) {
  /** @type {{name: string}[]} */
  const vhosts = await read("vhosts", cancel);
  // The one in the address is listed even if it is gone, so that the filter can be seen and undone.
  const names = new Set(["", ...vhosts.map(({ name }) => name), scope()]);
  fill(select, ...[...names].map((name) => html("option", { value: name }, name || "All")));
  if (select.value !== scope()) select.value = scope();
}
