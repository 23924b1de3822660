// Lists the queues, and adds one.

import { change, path } from "../api.js";
import { formButton } from "../dialog.js";
import { check, object, text, vhostChoice } from "../form.js";
import { count } from "../format.js";
import { listing, VHOST_COLUMN, within } from "../listing.js";
import { vhosts } from "../rights.js";
import { address } from "../route.js";
import { flags, placedLink } from "../topology.js";
import { rateColumn } from "../traffic.js";

/** @typedef {import("../table.js").Column<import("../types.js").Queue>} QueueColumn */

/**
 * @param {string} label
 * @param {"messages_ready" | "messages_unacknowledged" | "messages_delayed" | "consumers"} field
 * @returns {QueueColumn}
 */
function counter(label, field, minor = false) {
  return { label, sort: field, numeric: true, minor, cell: (queue) => count(queue[field]) };
}

export const DEPTH_COLUMNS = [
  counter("Ready", "messages_ready"),
  counter("Unacked", "messages_unacknowledged"),
  counter("Delayed", "messages_delayed"),
  counter("Consumers", "consumers", true),
];

/** @type {QueueColumn[]} */
const COLUMNS = [
  { label: "Name", sort: "name", cell: (queue) => placedLink("queue", queue) },
  VHOST_COLUMN,
  { label: "Features", minor: true, cell: flags },
  ...DEPTH_COLUMNS,
  ...[0, 1, 2].map(rateColumn),
];

export function queues() {
  const adder = formButton({
    label: "Add a queue",
    title: "Add a queue",
    verb: "Add",
    look: { class: "primary" },
    fields: () => ({
      name: text("Name", { required: true }),
      vhost: vhostChoice(vhosts("configure")),
      arguments: object("Arguments", '{"x-max-length": 1000}'),
      durable: check("Durable: it outlasts a restart", true),
      auto_delete: check("Delete it when its last consumer goes"),
    }),
    async submit({ vhost, name, ...settings }) {
      await change("PUT", path`queues/${vhost}/${name}`, settings);
      location.assign(address(["queues", vhost, name]));
    },
  });
  return listing("Queues", within("queues"), COLUMNS, {
    adder,
    mayAdd: () => vhosts("configure").length > 0,
  });
}
