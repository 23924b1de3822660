// Exports and imports the definitions, and downloads a backup.

import { change, download } from "../api.js";
import { card, row } from "../cards.js";
import { formButton } from "../dialog.js";
import { html, save } from "../dom.js";
import { file } from "../form.js";
import { within } from "../listing.js";
import { announce } from "../notice.js";
import { scope } from "../route.js";

/** @param {string} text */
const paragraph = (text) => html("p", { class: "name" }, text);

const definitions = () => within("definitions")(scope());
const reach = () => (scope() ? `the virtual host ${scope()}` : "the whole broker");

/**
 * @param {string} label
 * @param {string} name The file's.
 * @param {() => string} source
 * @param {() => string} remark
 */
function downloadButton(label, name, source, remark) {
  return formButton({
    label,
    title: label,
    verb: "Download",
    intro: () => [paragraph(remark())],
    fields: () => ({}),
    submit: async () => save(name, await download(source())),
  });
}

/** @returns {import("../types.js").View} */
export function backup() {
  const exporter = downloadButton(
    "Export",
    "definitions.json",
    definitions,
    () =>
      `The definitions of ${reach()}. Those of a whole broker hold password hashes, so keep them private.`,
  );
  const importer = formButton({
    label: "Import",
    title: "Import definitions",
    verb: "Import",
    intro: () => [
      paragraph(
        `Into ${reach()}. Users, permissions and policies of the same names are replaced. A file with a fault changes nothing.`,
      ),
    ],
    fields: () => ({ chosen: file("A file that mq or RabbitMQ has exported") }),
    async submit({ chosen }) {
      await change("POST", definitions(), chosen);
      announce("Imported the definitions");
    },
  });
  const archiver = downloadButton(
    "Back up",
    "mq-backup.tar",
    () => "backup",
    () =>
      "The browser holds the whole archive before it saves it. For many gigabytes, use mqctl backup.",
  );
  const buttons = (/** @type {HTMLElement[]} */ ...all) =>
    html("div", { class: "buttons spaced" }, ...all);
  return {
    title: "Backup",
    scoped: true,
    content: [
      row(
        card(
          "Definitions",
          paragraph("Everything but the messages, as JSON."),
          buttons(exporter, importer),
        ),
        card(
          "All data",
          paragraph(
            "The whole broker, with its messages. A broker can start on the unpacked archive.",
          ),
          buttons(archiver),
        ),
      ),
    ],
    refresh: async () => {},
  };
}
