// The time from starting a Procfile until the last of its services has printed its first line.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { BINARY, makeHome, until } from "../../tests/e2e/lib/harness.mjs";
import { inTurn } from "./bench.mjs";
import { compared } from "./report.mjs";

const RUNS = 9;
const NAMES = Array.from({ length: 10 }, (_, index) => `service${index}`);
/** Each service's first line is the time at which it is printed, in seconds. */
const PROCFILE = NAMES.map((name) => `${name}: date +at=%s.%N; exec sleep 3\n`).join("");

/** @typedef {{cwd: string, env: NodeJS.ProcessEnv}} Place */

/**
 * @param {(place: Place) => Promise<string>} bringUp Gives the services' output, and leaves nothing running.
 * @returns {Promise<number>} In milliseconds. The home is new, so backroom must start a server and make its database.
 */
async function timeToLastLine(bringUp) {
  const { home, env } = makeHome("http://127.0.0.1:9/v1");
  const cwd = `${home}/project`;
  fs.writeFileSync(`${cwd}/Procfile`, PROCFILE);
  try {
    const start = performance.timeOrigin + performance.now();
    const output = await bringUp({ cwd, env: { ...env, PATH: process.env.PATH } });
    const times = [...output.matchAll(/at=(\d+\.\d+)/g)].map(([, seconds]) => 1000 * Number(seconds));
    if (times.length !== NAMES.length) throw new Error(`Not every service printed its line:\n${output}`);
    return Math.max(...times) - start;
  } finally {
    fs.rmSync(home, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** @param {Place} place */
async function withBackroom(place) {
  const backroom = (/** @type {string[]} */ ...args) => execFileSync(BINARY, args, { ...place, encoding: "utf8" });
  backroom("up");
  const output = backroom("logs", "--here");
  backroom("down");
  const run = `${place.env.HOME}/.local/share/backroom/run`;
  const records = () => fs.readdirSync(run).filter((file) => file.endsWith(".json"));
  for (const record of records()) process.kill(parseInt(record, 10));
  await until("the server's exit", () => records().length === 0);
  return output;
}

/**
 * honcho exits when its first service does.
 * @param {Place} place
 */
const withHoncho = async (place) => execFileSync("honcho", ["start"], { ...place, encoding: "utf8" });

async function besideHoncho() {
  const [ours, theirs] = await inTurn(
    RUNS,
    () => timeToLastLine(withBackroom),
    () => timeToLastLine(withHoncho),
  );
  return compared(ours, theirs, "ms");
}

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: ["Starting a Procfile", "`backroom up`", "`honcho start`", "backroom ÷ honcho"],
    rows: [["Ten services, to the last first line", besideHoncho]],
  },
];
