// Shows the nodes of the cluster, as the node that serves this page sees them, and changes them.

import { change, path, read } from "../api.js";
import { badge, card, figures } from "../cards.js";
import { confirmedButton, formButton } from "../dialog.js";
import { fill, html } from "../dom.js";
import { choice, text } from "../form.js";
import { bytes, count, duration, milliseconds } from "../format.js";
import { announce } from "../notice.js";
import { isA } from "../rights.js";
import { table } from "../table.js";

/** @import { Cluster, ClusterNode, View } from "../types.js" */

/** @param {ClusterNode} node */
function state({ ready, problem, rebuild, role }) {
  if (rebuild) return `Copying: ${bytes(rebuild.received_bytes)} of ${bytes(rebuild.total_bytes)}`;
  if (role === "non-member") return "Not in the cluster";
  return problem ?? (ready ? "Up to date" : "Behind");
}

/** @param {ClusterNode} node */
function removeButton({ name, role }) {
  if (!isA("administrator") || role === "non-member") return "";
  return confirmedButton({
    verb: "Remove",
    kind: "node",
    name,
    consequence: () =>
      "It leaves the cluster, and can come back only with an empty data directory.",
    async act() {
      await change("DELETE", path`cluster/nodes/${name}`);
      return `Removed ${name}`;
    },
  });
}

/** @param {() => string[]} followers */
function actions(followers) {
  const add = formButton({
    label: "Add a node",
    title: "Add or replace a node",
    verb: "Add",
    look: { class: "primary", hidden: true },
    intro: () => [html("p", {}, "It must be running, with the cluster's secret.")],
    fields: () => ({
      name: text("Name", { required: true }),
      address: text("Where it listens for the other nodes", {
        required: true,
        placeholder: "HOST:PORT",
      }),
    }),
    async submit({ name, address }) {
      await change("PUT", path`cluster/nodes/${name}`, { address });
      announce(`Added ${name}, which votes once it has copied the data`);
    },
  });
  const transfer = formButton({
    label: "Move the leadership",
    title: "Move the leadership",
    verb: "Move",
    look: { hidden: true },
    intro: () => [html("p", {}, "This closes every client's connection.")],
    fields: () => ({ name: choice("To the node", followers()) }),
    async submit({ name }) {
      await change("POST", "cluster/leader", { name });
      announce(`${name} leads`);
    },
  });
  return [add, transfer];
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
  { label: "Action", numeric: true, cell: removeButton },
];

/**
 * @param {Cluster} cluster
 * @returns {["good" | "bad", string]}
 */
function verdict({ problem, tolerated_failures, nodes }) {
  if (problem) return ["bad", `Nothing is confirmed, because ${problem}.`];
  if (tolerated_failures < 1) return ["bad", "The cluster serves, but no further node may fail."];
  if (nodes.some((node) => !node.ready))
    return ["bad", "The cluster serves, but not every node is up to date."];
  return ["good", "Healthy: every node is up to date."];
}

/** @returns {View} */
export function cluster() {
  const health = html("div", { class: "verdicts", role: "status" });
  const tiles = figures("tiles");
  const nodes = table("Nodes", COLUMNS, (node) => [node.name]);
  const list = card("Nodes", nodes.element);
  /** @type {string[]} */
  let followers = [];
  const buttons = actions(() => followers);
  return {
    title: "Cluster",
    actions: buttons,
    content: [health, tiles.element, list],
    async refresh(cancel) {
      /** @type {Partial<ClusterNode>[]} */
      const [first] = await read("nodes", cancel);
      list.hidden = !first.role;
      if (!first.role)
        return fill(health, html("p", { class: "verdict" }, "This broker runs alone."));
      /** @type {Cluster} */
      const seen = await read("cluster", cancel);
      followers = seen.nodes.filter((node) => node.role === "follower").map((node) => node.name);
      for (const one of buttons) one.hidden = !isA("administrator") || !seen.leader;
      const [tone, words] = verdict(seen);
      fill(health, html("p", { class: `verdict ${tone}` }, words));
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
