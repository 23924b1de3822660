// Shows the view that the address names, and keeps it fresh.

import { explain, isLoginLost, read, Refusal, refusedWith } from "./api.js";
import { closeDialog } from "./dialog.js";
import { fill, part } from "./dom.js";
import { announce, showAlarms, warn } from "./notice.js";
import { poll } from "./poll.js";
import { setEntrances } from "./rights.js";
import { address, current } from "./route.js";
import { refreshScope } from "./scope.js";
import { build, navigation } from "./sections.js";

/** @import { View } from "./types.js" */

const shell = part("shell", HTMLElement);
const content = part("content", HTMLElement);

/** @type {{place: string, view: View, hasLoaded: boolean} | undefined} */
let shown;
let loginLost = () => {};

/** @param {Omit<View, "refresh">} view */
function mount(view) {
  closeDialog();
  warn("");
  conceal(false);
  document.title = view.title ? `${view.title} · mq` : "mq";
  fill(part("title", HTMLElement), view.title);
  fill(part("caption", HTMLElement), view.caption ?? "");
  part("scope", HTMLElement).hidden = !view.scoped;
  part("actions", HTMLElement).replaceChildren(...(view.actions ?? []));
  part("view", HTMLElement).replaceChildren(...view.content);
  // What was pressed to get here is gone, so the keyboard starts again from the top of the view.
  content.focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** @param {boolean} hidden Whether there is nothing to show or to act on. */
function conceal(hidden) {
  part("view", HTMLElement).hidden = part("actions", HTMLElement).hidden = hidden;
}

/** @param {unknown} error */
function describe(error) {
  if (refusedWith(error, 404)) return "This does not exist, or has been deleted.";
  if (error instanceof Refusal) return `The request was refused: ${error.message}`;
  return `${explain(error)} What you see may be out of date. Trying again…`;
}

/**
 * @param {View} view
 * @param {AbortSignal} cancel
 */
async function refresh(view, cancel) {
  if (view.scoped) {
    setEntrances(await read("access", cancel));
    refreshScope();
  }
  await view.refresh(cancel);
}

function follow() {
  if (shell.hidden) return;
  const { place } = current();
  const { groups, tabs } = navigation(place);
  fill(part("sections", HTMLElement), ...groups);
  fill(part("tabs", HTMLElement), ...tabs);
  if (shown?.place !== place) {
    shown = { place, view: build(place), hasLoaded: false };
    mount(shown.view);
  }
  const own = shown;
  poll(async (cancel) => {
    // The address changes a moment before the event that says so.
    if (current().place !== place) return;
    try {
      await Promise.all([refresh(own.view, cancel), read("alarms", cancel).then(showAlarms)]);
      if (cancel.aborted) return;
      own.hasLoaded = true;
      conceal(false);
      warn("");
    } catch (error) {
      const isLost = await isLoginLost(error);
      if (cancel.aborted) return;
      if (isLost) return loginLost();
      conceal(!own.hasLoaded || refusedWith(error, 404));
      warn(describe(error));
    }
  });
}

/**
 * @param {string} user
 * @param {() => void} whenLost Called when the broker no longer accepts the login.
 */
export function openShell(user, whenLost) {
  loginLost = whenLost;
  fill(part("whoami", HTMLElement), user);
  shell.hidden = false;
  follow();
}

/** Leaves nothing in the page of what the user could see. It does not wait for the broker. */
export function closeShell() {
  poll(undefined);
  shown = undefined;
  shell.hidden = true;
  mount({ title: "", content: [] });
  showAlarms([]);
  announce("");
  for (const id of ["whoami", "vhost", "sections", "tabs"]) fill(part(id, HTMLElement));
}

part("skip", HTMLElement).addEventListener("click", () => content.focus());
addEventListener("hashchange", follow);
addEventListener("keydown", searchOnSlash);

/** @param {KeyboardEvent} event */
function searchOnSlash(event) {
  if (shell.hidden || event.key !== "/" || event.ctrlKey || event.metaKey) return;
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
