// Keeps the login for this tab. It is no cookie, so the browser never sends it of its own accord.

const KEY = "mq.authorization";

/**
 * @param {string} user
 * @param {string} password
 */
export function remember(user, password) {
  // `btoa` takes bytes, and a password may be any text.
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  sessionStorage.setItem(KEY, `Basic ${btoa(String.fromCharCode(...bytes))}`);
}

export function forget() {
  sessionStorage.removeItem(KEY);
}

/** The value of the `Authorization` header, if there is a login. */
export function authorization() {
  return sessionStorage.getItem(KEY);
}
