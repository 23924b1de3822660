// Repeats one task while the tab is visible, never two runs at a time.

const INTERVAL_MS = 2_000;

/** @typedef {(cancel: AbortSignal) => Promise<void>} Task */

/** @type {Task | undefined} */
let task;
let running = new AbortController();
let timer = 0;

/** @param {Task} next Replaces the task, and must not fail. */
export function poll(next) {
  task = next;
  void pollNow();
}

/** Runs the task at once. A run under way is cancelled, so an old answer never replaces a newer. */
export async function pollNow() {
  clearTimeout(timer);
  running.abort();
  if (!task || document.hidden) return;
  running = new AbortController();
  const { signal } = running;
  await task(signal);
  if (!signal.aborted) timer = setTimeout(pollNow, INTERVAL_MS);
}

document.addEventListener("visibilitychange", pollNow);
