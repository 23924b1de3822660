// Shows the health of the store.

import { read } from "../api.js";
import { card, figures, row } from "../cards.js";
import { chart } from "../chart.js";
import { fill, html } from "../dom.js";
import { byteRate, bytes, count, milliseconds } from "../format.js";

/** @import { Storage, View } from "../types.js" */

/** @param {Storage} store */
function verdicts({ disk_full, damaged_records, scrub_damaged_records }) {
  const problems = [];
  if (disk_full) problems.push("The disk is full. Publishers are blocked until there is room.");
  if (damaged_records > 0) {
    problems.push(
      `Damaged records: ${count(damaged_records)}. Their bytes are saved in quarantine/, and the broker's log names them.`,
    );
  }
  if (scrub_damaged_records > 0) {
    problems.push(`Damaged records that the last scrub has found: ${count(scrub_damaged_records)}. The broker's log names them.`);
  }
  if (problems.length > 0) return problems.map((text) => html("p", { class: "verdict bad" }, text));
  return [
    html(
      "p",
      { class: "verdict good" },
      "Healthy: the disk has room, and no damage has been found.",
    ),
  ];
}

/** @returns {View} */
export function storage() {
  const health = html("div", { class: "verdicts", role: "status" });
  const tiles = figures("tiles");
  const facts = figures("facts");
  const subject = "storage";
  const writes = chart({
    subject,
    title: "Log writes",
    series: ["Written"],
    format: byteRate,
    binary: true,
  });
  const syncs = chart({ subject, title: "Sync time", series: ["Mean"], format: milliseconds });
  /** @type {Storage & {time: number} | undefined} */
  let before;
  return {
    title: "Storage",
    content: [
      health,
      tiles.element,
      row(writes.element, syncs.element),
      card("Since the start", facts.element),
    ],
    async refresh(cancel) {
      /** @type {Storage} */
      const store = await read("storage", cancel);
      const time = performance.now();
      fill(health, ...verdicts(store));
      tiles.show({
        "Free on disk": bytes(store.disk_free_bytes),
        "In queue files": bytes(store.queue_file_bytes),
        "Queue files": count(store.queue_files),
        Log: bytes(store.log_bytes),
        "In memory": bytes(store.memory_bytes),
        "Fsync policy": store.fsync,
      });
      facts.show({
        "Written to log": bytes(store.log_written_bytes),
        Syncs: count(store.syncs),
        "Mean sync": milliseconds((1000 * store.sync_seconds) / store.syncs),
        Checkpoints: count(store.checkpoints),
        Rewrites: count(store.rewrites),
        Scrubbed: bytes(store.scrubbed_bytes),
        "Damaged records": count(store.damaged_records),
      });
      // The broker gives totals, which fall back to zero when it restarts.
      if (
        before &&
        store.syncs >= before.syncs &&
        store.log_written_bytes >= before.log_written_bytes
      ) {
        writes.add([
          (1000 * (store.log_written_bytes - before.log_written_bytes)) / (time - before.time),
        ]);
        syncs.add([
          (1000 * (store.sync_seconds - before.sync_seconds)) /
            Math.max(store.syncs - before.syncs, 1),
        ]);
      }
      before = { ...store, time };
    },
  };
}
