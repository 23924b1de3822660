// Shows one exchange and where it routes, and publishes to it.

import { path, read } from "../api.js";
import { card, figures } from "../cards.js";
import { html } from "../dom.js";
import { fields } from "../format.js";
import { publishButton } from "../publish.js";
import { bindingsTable, displayName, flags, link } from "../topology.js";

/** @import { Binding, Declared, Named, View } from "../types.js" */

/**
 * @param {Named} which
 * @returns {View}
 */
export function exchange(which) {
  const { vhost, name } = which;
  const target = path`exchanges/${vhost}/${name}`;
  const facts = figures("facts");
  const bindings = bindingsTable(
    { label: "To", cell: (b) => link(b.destination_type, { vhost, name: b.destination }) },
    { label: "Kind", minor: true, cell: (b) => b.destination_type },
  );
  // Listing the default exchange's bindings would only list every queue.
  const implicit = html("p", {}, "Every queue is bound here, with its name as the routing key.");
  return {
    title: displayName(name),
    caption: `Exchange in ${vhost}`,
    actions: [publishButton(which)],
    content: [
      card("Settings", facts.element),
      card("Bindings", name ? bindings.element : implicit),
    ],
    async refresh(cancel) {
      /** @type {[Declared, Binding[]]} */
      const [found, bound] = await Promise.all([
        read(target, cancel),
        name ? read(`${target}/bindings/source`, cancel) : [],
      ]);
      facts.show({ Type: found.type, Features: flags(found), Arguments: fields(found.arguments) });
      bindings.show(bound);
    },
  };
}
