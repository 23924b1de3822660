// Shows the health of the store.

import { read } from "../api.js";
import { card, figures, row } from "../cards.js";
import { chart } from "../chart.js";
import { fill, html } from "../dom.js";
import { byteRate, bytes, count, milliseconds } from "../format.js";
import { historyQuery, rates, spanChooser } from "../history.js";

/** @import { Storage, View } from "../types.js" */

/** @param {Storage} store */
function verdict({ disk_full, damaged_records, scrub_damaged_records, quarantined_ranges }) {
  const isWell = !disk_full && damaged_records + scrub_damaged_records + quarantined_ranges === 0;
  if (isWell)
    return html(
      "p",
      { class: "verdict good" },
      "Healthy: the disk has room, and no damage has been found.",
    );
  const problem = disk_full
    ? "The disk is full."
    : "Damage has been found. The broker's log names the records.";
  return html("p", { class: "verdict bad" }, problem);
}

/** @returns {View} */
export function storage() {
  const health = html("div", { class: "verdicts", role: "status" });
  const tiles = figures("tiles");
  const facts = figures("facts");
  const spans = spanChooser();
  const writes = chart({
    title: "Log writes",
    series: ["Written"],
    format: byteRate,
    binary: true,
  });
  const syncs = chart({ title: "Sync time", series: ["Mean"], format: milliseconds });
  return {
    title: "Storage",
    content: [
      health,
      tiles.element,
      html("div", {}, spans.element, row(writes.element, syncs.element)),
      card("Since the start", facts.element),
    ],
    async refresh(cancel) {
      /** @type {Storage} */
      const store = await read(`storage?${historyQuery("node_stats")}`, cancel);
      fill(health, verdict(store));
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
        "Found by scrub": count(store.scrub_damaged_records),
      });
      spans.follow();
      writes.show(rates([store.log_written_bytes_details]));
      const busy = rates([store.sync_microseconds_details, store.syncs_details]);
      syncs.show(
        busy.map(({ time, values: [spent, done] }) => ({
          time,
          values: [done && spent / done / 1000],
        })),
      );
    },
  };
}
