// Opens native dialogs. One that asks before a change shows the broker's refusal in place.

import { explain } from "./api.js";
import { button, fill, html } from "./dom.js";
import { announce } from "./notice.js";
import { betweenPolls } from "./poll.js";

/**
 * @param {string} title
 * @param {HTMLElement[]} content
 */
function present(title, content) {
  const form = html("form", {}, html("h2", { id: "dialog-title" }, title), ...content);
  const dialog = html("dialog", { class: "card", "aria-labelledby": "dialog-title" }, form);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, form };
}

/**
 * A dialog that is only to be read.
 * @param {string} title
 * @param {HTMLElement[]} content
 */
export function showDialog(title, content) {
  const buttons = html(
    "div",
    { class: "buttons" },
    button("Close", () => dialog.close()),
  );
  const { dialog } = present(title, [...content, buttons]);
  dialog.classList.add("wide");
  // Taking the focus has scrolled a long one to its end.
  dialog.scrollTo(0, 0);
}

/**
 * @param {object} options
 * @param {string} options.title
 * @param {HTMLElement[]} options.content
 * @param {string} options.verb The label of the button that goes ahead.
 * @param {boolean} [options.destructive]
 * @param {() => Promise<string | void>} options.submit A text that it gives keeps the dialog open.
 */
export function openDialog({ title, content, verb, destructive = false, submit }) {
  const outcome = html("p", { role: "status" });
  // Coming first, this button takes the focus in a confirmation, so a stray Enter destroys nothing.
  const leave = button(destructive ? "Cancel" : "Close", () => dialog.close());
  const proceed = html("button", { class: destructive ? "danger primary" : "primary" }, verb);
  const buttons = html("div", { class: "buttons" }, leave, proceed);
  const { dialog, form } = present(title, [...content, outcome, buttons]);

  // The broker may answer before the second half of a double click, or before a held key repeats.
  dialog.addEventListener(
    "click",
    (event) => event.detail > 1 && event.target === proceed && event.preventDefault(),
  );
  dialog.addEventListener("keydown", (event) => {
    const submits = event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement);
    if (event.repeat && submits) event.preventDefault();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (proceed.ariaDisabled) return;
    proceed.ariaDisabled = "true";
    fill(outcome);
    try {
      const text = await betweenPolls(submit);
      if (!text) dialog.close();
      else if (dialog.open) fill(outcome, html("span", { class: "good name" }, text));
      else announce(text);
    } catch (error) {
      const problem = explain(error);
      if (dialog.open) fill(outcome, html("span", { class: "bad name" }, problem));
      else announce(problem);
    }
    proceed.ariaDisabled = null;
  });
}

/**
 * A button that opens a form.
 * @template {Record<string, import("./form.js").Field<unknown>>} Form
 * @param {object} options
 * @param {string} options.label
 * @param {string} options.title
 * @param {string} options.verb
 * @param {import("./dom.js").Attributes} [options.look]
 * @param {() => HTMLElement[]} [options.intro]
 * @param {() => Form} options.fields
 * @param {(values: {[Name in keyof Form]: ReturnType<Form[Name]["read"]>}) => Promise<string | void>} options.submit
 */
export function formButton({ label, title, verb, look = {}, intro = () => [], fields, submit }) {
  const open = () => {
    const form = Object.entries(fields());
    /** @returns {any} */
    const values = () => Object.fromEntries(form.map(([name, field]) => [name, field.read()]));
    const content = [...intro(), ...form.map(([, field]) => field.element)];
    openDialog({ title, verb, content, submit: () => submit(values()) });
  };
  return button(label, open, look);
}

export function closeDialog() {
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.close();
    dialog.remove();
  }
}

/**
 * Names what a dialog acts on.
 * @param {string} name
 * @param {string} [vhost]
 */
export function subject(name, vhost) {
  const place = vhost === undefined ? "" : html("small", {}, `in the virtual host ${vhost}`);
  return html("p", { class: "subject name" }, name, place);
}

/**
 * The buttons of a table's row. They are made anew when the row's data changes, since they hold it.
 * @param {unknown} data
 * @param {HTMLElement[]} buttons
 */
export function rowButtons(data, ...buttons) {
  return html("div", { class: "row-buttons", "data-of": JSON.stringify(data) }, ...buttons);
}

/**
 * A button that destroys something once the user has confirmed it.
 * @param {object} options
 * @param {string} options.verb
 * @param {string} options.kind
 * @param {string} options.name
 * @param {string} [options.vhost]
 * @param {() => string} options.consequence
 * @param {() => Promise<string>} options.act Gives the words for what was done.
 */
export function confirmedButton({ verb, kind, name, vhost, consequence, act }) {
  const ask = () =>
    openDialog({
      title: `${verb} this ${kind}?`,
      content: [subject(name, vhost), html("p", {}, consequence())],
      verb: `${verb} ${kind}`,
      destructive: true,
      submit: async () => announce(await act()),
    });
  return button(verb, ask, { class: "danger", "aria-label": `${verb} ${kind} ${name}` });
}
