// `backroom attach` in a real terminal: tmux, on a socket of its own.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { assert, BINARY, check, pidsOf, until } from "./lib/harness.mjs";

/** A tmux window with a person's shell in it. */
class Window {
  static count = 0;

  constructor(server, columns, rows) {
    this.server = server;
    this.socket = `${server.home}/tmux-${Window.count++}`;
    const shell = "env PS1='outside> ' bash --norc";
    this.tmux("-f", "/dev/null", "new-session", "-d", "-x", `${columns}`, "-y", `${rows}`, shell);
  }

  tmux(...args) {
    const { env, directory } = this.server;
    return execFileSync("tmux", ["-S", this.socket, ...args], { env, cwd: directory, encoding: "utf8" });
  }

  press = (...keys) => this.tmux("send-keys", ...keys);
  format = (format) => this.tmux("display-message", "-p", format).trim();

  enter(line) {
    this.tmux("send-keys", "-l", line);
    this.press("Enter");
  }

  /** `flags` are those of capture-pane. */
  async shows(pattern, ...flags) {
    const screen = () => this.tmux("capture-pane", "-p", ...flags).trimEnd();
    await until(`${pattern} on the screen`, () => pattern.test(screen())).catch((error) => {
      throw new Error(`${error.message}\n${screen()}`);
    });
  }

  /** Afterwards the shell prints the exit code, and whether the terminal's settings are as they were. */
  async attach(id) {
    await this.shows(/outside>$/);
    this.enter(
      `clear; was=$(stty -g); ${BINARY} attach ${id}; echo "code $? $([ $was = $(stty -g) ] && echo restored)"`,
    );
  }

  async isRestored(code) {
    await this.shows(new RegExp(`code ${code} restored\\noutside>$`));
    const modes = "#{alternate_on} #{cursor_flag} #{keypad_cursor_flag} #{mouse_any_flag} #{scroll_region_upper}";
    assert.equal(this.format(modes), "0 1 0 0 0");
  }
}

/** `body` gets the server, and a function that opens a window. */
function checkInTmux(name, body) {
  check(name, {}, async (s) => {
    const windows = [];
    const open = (columns = 80, rows = 24) => {
      windows.push(new Window(s, columns, rows));
      return windows.at(-1);
    };
    try {
      await body(s, open);
    } finally {
      for (const window of windows) window.tmux("kill-server");
    }
  });
}

async function run(s, ...args) {
  const { code, stdout, stderr } = await s.cli("run", ...args);
  assert.equal(code, 0, stderr);
  return stdout.trim();
}

const runShell = (s) => run(s, "--tty", "--", "env", "PS1=inside> ", "bash", "--norc");
const attachPid = (id) => until("the attach process", () => pidsOf(`${BINARY} attach ${id}`)[0]);
const screenOf = (s, id) => s.ok("GET", `/backroom/work/${id}/screen`);
const isWaiting = async (s, id) =>
  JSON.parse((await s.cli("ps", "--json")).stdout).find((item) => item.id === id).waitingForInput;

/** Turns on all that a terminal must not be left with. */
const UNTIDY = String.raw`printf '\033[?1049h\033[?25l\033[?1h\033[?1003h\033[3;9r\033[5Huntidy'; read`;

checkInTmux("a shell shows its screen in colour, takes keys and sizes, and gives its exit code", async (s, open) => {
  const id = await runShell(s);
  await s.shows(id, "inside> ");
  await s.cli("send", id, String.raw`printf '\033[31m%s\033[m\n' earl{y,ier}`);
  const window = open(100, 30);
  await window.attach(id);
  await window.shows(/\[31m.*earlier/s, "-e");
  window.enter("stty size");
  await window.shows(/^30 100$/m);
  window.tmux("resize-window", "-x", "90", "-y", "20");
  await until("the new size", async () => (await screenOf(s, id)).rows === 20);
  window.press("Up", "Enter");
  await window.shows(/^20 90$/m);
  window.enter("sh -c 'echo nap$((1 + 1)); exec sleep 100'");
  await window.shows(/nap2/);
  window.press("C-c");
  await window.shows(/\^C\ninside>$/);
  window.press("C-]");
  await window.isRestored(0);

  await window.attach(id);
  await window.shows(/nap2\n\^C\ninside>$/);
  window.enter("exit 5");
  await window.shows(/exited with code 5/);
  await window.isRestored(5);
});

checkInTmux("two people share a REPL, at the size that fits both", async (s, open) => {
  const id = await run(s, "--tty", "--", "node");
  const large = open(120, 40);
  const small = open(60, 15);
  await large.attach(id);
  await small.attach(id);
  await until("the smaller size", async () => (await screenOf(s, id)).columns === 60);
  await large.shows(/^>$/m);
  large.enter("const answer = 6 * 7");
  await small.shows(/undefined/);
  small.enter("answer + process.stdout.rows");
  await large.shows(/^57\n>$/m);
  small.press("C-]");
  await small.isRestored(0);
  await until("the larger size", async () => (await screenOf(s, id)).columns === 120);
});

checkInTmux("a full-screen program is painted on attaching, and uncovers its shell on exit", async (s, open) => {
  const lines = Array.from({ length: 200 }, (_, index) => `line ${index + 1}\n`);
  fs.writeFileSync(`${s.directory}/long.txt`, lines.join(""));
  const id = await runShell(s);
  await s.shows(id, "inside> ");
  await s.cli("send", id, "less long.txt");
  await until("the pager", async () => (await screenOf(s, id)).text.includes("line 23"));
  await s.cli("send", id, "--key", "down");
  const window = open();
  await window.attach(id);
  await window.shows(/^line 2\n/);
  assert.equal(window.format("#{alternate_on}"), "1");
  window.press("Down", "Down");
  await window.shows(/^line 4\n/);
  window.press("C-]");
  await window.isRestored(0);

  await window.attach(id);
  await window.shows(/^line 4\n/);
  window.press("q");
  await window.shows(/^inside> less long.txt\ninside>$/);
});

checkInTmux("an attached person works on while the server is killed and replaced", async (s, open) => {
  const id = await runShell(s);
  const window = open();
  await window.attach(id);
  await window.shows(/inside>$/);
  await s.stop("SIGKILL");
  window.enter("echo alone $((20 + 1))");
  await window.shows(/^alone 21$/m);
  await s.start();
  await s.shows(id, "alone 21\n");
  window.enter("exec sleep 100");
  await window.shows(/sleep 100$/);
  await s.cli("stop", id);
  await window.shows(/was stopped by the user/);
  await window.isRestored(143);
});

checkInTmux("the terminal is restored after a signal, and after the keeper is killed", async (s, open) => {
  const id = await run(s, "--tty", "--", "bash", "-c", UNTIDY);
  const window = open();
  for (const [signal, code] of [
    ["SIGTERM", 143],
    ["SIGHUP", 129],
  ]) {
    await window.attach(id);
    await window.shows(/^\s+untidy$/);
    assert.equal(window.format("#{alternate_on} #{cursor_flag} #{mouse_any_flag} #{scroll_region_upper}"), "1 0 1 2");
    process.kill(await attachPid(id), signal);
    await window.isRestored(code);
  }
  await window.attach(id);
  await window.shows(/^\s+untidy$/);
  process.kill(JSON.parse(fs.readFileSync(`${s.state}/keepers/${id}/status.json`, "utf8")).keeper.pid, "SIGKILL");
  await window.shows(/went away/);
  await window.isRestored(1);
});

checkInTmux("a suspended viewer holds up nobody, and then catches up", async (s, open) => {
  const id = await runShell(s);
  const window = open();
  await window.attach(id);
  await window.shows(/inside>$/);
  const terminal = Number(window.format("#{pid}"));
  process.kill(terminal, "SIGSTOP");
  try {
    await s.cli("send", id, "seq 500000");
    await until("the last line", async () => (await screenOf(s, id)).text.endsWith("500000\ninside>"));
  } finally {
    process.kill(terminal, "SIGCONT");
  }
  await window.shows(/499999\n500000\ninside>$/);
});

checkInTmux("work without a terminal shows its log and takes lines", async (s, open) => {
  const id = await run(s, "--", "sh", "-c", `echo ready; while read line; do echo "got $line"; done`);
  const window = open();
  await window.attach(id);
  await window.shows(/^ready$/m);
  window.enter("this");
  await window.shows(/^got this$/m);
  window.press("C-]");
  await window.isRestored(0);
  assert.equal((await s.info(id)).status, "running");
});

check("a Node prompt needs input, and a program that listens for shortcut keys does not", {}, async (s) => {
  const prompt = `setInterval(() => {}, 5000);
    require("readline").createInterface(process.stdin, process.stdout).question("Name: ", () => {})`;
  const shortcuts = `process.stdin.setRawMode(true).on("data", () => {}); console.log("\\x1b[?25lpress q to quit");`;
  const server = `${shortcuts} require("http").createServer().listen(0, "127.0.0.1")`;
  const menu = `${shortcuts} console.log("? Pick one\\n> this\\n  that")`;
  for (const [script, ...flags] of [[prompt], [prompt, "--tty"], [menu, "--tty"]]) {
    const id = await run(s, ...flags, "--", "node", "-e", script);
    await until("the waiting mark", () => isWaiting(s, id));
  }
  for (const script of [shortcuts, server]) {
    const id = await run(s, "--tty", "--", "node", "-e", script);
    await s.shows(id, "press q");
    await until("a quiet screen", async () => (await screenOf(s, id)).quietMillis > 1000);
    assert.equal(await isWaiting(s, id), false);
  }
});
