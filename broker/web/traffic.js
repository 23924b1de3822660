// Charts the rates and the depth of a queue, or of the whole broker.

import { row } from "./cards.js";
import { chart } from "./chart.js";
import { html } from "./dom.js";
import { count, rate } from "./format.js";
import { levels, rates, spanChooser, untilNow } from "./history.js";

/** @import { Depth, Stats } from "./types.js" */

/** @type {[label: string, field: keyof Stats][]} */
export const RATES = [
  ["Published", "publish_details"],
  ["Delivered", "deliver_get_details"],
  ["Acked", "ack_details"],
  ["Redelivered", "redeliver_details"],
];

/**
 * @param {Stats | undefined} stats
 * @param {keyof Stats} field
 */
export function rateOf(stats, field) {
  return stats?.[field]?.rate ?? 0;
}

/**
 * A column with one of the {@link RATES}.
 * @param {number} index
 * @returns {import("./table.js").Column<{message_stats?: Stats}>}
 */
export function rateColumn(index) {
  const [label, field] = RATES[index];
  const sort = `message_stats.${field}.rate`;
  return {
    label,
    sort,
    numeric: true,
    minor: true,
    cell: (item) => rate(rateOf(item.message_stats, field)),
  };
}

const DEPTHS = /** @type {const} */ ([
  "messages_ready",
  "messages_unacknowledged",
  "messages_delayed",
]);

export function traffic() {
  const spans = spanChooser();
  const flow = chart({ title: "Rates", series: RATES.map(([label]) => label), format: rate });
  const depth = chart({ title: "Depth", series: ["Ready", "Unacked", "Delayed"], format: count });
  return {
    element: html("div", {}, spans.element, row(flow.element, depth.element)),
    /**
     * @param {Stats | undefined} stats
     * @param {Depth} totals
     */
    show(stats, totals) {
      spans.follow();
      const past = rates(RATES.map(([, field]) => stats?.[field]));
      flow.show(
        untilNow(
          past,
          RATES.map(([, field]) => rateOf(stats, field)),
        ),
      );
      const depths = levels(DEPTHS.map((field) => totals[`${field}_details`]));
      depth.show(
        untilNow(
          depths,
          DEPTHS.map((field) => totals[field]),
        ),
      );
    },
  };
}
