// Shows, adds and removes the bindings of a queue or an exchange.

import { change, path } from "./api.js";
import { confirmedButton, formButton, subject } from "./dialog.js";
import { choice, object, text } from "./form.js";
import { fields } from "./format.js";
import { announce } from "./notice.js";
import { table } from "./table.js";
import { link } from "./topology.js";

/** @import { Column } from "./table.js" */
/** @import { Binding, Named } from "./types.js" */

/** @type {Column<Binding>} */
export const FROM = {
  label: "From",
  cell: ({ vhost, source }) => link("exchange", { vhost, name: source }),
};

/** @type {Column<Binding>} */
export const TO = {
  label: "To",
  cell: (b) => link(b.destination_type, { vhost: b.vhost, name: b.destination }),
};

/** @type {Column<Binding>} */
export const KIND = { label: "Kind", minor: true, cell: (binding) => binding.destination_type };

/** @type {Column<Binding>[]} */
export const MATCH = [
  { label: "Routing key", cell: (binding) => binding.routing_key },
  { label: "Arguments", minor: true, cell: (binding) => fields(binding.arguments) },
];

/** @param {Binding} b */
export const identify = (b) => [
  b.vhost,
  b.source,
  b.destination_type,
  b.destination,
  b.properties_key,
];

/** @param {Pick<Binding, "vhost" | "source" | "destination"> & {destination_type: string}} ends */
function between({ vhost, source, destination_type: kind, destination }) {
  return path`bindings/${vhost}/e/${source}/${kind[0]}/${destination}`;
}

/** @param {Binding} binding */
function unbindButton(binding) {
  return confirmedButton({
    verb: "Remove",
    kind: "binding",
    name: `${binding.source} → ${binding.destination} (${binding.routing_key})`,
    vhost: binding.vhost,
    consequence: () => "Messages that only this binding matches will no longer arrive.",
    async act() {
      await change("DELETE", between(binding) + path`/${binding.properties_key}`);
      return "Removed the binding";
    },
  });
}

/**
 * @param {() => boolean} mayUnbind
 * @param {Column<Binding>[]} otherEnd
 */
export function bindingsTable(mayUnbind, ...otherEnd) {
  /** @type {Column<Binding>} */
  const action = {
    label: "Action",
    numeric: true,
    cell: (b) => (b.source && mayUnbind() ? unbindButton(b) : ""),
  };
  return table("Bindings", [...otherEnd, ...MATCH, action], identify);
}

/**
 * A queue is the destination of its new binding, and an exchange is the source.
 * @param {"queue" | "exchange"} kind
 * @param {Named} own
 */
export function bindButton(kind, { vhost, name }) {
  const isQueue = kind === "queue";
  return formButton({
    label: "Bind",
    title: "Add a binding",
    verb: "Bind",
    look: { hidden: true },
    intro: () => [subject(name, vhost)],
    fields() {
      const to = choice("To a", ["queue", "exchange"]);
      to.element.hidden = isQueue;
      return {
        to,
        other: text(isQueue ? "From the exchange" : "Named", { required: true }),
        routing_key: text("Routing key"),
        arguments: object("Arguments", '{"x-match": "any"}'),
      };
    },
    async submit({ to, other, ...match }) {
      const [source, destination] = isQueue ? [other, name] : [name, other];
      await change("POST", between({ vhost, source, destination_type: to, destination }), match);
      announce("Added the binding");
    },
  });
}
