// Lists the exchanges, and adds one.

import { change, path } from "../api.js";
import { formButton } from "../dialog.js";
import { check, choice, object, text, vhostChoice } from "../form.js";
import { count, rate } from "../format.js";
import { listing, VHOST_COLUMN, within } from "../listing.js";
import { vhosts } from "../rights.js";
import { address } from "../route.js";
import { flags, placedLink } from "../topology.js";

/** @import { Exchange } from "../types.js" */

/** @param {Exchange} exchange */
export function unroutable({ message_stats: stats }) {
  return count(stats.drop_unroutable + stats.return_unroutable);
}

/** @type {import("../table.js").Column<Exchange>[]} */
const COLUMNS = [
  { label: "Name", sort: "name", cell: (exchange) => placedLink("exchange", exchange) },
  VHOST_COLUMN,
  { label: "Type", sort: "type", cell: (exchange) => exchange.type },
  { label: "Features", minor: true, cell: flags },
  { label: "Policy", sort: "policy", minor: true, cell: (exchange) => exchange.policy ?? "–" },
  {
    label: "Published",
    sort: "message_stats.publish_in_details.rate",
    numeric: true,
    minor: true,
    cell: (exchange) => rate(exchange.message_stats.publish_in_details.rate),
  },
  { label: "Unroutable", sort: "message_stats.drop_unroutable", numeric: true, cell: unroutable },
  {
    label: "Delayed",
    sort: "messages_delayed",
    numeric: true,
    minor: true,
    cell: (exchange) => count(exchange.messages_delayed),
  },
];

export function exchanges() {
  const adder = formButton({
    label: "Add an exchange",
    title: "Add an exchange",
    verb: "Add",
    look: { class: "primary" },
    fields: () => ({
      name: text("Name", { required: true }),
      vhost: vhostChoice(vhosts("configure")),
      type: choice("Type", ["direct", "fanout", "topic", "headers", "x-consistent-hash"]),
      arguments: object("Arguments", '{"alternate-exchange": "rest"}'),
      delayed: check("Hold each message for its delay"),
      durable: check("Durable: it outlasts a restart", true),
      auto_delete: check("Delete it when its last binding goes"),
      internal: check("Internal: clients may not publish to it"),
    }),
    async submit({ vhost, name, delayed, ...settings }) {
      if (delayed)
        [settings.arguments["x-delayed-type"], settings.type] = [
          settings.type,
          "x-delayed-message",
        ];
      await change("PUT", path`exchanges/${vhost}/${name}`, settings);
      location.assign(address(["exchanges", vhost, name]));
    },
  });
  return listing("Exchanges", within("exchanges"), COLUMNS, {
    adder,
    mayAdd: () => vhosts("configure").length > 0,
  });
}
