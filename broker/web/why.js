// Explains a queue: what looks wrong, who fills it, who holds its messages, and what has left it.

import { card, row } from "./cards.js";
import { fill, html } from "./dom.js";
import { ago, count, duration } from "./format.js";
import { table } from "./table.js";
import { client, link } from "./topology.js";

/** @import { Account, Holder, Outflow, Publisher, Why } from "./types.js" */
/** @typedef {[label: string, messages: number]} Entry */

/** @type {Record<string, string | undefined>} */
const WORDS = {
  consumed: "Consumed",
  moved: "Moved",
  dead_lettered: "Dead-lettered",
  dropped: "Dropped",
  acked: "acknowledged",
  auto_acked: "without an ack",
  maxlen: "over the length limit",
  delivery_limit: "over the delivery limit",
  dead_letter_unroutable: "dead letter with no route",
  dead_letter_cycle: "dead letter in a cycle",
  queue_deleted: "queue deleted",
};

/**
 * What has left queues, or was not taken.
 * @param {Outflow} account
 * @returns {Entry[]}
 */
export function outflow({ left, refused }) {
  /** @type {Entry[]} */
  const entries = Object.entries(left).flatMap(([outcome, reasons]) =>
    Object.entries(reasons).map(
      ([reason, messages]) =>
        /** @type {Entry} */ ([`${WORDS[outcome]}: ${WORDS[reason] ?? reason}`, messages]),
    ),
  );
  return refused ? [...entries, ["Not taken: the queue was full", refused]] : entries;
}

export function accountTable() {
  return table(
    "Account",
    [
      { label: "Since the start", cell: (/** @type {Entry} */ [label]) => label },
      { label: "Messages", numeric: true, cell: ([, messages]) => count(messages) },
    ],
    ([label]) => [label],
  );
}

/**
 * @param {Account} account
 * @returns {Entry[]}
 */
function entriesOf(account) {
  /** @type {Entry[]} */
  const duplicates = account.duplicates ? [["Not taken: duplicate", account.duplicates]] : [];
  return [
    ["There at the start", account.restored],
    ["Came in", account.received],
    ["Held now", account.held],
    ...outflow(account),
    ...duplicates,
  ];
}

/**
 * @param {string} vhost
 * @param {Publisher} publisher
 */
function source(vhost, { kind, name, user, client: known, protocol }) {
  if (name === undefined) return "Another user's client";
  if (kind === "client") return client(name, [known, user, protocol]);
  const what = {
    dead_letters: "Dead letters of ",
    redrive: "A redrive of ",
    delayed_exchange: "The delayed exchange ",
  };
  return html(
    "span",
    {},
    what[kind],
    link(kind === "delayed_exchange" ? "exchange" : "queue", { vhost, name }),
  );
}

/** @param {Why} why */
export function emptyIn({ empty_in_ms: ms }) {
  if (ms === null) return "Not at this rate";
  return ms === 0 ? "Now" : `In ${duration(Math.max(ms, 1000))}`;
}

/** @param {string} vhost */
export function explanation(vhost) {
  const findings = html("div", { class: "verdicts" });
  const account = accountTable();
  const publishers = table(
    "Publishers",
    [
      { label: "From", cell: (/** @type {Publisher} */ one) => source(vhost, one) },
      { label: "Messages", numeric: true, cell: (one) => count(one.messages) },
      { label: "Last", numeric: true, cell: (one) => ago(one.last_published_ms) },
    ],
    (one) => [one.kind, one.name ?? one],
  );
  const holders = table(
    "Holders",
    [
      {
        label: "Channel",
        cell: (/** @type {Holder} */ { channel_details: channel, consumer_tag: tag }) =>
          channel
            ? client(channel.connection_name, [channel.client, channel.user, tag ?? "no consumer"])
            : "Another user's",
      },
      { label: "Unacked", numeric: true, cell: (one) => count(one.messages_unacknowledged) },
      { label: "Oldest", numeric: true, cell: (one) => duration(one.oldest_unacknowledged_ms) },
    ],
    (one) => [one.channel_details?.name ?? one, one.consumer_tag],
  );
  const holding = card("Who holds messages", holders.element);
  holding.hidden = true;
  return {
    findings,
    details: [
      row(card("Publishers", publishers.element), card("Account", account.element)),
      holding,
    ],
    /** @param {Why} why */
    show(why) {
      const problems = why.findings.map(({ text }) =>
        html("p", { class: "verdict bad name" }, text),
      );
      fill(
        findings,
        ...(problems.length
          ? problems
          : [html("p", { class: "verdict good" }, "Nothing looks wrong.")]),
      );
      account.show(entriesOf(why.account));
      publishers.show(why.publishers, "Nothing has come in since the start.");
      holders.show(why.holders);
      holding.hidden = why.holders.length === 0;
    },
  };
}
