// Lists, sets and deletes users and their permissions.

import { add, change, path } from "../api.js";
import { confirmedButton, formButton, rowButtons, subject } from "../dialog.js";
import { text, vhostChoice } from "../form.js";
import { listing, VHOST_COLUMN, within } from "../listing.js";
import { announce } from "../notice.js";
import { vhosts } from "../rights.js";

/** @import { Column } from "../table.js" */
/** @import { Permission, User } from "../types.js" */

const PASSWORD = { type: "password", autocomplete: "new-password" };

const tagsField = (value = "") =>
  text("Tags, with commas between them", {
    value,
    placeholder: "management, monitoring, policymaker or administrator",
  });

/** @param {User} user */
function userButtons({ name, tags }) {
  const edit = formButton({
    label: "Edit",
    title: "Change a user",
    verb: "Save",
    look: { "aria-label": `Edit user ${name}` },
    intro: () => [subject(name)],
    fields: () => ({
      password: text("New password", { ...PASSWORD, placeholder: "Unchanged" }),
      tags: tagsField(tags.join(",")),
    }),
    async submit(form) {
      await change("PUT", path`users/${name}`, { ...form, password: form.password || undefined });
      announce(`Changed ${name}`);
    },
  });
  const remove = confirmedButton({
    verb: "Delete",
    kind: "user",
    name,
    consequence: () => "The user's permissions go too, and its connections are closed.",
    async act() {
      await change("DELETE", path`users/${name}`);
      return `Deleted ${name}`;
    },
  });
  return rowButtons(tags, edit, remove);
}

export function users() {
  const adder = formButton({
    label: "Add a user",
    title: "Add a user",
    verb: "Add",
    look: { class: "primary" },
    fields: () => ({
      name: text("Name", { required: true }),
      password: text("New password", { ...PASSWORD, required: true }),
      tags: tagsField(),
    }),
    async submit({ name, ...settings }) {
      await add(path`users/${name}`, settings);
      announce(`Added ${name}, who needs permissions to enter a virtual host`);
    },
  });
  /** @type {Column<User>[]} */
  const columns = [
    { label: "Name", sort: "name", cell: (user) => user.name },
    { label: "Tags", cell: (user) => user.tags.join(", ") || "–" },
    { label: "Action", numeric: true, cell: userButtons },
  ];
  return listing("Users", () => "users", columns, { adder, scoped: false });
}

/** @param {Permission} [old] */
function permissionButton(old) {
  const pattern = (/** @type {string} */ label, value = ".*") =>
    text(label, { value, placeholder: "Nothing" });
  return formButton({
    label: old ? "Edit" : "Set permissions",
    title: "Set permissions",
    verb: "Save",
    look: old ? { "aria-label": `Edit permissions of ${old.user}` } : { class: "primary" },
    fields: () => ({
      user: text("For the user", {
        required: true,
        value: old?.user ?? "",
        readonly: Boolean(old),
      }),
      vhost: vhostChoice(old ? [old.vhost] : vhosts()),
      configure: pattern("Configure: names to declare and delete", old?.configure),
      write: pattern("Write: names to publish to", old?.write),
      read: pattern("Read: names to consume from", old?.read),
    }),
    async submit({ vhost, user, ...patterns }) {
      await change("PUT", path`permissions/${vhost}/${old?.user ?? user}`, patterns);
      announce(`Set the permissions of ${user}`);
    },
  });
}

/** @param {Permission} permission */
function permissionButtons(permission) {
  const { vhost, user } = permission;
  const remove = confirmedButton({
    verb: "Delete",
    kind: "permission",
    name: user,
    vhost,
    consequence: () =>
      "The user is shut out of the virtual host, and its connections there are closed.",
    async act() {
      await change("DELETE", path`permissions/${vhost}/${user}`);
      return `Deleted the permissions of ${user}`;
    },
  });
  return rowButtons(permission, permissionButton(permission), remove);
}

export function permissions() {
  /** @type {Column<Permission>[]} */
  const columns = [
    { label: "User", sort: "user", cell: (one) => one.user },
    { ...VHOST_COLUMN, minor: false },
    { label: "Configure", minor: true, cell: (one) => one.configure || "–" },
    { label: "Write", minor: true, cell: (one) => one.write || "–" },
    { label: "Read", minor: true, cell: (one) => one.read || "–" },
    { label: "Action", numeric: true, cell: permissionButtons },
  ];
  const options = {
    adder: permissionButton(),
    identify: (/** @type {Permission} */ one) => [one.vhost, one.user],
  };
  return listing("Permissions", within("permissions", true), columns, options);
}
