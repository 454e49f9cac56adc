// Plain `ogive` on free ports, and just enough of a client to be a group's member or leave a transaction open.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { on, once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

export async function start() {
  const data = mkdtempSync(join(tmpdir(), "ogive-"));
  const store = "mappedFileSizeCommitLog=16777216,diskSpaceWarningLevelRatio=99,syncFlushTimeout=25000";
  const keys = `listenPort=0,namesrvListenPort=0,${store}`;
  const child = spawn(process.env.OGIVE_BIN ?? "ogive", ["--data", data, "--set", keys, "--log", "error"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  process.on("exit", () => child.kill());
  let said = "";
  for await (const text of child.stdout.iterator({ destroyOnReturn: false })) {
    said += text;
    if (said.includes("ogive is ready")) break;
  }
  const [url, port] = [said.match(/^console +(\S+)/m)?.[1], Number(said.match(/^broker +\S+:(\d+)/m)?.[1])];
  assert(url, "ogive did not start");
  return {
    url,
    /** @type {(line: string, body?: string) => Promise<any>} */
    async api(line, body) {
      const [method, path] = line.split(" ");
      const answer = await fetch(url + path, { method, body });
      const text = await answer.text();
      assert(answer.ok, `${line}: ${text}`);
      return JSON.parse(text);
    },
    connect: () => remoting(port),
    async stop() {
      if (child.kill("SIGKILL")) await once(child, "exit");
      rmSync(data, { recursive: true, force: true });
    },
  };
}

/**
 * A connection that makes one request at a time, and gives its answer's code.
 * @type {(port: number) => (code: number, extFields: Record<string, string>, body?: string) => Promise<number>}
 */
function remoting(port) {
  const socket = connect(port, "127.0.0.1").on("error", () => {});
  const chunks = on(socket, "data");
  let read = Buffer.alloc(0);
  return async (code, extFields, body = "") => {
    const header = Buffer.from(JSON.stringify({ code, extFields, flag: 0, opaque: 1, language: "JAVA", version: 513 }));
    const sizes = Buffer.alloc(8);
    sizes.writeUInt32BE(4 + header.length + Buffer.byteLength(body));
    sizes.writeUInt32BE(header.length, 4);
    socket.write(Buffer.concat([sizes, header, Buffer.from(body)]));
    for (;;) {
      while (read.length < 4 || read.length < 4 + read.readUInt32BE())
        read = Buffer.concat([read, (await chunks.next()).value[0]]);
      const answer = JSON.parse(read.toString("utf8", 8, 8 + read.readUInt32BE(4)));
      read = read.subarray(4 + read.readUInt32BE());
      if (answer.flag & 1) return answer.code;
    }
  };
}

/** @typedef {Awaited<ReturnType<typeof start>>} Server */

/** @type {(server: Server, clientID: string, groupName: string, topic: string, subString: string) => Promise<void>} */
export async function joinGroup(server, clientID, groupName, topic, subString) {
  const consumer = { groupName, consumeType: "CONSUME_PASSIVELY", subscriptionDataSet: [{ topic, subString }] };
  const [call, body] = [server.connect(), JSON.stringify({ clientID, consumerDataSet: [consumer] })];
  assert.equal(await call(34, {}, body), 0);
  setInterval(() => call(34, {}, body), 30_000).unref();
}

/** @type {(server: Server, topic: string, body: string) => Promise<void>} */
export async function prepare(server, topic, body) {
  assert.equal(
    await server.connect()(
      310,
      { b: topic, e: "0", g: `${Date.now()}`, i: "TRAN_MSG\x01true\x02PGROUP\x01checkout" },
      body,
    ),
    0,
  );
}

/** Receives up to `limit` messages and hands each back, until they are dead letters of a group without retries.
 * @type {(server: Server, topic: string, group: string, limit: number) => Promise<void>} */
export async function giveUp(server, topic, group, limit) {
  const at = `POST /api/topics/${topic}/groups/${group}`;
  await server.api(`PUT /api/groups/${group}?maxRetries=0`);
  const { messages } = await server.api(`${at}/receive?limit=${limit}`);
  for (const { receipt } of messages) await server.api(`${at}/extend?invisibleMs=0&receipt=${receipt}`);
  while ((await server.api(`GET /api/groups/${group}`)).group.deadLetters < messages.length)
    await server.api(`${at}/receive`);
}
