// Each of the server's costs at its usual size, and at ten times that size.
import { mebibytes } from "./bench.mjs";
import { compared } from "./report.mjs";
import * as server from "./server.mjs";

const firstOpen = (_bench, _id, millis) => [millis];
const peakMemory = (bench) => [mebibytes(bench.pid, "status", "VmHWM")];

/** @type {[name: string, unit: string, atScale: (scale: number) => (server: string) => Promise<number[]>][]} */
const COSTS = [
  ["Launch, with 1,000 ended commands and sessions", "ms", (n) => server.withHistory(1000 * n, server.timeToStart)],
  ["Idle memory, with the same", "MiB", (n) => server.withHistory(1000 * n, server.memoryAfterStart)],
  ["CPU to list 100 running shells", "ms", (n) => server.listing(100 * n)],
  ["CPU for a page of a 32 MiB log", "ms", (n) => server.paging(`${32 * n}M`)],
  ["Exit to `shell.exited`, beside 100 shells", "ms", (n) => server.exitLatency(100 * n)],
  ["256 MiB of log lines", "ms", (n) => server.logging(`${256 * n}M`)],
  ["The same through `cat` to a file", "ms", (n) => server.plainPipe(`${256 * n}M`)],
  ["One frame to 200 subscribers", "ms", (n) => server.fanOut(200 * n)],
  ["Idle CPU with 100 quiet commands", "%", (n) => server.withKeepers(100 * n, server.idleCpu)],
  ["Memory with 100 quiet commands", "MiB", (n) => server.withKeepers(100 * n, server.sharedMemory)],
  ["A text delta to the client's frame, with one session at work", "ms", server.deltaLatency],
  ["A page of sessions, of 5,000", "ms", (n) => server.withSessions(5000 * n, 1, server.sessionPage)],
  ["Opening a transcript of 20 MB for the first time", "ms", (n) => server.withSessions(1, 2000 * n, firstOpen)],
  ["Peak memory for that", "MiB", (n) => server.withSessions(1, 2000 * n, peakMemory)],
  ["A page of that transcript", "ms", (n) => server.withSessions(1, 2000 * n, server.messagePage)],
];

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: ["Growth", "At ten times the size", "Usual size", "Ten times ÷ usual"],
    rows: COSTS.map(([name, unit, atScale]) => [
      name,
      async () => compared(await atScale(10)("backroom"), await atScale(1)("backroom"), unit),
    ]),
  },
];
