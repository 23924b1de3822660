// Repeats one task while the tab is visible, never two runs at a time.

const INTERVAL_MS = 2_000;

/** @typedef {(cancel: AbortSignal) => Promise<void>} Task */

/** @type {Task | undefined} */
let task;
let running = new AbortController();
let timer = 0;
let changesUnderWay = 0;

/** @param {Task | undefined} next Replaces the task, and must not fail. */
export function poll(next) {
  task = next;
  void pollNow();
}

/** Runs the task at once. A run under way is cancelled, so an old answer never replaces a newer. */
async function pollNow() {
  clearTimeout(timer);
  running.abort();
  if (!task || document.hidden || changesUnderWay > 0) return;
  running = new AbortController();
  const { signal } = running;
  await task(signal);
  if (!signal.aborted) timer = setTimeout(pollNow, INTERVAL_MS);
}

/**
 * Holds polling during a change, which may remove what is polled, and shows its effect at once.
 * @template Result
 * @param {() => Promise<Result>} change
 */
export async function betweenPolls(change) {
  changesUnderWay += 1;
  running.abort();
  try {
    return await change();
  } finally {
    changesUnderWay -= 1;
    void pollNow();
  }
}

document.addEventListener("visibilitychange", pollNow);
