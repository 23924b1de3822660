// Starts the broker and the browser that all scenarios share, and has the steps that they share.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { startBroker } from "./broker.js";
import { hasFocus, launch, pressByKeyboard, typeLogin, watchedTab } from "./browser.js";

/** @import { Page } from "playwright-core" */

const SCHEMES = /** @type {const} */ (["dark", "light"]);

export const [broker, browser] = await Promise.all([startBroker(), launch()]);
export const client = await broker.connect("test");
export const channel = await client.createConfirmChannel();
after(() => Promise.all([browser.close(), broker.stop()]));

/**
 * A test that also fails on a console error, or a request to another origin.
 * @param {string} name
 * @param {(page: Page) => Promise<void>} body
 * @param {RegExp} [provoked] The browser logs each failed request, even one that the page handles.
 */
export function scenario(name, body, provoked) {
  scenarioAt(async () => broker.origin, name, body, provoked);
}

/**
 * The same against a broker of its own.
 * @param {(t: import("node:test").TestContext) => Promise<string>} start Returns the origin.
 * @param {string} name
 * @param {(page: Page) => Promise<void>} body
 * @param {RegExp} [provoked]
 */
export function scenarioAt(start, name, body, provoked) {
  test(name, { timeout: 60_000 }, async (t) => {
    const { page, faults } = await watchedTab(browser, await start(t));
    t.after(() => page.context().close());
    await body(page);
    assert.deepEqual(
      faults.filter((fault) => !provoked?.test(fault)),
      [],
    );
  });
}

/**
 * Each user's password is its name.
 * @param {Page} page
 * @param {string} place
 */
export async function enter(page, place, user = "guest") {
  await page.goto(`/#/${place}`);
  await typeLogin(page, user, user);
  await page.locator("#content:focus").waitFor();
}

/**
 * @param {string} queue
 * @param {number} messages
 */
export async function stock(queue, messages) {
  await channel.assertQueue(queue);
  for (let i = 0; i < messages; i++) channel.sendToQueue(queue, Buffer.from("x"));
  await channel.waitForConfirms();
}

/**
 * @param {Page} page
 * @param {string} name
 */
export const button = (page, name) => page.getByRole("button", { name }).first();

/**
 * @param {Page} page
 * @param {string} name
 */
export const dialogButton = (page, name) => page.getByRole("dialog").getByRole("button", { name });

/**
 * Publishes from the view that is open, by keyboard.
 * @param {Page} page
 * @param {string} typed Goes into the first field.
 * @param {string} outcome
 */
export async function publish(page, typed, outcome = "Published.") {
  await pressByKeyboard(button(page, "Publish"));
  await page.keyboard.type(typed);
  await pressByKeyboard(dialogButton(page, "Publish"));
  await page.getByText(outcome).waitFor();
  await page.keyboard.press("Escape");
}

/**
 * Presses a destructive button and confirms, by keyboard.
 * @param {Page} page
 * @param {string} name
 */
export async function destroy(page, name) {
  await pressByKeyboard(button(page, name));
  assert(await hasFocus(dialogButton(page, "Cancel")));
  await pressByKeyboard(dialogButton(page, name));
  await page.locator("dialog").waitFor({ state: "detached" });
}

/** @param {string} queue */
export const depth = async (queue) => (await channel.checkQueue(queue)).messageCount;

/**
 * Opens a form, fills in the fields whose labels start so, and sends it.
 * @param {Page} page
 * @param {string} opener
 * @param {Record<string, string>} values
 */
export async function fillIn(page, opener, values, verb = opener) {
  await button(page, opener).click();
  for (const [label, value] of Object.entries(values)) {
    const field = page.getByRole("dialog").getByLabel(new RegExp(`^${label}`));
    const isChoice = await field.evaluate((element) => element instanceof HTMLSelectElement);
    await (isChoice ? field.selectOption(value) : field.fill(value));
  }
  await dialogButton(page, verb).click();
}

/**
 * Checks that a screen fits a phone. With `MQ_SCREENSHOTS` set to a folder, it also saves the screen
 * there, wide and narrow, light and dark.
 * @param {Page} page
 * @param {string} name
 */
export async function look(page, name) {
  await page.getByText("Loading…").locator("visible=true").first().waitFor({ state: "hidden" });
  for (const width of [360, 1280]) {
    await page.setViewportSize({ width, height: 720 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, name);
    const folder = process.env.MQ_SCREENSHOTS;
    for (const colorScheme of folder ? SCHEMES : []) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({
        path: `${folder}/${name}-${width}-${colorScheme}.png`,
        fullPage: true,
      });
    }
  }
}
