// Reads and writes JSON without rounding an integer above 2^53, or turning 10.0 into 10. A number
// is a plain one, and its exact text is kept beside the object or the array that holds it.

/** @type {WeakMap<object, Map<string, string>>} */
const sources = new WeakMap();

/** The compiler's library lacks what these add. */
const EXACT = /** @type {JSON & {rawJSON(text: string): unknown}} */ (JSON);

/**
 * @param {string} text
 * @param {(value: number, source: string | undefined) => void} [check] Sees each number.
 * @returns {any}
 */
export function parse(text, check) {
  /**
   * @this {object}
   * @param {string} key
   * @param {unknown} value
   * @param {{source?: string}} [context]
   */
  function revive(key, value, { source } = {}) {
    if (typeof value !== "number") return value;
    check?.(value, source);
    if (source !== undefined && source !== String(value)) {
      sources.set(this, (sources.get(this) ?? new Map()).set(key, source));
    }
    return value;
  }
  return JSON.parse(text, revive);
}

/**
 * @param {unknown} value
 * @param {number} [indent]
 */
export function stringify(value, indent) {
  /**
   * @this {object}
   * @param {string} key
   * @param {unknown} item
   */
  function replace(key, item) {
    const source = sources.get(this)?.get(key);
    return source === undefined ? item : EXACT.rawJSON(source);
  }
  return JSON.stringify(value, replace, indent);
}

/**
 * One field of an object, as JSON.
 * @param {Record<string, unknown>} holder
 * @param {string} key
 */
export function stringifyField(holder, key) {
  return sources.get(holder)?.get(key) ?? stringify(holder[key]);
}
