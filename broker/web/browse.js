// Pages through the messages of a queue or a delayed exchange. A page is read when it is asked for
// and then stays as it is, so that it can be studied while the queue moves on.

import { decode, download, explain, read } from "./api.js";
import { card } from "./cards.js";
import { assign, button, fill, html } from "./dom.js";
import { count, until } from "./format.js";
import { messageColumns } from "./message.js";
import { table } from "./table.js";

/** @import { Message, MessagePage } from "./types.js" */
/** @typedef {"ready" | "unacked" | "delayed"} State */
/** @typedef {{cursor: string, skipped: number}} Start Where a page starts. */

const PAGE_SIZE = 20;
const BODY_BYTES = 32_768;
const LABELS = { ready: "Ready", unacked: "Unacked", delayed: "Delayed" };
/** @type {Start[]} */
const FIRST = [{ cursor: "", skipped: 0 }];

const COLUMNS = messageColumns(
  { label: "Attempts", numeric: true, minor: true, cell: (message) => count(message.attempts) },
  { label: "Due", numeric: true, cell: (message) => until(message.due_at) },
);

/**
 * Reads a page again with whole payloads, and finds one of its messages.
 * @param {string} page
 * @param {Message} wanted
 */
async function reread(page, wanted) {
  /** @type {MessagePage} */
  const { messages } = await decode(await download(page));
  const found = messages.find(
    (one) =>
      one.payload_crc32 === wanted.payload_crc32 && one.payload_bytes === wanted.payload_bytes,
  );
  if (!found) throw new Error("The message is no longer on this page.");
  return found;
}

/**
 * @param {string} target The path of the queue or the exchange.
 * @param {State[]} states
 */
export function browser(target, states) {
  let state = states[0];
  /** The pages up to the one that is shown, since a cursor only leads forward. */
  let trail = FIRST;
  /** @type {Start | undefined} */
  let following;
  /** Rows of different readings never stand in for one another, even where they look the same. */
  let readings = 0;
  let reading = new AbortController();

  const rows = table("Messages", COLUMNS, (message) => [readings, message.place]);
  const choices = states.map((one) =>
    button(LABELS[one], () => load(one, FIRST), { "aria-pressed": "false" }),
  );
  const previous = button("Previous", () => trail.length > 1 && load(state, trail.slice(0, -1)));
  const next = button("Next", () => following && load(state, [...trail, following]));
  const reload = button("Reload", () => load(state, trail));
  const controls = html("div", { class: "buttons", hidden: true }, reload, previous, next);
  const status = html("span", { role: "status" }, "Browsing leaves the messages as they are.");
  rows.element.hidden = true;

  /**
   * @param {State} wanted
   * @param {Start[]} starts
   */
  async function load(wanted, starts) {
    reading.abort();
    const { signal } = (reading = new AbortController());
    const { cursor, skipped } = starts[starts.length - 1];
    const query = new URLSearchParams({ state: wanted, cursor, count: String(PAGE_SIZE) });
    const source = `${target}/messages?${query}`;
    try {
      /** @type {MessagePage} */
      const page = await read(`${source}&truncate=${BODY_BYTES}`, signal);
      const end = skipped + page.messages.length;
      [state, trail, readings] = [wanted, starts, readings + 1];
      following = page.cursor ? { cursor: page.cursor, skipped: end } : undefined;
      rows.show(
        page.messages.map((message, i) => ({
          ...message,
          place: skipped + i + 1,
          cutAt: BODY_BYTES,
          whole: () => reread(source, message),
        })),
        `No ${skipped ? "more " : ""}${state} messages.`,
      );
      const range = `${count(skipped + 1)}–${count(end)} of ${count(Math.max(page.total, end))}, as`;
      fill(status, `${end > skipped ? range : "As"} of ${new Date().toLocaleTimeString("en-GB")}`);
      choices.forEach((choice, i) =>
        assign(choice, { "aria-pressed": String(states[i] === state) }),
      );
      assign(previous, { "aria-disabled": String(trail.length === 1) });
      assign(next, { "aria-disabled": String(!following) });
      rows.element.hidden = controls.hidden = false;
    } catch (error) {
      if (!signal.aborted) fill(status, html("span", { class: "bad name" }, explain(error)));
    }
  }

  const element = card(
    "Browse messages",
    html(
      "div",
      { class: "toolbar" },
      html("div", { class: "buttons" }, ...choices),
      html("nav", { class: "pager", "aria-label": "Pages" }, status, controls),
    ),
    rows.element,
  );
  element.hidden = true;
  return {
    element,
    /** Called when the user has changed the messages. */
    outdate() {
      if (readings > 0) void load(state, FIRST);
    },
  };
}
