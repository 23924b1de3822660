// Runs a real broker on free loopback ports, in a temporary directory.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { stripVTControlCharacters } from "node:util";
import amqp from "amqplib";

/**
 * Reads the log until it has named both listeners.
 * @param {import("node:stream").Readable} log
 * @returns {Promise<Record<string, string>>}
 */
function addresses(log) {
  return new Promise((resolve, reject) => {
    /** @type {Record<string, string>} */
    const found = {};
    let seen = "";
    const lines = createInterface(log);
    lines.on("line", (line) => {
      seen += `${line}\n`;
      const match = /listening protocol="(\w+)" address=(\S+)/.exec(stripVTControlCharacters(line));
      if (match) found[match[1]] = match[2];
      if (found.http && found.amqp) resolve(found);
    });
    lines.on("close", () => reject(new Error(`the broker ended:\n${seen}`)));
  });
}

/** @param {string[]} flags */
export async function startBroker(...flags) {
  const binary = process.env.MQ_TEST_BINARY;
  if (!binary) throw new Error("MQ_TEST_BINARY must name mq-broker; .ci/web sets it");
  const directory = await mkdtemp(join(tmpdir(), "mq-web-"));
  const listeners = ["--amqp", "127.0.0.1:0", "--native", "off", "--http", "127.0.0.1:0"];
  const child = spawn(binary, ["--data-dir", join(directory, "data"), ...listeners, ...flags], {
    env: { MQ_CLUSTER_SECRET: "the secret of a test's cluster" },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(child, "exit");
  process.on("exit", () => child.kill());
  const at = await addresses(child.stderr);
  const origin = `http://${at.http}`;

  return {
    origin,
    /**
     * @param {string} name
     * @param {string} vhost
     */
    async connect(name, vhost = "/") {
      const connection = await amqp.connect(`amqp://${at.amqp}/${encodeURIComponent(vhost)}`, {
        noDelay: true,
        clientProperties: { connection_name: name },
      });
      // Being closed by the broker is part of the tests.
      return connection.on("error", () => {});
    },
    /**
     * @param {"PUT" | "POST"} method
     * @param {string} path Each name in it has a `~` in front.
     * @param {object} body
     */
    async send(method, path, body = {}) {
      const response = await fetch(`${origin}/api/${path}`, {
        method,
        headers: {
          Authorization: `Basic ${btoa("guest:guest")}`,
          "Content-Type": "application/json",
          "X-Mq-Escaped": "1",
        },
        body: JSON.stringify(body),
      });
      if (!response.ok) throw new Error(`${method} ${path}: ${await response.text()}`);
    },
    async stop() {
      child.kill();
      await exited;
      await rm(directory, { recursive: true, force: true });
    },
  };
}
