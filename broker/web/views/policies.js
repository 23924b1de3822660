// Lists, sets and deletes policies.

import { change, path } from "../api.js";
import { confirmedButton, formButton, rowButtons } from "../dialog.js";
import { html } from "../dom.js";
import { choice, number, object, text, vhostChoice } from "../form.js";
import { count, fields } from "../format.js";
import { listing, VHOST_COLUMN, within } from "../listing.js";
import { announce } from "../notice.js";
import { isA, vhosts } from "../rights.js";

/** @import { Policy } from "../types.js" */

const KINDS = ["all", "queues", "classic_queues", "quorum_queues", "exchanges"];

/** The virtual hosts in which the user may set policies. */
function governed() {
  if (isA("administrator")) return vhosts();
  return isA("policymaker") ? vhosts("enter") : [];
}

/** @param {Policy} [old] */
function setButton(old) {
  return formButton({
    label: old ? "Edit" : "Set a policy",
    title: "Set a policy",
    verb: "Save",
    look: old ? { "aria-label": `Edit policy ${old.name}` } : { class: "primary" },
    intro: () => [
      html(
        "p",
        {},
        "It takes effect at once: a lower length limit or time to live drops messages.",
      ),
    ],
    fields: () => ({
      name: text("Name", { required: true, value: old?.name ?? "", readonly: Boolean(old) }),
      vhost: vhostChoice(old ? [old.vhost] : governed()),
      pattern: text("Pattern of the names", {
        value: old?.pattern ?? "",
        required: !old,
        placeholder: "^orders",
      }),
      "apply-to": choice("Apply to", KINDS, old?.["apply-to"]),
      priority: number("Priority", { value: old?.priority ?? 0, required: true }),
      definition: object("Definition", '{"max-length": 1000}', old?.definition),
    }),
    async submit({ vhost, name, ...settings }) {
      await change("PUT", path`policies/${vhost}/${old?.name ?? name}`, settings);
      announce(`Set ${name}`);
    },
  });
}

/** @param {Policy} policy */
function buttons(policy) {
  const { vhost, name } = policy;
  if (!governed().includes(vhost)) return "";
  const remove = confirmedButton({
    verb: "Delete",
    kind: "policy",
    name,
    vhost,
    consequence: () =>
      "Its queues and exchanges lose its settings, or get those of the next policy that matches.",
    async act() {
      await change("DELETE", path`policies/${vhost}/${name}`);
      return `Deleted ${name}`;
    },
  });
  return rowButtons(policy, setButton(policy), remove);
}

/** @type {import("../table.js").Column<Policy>[]} */
const COLUMNS = [
  {
    label: "Name",
    sort: "name",
    cell: ({ name, vhost }) =>
      html("div", {}, name, html("small", { class: "narrow" }, `in ${vhost}`)),
  },
  VHOST_COLUMN,
  { label: "Pattern", cell: (policy) => policy.pattern },
  { label: "Applies to", minor: true, cell: (policy) => policy["apply-to"] },
  { label: "Definition", minor: true, cell: (policy) => fields(policy.definition) },
  {
    label: "Priority",
    sort: "priority",
    numeric: true,
    minor: true,
    cell: (policy) => count(policy.priority),
  },
  { label: "Action", numeric: true, cell: buttons },
];

export function policies() {
  return listing("Policies", within("policies"), COLUMNS, {
    adder: setButton(),
    mayAdd: () => governed().length > 0,
  });
}
