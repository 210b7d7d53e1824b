// Sends raw 16-bit mono PCM to a Talkwire daemon and prints its events. It follows docs/protocol.md.
//   npm install && node send.mjs URL KEY_FILE PCM_FILE RATE
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { decode, encode } from "@msgpack/msgpack";
import { Dealer } from "zeromq";

const [url, keyFile, pcmFile, rate] = process.argv.slice(2);
const pairs = [...readFileSync(keyFile, "utf8").matchAll(/^(\w+) = "(.{40})"/gm)];
const key = Object.fromEntries(pairs.map(([, name, value]) => [name, value]));
const pcm = readFileSync(pcmFile);
const total = pcm.length >> 1;

const socket = new Dealer({
  curvePublicKey: key.public,
  curveSecretKey: key.secret,
  curveServerKey: key.daemon ?? key.public,
  routingId: randomBytes(16).toString("hex"),
  receiveTimeout: 10_000,
  linger: 500,
});
socket.connect(url);
const say = (message) => socket.send(encode(message));

const id = 0;
let window = 0;
let sent = 0;
let acknowledged = 0;
let ended = false;

async function fillWindow() {
  while (sent < total && sent - acknowledged < window) {
    const next = Math.min(total, acknowledged + window, sent + 16_000);
    await say({ type: "blocks", blocks: [[id, sent, pcm.subarray(2 * sent, 2 * next)]] });
    sent = next;
  }
  if (sent === total && !ended) {
    ended = true;
    await say({ type: "end", id });
  }
}

await say({ type: "hello", version: 1 });
for await (const [frame] of socket) {
  const message = decode(frame);
  if (message.type === "refused" || message.type === "bye") {
    throw new Error(message.message ?? "the daemon has stopped");
  } else if (message.type === "ping") {
    await say({ type: "ping" });
  } else if (message.type === "welcome") {
    await say({ type: "open", id, rate: Number(rate) });
  } else if (message.type === "opened") {
    window = message.window;
    await fillWindow();
  } else if (message.type === "update") {
    for (const [, position] of message.acks ?? []) acknowledged = position;
    const events = (message.events ?? []).map(([, event]) => event);
    for (const event of events) console.log(JSON.stringify(event));
    if (events.some((event) => event.type === "end")) break;
    await fillWindow();
  }
}
await say({ type: "bye" });
socket.close();
