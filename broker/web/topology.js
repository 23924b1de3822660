// Shows what queues and exchanges share: their names as links, their flags, and their bindings.

import { badge } from "./cards.js";
import { html } from "./dom.js";
import { fields } from "./format.js";
import { address } from "./route.js";
import { table } from "./table.js";

/** @import { Column } from "./table.js" */
/** @import { Binding, Declared, Named } from "./types.js" */

/** @param {string} name Only the default exchange has none. */
export function displayName(name) {
  return name || "(default exchange)";
}

/**
 * @param {"queue" | "exchange"} kind
 * @param {Named} target
 */
export function link(kind, { vhost, name }) {
  return html("a", { href: address([`${kind}s`, vhost, name]) }, displayName(name));
}

/** @param {Declared} item */
export function flags(item) {
  const labels = [
    item.durable ? "durable" : "transient",
    item.exclusive && "exclusive",
    item.auto_delete && "auto-delete",
    item.internal && "internal",
  ];
  return html("span", { class: "badges" }, ...labels.map((label) => (label ? badge(label) : "")));
}

/** @param {Column<Binding>[]} otherEnd */
export function bindingsTable(...otherEnd) {
  return table(
    "Bindings",
    [
      ...otherEnd,
      { label: "Routing key", cell: (binding) => binding.routing_key },
      { label: "Arguments", cell: (binding) => fields(binding.arguments) },
    ],
    (binding) => Object.values(binding),
  );
}
