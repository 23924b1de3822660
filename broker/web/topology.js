// Shows what queues and exchanges share: their names as links, their flags, and their clients.

import { badge } from "./cards.js";
import { html } from "./dom.js";
import { address } from "./route.js";

/** @import { Declared, Named } from "./types.js" */

/** @param {string} name Only the default exchange has none. */
export function displayName(name) {
  return name || "(default exchange)";
}

/**
 * @param {"queue" | "exchange"} kind
 * @param {Named} target
 */
export function link(kind, { vhost, name }) {
  return html("a", { href: address([`${kind}s`, vhost, name]) }, displayName(name));
}

/** @param {Declared} item */
export function flags(item) {
  const labels = [
    item.durable ? "durable" : "transient",
    item.exclusive && "exclusive",
    item.auto_delete && "auto-delete",
    item.internal && "internal",
  ];
  return html("span", { class: "badges" }, ...labels.map((label) => (label ? badge(label) : "")));
}

/**
 * A link that also tells namesakes apart where no column has the virtual host.
 * @param {"queue" | "exchange"} kind
 * @param {Named} target
 * @param {"narrow" | ""} where
 */
export function placedLink(kind, target, where = "narrow") {
  return html("div", {}, link(kind, target), html("small", { class: where }, `in ${target.vhost}`));
}

/**
 * A link to a connection, over what is known of its client.
 * @param {string} search The connection's name.
 * @param {unknown[]} known
 */
export function client(search, known) {
  return html(
    "div",
    {},
    html("a", { href: address(["connections"], { search }) }, search),
    remarks(known),
  );
}

/** @param {unknown[]} known Only the texts among them are shown. */
export function remarks(known) {
  const texts = new Set(known.filter((one) => one && typeof one === "string"));
  return html("small", {}, [...texts].join(" · "));
}
