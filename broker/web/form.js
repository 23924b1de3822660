// Makes the labelled fields of dialogs. Each has an `element`, and reads its own value.

import { html } from "./dom.js";
import { parse, stringify } from "./json.js";
import { scope } from "./route.js";

/** @import { Attributes } from "./dom.js" */
/** @import { Fields } from "./types.js" */

/**
 * @template Value
 * @typedef {{element: HTMLElement, read(): Value}} Field
 */

const VERBATIM = { spellcheck: "false", autocapitalize: "none", autocomplete: "off" };

/**
 * @param {string} label
 * @param {Attributes} attributes
 * @returns {Field<string>}
 */
export function text(label, attributes = {}) {
  const input = html("input", { ...VERBATIM, ...attributes });
  return { element: html("label", {}, label, input), read: () => input.value };
}

/**
 * @param {string} label
 * @returns {Field<string>}
 */
export function lines(label) {
  const input = html("textarea", { ...VERBATIM, rows: 5 });
  return { element: html("label", {}, label, input), read: () => input.value };
}

/**
 * @param {string} label
 * @param {Attributes} attributes
 * @returns {Field<number | undefined>}
 */
export function number(label, attributes) {
  const { element, read } = text(label, { type: "number", ...attributes });
  return { element, read: () => (read() ? Number(read()) : undefined) };
}

/**
 * @param {string} label
 * @returns {Field<boolean>}
 */
export function check(label, checked = false) {
  const input = html("input", { type: "checkbox", checked });
  return { element: html("label", { class: "inline" }, input, label), read: () => input.checked };
}

/**
 * @param {string} label
 * @param {string[]} options
 * @returns {Field<string>}
 */
export function choice(label, options, chosen = options[0]) {
  const items = options.map((value) =>
    html("option", { value, selected: value === chosen }, value),
  );
  const select = html("select", {}, ...items);
  return { element: html("label", {}, label, select), read: () => select.value };
}

/** @param {string[]} names It starts with the one that the lists are narrowed to. */
export function vhostChoice(names, chosen = scope()) {
  return choice("In the virtual host", names, chosen);
}

/**
 * @param {string} label
 * @returns {Field<File | undefined>}
 */
export function file(label) {
  const input = html("input", { type: "file", required: true });
  return { element: html("label", {}, label, input), read: () => input.files?.[0] };
}

/**
 * Refuses a number that would arrive as another.
 * @param {number} value
 * @param {string | undefined} source
 */
function checkNumber(value, source) {
  if (source === undefined && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    throw new RangeError("This browser cannot read such a large number exactly.");
  }
  if (source && /^-?\d+$/.test(source) && BigInt.asIntN(64, BigInt(source)) !== BigInt(source)) {
    throw new RangeError(`${source} does not fit a signed 64-bit integer.`);
  }
}

/**
 * A JSON object, such as headers or arguments.
 * @param {string} label
 * @param {string} example
 * @param {Fields} [initial]
 * @returns {Field<Fields>}
 */
export function object(label, example, initial) {
  const value = initial ? stringify(initial) : "";
  const { element, read } = text(`${label}, as JSON`, {
    value,
    placeholder: `None, or such as ${example}`,
  });
  return {
    element,
    read() {
      try {
        const fields = parse(read().trim() || "{}", checkNumber);
        if (fields instanceof Object && !Array.isArray(fields)) return fields;
      } catch (error) {
        if (error instanceof RangeError) throw error;
      }
      throw new Error(`${label} must be a JSON object, such as ${example}.`);
    },
  };
}

/** @param {string} label */
export function headers(label = "Headers") {
  return object(label, '{"region": "eu"}');
}
