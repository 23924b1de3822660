// Writes numbers, sizes and times as people read them. A missing figure is a dash.

import { stringifyField } from "./json.js";

/** @typedef {(value: number | null | undefined) => string} Format */

/**
 * @param {(value: number) => string} write
 * @returns {Format}
 */
function orDash(write) {
  return (value) => (typeof value === "number" && Number.isFinite(value) ? write(value) : "–");
}

/** @param {Intl.NumberFormatOptions} options */
function number(options) {
  return orDash(new Intl.NumberFormat("en", options).format);
}

export const count = number({ maximumFractionDigits: 0 });
export const compact = number({ notation: "compact", maximumSignificantDigits: 3 });
const tenths = number({ maximumFractionDigits: 1 });

/** @param {number} value */
const rounded = (value) => (value < 100 ? tenths(value) : count(value));

export const rate = orDash((value) => `${rounded(value)}/s`);
export const milliseconds = orDash((value) => `${compact(value)} ms`);

export const bytes = orDash((value) => {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${rounded(value / 1024 ** power)} ${units[power]}`;
});

export const byteRate = orDash((value) => `${bytes(value)}/s`);

/** Milliseconds, in their two largest units. */
export const duration = orDash((value) => {
  const s = Math.max(Math.floor(value / 1000), 0);
  const amounts = [s / 86_400, (s / 3600) % 24, (s / 60) % 60, s % 60].map(Math.floor);
  const parts = ["d", "h", "min", "s"].map((unit, i) =>
    amounts[i] ? `${amounts[i]} ${unit}` : "",
  );
  const first = parts.findIndex(Boolean);
  return first < 0
    ? "0 s"
    : parts
        .slice(first, first + 2)
        .join(" ")
        .trim();
});

/** A setting in milliseconds, which may be under a second. */
export const period = orDash((value) =>
  value < 60_000 && value % 1000 ? `${count(value)} ms` : duration(value),
);

/** A time in milliseconds since 1970, as the wait for it. */
export const until = orDash((value) =>
  value - Date.now() < 1000 ? "now" : `in ${duration(value - Date.now())}`,
);

/** Milliseconds that have passed. */
export const ago = orDash((value) => `${duration(value)} ago`);

export const instant = orDash(
  new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" }).format,
);

export const messages = orDash((value) => `${count(value)} message${value === 1 ? "" : "s"}`);

/**
 * @param {import("./types.js").Fields} table
 * @param {string} [omitted] A field to leave out.
 */
export function fields(table = {}, omitted) {
  const keys = Object.keys(table).filter((key) => key !== omitted);
  const lines = keys.map((key) => `${key}: ${stringifyField(table, key)}`);
  return lines.join("\n") || "–";
}
