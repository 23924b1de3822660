// Calls the broker's HTTP API.

import { authorization } from "./credentials.js";
import { parse, stringify } from "./json.js";

const READ_TIMEOUT_MS = 8_000;
/** A change waits for the disk. */
const CHANGE_TIMEOUT_MS = 60_000;

const UNREACHABLE = "The broker cannot be reached.";
const UNKNOWN = "No answer came, so the outcome is unknown. Check it before you try again.";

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
export async function read(target, cancel) {
  const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
  const signal = cancel ? AbortSignal.any([cancel, timeout]) : timeout;
  return decode(await call(target, { signal }, UNREACHABLE));
}

/**
 * Reads an answer that may be large, however long that takes.
 * @param {string} target
 */
export function download(target) {
  return call(target, {}, UNREACHABLE);
}

/**
 * One request both adds and changes, and a mistyped name must not replace something.
 * @param {string} target
 * @param {object} settings
 */
export async function add(target, settings) {
  const found = await read(target).catch((error) => {
    if (!refusedWith(error, 404)) throw error;
  });
  if (found) throw new Error("That name exists already.");
  await change("PUT", target, settings);
}

/**
 * The API answers 401 for a missing permission too, so this asks whether the login itself holds.
 * @param {unknown} error
 */
export async function isLoginLost(error) {
  return refusedWith(error, 401) && refusedWith(await read("whoami").catch((cause) => cause), 401);
}

/**
 * @param {"POST" | "PUT" | "DELETE"} method
 * @param {string} target
 * @param {object} [body] A file is sent as it is.
 */
export async function change(method, target, body) {
  const signal = AbortSignal.timeout(CHANGE_TIMEOUT_MS);
  const request = { method, body: body instanceof Blob ? body : stringify(body), signal };
  return decode(await call(target, request, UNKNOWN));
}

/**
 * @param {Blob} answer
 * @returns {Promise<any>}
 */
export async function decode(answer) {
  return answer.size ? parse(await answer.text()) : undefined;
}

/**
 * @param {string} target
 * @param {RequestInit} request
 * @param {string} silence What it means if the broker does not answer.
 */
async function call(target, request, silence) {
  const headers = {
    Authorization: authorization() ?? "",
    "Content-Type": "application/json",
    "X-Mq-Escaped": "1",
    // Without it, a wrong password would bring up the browser's own prompt.
    "X-Requested-With": "mq",
  };
  let response, answer;
  try {
    // Relative, so that the page also works under a proxy's prefix.
    response = await fetch(`api/${target}`, { ...request, headers, cache: "no-store" });
    answer = await response.blob();
  } catch (cause) {
    throw new Error(silence, { cause });
  }
  if (response.ok) return answer;
  const problem = answer.type.includes("json") ? await decode(answer) : undefined;
  const reason = problem?.detail ?? problem?.reason;
  // A proxy has answered in the broker's place.
  if (!reason && response.status >= 500) throw new Error(silence);
  throw new Refusal(response.status, reason ?? `The server answered ${response.status}.`);
}
