// Shows the whole broker at a glance.

import { read } from "../api.js";
import { card, figures, row } from "../cards.js";
import { count, duration } from "../format.js";
import { historyQuery } from "../history.js";
import { table } from "../table.js";
import { placedLink } from "../topology.js";
import { traffic } from "../traffic.js";
import { accountTable, outflow } from "../why.js";
import { DEPTH_COLUMNS } from "./queues.js";

/** @import { Overview, Page, Queue, View } from "../types.js" */

const DEEPEST = "queues?page=1&page_size=5&sort=messages&sort_reverse=true";

/** @returns {View} */
export function overview() {
  const tiles = figures("tiles");
  const charts = traffic();
  const facts = figures("facts");
  const deepest = table(
    "Queues",
    [{ label: "Name", cell: (q) => placedLink("queue", q, "") }, ...DEPTH_COLUMNS],
    (q) => [q.vhost, q.name],
  );
  const account = accountTable();
  return {
    title: "Overview",
    content: [
      tiles.element,
      charts.element,
      row(
        card("Deepest queues", deepest.element),
        card("What became of the messages", account.element),
      ),
      card("Broker", facts.element),
    ],
    async refresh(cancel) {
      /** @type {[Overview, Page<Queue>]} */
      const [broker, { items }] = await Promise.all([
        read(`overview?${historyQuery("lengths", "msg_rates")}`, cancel),
        read(DEEPEST, cancel),
      ]);
      const totals = broker.object_totals;
      tiles.show({
        Messages: count(
          broker.queue_totals.messages +
            broker.queue_totals.messages_delayed +
            broker.exchange_totals.messages_delayed,
        ),
        Queues: count(totals.queues),
        Consumers: count(totals.consumers),
        Exchanges: count(totals.exchanges),
        Connections: count(totals.connections),
        Channels: count(totals.channels),
      });
      charts.show(broker.message_stats, broker.queue_totals);
      const { drop_unroutable: dropped, return_unroutable: returned } = broker.message_stats;
      account.show([
        ...outflow(broker.account),
        ["Unroutable: dropped", dropped],
        ["Unroutable: returned", returned],
      ]);
      deepest.show(items);
      const listeners = (broker.listeners ?? []).map(
        ({ protocol, ip_address: ip, port }) =>
          `${protocol} on ${ip.includes(":") ? `[${ip}]` : ip}:${port}`,
      );
      facts.show({
        Version: `${broker.product_name} ${broker.product_version}`,
        Uptime: duration(broker.uptime),
        Listeners: listeners.join("\n") || "–",
      });
    },
  };
}
