// Runs a real broker on free loopback ports, in a temporary directory.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { stripVTControlCharacters } from "node:util";
import amqp from "amqplib";

/** @typedef {Awaited<ReturnType<typeof startBroker>>} Broker */

/**
 * Reads the log until it has named these listeners.
 * @param {import("node:stream").Readable} log
 * @param {string[]} protocols
 * @returns {Promise<Record<string, string>>}
 */
function addresses(log, protocols) {
  return new Promise((resolve, reject) => {
    /** @type {Record<string, string>} */
    const found = {};
    let seen = "";
    const lines = createInterface(log);
    lines.on("line", (line) => {
      seen += `${line}\n`;
      const match = /listening protocol="(\w+)" address=(\S+)/.exec(stripVTControlCharacters(line));
      if (match) found[match[1]] = match[2];
      if (protocols.every((protocol) => found[protocol])) resolve(found);
    });
    lines.on("close", () => reject(new Error(`the broker ended:\n${seen}`)));
  });
}

export function temporaryDirectory() {
  return mkdtemp(join(tmpdir(), "mq-web-"));
}

/**
 * @param {string[]} flags
 * @param {object} [options]
 * @param {string} [options.directory] One that the caller removes.
 * @param {string} [options.diskSize] Gives it a file system of its own, which no other process sees.
 */
export async function startBroker(flags = [], { directory: given, diskSize } = {}) {
  const binary = process.env.MQ_TEST_BINARY;
  if (!binary) throw new Error("MQ_TEST_BINARY must name mq-broker; .ci/web sets it");
  const directory = given ?? (await temporaryDirectory());
  const listeners = ["--amqp", "127.0.0.1:0", "--native", "off", "--http", "127.0.0.1:0"];
  const mount = `mount -t tmpfs -o size=${diskSize} none "$0" && exec "$@"`;
  const [program, ...words] = [
    ...(diskSize ? ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, directory] : []),
    ...[binary, "--data-dir", join(directory, "data"), ...listeners, ...flags],
  ];
  const child = spawn(program, words, {
    env: { MQ_CLUSTER_SECRET: "the secret of a test's cluster", PATH: process.env.PATH },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(child, "exit");
  process.on("exit", () => child.kill("SIGKILL"));
  const isSecure = flags.includes("--https");
  const at = await addresses(child.stderr, ["amqp", "http", ...(isSecure ? ["https"] : [])]);
  const origin = `http://${at.http}`;

  return {
    origin,
    secureOrigin: `https://${at.https}`,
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
     * @param {"GET" | "PUT" | "POST" | "DELETE"} method
     * @param {string} path Each name in it has a `~` in front.
     * @param {object | string} [body] A string is JSON already.
     * @returns {Promise<string>}
     */
    async send(method, path, body) {
      const response = await fetch(`${origin}/api/${path}`, {
        method,
        headers: {
          Authorization: `Basic ${btoa("guest:guest")}`,
          "Content-Type": "application/json",
          "X-Mq-Escaped": "1",
        },
        body: typeof body === "string" ? body : JSON.stringify(body),
      });
      if (!response.ok) throw new Error(`${method} ${path}: ${await response.text()}`);
      return response.text();
    },
    async stop() {
      child.kill();
      await exited;
      if (!given) await rm(directory, { recursive: true, force: true });
    },
  };
}
