// Takes messages out of a queue for good, and shows them.

import { change } from "./api.js";
import { formButton, subject } from "./dialog.js";
import { html } from "./dom.js";
import { number } from "./form.js";
import { messages } from "./format.js";
import { messageColumns } from "./message.js";
import { table } from "./table.js";

/** @import { Message, Named } from "./types.js" */

/**
 * @param {Named} queue
 * @param {string} target The queue's path.
 * @param {() => void} ended
 */
export function takeButton({ vhost, name }, target, ended) {
  /** @type {import("./message.js").Row[]} */
  let taken = [];
  let rows = table("Taken messages", messageColumns(), (message) => [message.place]);
  return formButton({
    label: "Take",
    title: "Take messages",
    verb: "Take",
    look: { hidden: true },
    intro() {
      taken = [];
      rows = table("Taken messages", messageColumns(), (message) => [message.place]);
      rows.element.hidden = true;
      const warning =
        "They are acknowledged, and so leave the queue for good. Save those that you need before you close this.";
      return [subject(name, vhost), html("p", {}, warning), rows.element];
    },
    fields: () => ({ count: number("How many", { min: 1, max: 100, value: 1, required: true }) }),
    async submit({ count }) {
      /** @type {Message[]} */
      const more = await change("POST", `${target}/get`, { count, ackmode: "ack_requeue_false" });
      taken = [
        ...taken,
        ...more.map((one, i) => ({ ...one, place: taken.length + i + 1, cutAt: Infinity })),
      ];
      rows.show(taken.toReversed());
      rows.element.hidden = false;
      ended();
      return `Took ${messages(more.length)}.`;
    },
  });
}
