// Tests that the page shows and sends exactly what is there, and does it once.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { figureIs } from "./browser.js";
import {
  button,
  channel,
  depth,
  dialogButton,
  enter,
  fillIn,
  scenario,
  stock,
} from "./scenario.js";

scenario("binary headers, empty bodies and long bodies can all be read", async (page) => {
  const long = Buffer.from(Array.from({ length: 100_000 }, (_, i) => (i * 7) % 256));
  await stock("shapes", 0);
  channel.sendToQueue("shapes", Buffer.alloc(0), {
    headers: { a: Buffer.of(255), b: Buffer.of(254) },
  });
  for (const body of [Buffer.alloc(2), long, Buffer.from(`${"x".repeat(50_000)}the end`)]) {
    channel.sendToQueue("shapes", body);
  }
  await channel.waitForConfirms();
  await enter(page, "queues/%2F/shapes");
  await button(page, "Ready").click();
  const show = async (/** @type {number} */ place) => {
    await page.keyboard.press("Escape");
    await button(page, `Show message ${place}`).click();
  };
  await show(1);
  await page.getByText("The payload is empty.").waitFor();
  await figureIs(page, "Headers", 'a: ".*/w=="\\sb: ".*/g=="');
  await show(2);
  assert.equal(await page.locator("dialog pre").textContent(), "\\x00\\x00");
  await show(3);
  const [saved] = await Promise.all([
    page.waitForEvent("download"),
    dialogButton(page, "Save").click(),
  ]);
  assert((await readFile(await saved.path())).equals(long));
  await show(4);
  await dialogButton(page, "Show all").click();
  await page.getByText(/the end$/).waitFor();
});

scenario(
  "numbers keep every digit, in a publish, in a message and in a redrive's filter",
  async (page) => {
    await stock("exact", 0);
    await stock("exact.chosen", 0);
    await enter(page, "queues/%2F/exact");
    for (const [id, outcome] of [
      ["1234567890123456789", "Published."],
      ["1234567890123456800", "Published."],
      ["99999999999999999999", "does not fit a signed 64-bit integer"],
    ]) {
      await fillIn(page, "Publish", { Payload: id, Headers: `{"id": ${id}, "price": [10.0]}` });
      await page.getByText(outcome).waitFor();
      await page.keyboard.press("Escape");
    }
    await button(page, "Ready").click();
    await button(page, "Show message 1").click();
    await figureIs(page, "Headers", "id: 1234567890123456789\\sprice: \\[10\\.0\\]");
    await page.keyboard.press("Escape");
    await fillIn(page, "Redrive", {
      "To queue": "exact.chosen",
      "Only with": '{"id": 1234567890123456789}',
    });
    await page.getByText("Moved 1 message of 2").waitFor();

    await page.goto("/#/queues/%2F/exact.chosen");
    await page.getByRole("heading", { name: "exact.chosen" }).waitFor();
    await fillIn(page, "Take", {});
    await page.getByRole("dialog").getByText("1234567890123456789").waitFor();
    assert.equal(await depth("exact.chosen"), 0);
  },
);

scenario(
  "a double click acts once, and a publish whose answer is lost has an unknown outcome",
  async (page) => {
    await stock("twice", 0);
    await stock("twice.to", 0);
    await enter(page, "queues/%2F/twice");
    /** The second click comes when the first is done, and the button has moved. */
    const doubleClick = async (/** @type {string} */ name, /** @type {string} */ outcome) => {
      await dialogButton(page, name).click();
      await page.getByText(outcome).waitFor();
      await dialogButton(page, name).hover();
      await page.mouse.down({ clickCount: 2 });
      await page.mouse.up({ clickCount: 2 });
      assert(await page.getByText(outcome).isVisible());
      await page.keyboard.press("Escape");
    };
    await button(page, "Publish").click();
    await doubleClick("Publish", "Published.");
    assert.equal(await depth("twice"), 1);

    await page.route("**/publish", (route) => route.fetch().then(() => route.abort()));
    await fillIn(page, "Publish", {});
    await page.getByText("the outcome is unknown").waitFor();
    await page.keyboard.press("Escape");

    await button(page, "Redrive").click();
    await page.getByLabel("To queue").fill("twice.to");
    await page.getByLabel("At most").fill("1");
    await doubleClick("Redrive", "Done.");
    assert.deepEqual([await depth("twice"), await depth("twice.to")], [1, 1]);
  },
  /ERR_FAILED.*publish/,
);
