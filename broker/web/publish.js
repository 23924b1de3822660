// Publishes a message that the user types.

import { change, path } from "./api.js";
import { openDialog } from "./dialog.js";
import { button, html } from "./dom.js";
import { displayName } from "./topology.js";

/** @param {string} text */
function parseHeaders(text) {
  try {
    const headers = JSON.parse(text.trim() || "{}");
    if (headers instanceof Object && !Array.isArray(headers)) return headers;
  } catch {
    // The advice below serves for bad syntax too.
  }
  throw new Error('Headers must be a JSON object, such as {"region": "eu"}.');
}

/**
 * @param {import("./types.js").Named} exchange
 * @param {string} [queue] A fixed routing key. It skips the input, which would drop line breaks.
 */
export function publishButton({ vhost, name }, queue) {
  const open = () => {
    const key = html("input", { spellcheck: "false", autocapitalize: "none" });
    const payload = html("textarea", { rows: 5, spellcheck: "false" });
    const headers = html("input", { spellcheck: "false", placeholder: '{"region": "eu"}' });
    const persistent = html("input", { type: "checkbox", checked: true });
    let sent = 0;
    openDialog({
      title: "Publish a message",
      verb: "Publish",
      content: [
        html("p", { class: "subject name" }, queue ?? displayName(name)),
        html("label", { hidden: queue !== undefined }, "Routing key", key),
        html("label", {}, "Payload", payload),
        html("label", {}, "Headers, as JSON", headers),
        html("label", { class: "inline" }, persistent, "Persistent"),
      ],
      async submit() {
        const { routed } = await change("POST", path`exchanges/${vhost}/${name}/publish`, {
          routing_key: queue ?? key.value,
          payload: payload.value,
          payload_encoding: "string",
          properties: {
            delivery_mode: persistent.checked ? 2 : 1,
            headers: parseHeaders(headers.value),
          },
        });
        if (!routed) throw new Error("No queue took the message.");
        sent += 1;
        return sent === 1 ? "Published." : `Published ${sent} messages.`;
      },
    });
  };
  return button("Publish", open, { class: "primary" });
}
