// Shows copies of the messages that pass an exchange, while the user watches it.

import { explain, read } from "./api.js";
import { card } from "./cards.js";
import { button, fill, html } from "./dom.js";
import { count } from "./format.js";
import { messageColumns } from "./message.js";
import { table } from "./table.js";

/** @import { Tailed } from "./types.js" */

const ROWS = 20;
const BODY_BYTES = 65_536;
const PAUSE_MS = 500;

/** @param {string} target The exchange's path. */
export function tail(target) {
  const rows = table("Passing messages", messageColumns(), (message) => [message.place]);
  const status = html("span", { role: "status" }, "Watching takes no message.");
  let watching = new AbortController();
  watching.abort();
  const toggle = button("Watch", () => (watching.signal.aborted ? watch() : watching.abort()));
  const element = card(
    "Live messages",
    html("div", { class: "toolbar" }, toggle, html("div", { class: "pager" }, status)),
    rows.element,
  );
  rows.element.hidden = element.hidden = true;
  let seen = 0;

  async function watch() {
    const { signal } = (watching = new AbortController());
    signal.addEventListener("abort", () => fill(toggle, "Watch"));
    fill(toggle, "Stop");
    /** @type {import("./message.js").Row[]} */
    let latest = [];
    let query = "";
    try {
      while (!signal.aborted && element.isConnected) {
        /** @type {Tailed} */
        const { cursor, messages, missed } = await read(`${target}/tail${query}`, signal);
        query = `?cursor=${cursor}`;
        const copies = messages.map((one, i) => ({
          ...one,
          place: seen + i + 1,
          cutAt: BODY_BYTES,
        }));
        seen += messages.length + missed;
        latest = [...copies.reverse(), ...latest].slice(0, ROWS);
        rows.show(latest, "Waiting for messages…");
        rows.element.hidden = false;
        fill(status, `Passed while you watched: ${count(seen)}`);
        await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
      }
    } catch (error) {
      if (signal.aborted) return;
      fill(status, html("span", { class: "bad name" }, explain(error)));
      watching.abort();
    }
  }

  return element;
}
