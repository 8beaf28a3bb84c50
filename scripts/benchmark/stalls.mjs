// How long the server's one runtime thread leaves other requests waiting, under each heavy load.
import { execSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import { BASIC, BINARY, until } from "../../tests/e2e/lib/harness.mjs";
import { repeat, using } from "./bench.mjs";
import { summary } from "./report.mjs";
import { lines } from "./server.mjs";

const RUNS = 3;
const FLOOD_MILLIS = 3000;
const SCRIPTED_AGENT = { args: ["--agent", `${BINARY} __scripted-agent`] };

/** @typedef {import("./bench.mjs").Bench} Bench */
/** @typedef {(bench: Bench, session: string) => Promise<() => Promise<unknown>>} Load Prepares, and gives the load. */

/** @param {Bench} bench @param {string} session @param {string} text */
async function turn(bench, session, text) {
  await bench.send("POST", `/api/session/${session}/prompt`, { text });
  await bench.send("POST", `/api/experimental/session/${session}/wait`, {});
}

/** @param {Bench} bench @param {string} session @param {string} text */
async function turnAndReload(bench, session, text) {
  await turn(bench, session, text);
  await bench.get(`/api/session/${session}/message`);
}

/** @type {Load} */
const toolResults = async (bench, session) => () => turnAndReload(bench, session, "results 300 49000");

/** @type {Load} */
const largePrompt = async (bench, session) => () =>
  turnAndReload(bench, session, `${"word ".repeat(19)}end.\n`.repeat(300000));

/** @type {Load} */
async function largeDiff(bench) {
  const cwd = `${bench.home}/project`;
  execSync("git init -q; git add .; git -c user.name=Bench -c user.email=bench@example.com commit -qm First", {
    cwd,
    env: bench.env,
  });
  for (let file = 0; file < 30; file++) fs.writeFileSync(`${cwd}/${file}.txt`, `${"x".repeat(99)}\n`.repeat(10000));
  return () => bench.get("/api/vcs/diff?mode=working");
}

/** @type {Load} */
const floodingMonitors = async (bench, session) => async () => {
  const monitor = {
    argv: ["yes", "ERROR again"],
    cwd: bench.home,
    environment: bench.env,
    sessionID: session,
    monitor: { filter: "ERROR" },
  };
  await repeat(8, () => bench.send("POST", "/backroom/work", monitor));
  await sleep(FLOOD_MILLIS);
};

/** @param {Bench} bench */
async function stopAll(bench) {
  const shells = await until("200 shells", async () => {
    const listed = await bench.json("GET", "/api/shell");
    return listed.length === 200 && listed;
  });
  return () => Promise.all(shells.map(({ id }) => bench.send("DELETE", `/api/shell/${id}`)));
}

/** @type {Load} */
const commandStops = (bench) => repeat(200, () => bench.shell("exec sleep 600")).then(() => stopAll(bench));

/** @type {Load} */
const terminalStops = (bench, session) =>
  turn(bench, session, "terminal exec sleep 600\n".repeat(200)).then(() => stopAll(bench));

/** @type {Load} */
async function search(bench) {
  const id = await bench.finish(lines("48M"));
  return () => repeat(5, () => bench.get(`/backroom/work/${id}/search?pattern=status&limit=1000`));
}

/** @param {Load} prepare */
async function longestStalls(prepare) {
  const measure = async (/** @type {Bench} */ bench) => {
    await bench.subscribe();
    const load = await prepare(bench, (await bench.json("POST", "/api/session", {})).id);
    const workerData = { url: bench.url, pid: bench.pid, authorization: BASIC };
    const probe = new Worker(`${import.meta.dirname}/stall-probe.mjs`, { workerData });
    await once(probe, "message");
    await load();
    probe.postMessage("stop");
    const [longest] = await once(probe, "message");
    return longest;
  };
  const results = await repeat(RUNS, () => using("backroom", measure, SCRIPTED_AGENT));
  return [
    summary(
      results.map(({ cpu }) => cpu),
      "ms",
    ),
    summary(
      results.map(({ wait }) => wait),
      "ms",
    ),
  ];
}

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: ["Stalls", "Longest stall of the runtime thread", "Slowest answer"],
    rows: [
      ["300 tool results of 49 kB in one step", () => longestStalls(toolResults)],
      ["A prompt of 30 MB", () => longestStalls(largePrompt)],
      ["A diff of 30 MB", () => longestStalls(largeDiff)],
      ["8 flooding monitors", () => longestStalls(floodingMonitors)],
      ["200 stops of commands at once", () => longestStalls(commandStops)],
      ["200 stops of an agent's terminals at once", () => longestStalls(terminalStops)],
      ["Searching a 48 MiB log", () => longestStalls(search)],
    ],
  },
];
