// Tests declaring and binding, users and their rights, policies, backups, and logging out.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { figureIs, typeLogin } from "./browser.js";
import {
  broker,
  button,
  channel,
  client,
  depth,
  destroy,
  dialogButton,
  enter,
  fillIn,
  look,
  scenario,
  stock,
} from "./scenario.js";

/** @import { Page } from "playwright-core" */

/**
 * @param {Page} page
 * @param {string} name
 */
const row = (page, name) => page.getByRole("row", { name });

/**
 * @param {Page} page
 * @param {string} name
 */
const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();

scenario("a queue and an exchange are added, bound, unbound and deleted", async (page) => {
  await enter(page, "queues?vhost=%2F");
  await button(page, "Add a queue").click();
  await look(page, "add-queue");
  await page.keyboard.press("Escape");
  await fillIn(page, "Add a queue", { Name: "made", Arguments: '{"x-max-length": 3}' }, "Add");
  await figureIs(page, "Arguments", "x-max-length: 3");
  await follow(page, "Exchanges");
  await fillIn(page, "Add an exchange", { Name: "maker", Type: "topic" }, "Add");
  await figureIs(page, "Type", "topic");
  await fillIn(page, "Bind", { Named: "made", "Routing key": "a b/#" });
  await follow(page, "made");
  await page.getByText("Queue in /").waitFor();
  await fillIn(page, "Bind", {
    "From the exchange": "maker",
    "Routing key": "c.*",
    Arguments: '{"n": 1}',
  });
  await row(page, "maker c.* n: 1").waitFor();
  await destroy(page, "Remove binding");
  for (const key of ["a b/#", "c.d"]) channel.publish("maker", key, Buffer.from(key));
  await channel.waitForConfirms();
  assert.equal(await depth("made"), 1);
  await follow(page, "maker");
  await destroy(page, "Delete exchange");
  await assert.rejects(broker.send("GET", "exchanges/~%2F/~maker"));
});

scenario(
  "virtual hosts, users, permissions and policies are added, changed and deleted",
  async (page) => {
    await enter(page, "vhosts");
    await fillIn(page, "Add a virtual host", { Name: "shop" }, "Add");
    await row(page, "shop classic").waitFor();
    await look(page, "vhosts");

    await follow(page, "Users");
    await fillIn(page, "Add a user", { Name: "guest", "New password": "taken over" }, "Add");
    await page.getByText("That name exists already.").waitFor();
    await page.keyboard.press("Escape");
    await fillIn(
      page,
      "Add a user",
      { Name: "ann", "New password": "ann", Tags: "monitoring" },
      "Add",
    );
    await fillIn(page, "Edit user ann", { Tags: "policymaker" }, "Save");
    await row(page, "ann policymaker").waitFor();
    await look(page, "users");

    await follow(page, "Permissions");
    await fillIn(
      page,
      "Set permissions",
      { "For the user": "ann", "In the virtual host": "shop", Read: "^a" },
      "Save",
    );
    await fillIn(page, "Edit permissions of ann", { Write: "^w" }, "Save");
    await row(page, "ann shop .* ^w ^a").waitFor();
    await look(page, "permissions");

    await button(page, "Log out").click();
    await typeLogin(page, "ann", "ann");
    await follow(page, "Admin");
    await follow(page, "Policies");
    await fillIn(
      page,
      "Set a policy",
      { Name: "cap", Pattern: "^q", Definition: '{"max-length": 9007199254740993}' },
      "Save",
    );
    await fillIn(page, "Edit policy cap", { Priority: "4" }, "Save");
    await row(page, "cap shop ^q all max-length: 9007199254740993 4").waitFor();
    await look(page, "policies");
    await destroy(page, "Delete policy");
    await page.getByText("No policies.").waitFor();

    await button(page, "Log out").click();
    await typeLogin(page, "guest", "guest");
    await follow(page, "Admin");
    for (const [place, name] of [
      ["Permissions", "Delete permission ann"],
      ["Users", "Delete user ann"],
      ["Virtual hosts", "Delete virtual host shop"],
    ]) {
      await follow(page, place);
      await button(page, name).click();
      await dialogButton(page, "Delete").click();
      await button(page, name).waitFor({ state: "detached" });
    }
  },
  /status of 404.*(users|vhosts)/,
);

scenario("definitions are exported and imported, and a backup is downloaded", async (page) => {
  await stock("exported", 0);
  await enter(page, "backup");
  await look(page, "backup");
  const save = async (/** @type {string} */ label) => {
    const [saved] = await Promise.all([
      page.waitForEvent("download"),
      fillIn(page, label, {}, "Download"),
    ]);
    return readFile(await saved.path());
  };
  const { queues } = JSON.parse(String(await save("Export")));
  const copy = {
    ...queues.find((/** @type {{name: string}} */ one) => one.name === "exported"),
    name: "imported",
  };
  const buffer = Buffer.from(`\ufeff${JSON.stringify({ queues: [copy] })}\r\n`);
  await button(page, "Import").click();
  await page
    .getByLabel("A file")
    .setInputFiles({ name: "d.json", mimeType: "application/json", buffer });
  await dialogButton(page, "Import").click();
  await page.getByText("Imported the definitions").waitFor();
  assert.equal(await depth("imported"), 0);
  assert((await save("Back up")).includes("catalog.sqlite"));
});

scenario("only what the user's rights and the object allow is offered", async (page) => {
  await broker.send("PUT", "users/~eve", { password: "eve", tags: "management" });
  await broker.send("PUT", "permissions/~%2F/~eve", { configure: "", write: "", read: "^open" });
  await stock("open", 1);
  await stock("private", 1);
  await (await client.createChannel()).assertQueue("open-but-owned", { exclusive: true });
  await enter(page, "overview", "eve");
  assert.equal(
    (await page.locator("#sections a").allTextContents()).join(),
    "Overview,Queues,Exchanges,Connections,Admin",
  );
  const offered = async (/** @type {string} */ place, /** @type {string} */ loaded) => {
    await page.goto("/#/none");
    await page.getByText("There is no such page").waitFor();
    await page.goto(`/#/${place}`);
    await page.getByText(loaded).first().waitFor();
    const browses = await page.getByText("Browse messages").isVisible();
    return [
      ...(await page.locator("#actions").getByRole("button").allTextContents()),
      ...(browses ? ["browse"] : []),
    ].join();
  };
  assert.equal(await offered("queues/%2F/open", "durable"), "Take,Purge,browse");
  assert.equal(await offered("queues/%2F/private", "durable"), "");
  assert.equal(await offered("queues/%2F/open-but-owned", "exclusive"), "");
  assert.equal(await offered("exchanges/%2F/amq.topic", "durable"), "Try a route");
  assert.equal(await offered("queues", "durable"), "");
  assert.equal(await offered("users", "This page needs the tag administrator"), "");

  await button(page, "Log out").click();
  await typeLogin(page, "guest", "guest");
  await page.locator("#content:focus").waitFor();
  assert.equal(await offered("exchanges/%2F/amq.topic", "durable"), "Publish,Try a route,Bind");
  assert.equal(await offered("exchanges/%2F/", "durable"), "Publish,Try a route");
});

scenario(
  "logging out clears the page while the broker hangs, and the next user starts afresh",
  async (page) => {
    await stock("confidential", 1);
    await enter(page, "queues/%2F/confidential");
    await figureIs(page, "Messages", "1");
    await page.route("**", () => {});
    await button(page, "Log out").click();
    await page.getByLabel("Password").waitFor();
    assert.doesNotMatch(page.url() + (await page.content()), /confidential/);

    await page.unrouteAll();
    await page.route("**/whoami", (route) => route.abort(), { times: 1 });
    await typeLogin(page, "guest", "guest");
    await page.getByText("The broker cannot be reached.").waitFor();
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
    await page.keyboard.press("Enter");
    await page.getByRole("heading", { name: "Overview" }).waitFor();
  },
  /ERR_FAILED/,
);
