// A command's terminal beside `script` and tmux.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { launch } from "../../tests/e2e/lib/browser.mjs";
import { BINARY, until } from "../../tests/e2e/lib/harness.mjs";
import { inTurn, mebibytes, median, repeat, timed, using } from "./bench.mjs";
import { compared, summary } from "./report.mjs";

const RUNS = 5;
const KEYS = 1000;
const PAGE_KEYS = 250;
const ECHO = "stty raw -echo; echo ready; exec cat";
const LOG_BYTES = 48 << 20;
const LINE =
  "\x1b[2m2026-01-05T10:00:00.000Z\x1b[0m \x1b[32mINFO\x1b[0m request handled \x1b[36mmethod\x1b[0m=GET " +
  "\x1b[36mpath\x1b[0m=/api/items/1234 \x1b[36mstatus\x1b[0m=200\n";

/** @typedef {import("./bench.mjs").Bench} Bench */

/** @param {Bench} bench @param {string} program @param {string[]} args */
const exec = (bench, program, ...args) =>
  execFileSync(program, args, { env: bench.env, cwd: bench.home, encoding: "utf8", input: "" }).trim();

/** @param {Bench} bench @param {string} command */
const runOnTerminal = (bench, command) => exec(bench, BINARY, "run", "--tty", "--", "sh", "-c", command);

/**
 * Runs a command line in a terminal whose other side is this process's pipes.
 * @param {Bench} bench @param {string} command
 */
function inTerminal(bench, command) {
  const line = `stty rows 50 cols 200; exec ${command}`;
  const env = { ...bench.env, TERM: "xterm-256color" };
  return spawn("script", ["-qc", line, "/dev/null"], { env, stdio: ["pipe", "pipe", "inherit"] });
}

/**
 * The time that `cat` takes to print the log, and its terminal to store it, in milliseconds.
 * @param {Bench} bench
 */
async function colouredLog(bench) {
  const throughBackroom = () => exec(bench, BINARY, "wait", runOnTerminal(bench, "cat coloured.log"));
  const throughScript = () => exec(bench, "sh", "-c", "script -qc 'cat coloured.log' typescript >/dev/null");
  const [ours, theirs] = await inTurn(
    RUNS,
    () => timed(throughBackroom),
    () => timed(throughScript),
  );
  return compared(ours, theirs, "ms");
}

/**
 * The median time from a key to its echo in each run, in microseconds. The command behind `viewer` runs `cat`.
 * @param {Bench} bench @param {string} viewer
 */
async function keyEcho(bench, viewer) {
  const terminal = inTerminal(bench, viewer);
  let seen = "";
  terminal.stdout.on("data", (chunk) => (seen += chunk));
  await until("the viewer", () => seen.includes("ready"));
  // tmux asks its terminal some questions as it starts.
  await sleep(1000);
  const press = async () => {
    await sleep(2);
    seen = "";
    const millis = await timed(async () => {
      terminal.stdin.write("#");
      while (!seen.includes("#")) await once(terminal.stdout, "data");
    });
    return millis * 1000;
  };
  const medians = await repeat(RUNS, async () => median(await repeat(KEYS / RUNS, press)));
  terminal.kill("SIGKILL");
  return medians;
}

/** @param {Bench} bench */
async function keyEchoes(bench) {
  const ours = await keyEcho(bench, `${BINARY} attach ${runOnTerminal(bench, ECHO)}`);
  const socket = `${bench.home}/tmux`;
  exec(bench, "tmux", "-S", socket, "-f", "/dev/null", "new-session", "-d", ECHO, ";", "set", "status", "off");
  try {
    return compared(ours, await keyEcho(bench, `tmux -S ${socket} attach`), "µs");
  } finally {
    exec(bench, "tmux", "-S", socket, "kill-server");
  }
}

/**
 * The median time from a key's event in the page to the frame that shows its echo, in milliseconds, for each run.
 * @param {Bench} bench
 */
async function pageEcho(bench) {
  const browser = await launch();
  try {
    const page = await browser.newPage();
    await page.goto(`${exec(bench, BINARY, "open", "--print")}#/${runOnTerminal(bench, ECHO)}`);
    const screen = page.locator(".screen", { hasText: "ready" });
    await screen.click();
    await screen.evaluate((element) => {
      let pressedAt;
      addEventListener("keydown", ({ timeStamp }) => (pressedAt = timeStamp), true);
      const report = () => requestAnimationFrame(() => window.onEcho(performance.now() - pressedAt));
      new MutationObserver(report).observe(element, { subtree: true, childList: true, characterData: true });
    });
    let onEcho;
    await page.exposeFunction("onEcho", (millis) => onEcho(millis));
    const press = async () => {
      // The pace of a fast typist.
      await sleep(60);
      const echoed = new Promise((resolve) => (onEcho = resolve));
      await page.keyboard.press("x");
      return echoed;
    };
    return [summary(await repeat(RUNS, async () => median(await repeat(PAGE_KEYS / RUNS, press))), "ms"), "", ""];
  } finally {
    await browser.close();
  }
}

/**
 * A keeper's private memory in MiB, once its command has printed the log and someone has attached and left.
 * @param {Bench} bench
 */
async function keeperMemory(bench) {
  const id = runOnTerminal(bench, "cat coloured.log; echo ready; exec sleep 600");
  await until("the end of the log", async () => `${await bench.get(`/backroom/work/${id}/screen`)}`.includes("ready"));
  const terminal = inTerminal(bench, `${BINARY} attach ${id}`);
  await until("the viewer", () => terminal.stdout.read()?.includes("ready"));
  terminal.stdin.write("\x1d");
  await once(terminal, "exit");
  const status = fs.readFileSync(`${bench.home}/.local/share/backroom/keepers/${id}/status.json`, "utf8");
  return [summary([mebibytes(JSON.parse(status).keeper.pid, "smaps_rollup", "Private_Dirty")], "MiB"), "", ""];
}

/** @param {(bench: Bench) => Promise<string[]>} measure */
const withLog = (measure) => () =>
  using("backroom", (/** @type {Bench} */ bench) => {
    fs.writeFileSync(`${bench.home}/coloured.log`, LINE.repeat(LOG_BYTES / LINE.length));
    return measure(bench);
  });

/** @type {import("./report.mjs").Table[]} */
export const tables = [
  {
    headings: ["Terminals", "backroom", "Peer", "backroom ÷ peer"],
    rows: [
      ["48 MiB of coloured log, beside `script`", withLog(colouredLog)],
      ["A key's echo through `attach`, beside tmux", () => using("backroom", keyEchoes)],
      ["A key's echo on the status page, in Chromium", () => using("backroom", pageEcho)],
      ["Private memory of a keeper with a 200×50 terminal and nobody attached", withLog(keeperMemory)],
    ],
  },
];
