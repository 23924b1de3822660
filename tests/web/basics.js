// Tests logins, metrics, lists, and the page's defences.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { figureIs, firstRowIs, hasFocus, pressByKeyboard, typeLogin } from "./browser.js";
import {
  broker,
  button,
  channel,
  client,
  destroy,
  enter,
  look,
  publish,
  scenario,
  stock,
} from "./scenario.js";

const MANY = 10_000;
const HOSTILE = [
  "<script>alert(1)</script>",
  `"'><img src=x onerror=alert(2)>`,
  "a/b\\c?d=e&f#g %2F 100% +ü",
  "line\nbreak",
  ".",
  "..",
  "~",
];

scenario(
  "a login needs the password, survives a reload, and ends on logging out",
  async (page) => {
    await page.goto("/");
    await typeLogin(page, "guest", "wröng");
    await page.getByText("The login was refused").waitFor();
    await look(page, "login");
    await page.keyboard.type("guest\n");
    await figureIs(page, "Connections", "1");
    await page.reload();
    await button(page, "Log out").click();
    await page.getByLabel("Password").waitFor();
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  },
  /status of 401.*whoami/,
);

scenario(
  "a missing permission is explained, and so is a lost login, which leads back to the form",
  async (page) => {
    await broker.send("PUT", "users/~zoe", { password: "pä:ss", tags: "management" });
    await page.goto("/#/queues?vhost=%2F");
    await typeLogin(page, "zoe", "pä:ss");
    await page.getByText("The request was refused").waitFor();
    await broker.send("PUT", "users/~zoe", { password: "another", tags: "management" });
    await page.getByText("Your login is no longer valid").waitFor();
  },
  /status of 401/,
);

scenario("numbers and charts follow the broker", async (page) => {
  await enter(page, "overview");
  await figureIs(page, "Messages", "0");
  await stock("live", 1200);
  await figureIs(page, "Messages", "1,200");
  await figureIs(page, "Ready", "1,200");
  await figureIs(page, "Published", "[1-9].*/s");
  await firstRowIs(page, "live");
  await page.locator('.line[d*="L"]').first().waitFor({ state: "attached" });
  await page.getByRole("link", { name: "Storage" }).click();
  await page.getByText("Healthy").waitFor();
  await figureIs(page, "Fsync policy", "always");
});

scenario("the keyboard alone finds, publishes to, purges and deletes a queue", async (page) => {
  await stock("chores", 3);
  await enter(page, "overview");
  await page.keyboard.press("/");
  await page.locator("[type=search]:focus").waitFor();
  await page.keyboard.type("chor");
  await page.getByText("1–1 of 1").waitFor();
  await pressByKeyboard(page.getByRole("link", { name: "chores" }));
  await figureIs(page, "Messages", "3");
  await publish(page, "sweep/mop");
  await figureIs(page, "Messages", "4");
  await pressByKeyboard(button(page, "Purge"));
  await page.keyboard.press("Enter");
  assert.equal((await channel.checkQueue("chores")).messageCount, 4);
  await destroy(page, "Purge");
  await figureIs(page, "Messages", "0");
  await destroy(page, "Delete");
  await page.getByRole("heading", { name: "Queues" }).waitFor();
  await page.getByRole("searchbox").fill("chores");
  await page.getByText("No queues match").waitFor();
});

scenario("a refresh leaves the focus and a half-written message alone", async (page) => {
  await stock("race-a", 2);
  await stock("race-b", 1);
  await enter(page, "queues?search=race-&sort=messages_ready&reverse=1");
  const link = page.getByRole("link", { name: "race-b" });
  await link.focus();
  await stock("race-b", 2);
  await firstRowIs(page, "race-b");
  assert(await hasFocus(link));

  await page.keyboard.press("Enter");
  await pressByKeyboard(button(page, "Publish"));
  await page.keyboard.type("half");
  await stock("race-b", 1);
  await figureIs(page, "Messages", "4");
  await page.keyboard.type(" done");
  assert.equal(await page.getByLabel("Payload").inputValue(), "half done");
});

scenario("hostile names are only text, and work in links and paths", async (page) => {
  const vhost = "<b>/#%";
  const segment = (/** @type {string} */ name) => `~${encodeURIComponent(name)}`;
  const at = segment(vhost);
  await broker.send("PUT", `vhosts/${at}`);
  await broker.send("PUT", `permissions/${at}/~guest`, {
    configure: ".*",
    write: ".*",
    read: ".*",
  });
  await broker.connect(HOSTILE[0], vhost);
  await enter(page, "queues");
  await page.getByRole("combobox").selectOption(vhost);
  const titleIs = async (/** @type {string} */ kind, /** @type {string} */ name) => {
    await page.getByText(`${kind} in ${vhost}`).waitFor();
    assert.equal(await page.getByRole("heading", { level: 1 }).textContent(), name);
  };
  const follow = (/** @type {string} */ name) =>
    page.getByRole("link", { name, exact: true }).press("Enter");

  for (const name of HOSTILE) {
    await page.getByText("No queues.").waitFor();
    // Declared over HTTP, since AMQP drops line breaks from names.
    await broker.send("PUT", `queues/${at}/${segment(name)}`);
    await broker.send("PUT", `exchanges/${at}/${segment(name)}`, { type: "fanout" });
    await broker.send("POST", `bindings/${at}/e/${segment(name)}/q/${segment(name)}`);
    // Coming back to the tab refreshes it, which saves waiting for the next poll.
    await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
    await follow(name);
    await titleIs("Queue", name);
    await publish(page, "text");
    await figureIs(page, "Messages", "1");
    await follow(name);
    await titleIs("Exchange", name);
    await follow(name);
    await destroy(page, "Delete");
  }

  await follow("Connections");
  await page.getByText("1–1 of 1").waitFor();
  await page.getByText(HOSTILE[0]).waitFor();
  assert.equal(await page.locator("#content :is(script, img, b)").count(), 0);
});

scenario("an exchange says whether a message was routed", async (page) => {
  await stock("routed", 0);
  await channel.bindQueue("routed", "amq.topic", "eu.*");
  await enter(page, "exchanges/%2F/amq.topic");
  await firstRowIs(page, "routed");
  await publish(page, "us.order", "No queue took the message.");
  await publish(page, "eu.order");
  assert.equal((await channel.checkQueue("routed")).messageCount, 1);
});

scenario("a consumer leads to its connection, which can be closed", async (page) => {
  await stock("served", 0);
  const worker = await broker.connect("worker");
  await (await worker.createChannel()).consume("served", () => {});
  const closed = new Promise((resolve) => worker.on("close", resolve));
  await enter(page, "queues/%2F/served");
  await page.getByRole("table", { name: "Consumers" }).getByRole("link").click();
  await page.getByRole("table", { name: "Connections" }).getByText("worker").waitFor();
  await destroy(page, "Close");
  await closed;
  await page.getByText("No connections match").waitFor();
});

scenario(
  "polling rests while the tab is hidden, and outlasts an outage",
  async (page) => {
    await page.clock.install();
    await enter(page, "storage");
    await page.getByText("Healthy").waitFor();
    const setHidden = (/** @type {boolean} */ hidden) =>
      page.evaluate((value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
      }, hidden);
    await setHidden(true);
    let requests = 0;
    page.on("request", () => requests++);
    await page.clock.runFor(60_000);
    await page.context().setOffline(true);
    assert.equal(requests, 0);

    await setHidden(false);
    const warning = page.getByText("The broker cannot be reached.");
    await warning.waitFor();
    await page.context().setOffline(false);
    await warning.waitFor({ state: "detached" });
  },
  /ERR_INTERNET_DISCONNECTED/,
);

scenario(
  "a page of another origin cannot make a logged-in browser change anything",
  async (page) => {
    await stock("guarded", 1);
    await enter(page, "queues/%2F/guarded");
    // The worst case: the browser has also cached the password from its own prompt.
    const other = await page.context().newPage();
    await other.goto(`${broker.origin.replace("//", "//guest:guest@")}/api/whoami`);
    assert.equal((await other.goto("/api/whoami"))?.status(), 200);

    const site = createServer((_, response) =>
      response.setHeader("Content-Type", "text/html").end(),
    );
    await once(site.listen(0, "127.0.0.1").unref(), "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (site.address());
    await other.goto(`http://127.0.0.1:${port}/`);
    const submitted = other.waitForResponse((response) => response.request().isNavigationRequest());
    await other.evaluate(async (origin) => {
      const action = `${origin}/api/exchanges/%2F/amq.default/publish`;
      const body =
        '{"routing_key":"guarded","properties":{},"payload_encoding":"string","payload":"="}';
      const headers = { "Content-Type": "application/json", "X-Requested-With": "mq" };
      const credentials = "include";
      await Promise.allSettled([
        fetch(action, { method: "POST", credentials, body, mode: "no-cors" }),
        fetch(action, { method: "POST", credentials, body: new Blob([body]), mode: "no-cors" }),
        fetch(action, { method: "POST", credentials, body, headers }),
        fetch(`${origin}/api/queues/%2F/guarded`, { method: "DELETE", credentials }),
      ]);
      // A plain-text form joins its name and value with "=", which makes the same JSON.
      const [name, value] = body.split("=");
      const form = Object.assign(document.createElement("form"), {
        action,
        method: "post",
        enctype: "text/plain",
      });
      form.append(Object.assign(document.createElement("input"), { name, value }));
      document.body.appendChild(form).submit();
    }, broker.origin);
    assert((await submitted).status() >= 400);
    assert.equal((await channel.checkQueue("guarded")).messageCount, 1);

    const headers = (await page.reload())?.headers() ?? {};
    assert.match(headers["content-security-policy"], /frame-ancestors 'none'/);
    assert.equal(headers["x-content-type-options"], "nosniff");
  },
);

scenario(
  "ten thousand queues are searched, sorted and paged",
  async (page) => {
    const channels = await Promise.all(Array.from({ length: 100 }, () => client.createChannel()));
    const names = Array.from({ length: MANY }, (_, i) => `bulk-${String(i).padStart(4, "0")}`);
    await Promise.all(
      names.map((name, i) => channels[i % channels.length].assertQueue(name, { durable: false })),
    );
    await stock("bulk-deep", 5);

    await enter(page, "queues?search=bulk-");
    await page.getByText("1–50 of 10,001").waitFor();
    assert.equal(await page.locator("tbody tr").count(), 50);
    await button(page, "Next").click();
    await firstRowIs(page, "bulk-0050");
    await page.reload();
    await firstRowIs(page, "bulk-0050");
    await button(page, "Ready").click();
    await firstRowIs(page, "bulk-deep");
    await page.goBack();
    await firstRowIs(page, "bulk-0050");
    await page.getByRole("searchbox").fill("bulk-777");
    await page.getByText("1–10 of 10").waitFor();
    await page.goto("/#/queues?search=bulk-&page=999");
    await firstRowIs(page, "bulk-deep");

    await page.setViewportSize({ width: 360, height: 700 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  },
  /status of 400.*page=999/,
);
