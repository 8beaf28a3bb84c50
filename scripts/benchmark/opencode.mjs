// backroom and the real OpenCode, on the same work.
import { compared } from "./report.mjs";
import { exitLatency, fanOut, idleMemory, launch, listing, logging, paging } from "./server.mjs";

/** @type {[name: string, unit: string, measure: (server: string) => Promise<number[]>][]} */
const COSTS = [
  ["Launch to the first `/api/shell` answer", "ms", launch],
  ["Idle memory", "MiB", idleMemory],
  ["CPU to list 100 running shells", "ms", listing(100)],
  ["CPU for a 64 KiB output page", "ms", paging("32M")],
  ["A command's exit to `shell.exited`", "ms", exitLatency(0)],
  ["512 MiB of log lines, all kept", "ms", logging("512M")],
  ["One frame to 200 subscribers", "ms", fanOut(200)],
];

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: ["Beside OpenCode", "OpenCode", "backroom", "OpenCode ÷ backroom"],
    rows: COSTS.map(([name, unit, measure]) => [
      name,
      async () => compared(await measure("opencode"), await measure("backroom"), unit),
    ]),
  },
];
