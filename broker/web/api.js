// Calls the broker's HTTP API.

import { authorization } from "./credentials.js";

const READ_TIMEOUT_MS = 8_000;
/** A change waits for the disk. */
const CHANGE_TIMEOUT_MS = 60_000;

/** The broker answered, with an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {number} status
 */
export function refusedWith(error, status) {
  return error instanceof Refusal && error.status === status;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Puts names into a path. The `~` keeps the browser from collapsing `.`, `..` and the empty name.
 * @param {TemplateStringsArray} parts
 * @param {string[]} names
 */
export function path(parts, ...names) {
  return String.raw(parts, ...names.map((name) => `~${encodeURIComponent(name)}`));
}

/**
 * @param {string} target
 * @param {AbortSignal} [cancel]
 */
export function read(target, cancel) {
  const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
  return call(target, { signal: cancel ? AbortSignal.any([cancel, timeout]) : timeout });
}

/**
 * The API answers 401 for a missing permission too, so this asks whether the login itself holds.
 * @param {unknown} error
 */
export async function isLoginLost(error) {
  return refusedWith(error, 401) && refusedWith(await read("whoami").catch((cause) => cause), 401);
}

/**
 * @param {"POST" | "DELETE"} method
 * @param {string} target
 * @param {object} [body]
 */
export function change(method, target, body) {
  const signal = AbortSignal.timeout(CHANGE_TIMEOUT_MS);
  return call(target, { method, body: JSON.stringify(body), signal });
}

/**
 * @param {string} target
 * @param {RequestInit} request
 * @returns {Promise<any>}
 */
async function call(target, request) {
  const headers = {
    Authorization: authorization() ?? "",
    "Content-Type": "application/json",
    "X-Mq-Escaped": "1",
    // Without it, a wrong password would bring up the browser's own prompt.
    "X-Requested-With": "mq",
  };
  let response, text;
  try {
    // Relative, so that the page also works under a proxy's prefix.
    response = await fetch(`api/${target}`, { ...request, headers, cache: "no-store" });
    text = await response.text();
  } catch (cause) {
    throw new Error("The broker cannot be reached.", { cause });
  }
  if (response.ok) return text ? JSON.parse(text) : undefined;
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const reason = isJson ? JSON.parse(text).reason : undefined;
  throw new Refusal(response.status, reason ?? `The server answered ${response.status}.`);
}
