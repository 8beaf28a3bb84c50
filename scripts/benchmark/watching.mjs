// What it costs to watch processes, beside many quiet commands.
import { execFile, execSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { BINARY, until } from "../../tests/e2e/lib/harness.mjs";
import { cpuDuring, repeat, using } from "./bench.mjs";
import { summary } from "./report.mjs";

const QUIET_COMMANDS = 200;
const RUNS = 3;
const RUN_MILLIS = 10000;

/** @typedef {import("./bench.mjs").Bench} Bench */

/**
 * The CPU use of the server and its keepers, once `begin` has added its load.
 * @param {(bench: Bench) => Promise<unknown>} begin
 * @param {{args: string[]}} [options]
 */
const besideQuietCommands = (begin, options) => () =>
  using(
    "backroom",
    async (bench) => {
      await repeat(QUIET_COMMANDS, () => bench.shell("exec sleep 600"));
      await begin(bench);
      await sleep(3000);
      const pids = [bench.pid, ...execSync(`pgrep -P ${bench.pid}`).toString().trim().split("\n")];
      const percent = async () => (100 * (await cpuDuring(pids, () => sleep(RUN_MILLIS)))) / RUN_MILLIS;
      return [summary(await repeat(RUNS, percent), "%")];
    },
    options,
  );

/**
 * The command listens on another port, so that each look has a socket to ask about.
 * @param {Bench} bench
 */
async function waitForPort(bench) {
  const id = await bench.shell(`exec node -e 'require("net").createServer().listen(0, "127.0.0.1")'`);
  execFile(BINARY, ["wait", id, "--port", "1"], { env: bench.env });
}

/** @param {Bench} bench */
async function leaveProcess(bench) {
  const { id } = await bench.json("POST", "/api/session", {});
  await bench.send("POST", `/api/session/${id}/prompt`, { text: "terminal (setsid sleep 601 &)" });
  const isLeftover = (/** @type {{command: string}} */ shell) => shell.command === "sleep 601";
  await until("the leftover's row", async () => (await bench.json("GET", "/api/shell")).some(isLeftover));
}

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: [`Watching, beside ${QUIET_COMMANDS} quiet commands`, "CPU, of one core"],
    rows: [
      ["Idle", besideQuietCommands(async () => {})],
      ["During `wait --port`", besideQuietCommands(waitForPort)],
      [
        "With an agent that has left a process running",
        besideQuietCommands(leaveProcess, { args: ["--agent", `'${BINARY}' __scripted-agent`] }),
      ],
    ],
  },
];
