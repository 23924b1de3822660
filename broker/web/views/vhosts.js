// Lists, adds and deletes virtual hosts.

import { add, change, path } from "../api.js";
import { confirmedButton, formButton, rowButtons } from "../dialog.js";
import { html } from "../dom.js";
import { choice, text } from "../form.js";
import { count, messages } from "../format.js";
import { listing } from "../listing.js";
import { announce } from "../notice.js";
import { isA } from "../rights.js";
import { address } from "../route.js";
import { rateColumn } from "../traffic.js";

/** @import { Vhost } from "../types.js" */

/** @param {Vhost} vhost */
function deleteButton({ name, messages: held }) {
  const element = confirmedButton({
    verb: "Delete",
    kind: "virtual host",
    name,
    consequence: () =>
      `This drops its queues with ${messages(held)}, and all else in it, for good. Its clients are disconnected.`,
    async act() {
      await change("DELETE", path`vhosts/${name}`);
      return `Deleted ${name}`;
    },
  });
  return isA("administrator") ? rowButtons(held, element) : "";
}

/** @type {import("../table.js").Column<Vhost>[]} */
const COLUMNS = [
  {
    label: "Name",
    sort: "name",
    cell: ({ name }) => html("a", { href: address(["queues"], { vhost: name }) }, name),
  },
  { label: "Default queue type", minor: true, cell: (vhost) => vhost.default_queue_type },
  { label: "Messages", sort: "messages", numeric: true, cell: (vhost) => count(vhost.messages) },
  rateColumn(0),
  rateColumn(1),
  { label: "Action", numeric: true, cell: deleteButton },
];

export function virtualHosts() {
  const adder = formButton({
    label: "Add a virtual host",
    title: "Add a virtual host",
    verb: "Add",
    look: { class: "primary" },
    fields: () => ({
      name: text("Name", { required: true }),
      default_queue_type: choice("Default queue type", ["classic", "quorum"]),
    }),
    async submit({ name, ...settings }) {
      await add(path`vhosts/${name}`, settings);
      announce(`Added ${name}`);
    },
  });
  return listing("Virtual hosts", () => "vhosts", COLUMNS, {
    adder,
    mayAdd: () => isA("administrator"),
    scoped: false,
  });
}
