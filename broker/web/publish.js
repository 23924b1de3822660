// Publishes a message that the user types.

import { change, path } from "./api.js";
import { formButton, subject } from "./dialog.js";
import { check, headers, lines, number, text } from "./form.js";
import { displayName } from "./topology.js";

/**
 * @param {import("./types.js").Named} exchange
 * @param {() => void} published
 * @param {string} [queue] A fixed routing key. It skips the input, which would drop line breaks.
 */
export function publishButton({ vhost, name }, published, queue) {
  let sent = 0;
  return formButton({
    label: "Publish",
    title: "Publish a message",
    verb: "Publish",
    look: { class: "primary", hidden: true },
    intro: () => [subject(queue ?? displayName(name), vhost)],
    fields() {
      sent = 0;
      const key = text("Routing key");
      key.element.hidden = queue !== undefined;
      return {
        key,
        payload: lines("Payload"),
        headers: headers(),
        delay: number("Delay, in seconds", { min: 0, step: 0.001, placeholder: "None" }),
        persistent: check("Persistent", true),
      };
    },
    async submit(form) {
      const { routed } = await change("POST", path`exchanges/${vhost}/${name}/publish`, {
        routing_key: queue ?? form.key,
        payload: form.payload,
        payload_encoding: "string",
        delay: Math.round((form.delay ?? 0) * 1000),
        properties: { delivery_mode: form.persistent ? 2 : 1, headers: form.headers },
      });
      if (!routed) throw new Error("No queue took the message.");
      published();
      sent += 1;
      return sent === 1 ? "Published." : `Published ${sent} messages.`;
    },
  });
}
