// The cleaner beside itself on plain lines, and search beside ripgrep.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { BINARY, until } from "../../tests/e2e/lib/harness.mjs";
import { cpuDuring, inTurn, timed, using } from "./bench.mjs";
import { compared } from "./report.mjs";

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

/** @param {string} kind */
const cleaning = (kind) =>
  using("backroom", async (/** @type {Bench} */ bench) => {
    const [file, plainFile] = [writeSample(bench, kind), writeSample(bench, "plain")];
    const [these, plain] = await inTurn(
      RUNS,
      () => keeperCpu(bench, file),
      () => keeperCpu(bench, plainFile),
    );
    return compared(these, plain, "ms");
  });

/** @param {string} pattern */
const searching = (pattern) =>
  using("backroom", async (/** @type {Bench} */ bench) => {
    const file = writeSample(bench, "non-ASCII");
    const id = await bench.finish(`cat '${file}'`);
    const [ours, ripgrep] = await inTurn(
      RUNS,
      () => timeSearch(BINARY, ["logs", id, "--grep", pattern], bench.env),
      () => timeSearch("rg", ["--no-config", pattern, file], process.env),
    );
    return compared(ours, ripgrep, "ms");
  });

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: ["The keeper's CPU for 48 MiB", "These lines", "Plain lines", "These ÷ plain"],
    rows: ["CRLF", "non-ASCII", "coloured"].map((kind) => [`Lines that are ${kind}`, () => cleaning(kind)]),
  },
  {
    headings: ["Searching 48 MiB", "`logs --grep`", "ripgrep", "backroom ÷ ripgrep"],
    rows: PATTERNS.map((pattern) => [`\`${pattern.replace("|", "\\|")}\``, () => searching(pattern)]),
  },
];
