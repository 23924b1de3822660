// Runs the virtual-host filter.

import { fill, html, part } from "./dom.js";
import { vhosts } from "./rights.js";
import { amended, scope } from "./route.js";

const select = part("vhost", HTMLSelectElement);
select.addEventListener("change", () =>
  location.assign(amended({ vhost: select.value, page: "" })),
);

export function refreshScope() {
  // The one in the address is listed even if it is gone, so that the filter can be seen and undone.
  const names = new Set(["", ...vhosts(), scope()]);
  fill(select, ...[...names].map((name) => html("option", { value: name }, name || "All")));
  if (select.value !== scope()) select.value = scope();
}
