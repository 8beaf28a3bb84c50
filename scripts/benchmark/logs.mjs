// Measures the cleaner against itself on plain lines, and search against ripgrep. Linux only, and it needs `rg`.
// Usage: BACKROOM_BIN=target/release/backroom node scripts/benchmark/logs.mjs
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { BINARY, until } from "../../tests/e2e/lib/harness.mjs";
import { cpuDuring, median, repeat, timed, using } from "./bench.mjs";

/** @typedef {import("./bench.mjs").Bench} Bench */

const RUNS = 9;
const LOG_BYTES = 48 << 20;
const TIMEOUT_MS = 600000;
const LAST_LINE = "ERROR the request raised TimeoutException status=504\n";

/** @param {number} n */
const request = (n) => `method=GET path=/api/items/${n} status=200 took=${n % 97}ms`;

/** @type {Record<string, (n: number) => string>} */
const LINES = {
  plain: (n) => `2026-01-05T10:00:00.000Z INFO request handled ${request(n)}\n`,
  CRLF: (n) => `2026-01-05T10:00:00.000Z INFO request handled ${request(n)}\r\n`,
  "non-ASCII": (n) => `2026-01-05T10:00:00.000Z ✓ requête 処理済み · 25°C ${request(n)}\n`,
  coloured: (n) =>
    `\x1b[2m2026-01-05T10:00:00.000Z\x1b[0m \x1b[32mINFO\x1b[0m \x1b[1;36mrequest handled\x1b[0m ${request(n)}\n`,
};

/** Each matches only the last line. */
const PATTERNS = ["TimeoutException", "status=5\\d\\d", "(?i)error|panic", "\\w+Exception"];

/**
 * @param {Bench} bench
 * @param {string} kind
 * @returns {string} The path of a file with 48 MiB of such lines.
 */
function writeSample(bench, kind) {
  const block = Buffer.from(Array.from({ length: 1000 }, (_, n) => LINES[kind](n)).join(""));
  const blocks = Array(Math.floor(LOG_BYTES / block.length)).fill(block);
  const file = `${bench.home}/${kind}.txt`;
  fs.writeFileSync(file, Buffer.concat([...blocks, Buffer.from(LAST_LINE)]));
  return file;
}

/**
 * @param {Bench} bench
 * @param {string} file
 * @returns {Promise<number>} The CPU time, in milliseconds, that a keeper takes to log the file.
 */
async function keeperCpu(bench, file) {
  const go = `${bench.home}/go`;
  const id = await bench.shell(`until [ -e '${go}' ]; do sleep 0.01; done; rm '${go}'; cat '${file}'; exec sleep 600`);
  const { pid } = await bench.json("GET", `/api/shell/${id}`);
  const keeper = Number(/^PPid:\s+(\d+)/m.exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]);
  const cpu = await cpuDuring([keeper], async () => {
    fs.writeFileSync(go, "");
    const lastLine = async () => JSON.parse(await bench.get(`/backroom/work/${id}/tail?lines=1`)).output;
    await until("the last line", async () => (await lastLine()) === LAST_LINE, TIMEOUT_MS);
  });
  await bench.send("DELETE", `/api/shell/${id}`);
  await bench.send("DELETE", `/backroom/work/${id}`);
  return cpu;
}

/**
 * @param {string} program
 * @param {string[]} args
 * @param {NodeJS.ProcessEnv} env
 * @returns {Promise<number>} How long the program takes to print the last line, in milliseconds.
 */
const timeSearch = (program, args, env) =>
  timed(() => {
    const found = execFileSync(program, args, { env, encoding: "utf8" });
    if (found !== LAST_LINE) throw new Error(`${program} found: ${found}`);
  });

/** @param {number[]} times */
const summary = (times) =>
  `${median(times).toFixed(1)} ms (${Math.min(...times).toFixed(1)}–${Math.max(...times).toFixed(1)})`;

/**
 * Takes the two measurements in turn, so that a change in the machine's load affects both.
 * @param {string} name
 * @param {() => Promise<number>} measure
 * @param {() => Promise<number>} measurePeer
 */
async function printRow(name, measure, measurePeer) {
  const pairs = await repeat(RUNS, async () => [await measure(), await measurePeer()]);
  const ours = pairs.map((pair) => pair[0]);
  const peer = pairs.map((pair) => pair[1]);
  console.log(`| ${name} | ${summary(ours)} | ${summary(peer)} | ${(median(ours) / median(peer)).toFixed(2)} |`);
}

await using("backroom", async (/** @type {Bench} */ bench) => {
  const files = Object.fromEntries(Object.keys(LINES).map((kind) => [kind, writeSample(bench, kind)]));

  console.log("| The keeper's CPU for 48 MiB | These lines | Plain lines | These ÷ plain |\n|---|---|---|---|");
  for (const kind of ["CRLF", "non-ASCII", "coloured"]) {
    await printRow(
      `${kind} lines`,
      () => keeperCpu(bench, files[kind]),
      () => keeperCpu(bench, files.plain),
    );
  }

  console.log("\n| Searching 48 MiB | `backroom logs --grep` | ripgrep | backroom ÷ ripgrep |\n|---|---|---|---|");
  for (const kind of ["plain", "non-ASCII"]) {
    const id = await bench.finish(`cat '${files[kind]}'`);
    for (const pattern of PATTERNS) {
      await printRow(
        `\`${pattern.replace("|", "\\|")}\` in ${kind} lines`,
        () => timeSearch(BINARY, ["logs", id, "--grep", pattern], bench.env),
        () => timeSearch("rg", ["--no-config", pattern, files[kind]], process.env),
      );
    }
  }
});
process.exit();
