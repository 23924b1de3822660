// Tests delays, the settings for retries and duplicates, browsing and redriving.

import assert from "node:assert/strict";
import { EventEmitter, on } from "node:events";
import { figureIs, firstRowIs, pressByKeyboard } from "./browser.js";
import {
  broker,
  button,
  channel,
  client,
  depth,
  dialogButton,
  destroy,
  enter,
  look,
  scenario,
  stock,
} from "./scenario.js";

/** @import { Page } from "playwright-core" */

const HOUR_MS = 3_600_000;

/**
 * @param {Page} page
 * @param {string} text
 */
const listed = (page, text) =>
  page.getByRole("table", { name: "Messages" }).getByText(text, { exact: true }).waitFor();

/**
 * Has a message for each region die in `origin`, whose dead letters go to `grave`.
 * @param {string} origin
 * @param {string} grave
 * @param {string[]} regions
 */
async function bury(origin, grave, regions) {
  await channel.assertQueue(grave);
  await channel.assertQueue(origin, { deadLetterExchange: "", deadLetterRoutingKey: grave });
  for (const region of regions) {
    channel.sendToQueue(origin, Buffer.from(region), { headers: { region } });
    await channel.waitForConfirms();
    const taken = await channel.get(origin);
    assert(taken);
    channel.reject(taken, false);
  }
}

scenario(
  "a delayed publish is counted on the queue, in the list and in the overview",
  async (page) => {
    await stock("later", 0);
    await enter(page, "queues/%2F/later");
    await button(page, "Publish").click();
    await page.getByLabel("Payload").fill("wake up");
    await page.getByLabel("Delay, in seconds").fill("7230.5");
    await dialogButton(page, "Publish").click();
    await page.getByText("Published.").waitFor();
    await page.keyboard.press("Escape");
    await figureIs(page, "Delayed", "1");
    await figureIs(page, "Ready", "0");
    await button(page, "Delayed").click();
    await listed(page, "wake up");
    await listed(page, "in 2 h");

    await page.goto("/#/queues?sort=messages_delayed&reverse=1");
    await firstRowIs(page, "later");
    await page.goto("/#/overview");
    await figureIs(page, "Delayed", "1");
  },
);

scenario("a delayed exchange shows what it holds, and no other exchange does", async (page) => {
  await channel.assertExchange("timer", "x-delayed-message", {
    arguments: { "x-delayed-type": "topic" },
  });
  channel.publish("timer", "eu.order", Buffer.from("held"), { headers: { "x-delay": HOUR_MS } });
  await channel.waitForConfirms();
  await enter(page, "exchanges?sort=messages_delayed&reverse=1");
  await firstRowIs(page, "timer");
  await page.getByRole("link", { name: "timer" }).click();
  await figureIs(page, "Delayed messages", "1");
  await button(page, "Delayed").click();
  await listed(page, "held");
  await listed(page, "eu.order");

  await page.goto("/#/exchanges/%2F/amq.topic");
  await figureIs(page, "Type", "topic");
  assert(await page.getByText("Browse messages").isHidden());
});

scenario("a queue tells how it retries and deduplicates, by argument or policy", async (page) => {
  await broker.send("PUT", "policies/~%2F/~careful", {
    pattern: "^careful$",
    definition: { "delayed-retry-type": "failed", "delayed-retry-min": 500 },
  });
  await channel.assertQueue("careful", {
    arguments: {
      "x-delayed-retry-min": 900,
      "x-delayed-retry-multiplier": 2,
      "x-delayed-retry-max": 60_000,
      "x-deduplication-window": HOUR_MS,
    },
  });
  for (const messageId of "aaab") channel.sendToQueue("careful", Buffer.from("x"), { messageId });
  await enter(page, "queues/%2F/careful");
  await figureIs(page, "Retry", "Failed messages wait 500 ms, × 2 with each attempt, up to 1 min");
  await figureIs(
    page,
    "Deduplication",
    ".* within 1 h\\sIds remembered: 2\\sDuplicates dropped: 2",
  );
});

scenario("the keyboard pages through messages, which stay as they are", async (page) => {
  await stock("paged", 0);
  for (let i = 0; i < 46; i++) channel.sendToQueue("paged", Buffer.from(`job ${i}`));
  await channel.waitForConfirms();
  const holder = await client.createChannel();
  await holder.get("paged");
  await enter(page, "queues/%2F/paged");
  for (const [press, range, body] of [
    ["Ready", "1–20 of 45", "job 1"],
    ["Next", "21–40 of 45", "job 21"],
    ["Next", "41–45 of 45", "job 45"],
    ["Previous", "21–40 of 45", "job 40"],
  ]) {
    await pressByKeyboard(button(page, press));
    await page.getByText(range).waitFor();
    await listed(page, body);
  }
  await button(page, "Unacked").click();
  await listed(page, "job 0");
  await button(page, "Delayed").click();
  await page.getByText("No delayed messages.").waitFor();
  assert.equal(await depth("paged"), 45);
  await holder.close();
});

scenario("hostile, binary and long messages are only text", async (page) => {
  const markup = `"'><img src=x onerror=alert(1)><script>alert(2)</script>`;
  await stock("odd", 0);
  channel.sendToQueue("odd", Buffer.from(markup), {
    messageId: markup,
    headers: { [markup]: "<b>bold</b>" },
  });
  channel.sendToQueue("odd", Buffer.from([0xff, 0xfe]));
  channel.sendToQueue("odd", Buffer.from("€".repeat(20_000)));
  await channel.waitForConfirms();
  await page.setViewportSize({ width: 360, height: 700 });
  await enter(page, "queues/%2F/odd");
  await button(page, "Ready").click();
  for (const [place, note, payload] of [
    ["1", "<b>bold</b>", markup],
    ["2", "shown as base64", "//4="],
    ["3", "cut after 32 KiB", "€".repeat(10_922)],
  ]) {
    await button(page, `Show message ${place}`).click();
    await page.getByRole("dialog").getByText(note).waitFor();
    assert.equal(await page.locator("dialog pre").textContent(), payload);
    assert.equal(await page.locator(":is(#content, dialog) :is(script, img, b)").count(), 0);
    await dialogButton(page, "Close").click();
  }
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
});

scenario(
  "a redrive is tried dry, filtered, limited and aimed",
  async (page) => {
    await bury("orders", "orders.dead", ["eu", "us", "eu", "us", "us"]);
    await stock("elsewhere", 0);
    await enter(page, "queues/%2F/orders.dead");
    await figureIs(page, "Messages", "5");
    await button(page, "Redrive").click();
    const run = async (/** @type {string} */ outcome) => {
      await dialogButton(page, "Redrive").click();
      await page.getByText(outcome).waitFor();
    };
    await page.getByLabel("Only with these headers").fill("region=eu");
    await run("Headers must be a JSON object");
    await page.getByLabel("Only with these headers").fill('{"region": "eu"}');
    await page.getByLabel("Dry run").check();
    await run("Would move 2 messages of 5 examined.");
    assert.equal(await depth("orders"), 0);
    await page.getByLabel("Dry run").uncheck();
    await run("Moved 2 messages of 5 examined.");
    assert.equal(await depth("orders"), 2);

    await page.getByLabel("Only with these headers").clear();
    await page.getByLabel("At most").fill("1");
    await page.getByLabel("To queue").fill("nowhere");
    await run("no queue 'nowhere'");
    await page.getByLabel("To queue").fill("elsewhere");
    await run("Moved 1 message of");
    await figureIs(page, "Messages", "2");
    assert.equal(await depth("elsewhere"), 1);
  },
  /status of 404.*redrive/,
);

scenario("a redrive shows its progress, and ends on Stop or with its dialog", async (page) => {
  const total = 20_000;
  await stock("heap", total);
  await stock("spill", 0);
  // Each request does one batch, and waits here until it is let through.
  const gate = new EventEmitter();
  const arrivals = on(gate, "request");
  await page.route("**/redrive", (route) => {
    const postData = { ...route.request().postDataJSON(), time_limit: 0 };
    gate.emit("request", () => route.continue({ postData }));
  });
  /** @returns {Promise<() => Promise<void>>} */
  const nextRequest = async () => (await arrivals.next()).value[0];
  /** @param {import("playwright-core").Locator} report */
  const agreesWithBroker = async (report) => {
    const text = await report.textContent();
    const moved = await depth("spill");
    assert(moved < total);
    assert.equal(await depth("heap"), total - moved);
    assert.match(text ?? "", new RegExp(`Moved ${moved.toLocaleString("en")} messages`));
  };

  await enter(page, "queues/%2F/heap");
  await button(page, "Redrive").click();
  await page.keyboard.type("spill\n");
  const first = await nextRequest();
  await first();
  const second = await nextRequest();
  const done = Number(await page.getByRole("progressbar").getAttribute("value"));
  assert(done > 0 && done < 1);
  await dialogButton(page, "Stop").click();
  await second();
  await page.getByText("Stopped unfinished, with").waitFor();
  await agreesWithBroker(page.getByRole("dialog").getByText("Moved"));

  await channel.purgeQueue("spill");
  await stock("heap", total - (await depth("heap")));
  await dialogButton(page, "Redrive").click();
  const only = await nextRequest();
  await page.keyboard.press("Escape");
  await page.locator("dialog").waitFor({ state: "detached" });
  await only();
  await agreesWithBroker(page.locator("#toast").getByText(/^Stopped unfinished/));
});

scenario(
  "a message says why it died, and a purge empties the table that shows it",
  async (page) => {
    await bury("mortal", "mortal.dead", ["eu"]);
    await enter(page, "queues/%2F/mortal.dead");
    await button(page, "Ready").click();
    await listed(page, "Rejected by a consumer of mortal");
    await button(page, "Show message 1").click();
    await figureIs(page, "Died", "Rejected by a consumer of mortal, on .*");
    await look(page, "message");
    await page.keyboard.press("Escape");
    await destroy(page, "Purge");
    await page.getByText("No ready messages.").waitFor();
  },
);
