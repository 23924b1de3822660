// The page of the cluster, with a leader and without.

import { once } from "node:events";
import { createServer } from "node:net";
import { startBroker } from "./broker.js";
import { figureIs } from "./browser.js";
import { button, dialogButton, enter, fillIn, look, scenario, scenarioAt } from "./scenario.js";

const NAMES = ["a", "b", "c"];

async function freeAddress() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return `127.0.0.1:${port}`;
}

scenario("a single broker says that it runs alone", async (page) => {
  await enter(page, "cluster");
  await page.getByText("This broker runs alone.").waitFor();
});

/** @type {import("./broker.js").Broker[]} */
let nodes = [];

scenarioAt(
  async (t) => {
    const peers = await Promise.all(NAMES.map(async (name) => `${name}=${await freeAddress()}`));
    nodes = await Promise.all(
      NAMES.map((name) => startBroker([`--node=${name}`, `--peers=${peers.join(",")}`])),
    );
    t.after(() => Promise.all(nodes.map((node) => node.stop())));
    return nodes[0].origin;
  },
  "a node shows its cluster, and says what is missing when it has no majority",
  async (page) => {
    await enter(page, "cluster");
    await page.getByText("Healthy: every node is up to date.").waitFor();
    await figureIs(page, "May fail", "1");
    await look(page, "cluster");
    await button(page, "Move the leadership").click();
    const heir = await page.getByLabel("To the node").inputValue();
    await dialogButton(page, "Move").click();
    await figureIs(page, "Leader", heir);
    await page.keyboard.press("Escape");
    await fillIn(page, "Add a node", { Name: "d", "Where it listens": "nowhere" }, "Add");
    await page.getByRole("dialog").getByText("HOST:PORT").waitFor();
    await page.keyboard.press("Escape");
    await nodes[1].stop();
    await page.getByText("Alarm: node b is unreachable").waitFor();
    await button(page, "Remove node c").click();
    await dialogButton(page, "Remove node").click();
    await page.locator("dialog .bad").waitFor();
    await page.keyboard.press("Escape");
    await page.getByText("no further node may fail").waitFor();
    await page.getByRole("row", { name: /^b .*unreachable.*refused/ }).waitFor();
    await nodes[2].stop();
    await page.locator("#view").getByText("it does not hear b, c").waitFor();
    await page.reload();
    await page.locator("#view").getByText("it does not hear b, c").waitFor();
  },
  // A change of leader closes the connections that have used the core.
  /ERR_CONNECTION_RESET|ERR_EMPTY_RESPONSE|status of 40[09].*nodes/,
);
