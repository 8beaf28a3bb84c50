// Starts a server in a scratch home and talks to it. Every /api response and frame is decoded strictly.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { OpenCode } from "@opencode/client";
import * as chat from "./model.mjs";
import * as anthropic from "./model-anthropic.mjs";
import * as responses from "./model-responses.mjs";
import { checkFrame, checkResponse } from "./strict.mjs";

export { assert };

const ROOT = path.resolve(import.meta.dirname, "../../..");
const PACKAGES = path.join(ROOT, "node_modules");
export const PASSWORD = "test-password";
export const BASIC = `Basic ${btoa(`opencode:${PASSWORD}`)}`;
export const OPENCODE = path.join(PACKAGES, "@opencode/cli/bin/opencode.exe");
export const BINARY = path.resolve(ROOT, process.env.BACKROOM_BIN ?? "target/debug/backroom");

export async function until(what, probe, ms = 30000) {
  for (const deadline = Date.now() + ms; ; await sleep(20)) {
    const value = await probe();
    if (value) return value;
    assert.ok(Date.now() < deadline, `waited ${ms} ms for ${what}`);
  }
}

let sleepers = 0;
/** A `sleep` that no other process runs, so that `alive` can find it. It ends by itself in two minutes. */
export const sleeper = () => `sleep 120.${`${process.pid}`.padStart(7, "0")}${`${sleepers++}`.padStart(5, "0")}`;
export const pidsOf = (command) =>
  fs
    .readdirSync("/proc")
    .filter((pid) => {
      try {
        return fs.readFileSync(`/proc/${pid}/cmdline`, "utf8") === `${command.replaceAll(" ", "\0")}\0`;
      } catch {
        return false;
      }
    })
    .map(Number);
export const alive = (command) => pidsOf(command).length > 0;

/** Starts the scripted model that speaks an agent's API. */
export const startModelFor = (agent) => (({ claude: anthropic, codex: responses })[agent] ?? chat).startModel();

const codexSettings = (modelUrl) => `model = "gpt-5.5"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
tools.update_plan.enabled = true

[model_providers.mock]
name = "mock"
base_url = "${modelUrl}"
wire_api = "responses"
env_key = "MOCK_KEY"
request_max_retries = 0
stream_max_retries = 0
`;

/** Every agent in the new home asks `modelUrl`, unless `modelUrls` has another for `claude` or `codex`. */
export function makeHome(modelUrl, modelUrls = {}) {
  const home = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "home")));
  const write = (file, content, mode) => {
    fs.mkdirSync(path.dirname(path.join(home, file)), { recursive: true });
    fs.writeFileSync(path.join(home, file), typeof content === "string" ? content : JSON.stringify(content), { mode });
  };
  write("project/a.txt", "alpha\n");
  write("other/b.txt", "beta\n");
  write("bin/omo", `#!/bin/sh\nexec "${process.execPath}" "${import.meta.dirname}/scripted-omo.mjs" "$@"\n`, 0o755);
  write(
    "bin/pi",
    `#!/bin/sh\nexec "${process.execPath}" "${PACKAGES}/@earendil-works/pi-coding-agent/dist/bundle/cli.js" "$@"\n`,
    0o755,
  );
  // The key is Claude Code's alone, since pi would offer Anthropic's models with it.
  write(
    "bin/claude",
    `#!/bin/sh\nANTHROPIC_API_KEY=\${ANTHROPIC_API_KEY-unused} exec "${PACKAGES}/.bin/claude" "$@"\n`,
    0o755,
  );
  write(".claude/settings.json", { permissions: { allow: ["Bash", "Monitor"] } });
  // Codex makes none of its helper programs if its home is inside TMPDIR.
  fs.mkdirSync(`${home}/tmp`);
  write("bin/codex", `#!/bin/sh\nTMPDIR="${home}/tmp" exec "${PACKAGES}/.bin/codex" "$@"\n`, 0o755);
  write(".codex/config.toml", codexSettings(modelUrls.codex ?? modelUrl));
  for (const agent of [".pi", ".senpi", ".omo"]) {
    const models = [{ id: "scripted", reasoning: true, input: ["text", "image"] }, { id: "second" }];
    write(`${agent}/agent/models.json`, {
      providers: { mock: { baseUrl: modelUrl, api: "openai-completions", apiKey: "none", models } },
    });
    write(`${agent}/agent/settings.json`, {
      defaultProvider: "mock",
      defaultModel: "scripted",
      enableInstallTelemetry: false,
    });
  }
  const limit = { context: 200000, output: 8000 };
  write(".config/opencode/opencode.json", {
    model: "mock/scripted",
    update: "disable",
    share: "disabled",
    snapshots: false,
    plugins: ["-opencode.provider.ollama", "-opencode.provider.lmstudio", "-opencode.provider.vllm"],
    providers: {
      mock: {
        package: "@opencode/ai/providers/openai-compatible",
        settings: { baseURL: modelUrl, apiKey: "none" },
        models: { scripted: { limit }, second: { limit } },
      },
    },
  });
  const env = {
    HOME: home,
    TMPDIR: os.tmpdir(),
    PATH: `${path.dirname(process.execPath)}:/usr/bin:/bin`,
    SHELL: "/bin/bash",
    LANG: "C.UTF-8",
    OPENCODE_PASSWORD: PASSWORD,
    OPENCODE_DISABLE_MODELS_FETCH: "1",
    OPENCODE_DISABLE_AUTOUPDATE: "1",
    OPENCODE_DISABLE_FREE_MODELS: "1",
    PI_OFFLINE: "1",
    PI_SKIP_VERSION_CHECK: "1",
    PI_TELEMETRY: "0",
    ANTHROPIC_BASE_URL: modelUrls.claude ?? modelUrl,
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    CLAUDE_CODE_ENABLE_TODO_TOOLS: "1",
    CLAUDE_CODE_TMPDIR: `${home}/tmp`,
    DISABLE_AUTOUPDATER: "1",
    DISABLE_ERROR_REPORTING: "1",
    DISABLE_TELEMETRY: "1",
    MOCK_KEY: "unused",
  };
  return { home, env };
}

export class Server {
  port = "0";
  frames = [];
  violations = [];

  constructor(binary, args, { home, env }) {
    Object.assign(this, {
      binary,
      args,
      home,
      env,
      directory: `${home}/project`,
      state: `${home}/.local/share/backroom`,
    });
  }

  async start({ subscribe = true } = {}) {
    this.child = spawn(this.binary, ["serve", "--hostname", "127.0.0.1", "--port", this.port, ...this.args], {
      cwd: this.home,
      env: this.env,
      stdio: ["ignore", "pipe", "pipe"],
    });
    this.exited = once(this.child, "exit");
    let said = "";
    this.child.stderr.on("data", (text) => (said += text));
    this.url = await new Promise((ready, failed) => {
      this.child.stdout.on("data", (text) => {
        const line = /server listening on (\S+)/.exec(text);
        if (line) ready(line[1]);
      });
      this.exited.then(() => failed(new Error(`the server exited: ${said}`)), failed);
    });
    this.client = OpenCode.make({ baseUrl: this.url, headers: { authorization: BASIC } });
    if (subscribe) await this.subscribe();
    return this;
  }

  async stop(signal = "SIGTERM") {
    this.child.kill(signal);
    const timer = setTimeout(() => this.child.kill("SIGKILL"), 5000);
    await this.exited;
    clearTimeout(timer);
  }

  async subscribe() {
    const seen = this.frames.length;
    const [response] = await once(
      http.get(`${this.url}/api/event`, { agent: false, headers: { authorization: BASIC } }).on("error", () => {}),
      "response",
    );
    let pending = "";
    response
      .setEncoding("utf8")
      .on("error", () => {})
      .on("data", (text) => {
        const lines = (pending + text).split("\n");
        pending = lines.pop();
        for (const frame of lines.filter((l) => l.startsWith("data:")).map((l) => JSON.parse(l.slice(5)))) {
          try {
            checkFrame(frame);
          } catch (error) {
            this.violations.push(`${frame.type}: ${error.message.slice(0, 400)}`);
          }
          this.frames.push(frame);
        }
      });
    assert.equal((await until("the first frame", () => this.frames[seen])).type, "server.connected");
  }

  async request(method, route, body, headers = {}) {
    const all = {
      authorization: BASIC,
      "x-opencode-directory": encodeURIComponent(this.directory),
      "content-type": "application/json",
      ...headers,
    };
    const request = http.request(this.url, {
      method,
      path: route,
      agent: false,
      headers: all,
      signal: AbortSignal.timeout(20000),
    });
    const [response] = await once(request.end(typeof body === "object" ? JSON.stringify(body) : body), "response");
    const text = Buffer.concat(await response.toArray()).toString();
    const json = /application\/json/.test(response.headers["content-type"]) && text ? JSON.parse(text) : undefined;
    checkResponse(method, route, response.statusCode, json);
    return { status: response.statusCode, text, json, headers: response.headers };
  }

  /** A request that must succeed; answers its `data`, or the bare body. */
  async ok(method, route, body, headers) {
    const { status, text, json } = await this.request(method, route, body, headers);
    assert.ok(status < 300, `${method} ${route}: ${status} ${text}`);
    return json?.data ?? json;
  }

  find = (type, match = () => true) => this.frames.filter((f) => f.type === type && match(f.data)).map((f) => f.data);
  frame = (type, match, ms) => until(`a ${type} frame`, () => this.find(type, match)[0], ms);
  created = async (text) => (await this.frame("shell.created", (d) => d.info.command.includes(text))).info;
  ended = (id, ms) => this.frame("shell.exited", (d) => d.id === id, ms);
  shell = (command, more) => this.ok("POST", "/api/shell", { command, ...more });
  info = (id) => this.ok("GET", `/api/shell/${id}`);
  messages = (session) => this.ok("GET", `/api/session/${session}/message?limit=200`);
  session = async () =>
    (await this.ok("POST", "/api/session", { title: "Check", location: { directory: this.directory } })).id;
  shows = (id, text, ms) => until(`"${text}" in the output`, async () => (await this.output(id)).includes(text), ms);
  runRecord = () => JSON.parse(fs.readFileSync(`${this.state}/run/${this.child.pid}.json`, "utf8"));
  status = (method, route) =>
    this.request(method, `/backroom/work-status/${route}`, undefined, {
      authorization: `Bearer ${this.runRecord().token}`,
    });

  async output(id, limit = 65536) {
    for (let text = "", cursor = 0; ; ) {
      const page = await this.ok("GET", `/api/shell/${id}/output?cursor=${cursor}&limit=${limit}`);
      text += page.output;
      if (page.cursor >= page.size) return text;
      assert.ok(page.cursor > cursor, "a page must advance");
      cursor = page.cursor;
    }
  }

  /** Sends a prompt, and waits for the end of the run that takes it. */
  async turn(session, text, more) {
    const { id } = await this.ok("POST", `/api/session/${session}/prompt`, { text, ...more });
    await until("the turn to end", () => {
      const frames = this.frames.filter(({ data }) => data.sessionID === session);
      const delivery = frames.findIndex(({ type, data }) => type === "session.inbox.delivered" && data.inboxID === id);
      return delivery >= 0 && frames.findLastIndex(({ type }) => type === "session.execution.succeeded") > delivery;
    });
  }

  stopNote(session, ...shellIDs) {
    const note = {
      text: `The user stopped ${shellIDs}.`,
      description: "Background command stopped by the user",
      resume: false,
    };
    return this.request("POST", `/api/session/${session}/synthetic`, {
      ...note,
      metadata: { openchamberShellCancellation: { shellIDs } },
    });
  }

  /** What the scripted OmO heard and did, in order. */
  agentLog(what) {
    const lines = fs
      .readFileSync(`${this.home}/agent-log.jsonl`, "utf8")
      .trim()
      .split("\n")
      .map((l) => JSON.parse(l));
    return what ? lines.filter((l) => l.what === what).map((l) => l.text) : lines;
  }

  exec = (binary, args, input = "") =>
    new Promise((done) => {
      const options = { env: this.env, cwd: this.directory, timeout: 30000 };
      execFile(binary, args, options, (error, stdout, stderr) =>
        done({ code: error ? (error.code ?? -1) : 0, stdout, stderr }),
      )
        .stdin.on("error", () => {})
        .end(input);
    });
  cli = (...args) => this.exec(this.binary, args);
}

/**
 * Runs a test against a new server. `agent` is "omo" (scripted), "pi", "claude", "codex", "senpi" (needs SENPI_BIN),
 * "upstream" (a real OpenCode), a list of agents, or nothing. `body` gets each agent's model in `models`, and the
 * first one's as `model`.
 */
export function check(name, { agent, agentFlags = "", env = {}, timeout = 120000 }, body) {
  const agents = [agent ?? []].flat();
  const skip = agents.includes("senpi") && !process.env.SENPI_BIN && "SENPI_BIN is not set";
  test(name, { timeout, skip }, async () => {
    const model = await startModelFor(agents[0]);
    const models = { [agents[0]]: model };
    for (const other of agents.slice(1)) models[other] = await startModelFor(other);
    const place = makeHome((models.pi ?? model).url, { claude: models.claude?.url, codex: models.codex?.url });
    Object.assign(place.env, env);
    const upstream =
      agent === "upstream" ? await new Server(OPENCODE, [], place).start({ subscribe: false }) : undefined;
    const flagsOf = (program) => {
      const command = program === "senpi" ? process.env.SENPI_BIN : `${place.home}/bin/${program}`;
      return ["--agent", `${command} ${agentFlags.replace("$HOME", place.home)}`];
    };
    const agentArgs = agents.length ? agents.flatMap(flagsOf) : ["--no-agent"];
    const server = new Server(BINARY, upstream ? ["--upstream", upstream.url] : agentArgs, place);
    try {
      await body(await server.start(), { model, models, upstream });
      assert.deepEqual(server.violations, [], "every frame decodes strictly");
    } finally {
      await Promise.allSettled([server.stop(), upstream?.stop()]);
      for (const scripted of Object.values(models)) scripted.close();
      fs.rmSync(place.home, { recursive: true, force: true, maxRetries: 3 });
    }
  });
}
