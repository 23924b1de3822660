// Lists the connections and their channels, and closes a connection.

import { change, path } from "../api.js";
import { badge } from "../cards.js";
import { confirmedButton } from "../dialog.js";
import { html } from "../dom.js";
import { count, duration } from "../format.js";
import { listing, VHOST_COLUMN, within } from "../listing.js";
import { isA, isSelf } from "../rights.js";
import { remarks } from "../topology.js";
import { rateColumn } from "../traffic.js";

/** @import { Channel, Connection } from "../types.js" */

/** @param {Connection} connection */
function identity({ name, user, client_properties: client }) {
  return html("div", {}, name, remarks([client?.connection_name, client?.product, user]));
}

/** @param {Connection} connection */
function closeButton({ name, user }) {
  if (!isA("administrator") && !isSelf(user)) return "";
  return confirmedButton({
    verb: "Close",
    kind: "connection",
    name,
    consequence: () =>
      "Its unacknowledged messages return to their queues. The client may reconnect.",
    async act() {
      await change("DELETE", path`connections/${name}`);
      return `Closed ${name}`;
    },
  });
}

/** @type {import("../table.js").Column<Connection>[]} */
const COLUMNS = [
  { label: "Name", sort: "name", cell: identity },
  { ...VHOST_COLUMN, cell: (c) => c.vhosts.join("\n") || "–" },
  {
    label: "Protocol",
    sort: "protocol",
    minor: true,
    cell: (c) => c.protocol + (c.ssl ? ", TLS" : ""),
  },
  {
    label: "State",
    sort: "state",
    cell: ({ state }) => badge(state, state === "running" ? "good" : "bad"),
  },
  {
    label: "Channels",
    sort: "channels",
    numeric: true,
    minor: true,
    cell: (c) => count(c.channels),
  },
  rateColumn(0),
  rateColumn(1),
  {
    label: "Age",
    inverse: true,
    sort: "connected_at",
    numeric: true,
    minor: true,
    cell: (c) => duration(Date.now() - c.connected_at),
  },
  { label: "Action", numeric: true, cell: closeButton },
];

/** @type {import("../table.js").Column<Channel>[]} */
const CHANNEL_COLUMNS = [
  {
    label: "Name",
    sort: "name",
    cell: (c) => html("div", {}, c.name, remarks([c.client, c.user])),
  },
  VHOST_COLUMN,
  {
    label: "Mode",
    minor: true,
    cell: (c) => (c.transactional ? "transactions" : c.confirm ? "confirms" : "–"),
  },
  {
    label: "Consumers",
    sort: "consumer_count",
    numeric: true,
    minor: true,
    cell: (c) => count(c.consumer_count),
  },
  {
    label: "Unacked",
    sort: "messages_unacknowledged",
    numeric: true,
    cell: (c) => count(c.messages_unacknowledged),
  },
  ...[0, 1, 2].map(rateColumn),
];

export function connections() {
  return listing("Connections", within("connections", true), COLUMNS, {
    identify: (c) => [c.name],
  });
}

export function channels() {
  return listing("Channels", within("channels", true), CHANNEL_COLUMNS);
}
