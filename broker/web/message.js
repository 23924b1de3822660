// Shows one message: in a row of a table, and whole.

import { explain } from "./api.js";
import { badge, figures } from "./cards.js";
import { showDialog } from "./dialog.js";
import { button, fill, html, save } from "./dom.js";
import { bytes, count, fields, instant } from "./format.js";
import { displayName } from "./topology.js";

/** @import { Column } from "./table.js" */
/** @import { Message } from "./types.js" */

/**
 * @typedef {object} Extras
 * @property {number} place
 * @property {number} cutAt How much of a payload was asked for.
 * @property {() => Promise<Message>} [whole] Reads it again with all of its payload, if that can be done.
 * @typedef {Message & Extras} Row
 */

const PREVIEW_CHARACTERS = 120;
/** A browser takes too long to lay out more text. */
const MAX_SHOWN_BYTES = 2 << 20;

/** @type {Record<string, string | undefined>} */
const CAUSES = {
  rejected: "Rejected by a consumer of",
  expired: "Expired in",
  maxlen: "Over the length limit of",
  delivery_limit: "Over the delivery limit of",
};

/**
 * Spells out the control characters, which would show as nothing.
 * @param {string} text
 */
function visible(text) {
  const spell = (/** @type {string} */ one) =>
    `\\x${one.charCodeAt(0).toString(16).padStart(2, "0")}`;
  return text.replace(/[^\P{Cc}\t\r\n]/gu, spell);
}

/**
 * Why a message has been dead-lettered, the latest time first.
 * @param {Message} message
 */
function deaths({ properties }) {
  const entries = properties.headers?.["x-death"];
  return (Array.isArray(entries) ? entries : []).flatMap((entry) => {
    const { reason, queue, count: times, time } = Object(entry);
    if (typeof reason !== "string" || !Object.hasOwn(CAUSES, reason) || typeof queue !== "string")
      return [];
    const repeats = typeof times === "number" && times > 1 ? `, ${count(times)} times` : "";
    const at = typeof time === "number" && time >= 0 && time < 1e12 ? instant(time * 1000) : "";
    return [{ cause: `${CAUSES[reason]} ${queue}${repeats}`, at }];
  });
}

/** @param {Message} message */
function contents({ payload, payload_encoding: encoding }) {
  if (encoding === "string") return new Blob([payload]);
  const binary = atob(payload);
  return new Blob([new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i))]);
}

/** @param {Row} row */
function payloadBox(row) {
  const note = html("small");
  const box = html("pre", { class: "payload name", tabindex: 0 });
  const problem = html("p", { class: "bad", role: "status" });
  const isCut = row.payload_bytes > row.cutAt;

  /** @param {Message} message */
  function show(message) {
    const isWhole = message !== row || !isCut;
    const text = visible(message.payload);
    const notes = [
      bytes(message.payload_bytes),
      !isWhole && `cut after ${bytes(row.cutAt)}`,
      message.payload_encoding === "base64" && "shown as base64",
      text !== message.payload && "with its control characters spelt out",
    ];
    fill(
      note,
      message.payload_bytes
        ? `Payload: ${notes.filter(Boolean).join(", ")}`
        : "The payload is empty.",
    );
    fill(box, text);
    box.hidden = !message.payload_bytes;
    all.hidden = isWhole || !row.whole || row.payload_bytes > MAX_SHOWN_BYTES;
  }

  /** @param {(message: Message) => void} use */
  const withWhole = (use) => async () => {
    try {
      use(isCut && row.whole ? await row.whole() : row);
    } catch (error) {
      fill(problem, explain(error));
    }
  };
  const all = button("Show all", withWhole(show));
  const keep = withWhole((message) => save(`message-${row.place}`, contents(message)));
  const saver = button("Save the payload", keep, {
    hidden: !row.payload_bytes || (isCut && !row.whole),
  });
  show(row);
  return [note, box, html("div", { class: "buttons" }, all, saver), problem];
}

/** @param {Row} message */
function inspect(message) {
  const died = deaths(message).map(({ cause, at }) => [cause, at].filter(Boolean).join(", on "));
  const facts = figures("facts");
  facts.show({
    ...(died.length ? { Died: died.join("\n") } : {}),
    Exchange: displayName(message.exchange),
    "Routing key": message.routing_key || "–",
    Attempts: count(message.attempts),
    Redelivered: message.redelivered ? "yes" : "no",
    ...(message.due_at ? { Due: instant(message.due_at) } : {}),
    Properties: fields(message.properties, "headers"),
    Headers: fields(message.properties.headers),
  });
  showDialog(`Message ${count(message.place)}`, [facts.element, ...payloadBox(message)]);
}

/** @param {Message} message */
function preview(message) {
  const { payload, payload_encoding: encoding } = message;
  const start = html("span", { class: "preview" }, visible(payload.slice(0, PREVIEW_CHARACTERS)));
  const body = encoding === "base64" ? badge("binary") : payload ? start : badge("empty");
  return html("div", {}, body, html("small", {}, deaths(message)[0]?.cause ?? ""));
}

/**
 * @param {Column<Row>[]} others They come before the last column, which opens the message.
 * @returns {Column<Row>[]}
 */
export function messageColumns(...others) {
  return [
    { label: "Payload", cell: preview },
    { label: "Routing key", minor: true, cell: (message) => message.routing_key },
    { label: "Message id", minor: true, cell: ({ properties }) => properties.message_id ?? "–" },
    { label: "Size", numeric: true, minor: true, cell: (message) => bytes(message.payload_bytes) },
    ...others,
    {
      label: "Details",
      numeric: true,
      cell: (message) =>
        button("Show", () => inspect(message), { "aria-label": `Show message ${message.place}` }),
    },
  ];
}
