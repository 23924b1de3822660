// Makes a view of a list that the broker searches, sorts and pages. Its state is in the address.

import { path, read, refusedWith } from "./api.js";
import { assign, button, fill, html } from "./dom.js";
import { count } from "./format.js";
import { amended, current, scope } from "./route.js";
import { table } from "./table.js";

/** @import { Column } from "./table.js" */
/** @import { Page, View } from "./types.js" */

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 150;

/** @type {Column<{vhost: string}>} */
export const VHOST_COLUMN = {
  label: "Virtual host",
  sort: "vhost",
  minor: true,
  cell: (item) => item.vhost,
};

/** @param {any} item */
const byName = (item) => [item.vhost, item.name];

function state() {
  const { options } = current();
  const page = Number(options.get("page"));
  return {
    search: options.get("search") ?? "",
    sort: options.get("sort") ?? "name",
    reverse: options.has("reverse"),
    page: Number.isSafeInteger(page) && page > 0 ? page : 1,
  };
}

/** @param {string} label */
function searchBox(label) {
  const input = html("input", {
    type: "search",
    "aria-label": label,
    "aria-keyshortcuts": "/",
    placeholder: label,
    spellcheck: "false",
    autocapitalize: "none",
  });
  let applied = "";
  let timer = 0;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (!input.isConnected) return;
      applied = input.value;
      // Replaced, so that Back does not retrace the typing.
      location.replace(amended({ search: applied, page: "" }));
    }, TYPING_PAUSE_MS);
  });
  return {
    element: html("div", { class: "search" }, input, html("kbd", { "aria-hidden": "true" }, "/")),
    /** @param {string} search Taken only if it came from elsewhere: more may be typed by now. */
    follow(search) {
      if (search !== applied) input.value = applied = search;
    },
  };
}

function pager() {
  const summary = html("span");
  let last = 1;
  /** @type {[label: string, target: (page: number) => number][]} */
  const moves = [
    ["First", () => 1],
    ["Previous", (page) => Math.max(page - 1, 1)],
    ["Next", (page) => Math.min(page + 1, last)],
    ["Last", () => last],
  ];
  const buttons = moves.map(([label, target]) =>
    button(label, () => {
      const { page } = state();
      if (target(page) !== page) location.assign(amended({ page: String(target(page)) }));
    }),
  );
  const controls = html("div", { class: "buttons", hidden: true }, ...buttons);
  return {
    element: html("nav", { class: "pager", "aria-label": "Pages" }, summary, controls),
    /**
     * @param {number} page
     * @param {Page<unknown>} answer
     */
    show(page, { items, page_count, filtered_count }) {
      last = Math.max(page_count, 1);
      const skipped = (page - 1) * PAGE_SIZE;
      const range = `${count(skipped + 1)}–${count(skipped + items.length)}`;
      fill(summary, items.length ? `${range} of ${count(filtered_count)}` : "");
      controls.hidden = last === 1;
      // A button that is really disabled would lose the focus on reaching the end.
      moves.forEach(([, target], i) =>
        assign(buttons[i], { "aria-disabled": String(target(page) === page) }),
      );
    },
  };
}

/**
 * @template Item
 * @param {Column<Item>} column
 * @param {HTMLElement} header
 */
function makeSortable({ label, sort, numeric }, header) {
  if (!sort) return;
  const press = () => {
    const now = state();
    // Of numbers, the largest are the ones worth seeing.
    const reverse = now.sort === sort ? !now.reverse : numeric;
    location.assign(amended({ sort, reverse: reverse ? "1" : "", page: "" }));
  };
  fill(header, button(label, press));
}

/**
 * The usual path of a list.
 * @param {string} list
 * @param {boolean} [isNested] Whether a virtual host's is under that host's own path.
 */
export function within(list, isNested = false) {
  return (/** @type {string} */ vhost) => {
    if (!vhost) return list;
    return isNested ? `${path`vhosts/${vhost}`}/${list}` : list + path`/${vhost}`;
  };
}

/**
 * @template Item
 * @param {string} title
 * @param {(vhost: string) => string} source The API's path for one virtual host, or for all if "".
 * @param {Column<Item>[]} columns
 * @param {object} [options]
 * @param {(item: Item) => unknown[]} [options.identify] By default, the virtual host and the name.
 * @param {HTMLElement} [options.adder] The button that adds one.
 * @param {() => boolean} [options.mayAdd]
 * @param {boolean} [options.scoped]
 * @returns {View}
 */
export function listing(title, source, columns, options = {}) {
  const { identify = byName, adder, mayAdd = () => true, scoped = true } = options;
  if (adder) adder.hidden = true;
  const things = title.toLowerCase();
  const box = searchBox(`Search ${things}`);
  const pages = pager();
  const rows = table(title, columns, identify);
  columns.forEach((column, i) => makeSortable(column, rows.headers[i]));
  const toolbar = html("div", { class: "toolbar" }, box.element, pages.element);

  return {
    title,
    scoped,
    actions: adder && [adder],
    content: [html("div", { class: "card" }, toolbar, rows.element)],
    async refresh(cancel) {
      const { search, sort, reverse, page } = state();
      box.follow(search);
      if (adder) adder.hidden = !mayAdd();
      const order = reverse ? "descending" : "ascending";
      columns.forEach((column, i) =>
        assign(rows.headers[i], { "aria-sort": column.sort === sort && order }),
      );

      /**
       * @param {number} number
       * @returns {Promise<Page<Item>>}
       */
      const load = (number) => {
        const query = new URLSearchParams({
          page: String(number),
          page_size: String(PAGE_SIZE),
          search,
          sort,
          sort_reverse: String(reverse !== columns.some((one) => one.sort === sort && one.inverse)),
        });
        return read(`${source(scope())}?${query}`, cancel);
      };
      // The list may have shrunk under this page. The first page always says how many there are.
      const answer = await load(page).catch((error) => {
        if (page > 1 && refusedWith(error, 400)) return load(1);
        throw error;
      });
      const last = Math.max(answer.page_count, 1);
      if (page > last) return location.replace(amended({ page: String(last) }));
      rows.show(answer.items, search ? `No ${things} match “${search}”.` : undefined);
      pages.show(page, answer);
    },
  };
}
