// Measures what `serve --upstream` costs, beside a direct connection to the same mock upstream. Linux only.
// Usage: BACKROOM_BIN=target/release/backroom node scripts/proxy-benchmark.mjs
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { isMainThread, parentPort, Worker } from "node:worker_threads";

const MIB = 1 << 20;
const BULK_MIB = 1024;
const WARM_UP_REQUESTS = 2000;
const TIMED_REQUESTS = 10000;
const MAX_ADDED_MS = 0.3;
const MAX_GROWTH_MIB = 16;
const PASSWORD = "benchmark";
const SMALL_BODY = JSON.stringify({ data: "x".repeat(200) });

const agent = new http.Agent({ keepAlive: true });
const block = Buffer.alloc(MIB, "x");
const bulk = () => Readable.from(Array(BULK_MIB).fill(block));

/** @param {AsyncIterable<Buffer>} stream */
async function count(stream) {
  let bytes = 0;
  for await (const chunk of stream) bytes += chunk.length;
  return bytes;
}

/** The mock upstream. It has a thread of its own, so that it and the client do not wait for each other's turn. */
function serveMock() {
  const server = http.createServer(async (request, response) => {
    if (request.url === "/api/small") response.end(SMALL_BODY);
    else if (request.url === "/api/download") await pipeline(bulk(), response);
    else if (request.url === "/api/upload") response.setHeader("x-bytes", await count(request)).end();
    else if (request.url === "/api/event") response.write('data: {"type":"server.connected"}\n\n');
    else response.writeHead(404).end();
  });
  server.listen(0, "127.0.0.1", () => parentPort?.postMessage(server.address()));
}

/**
 * Sends one request, and checks that all of the payload got through.
 * @param {string} base
 * @param {"small" | "download" | "upload"} route
 * @returns {Promise<number>} milliseconds
 */
async function time(base, route) {
  const method = route === "upload" ? "POST" : "GET";
  const began = performance.now();
  const request = http.request(`${base}/api/${route}`, { method, agent, auth: `opencode:${PASSWORD}` });
  const [[response]] = await Promise.all([
    once(request, "response"),
    route === "upload" ? pipeline(bulk(), request) : request.end(),
  ]);
  const bytes = (await count(response)) + Number(response.headers["x-bytes"] ?? 0);
  if (bytes !== (route === "small" ? SMALL_BODY.length : BULK_MIB * MIB))
    throw new Error(`${base}: ${route} carried ${bytes} bytes, with status ${response.statusCode}`);
  return performance.now() - began;
}

/** @param {number[]} samples @param {number} share */
const quantile = (samples, share) => samples.toSorted((a, b) => a - b)[Math.floor(samples.length * share)];

/** @param {number | undefined} pid */
const peakMib = (pid) => Number(/VmHWM:\s*(\d+)/.exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) / 1024;

/** @param {string} direct @param {string} proxied @param {number | undefined} pid */
async function measure(direct, proxied, pid) {
  /** @type {[number[], number[]]} */
  const [straight, through] = [[], []];
  // The two take turns, so that a busy moment costs both the same.
  for (let round = -WARM_UP_REQUESTS; round < TIMED_REQUESTS; round++) {
    const pair = [await time(direct, "small"), await time(proxied, "small")];
    if (round < 0) continue;
    straight.push(pair[0]);
    through.push(pair[1]);
  }
  const added = quantile(through, 0.5) - quantile(straight, 0.5);
  for (const [name, share] of Object.entries({ median: 0.5, p99: 0.99 })) {
    const [a, b] = [straight, through].map((samples) => quantile(samples, share).toFixed(3));
    console.log(`small request, ${name}: ${a} ms direct, ${b} ms proxied`);
  }

  const before = peakMib(pid);
  for (const route of /** @type {const} */ (["download", "upload"])) {
    const [a, b] = [await time(direct, route), await time(proxied, route)].map((ms) =>
      Math.round((BULK_MIB * 1000) / ms),
    );
    console.log(`${BULK_MIB} MiB ${route}: ${a} MiB/s direct, ${b} MiB/s proxied`);
  }
  const growth = peakMib(pid) - before;
  console.log(`added at the median: ${added.toFixed(3)} ms (goal: under ${MAX_ADDED_MS})`);
  console.log(
    `peak memory: ${before.toFixed(1)} MiB, and ${growth.toFixed(1)} more for the bulk (goal: under ${MAX_GROWTH_MIB})`,
  );
  return added < MAX_ADDED_MS && growth < MAX_GROWTH_MIB;
}

async function main() {
  const mock = new Worker(import.meta.filename);
  const [{ port }] = await once(mock, "message");
  const direct = `http://127.0.0.1:${port}`;
  const home = fs.mkdtempSync(path.join(os.tmpdir(), "proxy-benchmark"));
  const server = spawn(
    process.env.BACKROOM_BIN ?? "target/release/backroom",
    ["serve", "--port", "0", "--upstream", direct],
    {
      env: { HOME: home, OPENCODE_PASSWORD: PASSWORD },
      stdio: ["ignore", "pipe", "inherit"],
    },
  );
  const exited = once(server, "exit");
  try {
    const [ready] = await Promise.race([once(server.stdout, "data"), exited]);
    const proxied = /http:\S+/.exec(String(ready))?.[0];
    if (!proxied) throw new Error("the server did not start");
    process.exitCode = (await measure(direct, proxied, server.pid)) ? 0 : 1;
  } finally {
    server.kill();
    await Promise.allSettled([exited]);
    await mock.terminate();
    fs.rmSync(home, { recursive: true });
  }
}

if (isMainThread) await main();
else serveMock();
