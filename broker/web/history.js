// Asks for the broker's history of some figures, and turns it into samples for a chart.

import { assign, button, html } from "./dom.js";
import { amended, current } from "./route.js";

/** @import { Details } from "./types.js" */
/** @typedef {{time: number, values: number[]}} Sample */

const showsHour = () => current().options.has("hour");
const stepSeconds = () => (showsHour() ? 20 : 5);

/** @param {("lengths" | "msg_rates" | "node_stats")[]} kinds */
export function historyQuery(...kinds) {
  // The present figures take the last step.
  const age = (showsHour() ? 3600 : 600) - stepSeconds();
  return kinds.map((kind) => `${kind}_age=${age}&${kind}_incr=${stepSeconds()}`).join("&");
}

/** The buttons that choose how far back the charts go. */
export function spanChooser() {
  const buttons = ["10 minutes", "1 hour"].map((label, i) =>
    button(label, () => location.replace(amended({ hour: i ? "1" : "" }))),
  );
  return {
    element: html("div", { class: "buttons spans" }, ...buttons),
    follow: () =>
      buttons.forEach((one, i) =>
        assign(one, { "aria-pressed": String(showsHour() === (i === 1)) }),
      ),
  };
}

/**
 * @param {(Details | undefined)[]} details One for each series.
 * @returns {Sample[]} The oldest first.
 */
export function levels(details) {
  const series = details.map((one) => one?.samples ?? []);
  return series[0]
    .map(({ timestamp }, i) => ({ time: timestamp, values: series.map((one) => one[i].sample) }))
    .reverse();
}

/**
 * The rates per second of totals.
 * @param {(Details | undefined)[]} details
 * @returns {Sample[]}
 */
export function rates(details) {
  const totals = levels(details);
  return totals.slice(1).map(({ time, values }, i) => ({
    time,
    values: values.map(
      (value, k) => (1000 * (value - totals[i].values[k])) / (time - totals[i].time),
    ),
  }));
}

/**
 * Ends samples with the present figures. The browser's clock may differ from the broker's.
 * @param {Sample[]} samples
 * @param {number[]} values
 */
export function untilNow(samples, values) {
  return [...samples, { time: (samples.at(-1)?.time ?? 0) + 1000 * stepSeconds(), values }];
}
