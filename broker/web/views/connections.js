// Lists the connections, and closes one.

import { change, path } from "../api.js";
import { badge } from "../cards.js";
import { confirmedButton } from "../dialog.js";
import { html } from "../dom.js";
import { count, duration } from "../format.js";
import { listing, VHOST_COLUMN } from "../listing.js";

/** @import { Connection } from "../types.js" */

/** @param {Connection} connection */
function identity({ name, client_properties: client }) {
  const known = [client?.connection_name, client?.product].filter((v) => typeof v === "string");
  return html("div", {}, name, html("small", {}, known.join(" · ")));
}

/** @param {Connection} connection */
function closeButton({ name }) {
  return confirmedButton({
    verb: "Close",
    kind: "connection",
    name,
    consequence: "Its unacknowledged messages return to their queues. The client may reconnect.",
    async act() {
      await change("DELETE", path`connections/${name}`);
      return `Closed ${name}`;
    },
  });
}

/** @type {import("../table.js").Column<Connection>[]} */
const COLUMNS = [
  { label: "Name", sort: "name", cell: identity },
  VHOST_COLUMN,
  { label: "User", sort: "user", minor: true, cell: (c) => c.user },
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
  {
    label: "Age",
    sort: "connected_at",
    numeric: true,
    minor: true,
    cell: (c) => duration(Date.now() - c.connected_at),
  },
  { label: "Action", numeric: true, cell: closeButton },
];

export function connections() {
  return listing(
    "Connections",
    (vhost) => (vhost ? path`vhosts/${vhost}/connections` : "connections"),
    COLUMNS,
  );
}
