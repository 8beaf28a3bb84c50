// What `serve --upstream` costs, beside a direct connection to the same mock upstream.
import { once } from "node:events";
import http from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { isMainThread, parentPort, Worker } from "node:worker_threads";
import { PASSWORD } from "../../tests/e2e/lib/harness.mjs";
import { inTurn, mebibytes, using } from "./bench.mjs";
import { compared, figure } from "./report.mjs";

const MIB = 1 << 20;
const BULK_MIB = 1024;
const WARM_UP_REQUESTS = 2000;
const TIMED_REQUESTS = 10000;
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
    else if (request.url.startsWith("/api/shell")) response.end('{"location":{"directory":"/"},"data":[]}');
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

/**
 * Gives `measure` a mock upstream, and a server in front of it.
 * @param {(direct: string, bench: import("./bench.mjs").Bench) => Promise<string[]>} measure
 */
const withProxy = (measure) => async () => {
  const mock = new Worker(import.meta.filename);
  const [{ port }] = await once(mock, "message");
  const direct = `http://127.0.0.1:${port}`;
  return using("backroom", (bench) => measure(direct, bench), { args: ["--upstream", direct] }).finally(() =>
    mock.terminate(),
  );
};

/** @param {number} share */
const smallRequest = (share) =>
  withProxy(async (direct, bench) => {
    const samples = await inTurn(
      WARM_UP_REQUESTS + TIMED_REQUESTS,
      () => time(bench.url, "small"),
      () => time(direct, "small"),
    );
    const [through, straight] = samples.map((times) => [quantile(times.slice(WARM_UP_REQUESTS), share)]);
    return [...compared(through, straight, "ms"), ""];
  });

/** @param {"download" | "upload"} route */
const transfer = (route) =>
  withProxy(async (direct, bench) => {
    const peak = () => mebibytes(bench.pid, "status", "VmHWM");
    const before = peak();
    const [through, straight] = await inTurn(
      3,
      () => time(bench.url, route),
      () => time(direct, route),
    );
    return [...compared(through, straight, "ms"), `${figure(peak() - before)} MiB`];
  });

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: ["The proxy", "Through backroom", "Direct", "Through ÷ direct", "Rise in peak memory"],
    rows: [
      ["A small request, median of 10,000", smallRequest(0.5)],
      ["The same, 99th percentile", smallRequest(0.99)],
      ["1 GiB down", transfer("download")],
      ["1 GiB up", transfer("upload")],
    ],
  },
];

if (!isMainThread) serveMock();
