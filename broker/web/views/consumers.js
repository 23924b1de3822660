// Lists the consumers.

import { badge } from "../cards.js";
import { count, duration } from "../format.js";
import { listing, within } from "../listing.js";
import { client, placedLink } from "../topology.js";
import { rateColumn } from "../traffic.js";

/** @import { Consumer } from "../types.js" */

/** @type {import("../table.js").Column<Consumer>[]} */
export const CONSUMER_COLUMNS = [
  {
    label: "Connection",
    cell: ({ channel_details: channel, consumer_tag: tag }) =>
      client(channel.connection_name, [channel.client, channel.user, tag]),
  },
  {
    label: "State",
    minor: true,
    cell: ({ active }) => (active ? badge("active", "good") : badge("waiting")),
  },
  {
    label: "Acks",
    minor: true,
    cell: (consumer) => (consumer.ack_required ? "manual" : "automatic"),
  },
  {
    label: "Prefetch",
    numeric: true,
    minor: true,
    cell: ({ prefetch_count: limit }) => (limit ? count(limit) : "unlimited"),
  },
  {
    label: "Unacked",
    sort: "messages_unacknowledged",
    numeric: true,
    cell: (consumer) => count(consumer.messages_unacknowledged),
  },
  {
    label: "Oldest",
    sort: "oldest_unacknowledged_ms",
    numeric: true,
    cell: (consumer) => duration(consumer.oldest_unacknowledged_ms),
  },
  rateColumn(1),
  rateColumn(2),
];

/** @param {Consumer} consumer */
export const identify = (consumer) => [consumer.consumer_tag, consumer.channel_details.name];

export function consumers() {
  const columns = [
    {
      label: "Queue",
      sort: "queue.name",
      cell: (/** @type {Consumer} */ { queue }) => placedLink("queue", queue, ""),
    },
    ...CONSUMER_COLUMNS,
  ];
  return listing("Consumers", within("consumers"), columns, { identify });
}
