// A stand-in for a current OmO, written from its source and never compared with a run of it. Its work is real processes. It ignores `-e`, so it is
// the case where the companion is missing and only the public RPC and the terminal manifest are there.
// With `--load-companion` it loads the companion for its subagents' sake. With `--old` its subagents are OmO 4.19's.
// With `--paused` it puts a prompt aside unless the client has said that it speaks for a person, and with `--deaf` it
// does not hear that.
// A prompt is its script, one directive a line:
//   TERMINAL <command> | MONITOR <command> | WATCH <path> | CELL <command> | RAW <line for stdout> | TODO | GOAL | CRASH
//   TASK <fields of a subagent, as JSON> | DELEGATE <the same, through the `task` tool> | UPDATE <fields> | TASKS <count>
// What enters its context, and each stop, is appended to ~/agent-log.jsonl in order.
import { spawn } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { scriptedSenpi } from "./scripted-senpi.mjs";
import { scriptedTasks } from "./scripted-tasks.mjs";

const flag = (name) => (process.argv.includes(name) ? process.argv[process.argv.indexOf(name) + 1] : undefined);
if (process.argv.includes("--version")) {
  console.log("5.1.33");
  process.exit();
}
const model = {
  id: "scripted",
  name: "Scripted",
  api: "openai-completions",
  provider: "mock",
  reasoning: false,
  input: ["text"],
  cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
  contextWindow: 200000,
  maxTokens: 8192,
  supportedThinkingLevels: ["off"],
};
const usage = {
  input: 100,
  output: 10,
  cacheRead: 0,
  cacheWrite: 0,
  totalTokens: 110,
  cost: { ...model.cost, total: 0 },
};
const resumed = flag("--session");
const entries =
  resumed && fs.existsSync(resumed)
    ? fs
        .readFileSync(resumed, "utf8")
        .trim()
        .split("\n")
        .map((l) => JSON.parse(l))
    : [];
const header = entries.shift() ?? {
  type: "session",
  version: 3,
  id: randomUUID(),
  timestamp: new Date().toISOString(),
  cwd: process.cwd(),
};
const folder =
  flag("--session-dir") ?? path.join(os.homedir(), ".omo/agent/sessions", `-${process.cwd().replaceAll("/", "-")}--`);
const sessionFile = resumed ?? path.join(folder, `${header.timestamp.replace(/[:.]/g, "-")}_${header.id}.jsonl`);
const wantsEvents = `${process.env.OMO_RPC_CLIENT_CAPABILITIES},${process.env.SENPI_RPC_CLIENT_CAPABILITIES}`.includes(
  "extension_events",
);
const terminals = new Map(),
  monitors = new Map(),
  cells = new Map(),
  children = new Set();
let counter = 0,
  capabilities = [],
  goalArmed = false;

const out = (frame) => process.stdout.write(`${JSON.stringify(frame)}\n`);
const event = (name, data) => wantsEvents && out({ type: "extension_event", name, data });
const log = (what, text) =>
  fs.appendFileSync(path.join(os.homedir(), "agent-log.jsonl"), `${JSON.stringify({ what, text })}\n`);

const loadsCompanion = process.argv.includes("--load-companion");
const companion = loadsCompanion && flag("-e") && path.join(path.dirname(flag("-e")), "index.mjs");
const tasks = scriptedTasks({ sessionId: header.id, event, companion, isOld: process.argv.includes("--old") });
const senpi = scriptedSenpi({ sessionId: header.id, emit: event, tools: tasks.tools });
if (companion) await (await import(companion)).default(senpi.api);
if (loadsCompanion) log("pid", process.pid);

function append(fields) {
  const entry = {
    id: randomBytes(4).toString("hex"),
    parentId: entries.at(-1)?.id ?? null,
    timestamp: new Date().toISOString(),
    ...fields,
  };
  entries.push(entry);
  fs.mkdirSync(path.dirname(sessionFile), { recursive: true });
  if (!fs.existsSync(sessionFile)) fs.writeFileSync(sessionFile, `${JSON.stringify(header)}\n`);
  fs.appendFileSync(sessionFile, `${JSON.stringify(entry)}\n`);
  out({ type: "entry_appended", entry });
}

function say(fields, updates = []) {
  const message = { ...fields, timestamp: Date.now() };
  out({
    type: "message_start",
    message: updates.length ? { ...message, content: [], stopReason: "pending" } : message,
  });
  for (const update of updates)
    out({ type: "message_update", usage, assistantMessageEvent: { contentIndex: 0, ...update } });
  out({ type: "message_end", message });
  const { role, timestamp, ...custom } = message;
  append(role === "custom" ? { type: "custom_message", ...custom } : { type: "message", message });
  return message;
}

const assistant = (block, stopReason, updates) =>
  say(
    {
      role: "assistant",
      content: [block],
      api: model.api,
      provider: model.provider,
      model: model.id,
      usage,
      stopReason,
    },
    updates,
  );

function callTool(name, args, execute) {
  const toolCall = { type: "toolCall", id: `call_${randomBytes(4).toString("hex")}`, name, arguments: args };
  const message = assistant(toolCall, "toolUse", [
    { type: "toolcall_start", id: toolCall.id, toolName: name },
    { type: "toolcall_delta", delta: JSON.stringify(args) },
    { type: "toolcall_end", toolCall },
  ]);
  const call = { toolCallId: toolCall.id, toolName: name };
  out({ type: "tool_execution_start", ...call, args });
  const { text, details } = execute(toolCall.id);
  const result = { content: [{ type: "text", text }], details };
  out({ type: "tool_execution_end", ...call, result, isError: false });
  out({ type: "turn_end", message, toolResults: [say({ role: "toolResult", ...call, ...result, isError: false })] });
  out({ type: "turn_start" });
}

function callEval(summary, code, execute) {
  callTool("eval", { language: "js", summary, code }, (id) => {
    const { text, toolCalls = [], status = "complete" } = execute(id);
    const cell = { index: 0, summary, code, language: "js", output: "", status };
    return { text, details: { language: "js", summary, toolCalls, cells: [cell] } };
  });
}

function run(opening, body = () => {}) {
  out({ type: "agent_start" });
  out({ type: "turn_start" });
  say(opening);
  body();
  const message = assistant({ type: "text", text: "Done." }, "stop", [
    { type: "text_start" },
    { type: "text_delta", delta: "Done." },
    { type: "text_end", content: "Done." },
  ]);
  out({ type: "turn_end", message, toolResults: [] });
  out({ type: "agent_end", messages: [message], willRetry: false });
  out({ type: "agent_settled" });
  out({ type: "agent_idle" });
}

function notify(customType, text, details) {
  log("notice", text);
  run({ role: "custom", customType, content: `<system-reminder>${text}</system-reminder>`, display: false, details });
}

function launch(command, onText, onEnd) {
  const child = spawn("/bin/bash", ["-c", command], { detached: true, stdio: ["ignore", "pipe", "ignore"] });
  children.add(child);
  child.stdout.setEncoding("utf8").on("data", onText);
  child.on("close", (code) => children.delete(child) && onEnd(code ?? 1));
  const startedAtMs = Date.now();
  return {
    pid: child.pid,
    processGroupId: child.pid,
    startedAtMs,
    bootAtMs: Math.round(startedAtMs - os.uptime() * 1000),
    argv: ["/bin/bash", "-c", command],
  };
}

function writeManifest() {
  const file = path.join(path.dirname(sessionFile), "extensions/terminal", `${encodeURIComponent(header.id)}.json`);
  const watches = [...monitors.values()].map(({ state, runtime }) => ({
    monitorId: `mon_${state.id}`,
    description: state.description,
    runtimeKind: runtime ? "command" : "file",
    command: state.command ?? undefined,
    persistent: false,
    runtime,
  }));
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(
    file,
    JSON.stringify({
      version: 1,
      sessionId: header.id,
      monitors: watches,
      backgroundSessions: [...terminals.values()],
      updatedAt: Date.now(),
    }),
  );
}

function publishMonitors() {
  writeManifest();
  event("terminal_monitor_state", { activeCount: monitors.size, monitors: [...monitors.values()].map((m) => m.state) });
}

function publishCells() {
  const items = [...cells.values()]
    .filter((c) => c.state === "detached")
    .map((c) => ({ id: c.cellId, description: c.summary, startedAtMs: c.startedAtMs }));
  event("wake_source_state", { source: "senpi-codemode", activeCount: items.length, items });
}

function endCell(cell, state) {
  if (cell.state !== "detached") return;
  cell.state = state;
  publishCells();
  event("senpi.eval.execution", {
    version: 1,
    cellId: cell.cellId,
    language: "js",
    ok: state === "completed",
    detached: true,
    startedAt: cell.startedAtMs,
    completedAt: Date.now(),
  });
  setImmediate(() =>
    notify(
      "senpi-codemode:notification",
      `Detached eval cell ${cell.cellId} (js) ${state}.\n${cell.output.slice(-2000)}`,
    ),
  );
}

const nested = (name, args, text) => ({
  text,
  toolCalls: [{ name, ok: true, callId: `js-${randomUUID()}`, args, resultPreview: text, durationMs: 1 }],
});
const statusOf = (code) => `${code === 0 ? "completed" : `exited_${code}`} (exit code ${code})`;

function startMonitor(id, args, start) {
  callEval("Start a monitor", `await tool.monitor(${JSON.stringify(args)})`, () => {
    const state = {
      id,
      description: args.description,
      paused: false,
      startedAtMs: Date.now(),
      command: args.command ?? null,
      filter: null,
      persistent: false,
      deadlineMs: Date.now() + 300000,
      fireCount: 0,
      lastFiredAtMs: null,
    };
    monitors.set(id, { state, runtime: start?.(state) });
    publishMonitors();
    return nested("monitor", args, `Monitor started with ID: mon_${id}`);
  });
}

const directives = {
  TERMINAL(command) {
    const id = `bash_${++counter}`,
      args = { command, run_in_background: true };
    callEval("Start a command", `await tool.bash(${JSON.stringify(args)})`, () => {
      let output = "";
      const runtime = launch(
        command,
        (text) => (output = (output + text).slice(-2000)),
        (code) => {
          terminals.delete(id);
          writeManifest();
          notify(
            "senpi-terminal:notification",
            `Background terminal session ${id} finished: ${statusOf(code)}.${output && `\nFinal output:\n${output.trimEnd()}`}`,
          );
        },
      );
      terminals.set(id, { id, command, startedAtMs: runtime.startedAtMs, runtime });
      writeManifest();
      return nested("bash", args, `Command running in background with ID: ${id}`);
    });
  },
  MONITOR(command) {
    const id = `bash_${++counter}`,
      description = `watch ${counter}`;
    startMonitor(id, { description, command }, (state) => {
      const fire = (text, kind) =>
        notify("senpi-monitor:notification", `Monitor event(${description}): ${text}`, {
          monitors: [{ id, description, eventCount: 1, kinds: [kind] }],
        });
      return launch(
        command,
        (text) => fire(text.trimEnd(), "line"),
        (exitCode) => {
          monitors.delete(id);
          publishMonitors();
          event("terminal_monitor_ended", {
            id,
            description,
            startedAtMs: state.startedAtMs,
            endedAtMs: Date.now(),
            reason: "exit",
            exitCode,
            fireCount: 1,
          });
          fire(`watcher ${statusOf(exitCode)}`, "summary");
        },
      );
    });
  },
  WATCH: (file) => startMonitor(`watch_${++counter}`, { description: `wait for ${file}`, path: file, event: "create" }),
  CELL(command) {
    callEval(command, command, (cellId) => {
      const cell = { cellId, language: "js", state: "detached", startedAtMs: Date.now(), summary: command, output: "" };
      cell.pid = launch(
        command,
        (text) => (cell.output += text),
        (code) => endCell(cell, code === 0 ? "completed" : "failed"),
      ).pid;
      cells.set(cellId, cell);
      publishCells();
      return { text: `Eval cell ${cellId} detached.`, status: "detached" };
    });
  },
  TODO: () =>
    append({
      type: "custom",
      customType: "senpi.todo-state",
      data: {
        schema: "v2",
        phases: [
          {
            name: "Build",
            tasks: [
              { content: "Write <b>parser</b>", status: "in_progress" },
              { content: "Old idea", status: "abandoned" },
            ],
          },
        ],
      },
    }),
  GOAL() {
    goalArmed = true;
    event("goal_continuation_timer_state", { armed: true, kind: "monitor", dueAtMs: Date.now() + 270000 });
    event("wake_source_state", {
      source: "reminders",
      activeCount: 1,
      items: [{ id: "r1", description: "Check CI", startedAtMs: Date.now() }],
    });
  },
  TASK(fields) {
    callEval("Start a subagent", `await tool.task(${fields})`, () => {
      const { task_id } = tasks.add(JSON.parse(fields));
      tasks.publish();
      return { text: `Started task ${task_id}.` };
    });
  },
  DELEGATE(json) {
    const { description, ...fields } = JSON.parse(json);
    callTool("task", { description, run_in_background: true }, () => {
      const { task_id, status, execution_mode } = tasks.add(fields);
      tasks.publish();
      return { text: `Started task ${task_id}.`, details: { task_id, status, execution_mode } };
    });
  },
  UPDATE: (fields) => tasks.update(JSON.parse(fields)),
  TASKS(count) {
    for (let added = 0; added < Number(count); added++) tasks.add({});
    tasks.publish();
  },
  RAW: (line) => process.stdout.write(`${line}\n`),
  CRASH: () => process.kill(process.pid, "SIGKILL"),
};

const refuse = (error, errorCode) => Object.assign(new Error(error), { errorCode });
const view = ({ output, pid, ...cell }, tailBytes) => ({
  ...cell,
  outputTail: tailBytes && Buffer.from(output).subarray(-Math.min(tailBytes, 65536)).toString(),
});
function cellOf(id) {
  if (!cells.has(id)) throw refuse("no such cell", "eval_cell_not_found");
  return cells.get(id);
}

const commands = {
  get_state: () => ({
    model,
    thinkingLevel: "off",
    isStreaming: false,
    isCompacting: false,
    sessionFile,
    sessionId: header.id,
    messageCount: entries.length,
    pendingMessageCount: 0,
  }),
  get_protocol_info: () => ({
    protocolVersion: 1,
    capabilities: ["multi_session", "eval_cells", "tool_runtime:in-process"],
    mode: "classic",
  }),
  get_available_models: () => ({ models: [model] }),
  get_available_thinking_levels: () => ({ levels: ["off"] }),
  get_commands: () => ({ commands: [] }),
  get_messages: () => ({ messages: entries.flatMap((e) => e.message ?? []) }),
  get_entries: ({ since }) => ({
    entries: entries.slice(entries.findIndex((e) => e.id === since) + 1),
    leafId: entries.at(-1)?.id ?? null,
  }),
  get_session_stats: () => ({
    sessionFile,
    sessionId: header.id,
    tokens: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 0 },
    cost: 0,
  }),
  set_model: () => model,
  set_thinking_level() {},
  set_session_name() {},
  abort() {},
  set_client_info(client) {
    if (!process.argv.includes("--deaf")) capabilities = client.capabilities;
  },
  prompt({ message, unknownCommandAsText }) {
    if (process.argv.includes("--paused")) {
      if (!capabilities.includes("interactive_user")) return { heldAsNotice: true };
      log("client", { capabilities, unknownCommandAsText });
    }
    log("prompt", message);
    setImmediate(() =>
      run({ role: "user", content: [{ type: "text", text: message }] }, () => {
        for (const [, word, rest] of message.matchAll(/^([A-Z]+) ?([^\n]*)/gm)) directives[word]?.(rest);
      }),
    );
    return { disposition: "started" };
  },
  send_custom_message({ customType, content, display, details, triggerTurn }) {
    log(triggerTurn ? "prompt" : "note", typeof content === "string" ? content : JSON.stringify(content));
    (triggerTurn ? run : say)({ role: "custom", customType, content, display, details });
  },
  "eval_cells.list": () => [...cells.values()].map((cell) => view(cell)),
  "eval_cells.peek": ({ cellId, tailBytes = 8192 }) => view(cellOf(cellId), tailBytes),
  "eval_cells.stop"({ cellId }) {
    const cell = cellOf(cellId);
    if (cell.summary.includes("REFUSE_STOP")) throw refuse("the kernel did not answer");
    log("stop", cell.summary);
    if (cell.state === "detached") process.kill(-cell.pid, "SIGKILL");
    endCell(cell, "cancelled");
    return view(cell, 8192);
  },
  extension_request({ name, data }) {
    if (tasks.requests[name]) return tasks.requests[name](data);
    if (senpi.takes(name)) return senpi.request(name, data);
    if (name !== "goal_continuation_fire_now") throw refuse(`Unknown extension RPC request: ${name}`);
    if (!goalArmed) return { fired: false, reason: "not_armed" };
    goalArmed = false;
    event("goal_continuation_timer_state", { armed: false, kind: "monitor" });
    return { fired: true, kind: "monitor" };
  },
};

async function answer(command) {
  const reply = { id: command.id, type: "response", command: command.type };
  try {
    if (!commands[command.type]) throw refuse(`Unknown command: ${command.type}`);
    const data = commands[command.type](command);
    out({ ...reply, success: true, data: data instanceof Promise ? await data : data });
  } catch (error) {
    out({ ...reply, success: false, error: error.message, errorCode: error.errorCode });
  }
}

function quit() {
  for (const child of children) {
    try {
      process.kill(-child.pid, "SIGKILL");
    } catch {
      /* already gone */
    }
  }
  process.exit();
}

let pending = "";
process
  .on("SIGTERM", quit)
  .stdin.setEncoding("utf8")
  .on("end", quit)
  .on("data", (text) => {
    const lines = (pending + text).split("\n");
    pending = lines.pop();
    for (const line of lines) answer(JSON.parse(line));
  });
