// Shows the nodes of the cluster, as the node that serves this page sees them.

import { read } from "../api.js";
import { badge, card, figures } from "../cards.js";
import { fill, html } from "../dom.js";
import { bytes, count, duration, milliseconds } from "../format.js";
import { table } from "../table.js";

/** @import { Cluster, ClusterNode, View } from "../types.js" */

/** @param {ClusterNode} node */
function state({ ready, problem, rebuild, role }) {
  if (rebuild) return `Copying: ${bytes(rebuild.received_bytes)} of ${bytes(rebuild.total_bytes)}`;
  if (role === "non-member") return "Not in the cluster";
  return problem ?? (ready ? "Up to date" : "Behind");
}

/** @type {import("../table.js").Column<ClusterNode>[]} */
const COLUMNS = [
  { label: "Node", cell: ({ name, address }) => html("div", {}, name, html("small", {}, address)) },
  { label: "Role", cell: ({ role, ready }) => badge(role, ready ? "good" : "bad") },
  { label: "State", cell: state },
  { label: "Version", minor: true, cell: (node) => node.version ?? "–" },
  { label: "Lag", numeric: true, minor: true, cell: (node) => count(node.lag_entries) },
  { label: "Free on disk", numeric: true, minor: true, cell: (node) => bytes(node.disk_free) },
  { label: "Clock", numeric: true, minor: true, cell: (node) => milliseconds(node.clock_skew_ms) },
  { label: "Uptime", numeric: true, minor: true, cell: (node) => duration(node.uptime) },
];

/**
 * @param {Cluster} cluster
 * @returns {["good" | "bad", string]}
 */
function verdict({ problem, tolerated_failures, nodes }) {
  if (problem) return ["bad", `Nothing is confirmed, because ${problem}.`];
  if (tolerated_failures < 1) return ["bad", "The cluster serves, but no further node may fail."];
  if (nodes.some((node) => !node.ready)) return ["bad", "The cluster serves, but not every node is up to date."];
  return ["good", "Healthy: every node is up to date."];
}

/** @returns {View} */
export function cluster() {
  const health = html("div", { class: "verdicts", role: "status" });
  const tiles = figures("tiles");
  const nodes = table("Nodes", COLUMNS, (node) => [node.name]);
  const list = card("Nodes", nodes.element);
  return {
    title: "Cluster",
    content: [health, tiles.element, list],
    async refresh(cancel) {
      /** @type {Partial<ClusterNode>[]} */
      const [first] = await read("nodes", cancel);
      list.hidden = !first.role;
      if (!first.role) return fill(health, html("p", { class: "verdict" }, "This broker runs alone."));
      /** @type {Cluster} */
      const seen = await read("cluster", cancel);
      const [tone, text] = verdict(seen);
      fill(health, html("p", { class: `verdict ${tone}` }, text));
      tiles.show({
        Leader: seen.leader ?? "–",
        "Seen from": seen.node,
        "May fail": count(Math.max(seen.tolerated_failures, 0)),
        Term: count(seen.term),
        "Protocol version": count(seen.protocol_version),
      });
      nodes.show(seen.nodes);
    },
  };
}
