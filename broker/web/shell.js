// Shows the view that the address names, and keeps it fresh.

import { explain, isLoginLost, Refusal, refusedWith } from "./api.js";
import { closeDialog } from "./dialog.js";
import { fill, html, part } from "./dom.js";
import { warn } from "./notice.js";
import { poll } from "./poll.js";
import { address, current, segments } from "./route.js";
import { refreshScope } from "./scope.js";
import { cluster } from "./views/cluster.js";
import { connections } from "./views/connections.js";
import { exchange } from "./views/exchange.js";
import { exchanges } from "./views/exchanges.js";
import { overview } from "./views/overview.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { storage } from "./views/storage.js";

/** @import { Named, View } from "./types.js" */

/** @type {{id: string, label: string, all: () => View, one?: (which: Named) => View}[]} */
const SECTIONS = [
  { id: "overview", label: "Overview", all: overview },
  { id: "queues", label: "Queues", all: queues, one: queue },
  { id: "exchanges", label: "Exchanges", all: exchanges, one: exchange },
  { id: "connections", label: "Connections", all: connections },
  { id: "storage", label: "Storage", all: storage },
  { id: "cluster", label: "Cluster", all: cluster },
];

const content = part("content", HTMLElement);

/**
 * @param {string} place
 * @returns {View}
 */
function build(place) {
  const [id, ...names] = segments(place);
  const section = SECTIONS.find((candidate) => candidate.id === id);
  if (section && names.length === 0) return section.all();
  if (section?.one && names.length === 2) return section.one({ vhost: names[0], name: names[1] });
  return { title: "There is no such page", content: [], refresh: async () => {} };
}

/** @param {View} view */
function mount(view) {
  closeDialog();
  warn("");
  document.title = `${view.title} · mq`;
  fill(part("title", HTMLElement), view.title);
  fill(part("caption", HTMLElement), view.caption ?? "");
  part("scope", HTMLElement).hidden = !view.scoped;
  part("actions", HTMLElement).replaceChildren(...(view.actions ?? []));
  part("view", HTMLElement).replaceChildren(...view.content);
  // What was pressed to get here is gone, so the keyboard starts again from the top of the view.
  content.focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** @param {string} place */
function markSection(place) {
  const [shown] = segments(place);
  const links = SECTIONS.map(({ id, label }) =>
    html("a", { href: address([id]), "aria-current": id === shown && "page" }, label),
  );
  fill(part("sections", HTMLElement), ...links);
}

/** @param {unknown} error */
function describe(error) {
  if (refusedWith(error, 404)) return "This does not exist, or has been deleted.";
  if (error instanceof Refusal) return `The request was refused: ${error.message}`;
  return `${explain(error)} What you see may be out of date. Trying again…`;
}

/**
 * @param {string} user
 * @param {() => void} loginLost
 */
export function openShell(user, loginLost) {
  /** @type {{place: string, view: View} | undefined} */
  let shown;

  function follow() {
    const { place } = current();
    markSection(place);
    if (shown?.place !== place) {
      shown = { place, view: build(place) };
      mount(shown.view);
    }
    const { view } = shown;
    poll(async (cancel) => {
      // The address changes a moment before the event that says so.
      if (current().place !== place) return;
      try {
        await Promise.all([view.refresh(cancel), view.scoped && refreshScope(cancel)]);
        if (!cancel.aborted) warn("");
      } catch (error) {
        if (await isLoginLost(error)) loginLost();
        else if (!cancel.aborted) warn(describe(error));
      }
    });
  }

  fill(part("whoami", HTMLElement), user);
  part("shell", HTMLElement).hidden = false;
  part("skip", HTMLElement).addEventListener("click", () => content.focus());
  addEventListener("hashchange", follow);
  addEventListener("keydown", searchOnSlash);
  follow();
}

/** @param {KeyboardEvent} event */
function searchOnSlash(event) {
  if (event.key !== "/" || event.ctrlKey || event.metaKey) return;
  if (document.activeElement?.closest("input, select, dialog")) return;
  event.preventDefault();
  // Where there is nothing to search, a queue is the likeliest thing to be looked for.
  if (content.querySelector("[type=search]")) return focusSearch();
  addEventListener("hashchange", focusSearch, { once: true });
  location.assign(address(["queues"]));
}

function focusSearch() {
  const input = content.querySelector("input");
  input?.focus();
  input?.select();
}
