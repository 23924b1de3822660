// Shows one exchange, where it routes, what it cannot route and what it holds, and acts on it.

import { change, path, read } from "../api.js";
import { bindButton, bindingsTable, FROM, KIND, TO } from "../binding.js";
import { browser } from "../browse.js";
import { card, figures, row } from "../cards.js";
import { confirmedButton, formButton, subject } from "../dialog.js";
import { html } from "../dom.js";
import { headers, text } from "../form.js";
import { count, fields, instant, messages, rate } from "../format.js";
import { publishButton } from "../publish.js";
import { address } from "../route.js";
import { table } from "../table.js";
import { tail } from "../tail.js";
import { displayName, flags } from "../topology.js";
import { unroutable } from "./exchanges.js";

/** @import { Binding, Exchange, Named, Routed, UnroutableKey, View } from "../types.js" */

/**
 * @param {Named} which
 * @param {string} target
 */
function routeButton({ vhost, name }, target) {
  return formButton({
    label: "Try a route",
    title: "Where would a message go?",
    verb: "Ask",
    intro: () => [subject(displayName(name), vhost)],
    fields: () => ({ routing_key: text("Routing key"), headers: headers() }),
    async submit({ routing_key, ...properties }) {
      /** @type {Routed} */
      const { routed, hops, queues } = await change("POST", `${target}/route`, {
        routing_key,
        properties,
      });
      const full = queues
        .filter((one) => one.full)
        .map((one) => `The queue '${one.name}' is full, and would refuse it.`);
      const story = [...hops.map((hop) => hop.text), ...full].join("\n");
      if (!routed) throw new Error(`${story}\nIt would reach no queue.`);
      return story;
    },
  });
}

/**
 * @param {Named} which
 * @returns {View}
 */
export function exchange(which) {
  const { vhost, name } = which;
  const target = path`exchanges/${vhost}/${name}`;
  /** @type {Exchange | undefined} */
  let known;
  const tiles = figures("tiles");
  const held = browser(target, ["delayed"]);
  const live = tail(target);
  const facts = figures("facts");
  const outgoing = bindingsTable(() => Boolean(known?.rights.read), TO, KIND);
  const incoming = bindingsTable(() => Boolean(known?.rights.write), FROM);
  const sources = card("Bindings into it", incoming.element);
  const keys = table(
    "Unroutable keys",
    [
      {
        label: "Routing key",
        cell: (/** @type {UnroutableKey} */ one) => one.routing_key || "(empty)",
      },
      { label: "Messages", numeric: true, cell: (one) => count(one.messages) },
      { label: "Last", numeric: true, minor: true, cell: (one) => instant(one.last_at) },
    ],
    (one) => [one.routing_key],
  );
  // Listing the default exchange's bindings would only list every queue.
  const implicit = html("p", {}, "Every queue is bound here, with its name as the routing key.");
  const publish = publishButton(which, held.outdate);
  const bind = bindButton("exchange", which);
  const remove = confirmedButton({
    verb: "Delete",
    kind: "exchange",
    ...which,
    consequence: () =>
      `Its bindings go with it for good${known?.messages_delayed ? `, and so do the ${messages(known.messages_delayed)} that it holds` : ""}.`,
    async act() {
      await change("DELETE", target);
      if (remove.isConnected) location.replace(address(["exchanges"]));
      return `Deleted ${name}`;
    },
  });
  remove.hidden = sources.hidden = true;
  return {
    title: displayName(name),
    caption: `Exchange in ${vhost}`,
    actions: [publish, routeButton(which, target), bind, remove],
    content: [
      tiles.element,
      row(card("Settings", facts.element), card("Unroutable keys", keys.element)),
      card("Bindings", name ? outgoing.element : implicit),
      sources,
      live,
      held.element,
    ],
    async refresh(cancel) {
      const bound = (/** @type {string} */ end) =>
        name ? read(`${target}/bindings/${end}`, cancel) : [];
      /** @type {[Exchange, Binding[], Binding[]]} */
      const [found, from, into] = await Promise.all([
        read(target, cancel),
        bound("source"),
        bound("destination"),
      ]);
      known = found;
      const { rights, message_stats: stats, messages_delayed: delayed } = found;
      publish.hidden = !rights.write || Boolean(found.internal);
      bind.hidden = !rights.read || !name;
      remove.hidden = !rights.configure || !name || name.startsWith("amq.");
      live.hidden = !rights.read;
      held.element.hidden = !rights.read || delayed === undefined;
      sources.hidden = into.length === 0;
      tiles.show({
        Published: rate(stats.publish_in_details.rate),
        "Since the start": count(stats.publish_in),
        Unroutable: unroutable(found),
        ...(delayed === undefined ? {} : { "Delayed messages": count(delayed) }),
      });
      facts.show({
        Type: found.type,
        Features: flags(found),
        Arguments: fields(found.arguments),
        Policy: found.policy || "–",
        "Set by policy": fields(found.effective_policy_definition),
      });
      keys.show(found.unroutable_keys, "Every message has found a queue.");
      outgoing.show(from);
      incoming.show(into);
    },
  };
}
