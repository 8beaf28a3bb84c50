// The server's costs. Each function takes a size, and gives a measurement that takes the name of a server.
import { execSync } from "node:child_process";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../tests/e2e/lib/harness.mjs";
import { Bench, cpuDuring, mebibytes, median, repeat, sum, timed, using } from "./bench.mjs";

const RUNS = 5;
const LINE = "2026-01-05T10:00:00.000Z INFO request handled method=GET path=/api/items/1234 status=200 took=3ms";
export const lines = (size) => `yes '${LINE}' | head -c ${size}`;
const KEEP_ALL = { env: { BACKROOM_LOG_BYTES: "8GiB", BACKROOM_TOTAL_LOG_BYTES: "16GiB" } };
const quiet = (bench, count) => repeat(count, () => bench.shell("exec sleep 600"));

export const listing = (count) => (name) =>
  using(name, async (bench) => {
    await quiet(bench, count);
    return repeat(RUNS, () => bench.cpuFor("/api/shell", 100000 / count));
  });

export const paging = (size) => (name) =>
  using(
    name,
    async (bench) => {
      const id = await bench.finish(lines(size));
      return repeat(RUNS, () => bench.cpuFor(`/api/shell/${id}/output?cursor=1048576&limit=65536`));
    },
    KEEP_ALL,
  );

export const exitLatency = (others) => (name) =>
  using(name, async (bench) => {
    await quiet(bench, others);
    const stream = await bench.subscribe();
    const once = async () => {
      const exited = stream.arrival("shell.exited");
      const id = await bench.shell("sleep 0.03; echo $EPOCHREALTIME");
      return (await exited) - 1000 * Number((await bench.json("GET", `/api/shell/${id}/output`)).output);
    };
    return repeat(RUNS, async () => median(await repeat(31, once)));
  });

export const logging = (size) => (name) =>
  repeat(RUNS, () =>
    using(
      name,
      async (bench) => {
        const exited = (await bench.subscribe()).arrival("shell.exited");
        return timed(() => Promise.all([bench.shell(lines(size)), exited]));
      },
      KEEP_ALL,
    ),
  );

export const fanOut = (count) => (name) =>
  using(name, async (bench) => {
    const streams = await repeat(count, () => bench.subscribe());
    const once = async () => {
      const arrivals = Promise.all(streams.map((stream) => stream.arrival("session.created")));
      const sent = performance.timeOrigin + performance.now();
      await bench.send("POST", "/api/session", { title: "Bench" });
      return median(await arrivals) - sent;
    };
    const results = await repeat(RUNS, async () => median(await repeat(15, once)));
    for (const stream of streams) stream.close();
    return results;
  });

export const launch = (name) =>
  repeat(RUNS, async () => {
    const bench = new Bench(name);
    return timed(() => bench.start()).finally(() => bench.stop());
  });

const residentMemory = (bench) => sleep(2000).then(() => mebibytes(bench.pid, "status", "VmRSS"));
export const idleMemory = (name) => repeat(RUNS, () => using(name, residentMemory));

/** Takes `measure` again and again on a state directory with this many ended commands and as many sessions. */
export const withHistory = (count, measure) => () =>
  using("backroom", async (bench) => {
    const addToHistory = () => Promise.all([bench.shell("true"), bench.send("POST", "/api/session", { title: "Old" })]);
    await repeat(count, addToHistory);
    return repeat(RUNS, async () => {
      await bench.shutDown();
      return measure(bench);
    });
  });
export const timeToStart = (bench) => timed(() => bench.start());
export const memoryAfterStart = (bench) => bench.start().then(residentMemory);

/** `measure` gets the server's pid and those of its keepers. */
export const withKeepers = (count, measure) => () =>
  using("backroom", async (bench) => {
    await quiet(bench, count);
    await sleep(3000);
    return measure(bench.pid, execSync(`pgrep -P ${bench.pid}`).toString().trim().split("\n"));
  });
const IDLE_MILLIS = 15000;
export const idleCpu = async (server, keepers) => [
  (100 * (await cpuDuring([server, ...keepers], () => sleep(IDLE_MILLIS)))) / IDLE_MILLIS,
];
export const sharedMemory = (server, keepers) => [
  sum([server, ...keepers].map((pid) => mebibytes(pid, "smaps_rollup", "Pss"))),
];

export const deltaLatency = (sessions) => () =>
  using(
    "backroom",
    async (bench) => {
      const { response } = await bench.subscribe();
      const delays = [];
      response.on("data", (chunk) => {
        for (const [, sent] of String(chunk).matchAll(/"delta":"(\d+)"/g))
          delays.push(Number(process.hrtime.bigint() - BigInt(sent)) / 1e6);
      });
      await repeat(sessions, async () => {
        const { id } = await bench.json("POST", "/api/session", {});
        await bench.send("POST", `/api/session/${id}/prompt`, { text: "Go." });
      });
      delays.length = 0;
      await until("the deltas", () => delays.length >= 100 * RUNS);
      return repeat(RUNS, (run) => median(delays.slice(100 * run, 100 * run + 100)));
    },
    {
      args: ["--agent", `${process.execPath} ${import.meta.dirname}/ticking-agent.mjs`],
      env: { BACKROOM_MAX_AGENTS: `${sessions}` },
    },
  );

const latency = (bench, path) => repeat(RUNS, async () => median(await repeat(20, () => timed(() => bench.get(path)))));

/** Files as pi writes them, each with `turns` turns of 10 KB. */
function writeSessions(bench, count, turns) {
  const folder = `${bench.home}/.pi/agent/sessions/--bench--`;
  fs.mkdirSync(folder, { recursive: true });
  for (let index = 0; index < count; index++) {
    const file = fs.openSync(`${folder}/${index}.jsonl`, "w");
    const write = (entry) =>
      fs.writeSync(file, `${JSON.stringify({ timestamp: new Date().toISOString(), ...entry })}\n`);
    write({ type: "session", version: 3, id: `s${index}`, cwd: `${bench.home}/project` });
    for (let n = 0; n < 2 * turns; n++) {
      const message = { role: n % 2 ? "assistant" : "user", content: [{ type: "text", text: LINE.repeat(50) }] };
      write({ type: "message", id: `e${n}`, parentId: n ? `e${n - 1}` : null, message });
    }
    fs.closeSync(file);
  }
}

export const withSessions = (count, turns, measure) => () =>
  using(
    "backroom",
    async (bench) => {
      writeSessions(bench, count, turns);
      const found = async () => {
        let [total, cursor] = [0, ""];
        do {
          const page = JSON.parse(await bench.get(`/api/session?limit=1000${cursor && `&cursor=${cursor}`}`));
          [total, cursor] = [total + page.data.length, page.cursor.next];
        } while (cursor);
        return total === count || sleep(500);
      };
      await until("the sessions", found, 600000);
      const [{ id }] = await bench.json("GET", "/api/session");
      const firstOpen = await timed(() => bench.get(`/api/session/${id}/message`));
      return measure(bench, id, firstOpen);
    },
    { args: ["--agent", "$HOME/bin/pi"] },
  );
export const sessionPage = (bench) => latency(bench, "/api/session");
export const messagePage = (bench, id) => latency(bench, `/api/session/${id}/message`);

export const plainPipe = (size) => () =>
  repeat(RUNS, () =>
    using("backroom", (bench) => timed(() => execSync(`${lines(size)} | cat > ${bench.home}/plain.log`))),
  );
