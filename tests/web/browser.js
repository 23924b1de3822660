// Drives headless Chromium as a user would, and notes whatever a page should not have done.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

/** @import { Browser, Locator, Page } from "playwright-core" */

const PATIENCE_MS = 20_000;
const MAX_TABS = 60;

export function launch() {
  const onPath = (process.env.PATH ?? "").split(delimiter).map((dir) => join(dir, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert(executablePath, "put chromium on PATH, or name it in CHROMIUM");
  return chromium.launch({
    executablePath,
    // The browser's own calls home have no place in a test.
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });
}

/**
 * Opens a tab with a profile of its own.
 * @param {Browser} browser
 * @param {string} origin
 */
export async function watchedTab(browser, origin) {
  const context = await browser.newContext({ baseURL: origin, ignoreHTTPSErrors: true });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("console", (message) => {
    if (message.type() === "error") faults.push(`${message.text()} ${message.location().url}`);
  });
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("dialog", (dialog) => {
    faults.push(`a script ran: ${dialog.message()}`);
    void dialog.dismiss();
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== origin) faults.push(`foreign request: ${request.url()}`);
  });
  return { page, faults };
}

/**
 * Fills in the form by keyboard, starting in the field that has the focus.
 * @param {Page} page
 * @param {string} user
 * @param {string} password
 */
export async function typeLogin(page, user, password) {
  await page.locator("#user:focus").waitFor();
  await page.keyboard.type(user);
  await page.keyboard.press("Tab");
  await page.keyboard.type(password);
  await page.keyboard.press("Enter");
}

/** @param {Locator} target */
export function hasFocus(target) {
  return target.evaluate((element) => element === document.activeElement);
}

/**
 * Presses Tab until the target has the focus, and then Enter.
 * @param {Locator} target
 */
export async function pressByKeyboard(target) {
  const { keyboard } = target.page();
  for (let presses = 0; !(await hasFocus(target)); presses++) {
    assert(presses < MAX_TABS, `Tab never reaches ${target}`);
    await keyboard.press("Tab");
  }
  assert.notEqual(
    await target.evaluate((element) => getComputedStyle(element).outlineStyle),
    "none",
  );
  await keyboard.press("Enter");
}

/**
 * Waits until a labelled figure has a value.
 * @param {Page} page
 * @param {string} label
 * @param {string} value A regular expression.
 */
export function figureIs(page, label, value) {
  const figure = page.locator(`dt:text-is("${label}") + dd`);
  return figure.filter({ hasText: new RegExp(`^${value}$`) }).waitFor();
}

/**
 * Waits until a list's first row starts with a name.
 * @param {Page} page
 * @param {string} name
 */
export function firstRowIs(page, name) {
  return page
    .locator("tbody tr:first-child td:first-child")
    .getByText(name, { exact: true })
    .waitFor();
}
