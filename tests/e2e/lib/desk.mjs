// A person's desk: a scratch home, an agent's own interface in tmux, and backroom in another terminal.
//
// A connected backroom looks at other processes, so each desk has a process space of its own. Ending that space ends
// all that was started in it. The tests see its processes from outside, under other pids.
import { execFile, execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { listen } from "./chamber.mjs";
import { assert, BASIC, BINARY, makeHome, OPENCODE, PASSWORD, startModelFor, until } from "./harness.mjs";
import * as gemini from "./model-gemini.mjs";

const GEMINI = path.resolve(import.meta.dirname, "../../../node_modules/.bin/gemini");
const SPACE = ["--pid", "--fork", "--mount-proc", "--kill-child"];
/** Only root can make the space without a user namespace. */
const IS_ROOT = process.getuid() === 0;
const UNSHARE = IS_ROOT ? SPACE : ["--map-current-user", ...SPACE];
const ENTER = IS_ROOT ? ["--pid", "--mount"] : ["--user", "--preserve-credentials", "--pid", "--mount"];

/** Why there can be no desk here, if so. */
export const NO_DESK =
  spawnSync("unshare", [...UNSHARE, "true"]).status !== 0 && "this system allows no process space of our own";

export const call = (tool, input) => `CALL ${tool} ${JSON.stringify(input)}`;

/** What each agent shows once it takes a prompt, and the prompts that have it run a command. */
export const AGENTS = {
  claude: {
    ready: /for shortcuts|shift\+tab/,
    foreground: (command) => call("Bash", { command }),
    background: (command) => call("Bash", { command, run_in_background: true }),
  },
  codex: {
    ready: /gpt-5\.5.*project/i,
    foreground: (cmd) => call("exec_command", { cmd }),
    background: (cmd) => call("exec_command", { cmd, yield_time_ms: 500 }),
  },
  opencode: {
    ready: /scripted/,
    foreground: (command) => call("shell", { command }),
    background: (command) => call("shell", { command, background: true }),
  },
  gemini: {
    ready: /Type your message/,
    foreground: (command) => call("run_shell_command", { command }),
    background: (command) => call("run_shell_command", { command, is_background: true }),
  },
  pi: { ready: /scripted/, foreground: (command) => call("bash", { command }) },
  senpi: { ready: /scripted/, foreground: (command) => call("bash", { command }) },
};

export class Desk {
  static async open(agent) {
    const model = await (agent === "gemini" ? gemini.startModel() : startModelFor(agent));
    const desk = Object.assign(new Desk(), { agent, model, ...makeHome(model.url), ...AGENTS[agent] });
    desk.#furnish();
    // Desks share the network, and OpenCode's service has a fixed port unless it is given another.
    const probe = await listen();
    await probe.close();
    desk.write(".config/opencode/service.json", { port: probe.port });
    const init = ["bash", "-c", "echo; sleep infinity & wait"];
    desk.space = spawn("unshare", [...UNSHARE, ...init], { env: desk.env, stdio: ["ignore", "pipe", "inherit"] });
    await once(desk.space.stdout, "data");
    desk.init = fs.readFileSync(`/proc/${desk.space.pid}/task/${desk.space.pid}/children`, "utf8").trim();
    return desk;
  }

  /** Answers each agent's first questions, and allows its commands. */
  #furnish() {
    const { home, env, model } = this;
    this.project = `${home}/project`;
    this.state = `${home}/.local/share/backroom`;
    Object.assign(env, { PATH: `${home}/bin:${env.PATH}`, TMPDIR: `${home}/tmp` });
    Object.assign(env, { GEMINI_API_KEY: "unused", GOOGLE_GEMINI_BASE_URL: model.url });
    delete env.OPENCODE_PASSWORD;
    const programs = { opencode: OPENCODE, gemini: GEMINI, senpi: process.env.SENPI_BIN };
    for (const [name, program] of Object.entries(programs)) {
      if (program) this.write(`bin/${name}`, `#!/bin/sh\nexec "${program}" "$@"\n`, 0o755);
    }
    this.write(".claude.json", {
      hasCompletedOnboarding: true,
      hasSeenAutoDefaultNudge: true,
      hasResetAutoModeOptInForDefaultOffer: true,
      customApiKeyResponses: { approved: ["unused"] },
      projects: { [this.project]: { hasTrustDialogAccepted: true } },
    });
    const allow = ["Bash", "Monitor", "mcp__plugin_backroom_backroom"];
    this.write(".claude/settings.json", { permissions: { allow, defaultMode: "default" } });
    const answers = `[projects."${this.project}"]\ntrust_level = "trusted"\n[notice.model_migrations]\n"gpt-5.5" = "gpt-6-sol"\n`;
    fs.appendFileSync(`${home}/.codex/config.toml`, answers);
    this.write(".gemini/settings.json", {
      model: { name: "gemini-2.5-flash" },
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
      privacy: { usageStatisticsEnabled: false },
      security: { auth: { selectedType: "gemini-api-key" }, folderTrust: { enabled: false } },
    });
    const allowAll = '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 100\nallowRedirection = true\n';
    this.write(".gemini/policies/all.toml", allowAll);
  }

  read = (file) => fs.readFileSync(`${this.home}/${file}`, "utf8");

  write(file, content, mode) {
    fs.mkdirSync(path.dirname(`${this.home}/${file}`), { recursive: true });
    fs.writeFileSync(`${this.home}/${file}`, typeof content === "string" ? content : JSON.stringify(content), { mode });
  }

  /** The arguments of `nsenter` that run a program at this desk. */
  inside = (...argv) => [...ENTER, "--target", this.init, "env", `--chdir=${this.project}`, ...argv];

  run = (...argv) =>
    new Promise((done) => {
      const report = (error, stdout, stderr) => done({ code: error ? error.code : 0, stdout, stderr });
      execFile("nsenter", this.inside(...argv), { env: this.env }, report).stdin.end();
    });

  /** Runs backroom, which must succeed, and gives what it printed. */
  async backroom(...args) {
    const { code, stdout, stderr } = await this.run(BINARY, ...args);
    assert.equal(code, 0, `backroom ${args.join(" ")}: ${stderr}`);
    return stdout;
  }

  rows = async (...flags) => JSON.parse(await this.backroom("ps", "--json", ...flags));

  /** Waits for the running row whose command has `text`, and of which `holds` is true. */
  row = (text, holds = () => true) =>
    until(`a row for ${text}`, async () => (await this.rows()).find((row) => row.command.includes(text) && holds(row)));

  /** Waits until the log matches, and gives it. */
  logs = (id, pattern) =>
    until(`${pattern} in the log`, async () => (await this.backroom("logs", id)).match(pattern)?.input);

  /** The run records of the servers. */
  servers() {
    const records = fs.globSync(`${this.state}/run/*.json`);
    return records.map((record) => JSON.parse(fs.readFileSync(record, "utf8")));
  }

  /** Starts `backroom serve`, and gives its URL. */
  async serve(...flags) {
    const options = { env: { ...this.env, OPENCODE_PASSWORD: PASSWORD }, stdio: ["ignore", "pipe", "inherit"] };
    const server = spawn("nsenter", this.inside(BINARY, "serve", "--port", "0", ...flags), options);
    return /http:\S+/.exec(await once(server.stdout, "data"))[0];
  }

  /** Calls OpenCode's API at such a server, in the project. */
  async request(url, route, body) {
    const headers = { authorization: BASIC, "content-type": "application/json" };
    const response = await fetch(url + route, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
    return (await response.json()).data;
  }

  tmux(...args) {
    const argv = this.inside("tmux", "-S", `${this.home}/tmux`, "-f", "/dev/null", ...args);
    return execFileSync("nsenter", argv, { env: this.env, encoding: "utf8", stdio: "pipe" });
  }

  screen = () => this.tmux("capture-pane", "-p", "-J").trimEnd();

  /** `until`, with the screen in its failure. */
  see = (what, probe, ms = 60000) => until(what, probe, ms).catch(() => assert.fail(`no ${what}:\n${this.screen()}`));

  async startAgent(...flags) {
    const window = ["new-session", "-d", "-x", "180", "-y", "50", "-c", this.project, "-P", "-F", "#{pane_pid}"];
    this.pid = this.tmux(
      "start-server",
      ";",
      "set",
      "-g",
      "exit-empty",
      "off",
      ";",
      ...window,
      "env",
      this.agent,
      ...flags,
    ).trim();
    await this.see("prompt", () => this.ready.test(this.screen()));
  }

  /** What the model was sent in each request, apart from those that ask for a title. */
  requests = () =>
    this.model.requests.map((texts) => texts.join("\n")).filter((text) => !/^Generate a concise/m.test(text));

  /** An interface may take the first Enter for a part of the paste, so it is pressed until `isTaken`. */
  async type(line, isTaken) {
    this.write("pasted", line);
    this.tmux("load-buffer", `${this.home}/pasted`, ";", "paste-buffer", "-p");
    await this.see("sign that the line was taken", () => {
      this.tmux("send-keys", "Enter");
      return until("it", isTaken, 2000).catch(() => false);
    });
  }

  /** Sends a prompt, and gives the model's request that follows the prompt's tool call, if it has one. */
  async ask(prompt) {
    const tag = `(${crypto.randomUUID().slice(0, 8)})`;
    const tagged = () => this.requests().filter((request) => request.includes(tag));
    await this.type(`${prompt}\n${tag}`, () => tagged().length);
    return this.see("answer", () => tagged()[prompt.startsWith("CALL") ? 1 : 0]);
  }

  /** A crash of the agent's interface, with its launcher. */
  crash = () => this.run("bash", "-c", `kill -KILL -- -${this.pid}`);

  async close() {
    this.space.kill("SIGKILL");
    await until("the desk's processes to end", () => !fs.existsSync(`/proc/${this.init}/ns/pid`));
    this.model.close();
    // Codex's daemon keeps its sockets outside the home.
    for (const link of fs.globSync(`${this.home}/.codex/app-server-*/*.sock`))
      fs.rmSync(fs.readlinkSync(link), { force: true });
    fs.rmSync(this.home, { recursive: true, force: true, maxRetries: 5 });
  }
}

export function checkAtDesk(agent, name, body) {
  const skip = NO_DESK || (agent === "senpi" && !process.env.SENPI_BIN && "SENPI_BIN is not set");
  test(`${agent}: ${name}`, { skip, timeout: 240000 }, async () => {
    const desk = await Desk.open(agent);
    try {
      await body(desk);
    } finally {
      await desk.close();
    }
  });
}
