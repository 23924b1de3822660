// Draws a line chart.

import { card } from "./cards.js";
import { assign, fill, html, svg } from "./dom.js";
import { compact, duration } from "./format.js";

/** @import { Format } from "./format.js" */
/** @import { Sample } from "./history.js" */
/** @typedef {[x: number, y: number]} Point */

const MINUTE_MS = 60_000;
/** The time axis widens through these as samples gather. */
const SPANS_MS = [1, 2, 5, 10, 30, 60].map((minutes) => minutes * MINUTE_MS);
const LONGEST_MS = Math.max(...SPANS_MS);
/** The drawing's own width and height; CSS stretches it. */
const SIZE = 1000;

/**
 * A top for the axis whose half is a round number too.
 * @param {number} peak
 * @param {boolean} binary Whether it should be round in KiB, MiB and so on.
 */
function ceiling(peak, binary) {
  if (peak <= 2) return 2;
  if (binary) return 2 ** Math.ceil(Math.log2(peak));
  const unit = 10 ** Math.floor(Math.log10(peak));
  const steps = unit > 1 ? [1, 1.2, 1.6, 2, 3, 4, 6, 8] : [4, 6, 8];
  return unit * (steps.find((step) => step * unit >= peak) ?? 10);
}

/**
 * @param {Point[]} points
 * @param {number} series
 */
function trace(points, series) {
  const [first, last] = [points[0], points[points.length - 1]];
  // The empty last stroke makes a dot of a lone sample.
  const line = `M${points.join("L")}h0`;
  return [
    svg("path", { class: `area series-${series}`, d: `${line}V${SIZE}H${first[0]}Z` }),
    svg("path", { class: `line series-${series}`, d: line }),
    svg("path", { class: `line tip series-${series}`, d: `M${last}h0` }),
  ];
}

/**
 * @param {object} options
 * @param {string} options.title
 * @param {string[]} options.series
 * @param {Format} options.format
 * @param {boolean} [options.binary] Whether the values are bytes.
 */
export function chart({ title, series, format, binary = false }) {
  const readings = series.map(() => html("dd", {}, format(undefined)));
  const keys = series.map((name, i) =>
    html("div", {}, html("dt", { class: `series-${i}` }, name), readings[i]),
  );
  const lines = svg("g", {});
  const cursor = svg("path", { class: "cursor" });
  const plot = svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" });
  const grid = [0, SIZE / 2, SIZE].map((y) => `M0,${y}H${SIZE}`).join("");
  plot.append(svg("path", { class: "grid", d: grid }), lines, cursor);
  const yAxis = html("div", { class: "y-axis" });
  const xAxis = html("div", { class: "x-axis" });

  /** @type {Sample[]} */
  let samples = [];
  /** @type {number | undefined} */
  let pointerX;

  function draw() {
    const latest = samples.at(-1);
    if (!latest) return;
    const span = SPANS_MS.find((ms) => ms >= latest.time - samples[0].time) ?? LONGEST_MS;
    const top = ceiling(Math.max(...samples.flatMap((sample) => sample.values)), binary);
    const x = (/** @type {Sample} */ { time }) => SIZE * (1 - (latest.time - time) / span);
    const y = (/** @type {number} */ value) => SIZE * (1 - value / top);

    const traces = series.map((_, i) =>
      trace(
        samples.map((sample) => [x(sample), y(sample.values[i])]),
        i,
      ),
    );
    // The first series matters most, so it is drawn last.
    lines.replaceChildren(...traces.reverse().flat());
    label(yAxis, [top, top / 2, 0].map(binary ? format : compact));
    label(xAxis, [`${duration(span)} ago`, `${duration(span / 2)} ago`, "now"]);

    const distance = (/** @type {Sample} */ sample) => Math.abs(x(sample) - (pointerX ?? SIZE));
    const shown = samples.reduce((a, b) => (distance(a) < distance(b) ? a : b));
    assign(cursor, { d: pointerX === undefined ? "" : `M${x(shown)},0V${SIZE}` });
    readings.forEach((reading, i) => fill(reading, format(shown.values[i])));
  }

  plot.addEventListener("pointermove", (event) => {
    const box = plot.getBoundingClientRect();
    pointerX = (SIZE * (event.clientX - box.left)) / box.width;
    draw();
  });
  plot.addEventListener("pointerleave", () => {
    pointerX = undefined;
    draw();
  });

  return {
    element: card(
      title,
      html("dl", { class: "legend" }, ...keys),
      html("div", { class: "chart", "aria-hidden": "true" }, yAxis, plot, xAxis),
    ),
    /** @param {Sample[]} all The oldest first, each with a value for each series. */
    show(all) {
      samples = all;
      draw();
    },
  };
}

/**
 * @param {HTMLElement} axis
 * @param {string[]} ticks
 */
function label(axis, ticks) {
  fill(axis, ...ticks.map((tick) => html("span", {}, tick)));
}
