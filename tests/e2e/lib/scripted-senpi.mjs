// What the companion sees of a current senpi: its extension API, and a terminal manager with real processes.
// It is written from senpi's source. Commands start behind the gate, and tools are inactive until first called.
import { spawn } from "node:child_process";
import { EventEmitter } from "node:events";

const GATE = 'exec "$0" "$@"';

/** `emit` gets the extension's RPC events. `tools` are further tools, each a function from arguments to `details`. */
export function scriptedSenpi({ sessionId, emit = () => {}, tools = {} }) {
  const [bus, hooks] = [new EventEmitter(), new EventEmitter()];
  const requests = new Map();
  const terminals = new Map();
  const context = { sessionManager: { getSessionId: () => sessionId } };
  let count = 0;

  function publish() {
    const items = [...terminals].filter(([, { exitResult }]) => !exitResult).map(([id]) => ({ id }));
    bus.emit("wake_source_state", { source: "terminal-background-sessions", activeCount: items.length, items });
  }

  /** Starts a command as the manager does, with no tool call around it. */
  function startTerminal(command) {
    const options = {
      command: "/bin/sh",
      args: ["-c", GATE, "/bin/bash", "-c", command],
      cwd: process.cwd(),
      env: { ...process.env, PI_SESSION_ID: sessionId },
    };
    const child = spawn(options.command, options.args, { detached: true, stdio: ["pipe", "pipe", "ignore"] });
    let [output, cancelled] = ["", false];
    const runtime = {
      exitResult: null,
      totalChars: 0,
      fullOutput: () => output,
      onOutput: (listener) => child.stdout.on("data", listener),
      session: {
        options,
        pid: child.pid,
        onExit: (listener) => child.on("exit", listener),
        write: (text) => child.stdin.write(text),
        kill() {
          cancelled = true;
          process.kill(-child.pid, "SIGTERM");
        },
      },
    };
    child.stdout.setEncoding("utf8").on("data", (text) => {
      output += text;
      runtime.totalChars = output.length;
    });
    child.on("exit", (exitCode, signal) => {
      runtime.exitResult = { exitCode, signal, cancelled };
      setImmediate(publish);
    });
    const id = `bash_${++count}`;
    terminals.set(id, runtime);
    publish();
    return id;
  }

  const results = {
    bash_output: ({ bash_id }) => ({ text: `status: running\n${terminals.get(bash_id).fullOutput()}` }),
    ...Object.fromEntries(Object.entries(tools).map(([name, run]) => [name, (args) => ({ details: run(args) })])),
  };

  return {
    startTerminal,
    request: (name, data) => requests.get(name)(data),
    takes: (name) => requests.has(name),
    /** The model's call of `bash`. `meanwhile` runs after the call has begun, and before its command starts. */
    callBash(command, meanwhile = () => {}) {
      const call = { toolName: "bash", toolCallId: `call_${count}`, input: { command, run_in_background: true } };
      hooks.emit("tool_call", call, context);
      meanwhile();
      const bash_id = startTerminal(command);
      hooks.emit("tool_result", { ...call, details: { bash_id, background: true } }, context);
    },
    killAll() {
      for (const { exitResult, session } of terminals.values()) if (!exitResult) session.kill();
    },
    api: {
      on: (name, handler) => hooks.on(name, handler),
      events: bus,
      rpc: { emit, handle: (name, handler) => requests.set(name, handler) },
      registerCommand() {},
      async executeTool(name, args, options) {
        if (!options?.activateInactiveTool) throw new Error(`The tool ${name} is inactive`);
        await Promise.resolve();
        const { text = "", details } = results[name](args);
        return { content: [{ type: "text", text }], details };
      },
    },
  };
}
