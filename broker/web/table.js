// Keeps a table's rows up to date in place, so that a refresh leaves the focus where it is.

import { fill, html } from "./dom.js";
import { count } from "./format.js";

/** @import { Content } from "./dom.js" */

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} label
 * @property {(item: Item) => Content} cell
 * @property {string} [sort] The API's field, if the broker can sort by it.
 * @property {boolean} [inverse] Whether what it shows falls as that field rises.
 * @property {boolean} [numeric]
 * @property {boolean} [minor] Whether a narrow screen does without it.
 */

/** Some lists are not paged by the broker, and may be longer than a browser can redraw. */
const MAX_ROWS = 500;

/**
 * @template Item
 * @param {string} label What the rows are, in the plural.
 * @param {Column<Item>[]} columns
 * @param {(item: Item) => unknown[]} identify What tells a row from the others.
 */
export function table(label, columns, identify) {
  const looks = columns.map(({ numeric, minor }) => ({
    class: `${numeric ? "numeric" : "name"}${minor ? " minor" : ""}`,
  }));
  const headers = columns.map((column, i) =>
    html("th", { scope: "col", ...looks[i] }, column.label),
  );
  const body = html("tbody");
  const note = html("p", { class: "note" }, "Loading…");
  const element = html(
    "div",
    { class: "table", tabindex: -1 },
    html("table", { "aria-label": label }, html("thead", {}, html("tr", {}, ...headers)), body),
    note,
  );
  /** @type {Map<string, HTMLTableRowElement>} */
  let rows = new Map();

  return {
    element,
    headers,
    /**
     * @param {Item[]} items
     * @param {string} ifEmpty
     */
    show(items, ifEmpty = `No ${label.toLowerCase()}.`) {
      const before = rows;
      rows = new Map();
      for (const item of items.slice(0, MAX_ROWS)) {
        const key = JSON.stringify(identify(item));
        const row = before.get(key) ?? html("tr", {}, ...looks.map((look) => html("td", look)));
        columns.forEach((column, i) => fill(row.cells[i], column.cell(item)));
        rows.set(key, row);
      }
      const hadFocus = body.contains(document.activeElement);
      for (const [key, row] of before) if (!rows.has(key)) row.remove();
      arrange(body, [...rows.values()]);
      if (hadFocus && !body.contains(document.activeElement))
        element.focus({ preventScroll: true });

      const omitted = items.length - MAX_ROWS;
      if (omitted > 0) fill(note, `And ${count(omitted)} more.`);
      else fill(note, items.length ? "" : ifEmpty);
    },
  };
}

/**
 * Orders the rows. Moving one takes the focus from it, so the others move around that one.
 * @param {HTMLElement} body
 * @param {HTMLElement[]} rows
 */
function arrange(body, rows) {
  if (rows.every((row, i) => body.children[i] === row)) return;
  const focused = rows.findIndex((row) => row.contains(document.activeElement));
  body.prepend(...rows.slice(0, Math.max(focused, 0)));
  body.append(...rows.slice(focused + 1));
}
