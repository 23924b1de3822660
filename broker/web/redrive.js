// Moves a queue's messages back to where they died, or to another queue, in steps that can be stopped.

import { change } from "./api.js";
import { openDialog, subject } from "./dialog.js";
import { button, fill, html } from "./dom.js";
import { check, headers, number, text } from "./form.js";
import { count, messages } from "./format.js";
import { announce } from "./notice.js";

/** @import { Fields, Redriven } from "./types.js" */
/** @typedef {{to?: string, count?: number, headers: Fields, dry_run: boolean}} Order */

/** How long one request runs, and so how soon the bar moves and Stop takes effect. */
const STEP_MS = 200;

/**
 * Gives the running totals after each request.
 * @param {string} target
 * @param {Order} order
 * @returns {AsyncGenerator<Redriven>}
 */
async function* steps(target, order) {
  /** @type {Redriven} */
  let totals = { examined: 0, moved: 0, skipped: 0, left: 0, cursor: null };
  do {
    /** @type {Redriven} */
    const step = await change("POST", `${target}/redrive`, {
      ...order,
      count: order.count && order.count - totals.moved,
      cursor: totals.cursor,
      time_limit: STEP_MS,
    });
    yield (totals = {
      ...step,
      examined: totals.examined + step.examined,
      moved: totals.moved + step.moved,
      skipped: totals.skipped + step.skipped,
      full: (totals.full ?? 0) + (step.full ?? 0),
    });
  } while (totals.cursor);
}

/**
 * @param {Order} order
 * @param {Redriven} totals
 */
function fractionDone(order, { examined, moved, left, cursor }) {
  return cursor
    ? Math.max(examined / (examined + left || 1), moved / (order.count ?? Infinity))
    : 1;
}

/**
 * @param {Order} order
 * @param {Redriven} totals
 */
function summary(order, { examined, moved, skipped, full = 0 }) {
  const verb = order.dry_run ? "Would move" : "Moved";
  const lost = skipped - full;
  const stay =
    (lost ? ` Skipped ${count(lost)} whose origin is unknown or gone.` : "") +
    (full ? ` Skipped ${count(full)} whose target is full.` : "");
  return `${verb} ${messages(moved)} of ${count(examined)} examined.${stay}`;
}

/**
 * @param {import("./types.js").Named} queue
 * @param {string} target The queue's path.
 * @param {() => void} ended
 */
export function redriveButton({ vhost, name }, target, ended) {
  const open = () => {
    const to = text("To queue", { placeholder: "The queue that each one last died in" });
    const limit = number("At most", { min: 1, max: Number.MAX_SAFE_INTEGER, placeholder: "All" });
    const filter = headers("Only with these headers");
    const dryRun = check("Dry run: count, and move nothing");
    const bar = html("progress", { "aria-label": "Progress" });
    const tally = html("p");
    let stopped = false;
    const stop = button("Stop", () => (stopped = true));
    const progress = html("div", { class: "progress", hidden: true }, bar, stop, tally);

    openDialog({
      title: "Redrive ready messages",
      verb: "Redrive",
      content: [
        subject(name, vhost),
        ...[to, limit, filter, dryRun].map((one) => one.element),
        progress,
      ],
      async submit() {
        progress.hidden = true;
        /** @type {Order} */
        const order = {
          to: to.read() || undefined,
          count: limit.read(),
          headers: filter.read(),
          dry_run: dryRun.read(),
        };
        stopped = false;
        bar.value = 0;
        fill(tally);
        progress.hidden = false;
        stop.ariaDisabled = null;
        try {
          for await (const totals of steps(target, order)) {
            bar.value = fractionDone(order, totals);
            fill(tally, summary(order, totals));
            const rest = `Stopped unfinished, with ${count(totals.left)} not examined.`;
            if (!progress.isConnected)
              return announce(`${totals.cursor ? rest : "Done."} ${summary(order, totals)}`);
            if (stopped && totals.cursor) return rest;
          }
          return "Done.";
        } finally {
          // A button that is hidden, or really disabled, would lose the focus.
          stop.ariaDisabled = "true";
          progress.hidden = !tally.textContent;
          ended();
        }
      },
    });
  };
  return button("Redrive", open, { hidden: true });
}
