// Says which views there are, and where the navigation has them.

import { html } from "./dom.js";
import { isA } from "./rights.js";
import { address, segments } from "./route.js";
import { backup } from "./views/backup.js";
import { bindings } from "./views/bindings.js";
import { cluster } from "./views/cluster.js";
import { channels, connections } from "./views/connections.js";
import { consumers } from "./views/consumers.js";
import { exchange } from "./views/exchange.js";
import { exchanges } from "./views/exchanges.js";
import { overview } from "./views/overview.js";
import { policies } from "./views/policies.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { storage } from "./views/storage.js";
import { permissions, users } from "./views/users.js";
import { virtualHosts } from "./views/vhosts.js";

/** @import { Named, View } from "./types.js" */

/**
 * @typedef {object} Section
 * @property {string} id
 * @property {string} label
 * @property {string} [group] Its name in the main navigation, if that is not its label.
 * @property {import("./rights.js").Tag} [needs]
 * @property {() => View} all
 * @property {(which: Named) => View} [one]
 */

/** @type {Section[]} */
const SECTIONS = [
  { id: "overview", label: "Overview", all: overview },
  { id: "queues", label: "Queues", all: queues, one: queue },
  { id: "exchanges", label: "Exchanges", all: exchanges, one: exchange },
  { id: "bindings", label: "Bindings", group: "Exchanges", all: bindings },
  { id: "connections", label: "Connections", all: connections },
  { id: "channels", label: "Channels", group: "Connections", all: channels },
  { id: "consumers", label: "Consumers", group: "Connections", all: consumers },
  { id: "storage", label: "Storage", needs: "monitoring", all: storage },
  { id: "cluster", label: "Cluster", needs: "monitoring", all: cluster },
  { id: "vhosts", label: "Virtual hosts", group: "Admin", all: virtualHosts },
  { id: "users", label: "Users", group: "Admin", needs: "administrator", all: users },
  {
    id: "permissions",
    label: "Permissions",
    group: "Admin",
    needs: "administrator",
    all: permissions,
  },
  { id: "policies", label: "Policies", group: "Admin", all: policies },
  { id: "backup", label: "Backup", group: "Admin", needs: "administrator", all: backup },
];

/** @param {Section} section */
const groupOf = (section) => section.group ?? section.label;

/** @param {Section} section */
const isAllowed = (section) => isA(section.needs ?? "management");

/**
 * @param {string} title
 * @returns {View}
 */
const notice = (title) => ({ title, content: [], refresh: async () => {} });

/**
 * @param {string} place
 * @returns {View}
 */
export function build(place) {
  const [id, ...names] = segments(place);
  const section = SECTIONS.find((candidate) => candidate.id === id);
  if (section && !isAllowed(section)) return notice(`This page needs the tag ${section.needs}`);
  if (section && names.length === 0) return section.all();
  if (section?.one && names.length === 2) return section.one({ vhost: names[0], name: names[1] });
  return notice("There is no such page");
}

/**
 * The links to the groups, and those to the other lists of this place's group.
 * @param {string} place
 */
export function navigation(place) {
  const [id, ...names] = segments(place);
  const allowed = SECTIONS.filter(isAllowed);
  const shown = allowed.find((section) => section.id === id);
  const group = shown && groupOf(shown);
  const link = (
    /** @type {Section} */ to,
    /** @type {string} */ label,
    /** @type {boolean} */ isCurrent,
  ) => html("a", { href: address([to.id]), "aria-current": isCurrent && "page" }, label);
  const firsts = allowed.filter((one, i) => i === 0 || groupOf(one) !== groupOf(allowed[i - 1]));
  const siblings = allowed.filter((one) => groupOf(one) === group && names.length === 0);
  return {
    groups: firsts.map((one) => link(one, groupOf(one), groupOf(one) === group)),
    tabs: siblings.length > 1 ? siblings.map((one) => link(one, one.label, one === shown)) : [],
  };
}
