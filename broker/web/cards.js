// Lays out figures: cards, headline tiles, lists of facts, and badges.

import { fill, html } from "./dom.js";

/** @import { Content } from "./dom.js" */

/**
 * @param {string} title
 * @param {Content[]} content
 */
export function card(title, ...content) {
  return html("section", { class: "card", "aria-label": title }, html("h2", {}, title), ...content);
}

/** @param {Content[]} cards Side by side, where there is room. */
export function row(...cards) {
  return html("div", { class: "row" }, ...cards);
}

/**
 * @param {string} label
 * @param {"" | "good" | "bad"} tone
 */
export function badge(label, tone = "") {
  return html("span", { class: `badge ${tone}` }, label);
}

/** @param {"tiles" | "facts"} look */
export function figures(look) {
  const element = html("dl", { class: look });
  return {
    element,
    /** @param {Record<string, Content>} values The same labels each time. */
    show(values) {
      Object.entries(values).forEach(([label, value], i) => {
        const pair =
          element.children[i] ??
          element.appendChild(
            html("div", {}, html("dt", {}, label), html("dd", { class: "name" })),
          );
        fill(pair.children[1], value);
      });
    },
  };
}
