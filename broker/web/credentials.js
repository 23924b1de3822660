// Keeps the login for this tab. It is no cookie, so the browser never sends it of its own accord.

const KEY = "mq.authorization";

let current = sessionStorage.getItem(KEY);

/**
 * Has requests use a login. It is not stored before it is known to work.
 * @param {string} user
 * @param {string} password
 */
export function attempt(user, password) {
  // `btoa` takes bytes, and a password may be any text.
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  current = `Basic ${btoa(String.fromCharCode(...bytes))}`;
}

/** Has the login outlast a reload. */
export function remember() {
  if (current) sessionStorage.setItem(KEY, current);
}

export function forget() {
  current = null;
  sessionStorage.removeItem(KEY);
}

/** The value of the `Authorization` header, if there is a login. */
export function authorization() {
  return current;
}
