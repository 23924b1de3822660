// Tests what the page tells someone on call.

import assert from "node:assert/strict";
import { figureIs, firstRowIs } from "./browser.js";
import { broker, button, channel, enter, fillIn, look, scenario, stock } from "./scenario.js";

scenario("a queue says who fills it, who holds it up, and what it has dropped", async (page) => {
  await channel.assertQueue("stuck", { maxLength: 5, deadLetterExchange: "absent" });
  for (let i = 0; i < 8; i++) channel.sendToQueue("stuck", Buffer.from("x"));
  await channel.waitForConfirms();
  await enter(page, "queues/%2F/stuck");
  await page.getByText("It has no consumer, and holds 5 messages ready.").waitFor();
  await page.getByText("Its dead-letter exchange 'absent' is missing").waitFor();
  await page.getByRole("row", { name: "Dropped: dead letter with no route 3" }).waitFor();
  await page.getByRole("table", { name: "Publishers" }).getByText("test · guest").waitFor();

  const sleeper = await broker.connect("sleeper");
  const idle = await sleeper.createChannel();
  await idle.prefetch(2);
  await idle.consume("stuck", () => {});
  await page
    .getByText(/'sleeper'.* has never acknowledged a message. It holds 2 messages/)
    .waitFor();
  await page.getByRole("table", { name: "Holders" }).getByText("sleeper").waitFor();
  await look(page, "queue");

  for (const place of ["connections", "channels", "consumers"]) {
    await page.goto(`/#/${place}?search=SLEEP`);
    await page.getByRole("heading", { name: place }).waitFor();
    await page.getByText("1–1 of 1").waitFor();
    await look(page, place);
  }
  await page.goto("/#/connections?search=guest");
  await button(page, "Age").click();
  await page.locator("[aria-sort=descending]").waitFor();
  await page.locator("tbody tr:first-child").getByText(/^test/).waitFor();
  await page
    .locator("tbody tr:last-child")
    .getByText(/^sleeper/)
    .waitFor();
  await sleeper.close();
});

scenario("the charts of a page that has just been opened show the past", async (page) => {
  const query = "overview?lengths_age=60&lengths_incr=5";
  while (
    JSON.parse(await broker.send("GET", query)).queue_totals.messages_details.samples.length < 3
  ) {
    await new Promise((resolve) => setTimeout(resolve, 200));
  }
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 1000);
  for (const place of ["overview", "storage"]) {
    await (place === "overview" ? enter(page, place) : page.goto(`/#/${place}`));
    await page.getByRole("heading", { name: place }).waitFor();
    await page.locator('.line[d*="L"]').first().waitFor({ state: "attached" });
    await look(page, place);
  }
  await button(page, "1 hour").click();
  await page.getByRole("button", { name: "1 hour", pressed: true }).waitFor();
});

scenario(
  "an exchange shows its policy, its sources, its lost keys and its live messages",
  async (page) => {
    await channel.assertExchange("events", "topic");
    await channel.bindExchange("events", "amq.fanout", "");
    await stock("audited", 0);
    await channel.bindQueue("audited", "events", "order.*");
    await broker.send("PUT", "policies/~%2F/~spare", {
      pattern: "^events$",
      definition: { "alternate-exchange": "spare" },
    });
    await enter(page, "exchanges/%2F/events");
    await figureIs(page, "Policy", "spare");
    await page
      .getByRole("region", { name: "Bindings into it" })
      .getByRole("link", { name: "amq.fanout" })
      .waitFor();
    await button(page, "Watch").click();
    await page.getByText("Waiting for messages…").waitFor();
    channel.publish("events", "Order.new", Buffer.from("astray"));
    await page.getByRole("table", { name: "Passing messages" }).getByText("astray").waitFor();
    await page.getByRole("table", { name: "Unroutable keys" }).getByText("Order.new").waitFor();
    await look(page, "exchange");
    await fillIn(page, "Try a route", { "Routing key": "Order.new" }, "Ask");
    await page.getByText("Their keys include 'order.*'").waitFor();
    await look(page, "route");
    for (const place of ["exchanges", "bindings"]) {
      await page.goto(`/#/${place}`);
      await page.getByRole("heading", { name: place }).waitFor();
      await look(page, place);
    }
  },
);

scenario(
  "namesakes in two virtual hosts are told apart, also before they are destroyed",
  async (page) => {
    await broker.send("PUT", "vhosts/~other");
    const elsewhere = await broker.connect("elsewhere", "other");
    const there = await elsewhere.createConfirmChannel();
    await there.assertQueue("twin");
    for (let i = 0; i < 50_000; i++) there.sendToQueue("twin", Buffer.alloc(0));
    await there.waitForConfirms();
    await elsewhere.close();
    await stock("twin", 1);
    await enter(page, "overview");
    await firstRowIs(page, "in other");
    await page.goto("/#/queues?search=twin");
    await look(page, "queues");
    await page.setViewportSize({ width: 360, height: 700 });
    await page.getByRole("row", { name: "twin in other" }).getByRole("link").click();
    for (const verb of ["Purge", "Delete"]) {
      await button(page, verb).click();
      assert.match(
        await page.getByRole("dialog").innerText(),
        /in the virtual host other\s+This drops 50,000 messages/,
      );
      await page.keyboard.press("Escape");
    }
    await broker.send("DELETE", "vhosts/~other");
    await page.getByText("This does not exist").waitFor();
  },
  /status of 404/,
);

scenario(
  "something that is missing shows no placeholders and no controls",
  async (page) => {
    await enter(page, "queues/%2F/never");
    await page.getByText("This does not exist").waitFor();
    assert.doesNotMatch(await page.locator("#content").innerText(), /Loading|Purge|Publish/);
  },
  /status of 404/,
);
