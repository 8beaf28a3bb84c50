// Runs backroom and the real OpenCode on the same work, and prints each cost with its spread. Linux only.
// Usage: BACKROOM_BIN=target/release/backroom node scripts/benchmark/index.mjs [PATTERN]   (only the rows that match)
import { execSync } from "node:child_process";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../tests/e2e/lib/harness.mjs";
import { Bench, cpuDuring, mebibytes, median, repeat, sum, timed, using } from "./bench.mjs";

const RUNS = 5;
const LINE = "2026-01-05T10:00:00.000Z INFO request handled method=GET path=/api/items/1234 status=200 took=3ms";
const lines = (size) => `yes '${LINE}' | head -c ${size}`;
const KEEP_ALL = { env: { BACKROOM_LOG_BYTES: "8GiB", BACKROOM_TOTAL_LOG_BYTES: "16GiB" } };
const quiet = (bench, count) => repeat(count, () => bench.shell("exec sleep 600"));

const listing = (count) => (name) =>
  using(name, async (bench) => {
    await quiet(bench, count);
    return repeat(RUNS, () => bench.cpuFor("/api/shell", 100000 / count));
  });

const paging = (size) => (name) =>
  using(
    name,
    async (bench) => {
      const id = await bench.finish(lines(size));
      return repeat(RUNS, () => bench.cpuFor(`/api/shell/${id}/output?cursor=1048576&limit=65536`));
    },
    KEEP_ALL,
  );

const exitLatency = (others) => (name) =>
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

const logging = (size) => (name) =>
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

const fanOut = (count) => (name) =>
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

const launch = (name) =>
  repeat(RUNS, async () => {
    const bench = new Bench(name);
    return timed(() => bench.start()).finally(() => bench.stop());
  });

const idleMemory = (name) =>
  repeat(RUNS, () => using(name, (bench) => sleep(2000).then(() => mebibytes(bench.pid, "status", "VmRSS"))));

/** `measure` gets the server's pid and those of its keepers. */
const withKeepers = (count, measure) => () =>
  using("backroom", async (bench) => {
    await quiet(bench, count);
    await sleep(3000);
    return measure(bench.pid, execSync(`pgrep -P ${bench.pid}`).toString().trim().split("\n"));
  });
const IDLE_MILLIS = 30000;
const idleCpu = async (server, keepers) => [
  (100 * (await cpuDuring([server, ...keepers], () => sleep(IDLE_MILLIS)))) / IDLE_MILLIS,
];
const sharedMemory = (server, keepers) => [
  sum([server, ...keepers].map((pid) => mebibytes(pid, "smaps_rollup", "Pss"))),
];

const deltaLatency = () =>
  using(
    "backroom",
    async (bench) => {
      const { response } = await bench.subscribe();
      const delays = [];
      response.on("data", (chunk) => {
        for (const [, sent] of String(chunk).matchAll(/"delta":"(\d+)"/g))
          delays.push(Number(process.hrtime.bigint() - BigInt(sent)) / 1e6);
      });
      const { id } = await bench.json("POST", "/api/session", {});
      await bench.send("POST", `/api/session/${id}/prompt`, { text: "Go." });
      await until("the deltas", () => delays.length >= 100 * RUNS);
      return repeat(RUNS, (run) => median(delays.slice(100 * run, 100 * run + 100)));
    },
    { args: ["--agent", `${process.execPath} ${import.meta.dirname}/ticking-agent.mjs`] },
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

const withSessions = (count, turns, measure) => () =>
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
      await bench.get(`/api/session/${id}/message`);
      return measure(bench, id);
    },
    { args: ["--agent", "$HOME/bin/pi"] },
  );
const sessionPage = (bench) => latency(bench, "/api/session");
const messagePage = (bench, id) => latency(bench, `/api/session/${id}/message`);

const plainPipe = (size) => () =>
  repeat(RUNS, () =>
    using("backroom", (bench) => timed(() => execSync(`${lines(size)} | cat > ${bench.home}/plain.log`))),
  );

/** Name, unit, measurement, and whether OpenCode runs it too. */
const ROWS = [
  ["Launch to the first /api/shell answer", "ms", launch, true],
  ["Idle memory", "MiB", idleMemory, true],
  ["CPU to list 100 running shells", "ms", listing(100), true],
  ["CPU for a 64 KiB output page", "ms", paging("32M"), true],
  ["A command's exit to shell.exited", "ms", exitLatency(0), true],
  ["512 MiB of log lines", "ms", logging("512M"), true],
  ["One frame to 200 subscribers", "ms", fanOut(200), true],
  ["512 MiB of log lines through cat to a file", "ms", plainPipe("512M")],
  ["An agent's text delta to the client's frame", "ms", deltaLatency],
  ["Idle CPU with 100 quiet commands, keepers counted", "%", withKeepers(100, idleCpu)],
  ["Memory with 100 quiet commands, keepers counted", "MiB", withKeepers(100, sharedMemory)],
  [
    "Private memory of one keeper",
    "MiB",
    withKeepers(RUNS, (_, all) => all.map((pid) => mebibytes(pid, "status", "RssAnon"))),
  ],
  ["A page of sessions, of 5,000", "ms", withSessions(5000, 1, sessionPage)],
  ["A page of messages, of 100 MB", "ms", withSessions(1, 10000, messagePage)],
  [
    "Peak memory to open 100 MB of messages",
    "MiB",
    withSessions(1, 10000, (bench) => [mebibytes(bench.pid, "status", "VmHWM")]),
  ],
  ["Tenfold: CPU to list 1,000 running shells", "ms", listing(1000)],
  ["Tenfold: CPU for a page of a 320 MiB log", "ms", paging("320M")],
  ["Tenfold: exit to shell.exited beside 1,000 shells", "ms", exitLatency(1000)],
  ["Tenfold: 5 GiB of log lines", "ms", logging("5G")],
  ["Tenfold: 5 GiB of log lines through cat to a file", "ms", plainPipe("5G")],
  ["Tenfold: one frame to 2,000 subscribers", "ms", fanOut(2000)],
  ["Tenfold: idle CPU with 1,000 quiet commands", "%", withKeepers(1000, idleCpu)],
  ["Tenfold: memory with 1,000 quiet commands", "MiB", withKeepers(1000, sharedMemory)],
  ["Tenfold: a page of sessions, of 50,000", "ms", withSessions(50000, 1, sessionPage)],
];

const figure = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 });
const spread = (middle, low, high, unit) =>
  `${figure(middle)}${unit}${low === high ? "" : ` (${figure(low)}–${figure(high)})`}`;
const summary = (values, unit) => spread(median(values), Math.min(...values), Math.max(...values), ` ${unit}`);

console.log("| Cost | backroom | OpenCode | Times less |\n|---|---|---|---|");
for (const [name, unit, measure, compared] of ROWS.filter(([name]) =>
  new RegExp(process.argv[2] ?? "", "i").test(name),
)) {
  const ours = await measure("backroom");
  const theirs = compared && (await measure("opencode"));
  const ratio = theirs && [
    median(theirs) / median(ours),
    Math.min(...theirs) / Math.max(...ours),
    Math.max(...theirs) / Math.min(...ours),
  ];
  console.log(
    `| ${name} | ${summary(ours, unit)} | ${theirs ? summary(theirs, unit) : ""} | ${ratio ? spread(...ratio, "") : ""} |`,
  );
}
process.exit();
