// Tells the user what is wrong, and what an action did.

import { fill, html, part } from "./dom.js";

const TOAST_MS = 6_000;
let timer = 0;

/** @param {string} problem Stays up, over dimmed figures, until "" clears it. */
export function warn(problem) {
  fill(part("banner", HTMLElement), problem);
  part("view", HTMLElement).classList.toggle("stale", problem !== "");
}

/** @param {string} outcome */
export function announce(outcome) {
  const toast = part("toast", HTMLElement);
  toast.textContent = outcome;
  clearTimeout(timer);
  timer = setTimeout(() => toast.replaceChildren(), TOAST_MS);
}

/** @param {import("./types.js").Alarm[]} alarms */
export function showAlarms(alarms) {
  const lines = alarms.map(({ reason }) =>
    html("p", {}, html("strong", {}, "Alarm: "), `${reason}.`),
  );
  fill(part("alarms", HTMLElement), ...lines);
}
