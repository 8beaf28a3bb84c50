// The time from typing a command to having its result: in a shell alone, under backroom, and under pueue.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { BINARY, until } from "../../tests/e2e/lib/harness.mjs";
import { inTurn, using } from "./bench.mjs";
import { compared } from "./report.mjs";

const RUNS = 9;
const COMMANDS_IN_A_RUN = 100;

/** @typedef {import("./bench.mjs").Bench} Bench */

/** @param {Bench} bench */
const environmentOf = (bench) => ({ ...bench.env, PATH: process.env.PATH, XDG_RUNTIME_DIR: bench.home });

/**
 * A shell starts the command again and again, because Node's own cost to start a process would hide the difference.
 * @param {Bench} bench
 * @param {string} command
 * @param {number} times
 * @returns {Promise<number>} The time for one, in milliseconds.
 */
async function timeOf(bench, command, times) {
  const loop = `start=$EPOCHREALTIME; for ((n = 0; n < ${times}; n++)); do ${command}; done; echo $start $EPOCHREALTIME`;
  const env = environmentOf(bench);
  const [start, end] = execFileSync("bash", ["-ec", loop], { env, encoding: "utf8" }).split(" ").map(Number);
  return (1000 * (end - start)) / times;
}

const underBackroom = (/** @type {Bench} */ bench) =>
  timeOf(bench, `'${BINARY}' run --wait -- true`, COMMANDS_IN_A_RUN);

/** @param {Bench} bench */
async function besideShell(bench) {
  const alone = () => timeOf(bench, "sh -c true", COMMANDS_IN_A_RUN);
  const [ours, theirs] = await inTurn(RUNS, () => underBackroom(bench), alone);
  return compared(ours, theirs, "ms");
}

/** @param {Bench} bench */
async function besidePueue(bench) {
  const env = environmentOf(bench);
  const daemon = spawn("pueued", [], { env, stdio: "ignore" });
  try {
    await until(
      "pueue's daemon",
      async () => (await once(spawn("pueue", ["status"], { env, stdio: "ignore" }), "exit"))[0] === 0,
    );
    const underPueue = () => timeOf(bench, 'pueue wait --quiet "$(pueue add --print-task-id true)" >/dev/null', 1);
    const [ours, theirs] = await inTurn(3, () => underBackroom(bench), underPueue);
    return compared(ours, theirs, "ms");
  } finally {
    daemon.kill();
  }
}

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: ["`run --wait -- true`", "backroom", "Peer", "backroom ÷ peer"],
    rows: [
      ["Beside `sh -c true`", () => using("backroom", besideShell)],
      ["Beside `pueue add` and `pueue wait`", () => using("backroom", besidePueue)],
    ],
  },
];
