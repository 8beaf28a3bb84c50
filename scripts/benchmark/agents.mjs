// Measures what backroom adds to the real Claude Code and Codex: to a text delta, and to the time to a first answer.
// Usage: BACKROOM_BIN=target/release/backroom node scripts/benchmark/agents.mjs [claude] [codex]
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createInterface } from "node:readline";
import { startModelFor, until } from "../../tests/e2e/lib/harness.mjs";
import { Bench, median, timed } from "./bench.mjs";

/** @typedef {(frame: object) => void} Write */

const RUNS = 21;
const DELTAS = 200;
const PROMPT = "SAY Hello.";

/**
 * How to get one answer from each agent with no backroom: its arguments, what to write first, and what to do with
 * each of its frames. `react` returns true when the answer is complete.
 * @type {Record<string, {args: string[], open: (write: Write) => void, react: (frame: any, write: Write) => boolean}>}
 */
const DIRECT = {
  claude: {
    args: "-p --verbose --input-format stream-json --output-format stream-json --include-partial-messages".split(" "),
    open: (write) => write({ type: "user", message: { role: "user", content: PROMPT } }),
    react: (frame) => frame.type === "result",
  },
  codex: {
    args: ["app-server"],
    open: (write) => write({ id: 1, method: "initialize", params: { clientInfo: { name: "bench", version: "0" } } }),
    react(frame, write) {
      if (frame.id === 1) {
        write({ method: "initialized" });
        write({ id: 2, method: "thread/start", params: {} });
      } else if (frame.id === 2) {
        const params = { threadId: frame.result.thread.id, input: [{ type: "text", text: PROMPT }] };
        write({ id: 3, method: "turn/start", params });
      }
      return frame.method === "turn/completed";
    },
  },
};

/**
 * Runs `measure` on a fresh server whose agent asks a scripted model.
 * @template T
 * @param {string} agent
 * @param {string} command The value of `--agent`.
 * @param {(bench: Bench) => Promise<T>} measure
 */
async function withAgent(agent, command, measure) {
  const model = await startModelFor(agent);
  const bench = new Bench("backroom", { args: ["--agent", command], env: { ANTHROPIC_BASE_URL: model.url } });
  const settings = `${bench.home}/.codex/config.toml`;
  fs.writeFileSync(settings, fs.readFileSync(settings, "utf8").replace(/base_url = .*/, `base_url = "${model.url}"`));
  await bench.start();
  try {
    await until("the models", async () => (await bench.json("GET", "/api/model")).length);
    return await measure(bench);
  } finally {
    await bench.stop();
    model.close();
  }
}

/**
 * @param {Bench} bench
 * @returns {Promise<number>} The median time, in milliseconds, from the agent's writing a delta to a client's frame.
 */
async function deltaDelay(bench) {
  const { response } = await bench.subscribe();
  /** @type {number[]} */
  const delays = [];
  response.on("data", (chunk) => {
    const now = process.hrtime.bigint();
    for (const [, sent] of String(chunk).matchAll(/"delta":"(\d+)"/g)) delays.push(Number(now - BigInt(sent)) / 1e6);
  });
  const { id } = await bench.json("POST", "/api/session", {});
  await bench.send("POST", `/api/session/${id}/prompt`, { text: "SLOW" });
  await until("the deltas", () => delays.length >= DELTAS, 60000);
  return median(delays);
}

/**
 * @param {Bench} bench
 * @param {string} agent
 * @returns {Promise<number>} The time, in milliseconds, from starting the agent to the end of its answer.
 */
async function answerDirectly(bench, agent) {
  const { args, open, react } = DIRECT[agent];
  const start = performance.now();
  const child = spawn(`${bench.home}/bin/${agent}`, args, {
    cwd: `${bench.home}/project`,
    env: bench.env,
    stdio: ["pipe", "pipe", "ignore"],
  });
  const exited = once(child, "exit");
  /** @type {Write} */
  const write = (frame) => child.stdin.write(`${JSON.stringify(frame)}\n`);
  open(write);
  for await (const line of createInterface({ input: child.stdout })) {
    if (!react(JSON.parse(line), write)) continue;
    const took = performance.now() - start;
    child.stdin.end();
    await exited;
    return took;
  }
  throw new Error(`${agent} ended with no answer`);
}

/**
 * @param {Bench} bench
 * @returns {Promise<number>} The time, in milliseconds, from creating a session to the end of its first turn.
 */
async function answerThroughBackroom(bench) {
  const { arrival, close } = await bench.subscribe();
  let session = "";
  const took = await timed(async () => {
    const answered = arrival("session.execution.succeeded");
    session = (await bench.json("POST", "/api/session", {})).id;
    await bench.send("POST", `/api/session/${session}/prompt`, { text: PROMPT });
    await answered;
  });
  close();
  await bench.send("DELETE", `/api/session/${session}`);
  const children = () => fs.readFileSync(`/proc/${bench.pid}/task/${bench.pid}/children`, "utf8");
  await until("the agent to end", () => children() === "");
  return took;
}

/**
 * The two ways take turns, so that a change in the machine's load affects both. The first pair warms the caches.
 * @param {Bench} bench
 * @param {string} agent
 * @returns {Promise<number[]>} The median times alone and through backroom, in milliseconds.
 */
async function firstAnswer(bench, agent) {
  const [alone, through] = [[], []];
  for (let run = 0; run <= RUNS; run++) {
    alone.push(await answerDirectly(bench, agent));
    through.push(await answerThroughBackroom(bench));
  }
  return [median(alone.slice(1)), median(through.slice(1))];
}

const named = process.argv.slice(2);
console.log("| Agent | Added to a text delta | First answer alone | Through backroom | Added |\n|---|---|---|---|---|");
for (const agent of named.length ? named : Object.keys(DIRECT)) {
  const program = `$HOME/bin/${agent}`;
  const stamped = `${agent}:${process.execPath} ${import.meta.dirname}/agents-stamp.mjs ${program}`;
  const delay = await withAgent(agent, stamped, deltaDelay);
  const [alone, through] = await withAgent(agent, program, (bench) => firstAnswer(bench, agent));
  const added = (100 * (through / alone - 1)).toFixed(1);
  console.log(`| ${agent} | ${delay.toFixed(2)} ms | ${alone.toFixed(0)} ms | ${through.toFixed(0)} ms | ${added}% |`);
}
