// Tests the page over HTTPS, behind a proxy, on a full disk, and on damaged data.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readdir, readFile, rm, writeFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { startBroker, temporaryDirectory } from "./broker.js";
import { figureIs, typeLogin } from "./browser.js";
import { broker, button, destroy, enter, fillIn, look, publish, scenarioAt } from "./scenario.js";

/** @import { Page } from "playwright-core" */
/** @import { TestContext } from "node:test" */

/** @param {TestContext} t */
async function directoryFor(t) {
  const directory = await temporaryDirectory();
  t.after(() => rm(directory, { recursive: true, force: true }));
  return directory;
}

/**
 * Goes from the login to a message in a new queue.
 * @param {Page} page
 * @param {string} root
 */
async function tour(page, root) {
  await page.goto(root);
  await typeLogin(page, "guest", "guest");
  await page.getByRole("link", { name: "Queues" }).click();
  await fillIn(page, "Add a queue", { Name: "toured/1" }, "Add");
  await publish(page, "hello");
  await button(page, "Ready").click();
  await page.getByRole("table", { name: "Messages" }).getByText("hello").waitFor();
  await page.reload();
  await figureIs(page, "Messages", "1");
  await button(page, "Log out").click();
  assert.equal(new URL(page.url()).pathname, root);
}

scenarioAt(
  async (t) => {
    const directory = await directoryFor(t);
    const [cert, key] = ["cert.pem", "key.pem"].map((name) => join(directory, name));
    const making = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost".split(" ");
    execFileSync("openssl", [...making, "-out", cert, "-keyout", key], { stdio: "ignore" });
    const own = await startBroker(["--https", "127.0.0.1:0", "--tls-cert", cert, "--tls-key", key]);
    t.after(own.stop);
    return own.secureOrigin;
  },
  "the page works over HTTPS",
  (page) => tour(page, "/"),
);

scenarioAt(
  async (t) => {
    const proxy = createServer((incoming, outgoing) => {
      const [, rest] = (incoming.url ?? "").split(/^\/tools\/mq(?=\/)/);
      if (!rest) return void outgoing.writeHead(404).end();
      const { method, headers } = incoming;
      const passed = request(broker.origin + rest, { method, headers }, (answer) =>
        answer.pipe(outgoing.writeHead(answer.statusCode ?? 502, answer.headers)),
      );
      incoming.pipe(passed.on("error", () => outgoing.destroy()));
    });
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    t.after(() => proxy.close().closeAllConnections());
    const { port } = /** @type {import("node:net").AddressInfo} */ (proxy.address());
    return `http://127.0.0.1:${port}`;
  },
  "the page works behind a proxy with a path prefix",
  (page) => tour(page, "/tools/mq/"),
);

/** @type {import("./broker.js").Broker} */
let cramped;

scenarioAt(
  async (t) => {
    cramped = await startBroker([], { diskSize: "64m" });
    t.after(cramped.stop);
    return cramped.origin;
  },
  "a full disk shows on every page, and a purge ends it",
  async (page) => {
    const connection = await cramped.connect("filler");
    const filling = await connection.createConfirmChannel();
    await filling.assertQueue("heavy");
    let isBlocked = false;
    const blocked = once(connection, "blocked").then(() => (isBlocked = true));
    while (!isBlocked) {
      filling.sendToQueue("heavy", Buffer.alloc(200_000), { persistent: true });
      await Promise.race([filling.waitForConfirms().catch(() => {}), blocked]);
    }
    const alarm = page.locator("#alarms").getByText("the disk is full");
    await enter(page, "overview");
    for (const place of ["Queues", "Exchanges", "Connections", "Storage", "Admin"]) {
      await page.getByRole("link", { name: place }).first().click();
      await alarm.waitFor();
    }
    await page.goto("/#/queues/%2F/heavy");
    await page.getByText("On the whole broker, the disk is full").waitFor();
    await look(page, "full-disk");
    await fillIn(page, "Publish", { Payload: "x".repeat(300_000) });
    await page.getByText("the broker is low on disk space").waitFor();
    await page.keyboard.press("Escape");
    await destroy(page, "Purge");
    await alarm.waitFor({ state: "detached" });
  },
  /status of 503.*publish/,
);

scenarioAt(
  async (t) => {
    const directory = await directoryFor(t);
    /** @param {(own: import("./broker.js").Broker) => Promise<unknown>} work */
    const run = async (work) => {
      const own = await startBroker([], { directory });
      await work(own);
      await own.stop();
    };
    const payload = "precious".repeat(100);
    await run(async (own) => {
      await own.send("PUT", "queues/~%2F/~frail", { durable: true });
      const message = { routing_key: "frail", payload, properties: { delivery_mode: 2 } };
      await own.send("POST", "exchanges/~%2F/~amq.default/publish", message);
    });
    const folder = join(directory, "data", "queues");
    for (const name of await readdir(folder)) {
      const bytes = await readFile(join(folder, name));
      if (bytes.includes(payload)) bytes[bytes.indexOf(payload)] ^= 1;
      await writeFile(join(folder, name), bytes);
    }
    await run((own) =>
      own.send("POST", "queues/~%2F/~frail/get", { count: 1, ackmode: "ack_requeue_false" }),
    );
    const own = await startBroker([], { directory });
    t.after(own.stop);
    return own.origin;
  },
  "damage is still shown after a restart",
  async (page) => {
    await enter(page, "storage");
    await page.locator("#alarms").getByText("damage has been found").waitFor();
    await page.getByText("Damage has been found.", { exact: false }).last().waitFor();
    assert(await page.getByText("Healthy").isHidden());
  },
);
