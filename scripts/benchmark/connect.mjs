// What `backroom connect` costs the real agents in their own interfaces, and a machine with many processes.
import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { Desk } from "../../tests/e2e/lib/desk.mjs";
import { BINARY, pidsOf, sleeper, until } from "../../tests/e2e/lib/harness.mjs";
import { cpuDuring, inTurn, median, repeat, timed } from "./bench.mjs";
import { compared, figure, summary } from "./report.mjs";

const COMMANDS = 31;
const STARTS = 11;
const OTHER_PROCESSES = 1000;
const RUNS = 5;
const RUN_MILLIS = 10000;
const LISTS_IN_A_RUN = 20;

/**
 * Takes one measurement in turn at a desk that is connected and at one that is not.
 * @param {string} agent
 * @param {number} times
 * @param {(desk: Desk) => Promise<() => Promise<number>>} prepare Gives the measurement.
 */
async function added(agent, times, prepare) {
  const desks = [await Desk.open(agent), await Desk.open(agent)];
  try {
    await desks[0].backroom("connect", agent);
    const samples = await inTurn(times + 1, await prepare(desks[0]), await prepare(desks[1]));
    // The first pair only warms the caches.
    const [connected, alone] = samples.map((taken) => taken.slice(1));
    return [summary(connected, "ms"), summary(alone, "ms"), `${figure(median(connected) - median(alone))} ms`];
  } finally {
    for (const desk of desks) await desk.close();
  }
}

/**
 * From the model's call of a command that does nothing, to the request that brings it the result.
 * @param {Desk} desk
 */
async function oneCommand(desk) {
  const { requests } = desk.model;
  /** @type {number[]} */
  const arrivals = [];
  requests.push = (request) => {
    arrivals.push(performance.now());
    return Array.prototype.push.call(requests, request);
  };
  await desk.backroom("ps");
  await desk.startAgent();
  return async () => {
    await desk.ask(desk.foreground("true"));
    return arrivals.at(-1) - arrivals.at(-2);
  };
}

/**
 * From the launch to the prompt on the screen. No server runs, so the link has to start one.
 * @param {Desk} desk
 */
const oneStart = async (desk) => async () => {
  const took = await timed(() => desk.startAgent());
  await sleep(1000);
  await desk.crash();
  for (const { pid } of desk.servers()) await desk.run("kill", String(pid));
  await until("the server to exit", () => !desk.servers().length);
  return took;
};

/**
 * Measures with a connected Claude Code that runs one task.
 * @param {(desk: Desk, url: string) => Promise<string[]>} measure
 */
const inCrowd = (measure) => async () => {
  const desk = await Desk.open("claude");
  try {
    await desk.backroom("connect", "claude");
    const url = await desk.serve("--no-agent");
    await desk.startAgent();
    await desk.ask(desk.background("sleep 900"));
    await desk.run("bash", "-c", `for n in {1..${OTHER_PROCESSES}}; do sleep 901 & done >/dev/null 2>&1`);
    // A process is read less often as it gets older.
    await sleep(20000);
    return await measure(desk, url);
  } finally {
    await desk.close();
  }
};

/** @param {Desk} desk */
async function watchingCpu(desk) {
  const link = execFileSync("pgrep", ["-f", `__link claude ${desk.state}`], { encoding: "utf8" }).trim();
  const pids = [...pidsOf(`${BINARY} serve --port 0 --no-agent`), link];
  const percent = async () => (100 * (await cpuDuring(pids, () => sleep(RUN_MILLIS)))) / RUN_MILLIS;
  return [summary(await repeat(RUNS, percent), "%"), "", ""];
}

/** @param {Desk} desk */
async function listTime(desk) {
  const timeOf = (/** @type {string} */ command) => async () => {
    const loop = `for n in {1..${LISTS_IN_A_RUN}}; do ${command}; done >/dev/null`;
    const { stdout } = await desk.run("bash", "-ec", `start=$EPOCHREALTIME; ${loop}; echo $start $EPOCHREALTIME`);
    const [start, end] = stdout.split(" ").map(Number);
    return (1000 * (end - start)) / LISTS_IN_A_RUN;
  };
  const [ours, theirs] = await inTurn(RUNS, timeOf(`'${BINARY}' ps`), timeOf("ps -eo pid,rss,args"));
  return compared(ours, theirs, "ms");
}

/**
 * This asks a route that, unlike `ps`, does not make the server look at once.
 * @param {Desk} desk
 * @param {string} url
 */
async function listingDelay(desk, url) {
  const delay = async () => {
    const command = sleeper();
    const find = async () => (await desk.request(url, "/api/shell")).find((shell) => shell.command === command);
    const listed = until("the row", find).then((shell) => Date.now() - shell.time.started);
    await desk.ask(desk.background(command));
    // This moves the next command's start against the server's tick.
    return listed.finally(() => sleep(1000 * Math.random()));
  };
  return [summary(await repeat(STARTS, delay), "ms"), "", ""];
}

const NAMES = { claude: "Claude Code", codex: "Codex", opencode: "OpenCode", pi: "pi", gemini: "Gemini CLI" };

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: ["`connect` and an agent", "Connected", "Not connected", "Added"],
    rows: [
      ...Object.keys(NAMES).map((agent) => [`A command in ${NAMES[agent]}`, () => added(agent, COMMANDS, oneCommand)]),
      // The other two have no link.
      ...["claude", "pi", "gemini"].map((agent) => [`Starting ${NAMES[agent]}`, () => added(agent, STARTS, oneStart)]),
    ],
  },
  {
    headings: [`\`connect\` beside ${figure(OTHER_PROCESSES)} other processes`, "backroom", "Peer", "backroom ÷ peer"],
    rows: [
      ["CPU of the server and the link, of one core", inCrowd(watchingCpu)],
      ["`backroom ps`, beside `ps -eo pid,rss,args`", inCrowd(listTime)],
      ["From a command's start to its row", inCrowd(listingDelay)],
    ],
  },
];
