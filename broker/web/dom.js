// Builds and updates elements. Strings only ever become text nodes, so no name can be markup.

/** @typedef {Node | string} Content */
/** @typedef {Record<string, string | number | boolean>} Attributes */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes `true` is a bare attribute, and `false` is none.
 */
export function assign(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "boolean") element.toggleAttribute(name, value);
    else element.setAttribute(name, String(value));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Content[]} children
 */
export function html(tag, attributes = {}, ...children) {
  const element = assign(document.createElement(tag), attributes);
  element.append(...children);
  return element;
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 */
export function svg(tag, attributes) {
  return assign(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
}

/**
 * @param {string} label
 * @param {() => void} press
 * @param {Attributes} attributes
 */
export function button(label, press, attributes = {}) {
  const element = html("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", press);
  return element;
}

/**
 * Sets the children, unless they look the same already: replacing them would drop the focus and
 * the selection, and make a screen reader repeat itself.
 * @param {Element} parent
 * @param {Content[]} children
 */
export function fill(parent, ...children) {
  const nodes = children.filter(Boolean).map((c) => (typeof c === "string" ? new Text(c) : c));
  const present = parent.childNodes;
  if (nodes.length !== present.length || nodes.some((node, i) => !node.isEqualNode(present[i]))) {
    parent.replaceChildren(...nodes);
  }
}

/**
 * Finds a part of index.html.
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 */
export function part(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new TypeError(`#${id} is not an ${kind.name}`);
  return element;
}

/**
 * Hands a file to the browser's downloads.
 * @param {string} name
 * @param {Blob} contents
 */
export function save(name, contents) {
  // Whatever it holds, the browser must never show it as a page of this origin.
  const href = URL.createObjectURL(contents.slice(0, contents.size, "application/octet-stream"));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
