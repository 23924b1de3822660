// Knows what the user may do, so that the page offers nothing else. The broker has the last word.

/** @import { Entrance } from "./types.js" */
/** @typedef {"management" | "policymaker" | "monitoring" | "administrator"} Tag */

let user = "";
/** @type {string[]} */
let tags = [];
/** @type {Entrance[]} */
let entrances = [];

/** @param {{name: string, tags: string[]}} login */
export function setUser(login) {
  [user, tags, entrances] = [login.name, login.tags, []];
}

/** @param {string} name */
export function isSelf(name) {
  return name === user;
}

/** @param {Entrance[]} own */
export function setEntrances(own) {
  entrances = own;
}

/** @param {Tag} tag */
export function isA(tag) {
  return tag === "management" || tags.includes(tag) || tags.includes("administrator");
}

/**
 * The virtual hosts that the user sees, or those with a right.
 * @param {"enter" | "configure"} [right]
 */
export function vhosts(right) {
  return entrances.filter((one) => !right || one[right]).map((one) => one.name);
}
