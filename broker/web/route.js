// Reads and writes the address, which is `#/SECTION[/VHOST/NAME][?OPTIONS]`.

/** The part before the options picks the view; the options only change what it shows. */
export function current() {
  const [place, ...options] = location.hash.slice(2).split("?");
  return { place, options: new URLSearchParams(options.join("?")) };
}

/**
 * The section and the names in a place; nothing if it is misspelt.
 * @param {string} place
 */
export function segments(place) {
  try {
    return (place || "overview").split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** The virtual host to which lists are narrowed, or "" for all. */
export function scope() {
  return current().options.get("vhost") ?? "";
}

/**
 * The address of a view, which keeps the virtual-host filter.
 * @param {string[]} names
 * @param {Record<string, string>} options
 */
export function address(names, options = {}) {
  return join(names.map(encodeURIComponent).join("/"), { vhost: scope(), ...options });
}

/**
 * The present address with other options; "" removes one.
 * @param {Record<string, string>} changes
 */
export function amended(changes) {
  const { place, options } = current();
  return join(place, { ...Object.fromEntries(options), ...changes });
}

/**
 * @param {string} place
 * @param {Record<string, string>} options
 */
function join(place, options) {
  const query = String(new URLSearchParams(Object.entries(options).filter(([, value]) => value)));
  return `#/${place}${query && "?"}${query}`;
}
