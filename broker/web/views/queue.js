// Shows and explains one queue, and acts on it and on its messages.

import { change, path, read } from "../api.js";
import { bindButton, bindingsTable, FROM } from "../binding.js";
import { browser } from "../browse.js";
import { card, figures, row } from "../cards.js";
import { confirmedButton } from "../dialog.js";
import { bytes, count, fields, messages } from "../format.js";
import { historyQuery } from "../history.js";
import { publishButton } from "../publish.js";
import { redriveButton } from "../redrive.js";
import { describeDeduplication, describeRetry } from "../retry.js";
import { address } from "../route.js";
import { table } from "../table.js";
import { takeButton } from "../take.js";
import { flags } from "../topology.js";
import { traffic } from "../traffic.js";
import { emptyIn, explanation } from "../why.js";
import { CONSUMER_COLUMNS, identify } from "./consumers.js";

/** @import { Binding, Named, Queue, View, Why } from "../types.js" */

/**
 * @param {Named} which
 * @param {string} target
 * @param {() => void} changed Called when an action has changed the queue's messages.
 */
function actions(which, target, changed) {
  const { vhost, name } = which;
  let [all, held] = [0, 0];
  const purge = confirmedButton({
    verb: "Purge",
    kind: "queue",
    ...which,
    consequence: () =>
      `This drops ${messages(all - held)} for good: the ready and the delayed ones. Those that consumers hold stay.`,
    async act() {
      await change("DELETE", `${target}/contents`);
      changed();
      return `Purged ${name}`;
    },
  });
  const remove = confirmedButton({
    verb: "Delete",
    kind: "queue",
    ...which,
    consequence: () =>
      `This drops ${messages(all)} and its bindings for good, and cancels its consumers.`,
    async act() {
      await change("DELETE", target);
      // Replaced, so that Back does not lead to a queue that is gone.
      if (remove.isConnected) location.replace(address(["queues"]));
      return `Deleted ${name}`;
    },
  });
  purge.hidden = remove.hidden = true;
  const publish = publishButton({ vhost, name: "" }, changed, name);
  const take = takeButton(which, target, changed);
  const redrive = redriveButton(which, target, changed);
  const bind = bindButton("queue", which);
  return {
    buttons: [publish, take, redrive, bind, purge, remove],
    /** @param {Queue} found */
    follow(found) {
      [all, held] = [found.messages + found.messages_delayed, found.messages_unacknowledged];
      publish.hidden = !found.default_exchange_rights.write;
      take.hidden = purge.hidden = !may(found, "read");
      redrive.hidden = take.hidden || publish.hidden;
      bind.hidden = !may(found, "write");
      remove.hidden = !may(found, "configure");
    },
  };
}

/**
 * Only its own connection may use an exclusive queue.
 * @param {Queue | undefined} found
 * @param {keyof Queue["rights"]} right
 */
function may(found, right) {
  return Boolean(found?.rights[right] && !found.exclusive);
}

/**
 * @param {Named} which
 * @returns {View}
 */
export function queue(which) {
  const { vhost, name } = which;
  const target = path`queues/${vhost}/${name}`;
  /** @type {Queue | undefined} */
  let known;
  const tiles = figures("tiles");
  const why = explanation(vhost);
  const charts = traffic();
  const contents = browser(target, ["ready", "unacked", "delayed"]);
  const controls = actions(which, target, contents.outdate);
  const facts = figures("facts");
  const consumers = table("Consumers", CONSUMER_COLUMNS, identify);
  const bindings = bindingsTable(() => may(known, "write"), FROM);
  return {
    title: name,
    caption: `Queue in ${vhost}`,
    actions: controls.buttons,
    content: [
      why.findings,
      tiles.element,
      charts.element,
      contents.element,
      ...why.details,
      card("Consumers", consumers.element),
      row(card("Settings", facts.element), card("Bindings", bindings.element)),
    ],
    async refresh(cancel) {
      /** @type {[Queue, Binding[], Why]} */
      const [found, bound, explained] = await Promise.all([
        read(`${target}?${historyQuery("lengths", "msg_rates")}`, cancel),
        read(`${target}/bindings`, cancel),
        read(`${target}/why`, cancel),
      ]);
      known = found;
      controls.follow(found);
      contents.element.hidden = !may(found, "read");
      why.show(explained);
      tiles.show({
        Messages: count(found.messages + found.messages_delayed),
        Size: bytes(found.message_bytes),
        Consumers: count(found.consumers),
        Empty: emptyIn(explained),
      });
      charts.show(found.message_stats, found);
      facts.show({
        Type: found.type,
        Features: flags(found),
        Arguments: fields(found.arguments),
        Policy: found.policy || "–",
        "Set by policy": fields(found.effective_policy_definition),
        Retry: describeRetry(found),
        Deduplication: describeDeduplication(found),
      });
      consumers.show(found.consumer_details ?? []);
      bindings.show(bound);
    },
  };
}
