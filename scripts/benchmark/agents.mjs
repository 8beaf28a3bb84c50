// What backroom adds to the real Claude Code and Codex: to a text delta, and to the time to a first answer.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createInterface } from "node:readline";
import { startModelFor, until } from "../../tests/e2e/lib/harness.mjs";
import { Bench, inTurn, median, timed } from "./bench.mjs";
import { compared, figure } from "./report.mjs";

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

/** @param {string} agent */
async function measure(agent) {
  const program = `$HOME/bin/${agent}`;
  const stamped = `${agent}:${process.execPath} ${import.meta.dirname}/agents-stamp.mjs ${program}`;
  const delay = await withAgent(agent, stamped, deltaDelay);
  const [through, alone] = await withAgent(agent, program, (bench) =>
    inTurn(
      RUNS + 1,
      () => answerThroughBackroom(bench),
      () => answerDirectly(bench, agent),
    ),
  );
  // The first pair only warms the caches.
  return [`${figure(delay)} ms`, ...compared(through.slice(1), alone.slice(1), "ms")];
}

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: ["Agents", "Added to a text delta", "First answer through backroom", "Alone", "Through ÷ alone"],
    rows: [
      ["Claude Code", () => measure("claude")],
      ["Codex", () => measure("codex")],
    ],
  },
];
