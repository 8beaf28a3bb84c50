// Everything that relies on senpi's private internals is in this file.
//
// The terminal manager keeps its sessions in a private Map. Listening to a session there gives all its output and
// takes none away from the agent. If any of this stops fitting, `tap` returns nothing and callers use public calls.
import { remembered } from "../memory.mjs";

/**
 * @typedef {{ exitCode?: number | null, signal?: string | null, cancelled?: boolean, timedOut?: boolean }} Exit
 * @typedef {object} Runtime
 * @property {() => string} fullOutput
 * @property {(listener: (text: string) => void) => unknown} onOutput
 * @property {number} totalChars
 * @property {Exit | null} exitResult
 * @property {object} session
 * @property {{ command?: string, args?: string[], cwd?: string }} [session.options]
 * @property {number} [session.pid]
 * @property {{ kill(signal: string): unknown, child?: { pid?: number } }} [session.backendHandle]
 * @property {(listener: () => void) => unknown} session.onExit
 * @property {() => unknown} session.kill
 * @property {(text: string) => unknown} session.write
 */

/** @type {{ table?: Map<string, Runtime>, restore?: () => void }} */
const state = remembered("tap", {});

/** @param {any} value @returns {value is Runtime} */
const isRuntime = (value) =>
  typeof value?.onOutput === "function" &&
  typeof value.fullOutput === "function" &&
  typeof value.session?.onExit === "function";

/** Watches every Map until the manager's shows itself, or `stopSearching` is called. */
export function search() {
  if (state.table || state.restore) return;
  const { get, set } = Map.prototype;
  state.restore = () => Object.assign(Map.prototype, { get, set });
  /** @param {Map<any, any>} map @param {unknown} key @param {unknown} value */
  const inspect = (map, key, value) => {
    try {
      if (typeof key !== "string" || !isRuntime(value)) return;
    } catch {
      return;
    }
    state.table = map;
    stopSearching();
  };
  Map.prototype.set = function (key, value) {
    inspect(this, key, value);
    return set.call(this, key, value);
  };
  Map.prototype.get = function (key) {
    const value = get.call(this, key);
    inspect(this, key, value);
    return value;
  };
}

export function stopSearching() {
  state.restore?.();
  state.restore = undefined;
}

/** A new session has a new manager. */
export function forget() {
  stopSearching();
  state.table = undefined;
}

/** The ids of the running sessions, foreground ones too, in the order in which they started. */
export const runningIds = () => [...(state.table ?? [])].filter(([, { exitResult }]) => !exitResult).map(([id]) => id);

/**
 * Newer agents start a command behind a gate: `/bin/sh -c GATE SHELL … COMMAND`. The shell is then the third argument.
 * @param {{ command?: string, args?: string[] } | undefined} options
 */
function shellOf(options) {
  const args = options?.args ?? [];
  const isGated = options?.command === "/bin/sh" && args[0] === "-c" && args.length > 3;
  return isGated ? args[2] : options?.command;
}

/** @param {string} id */
export function tap(id) {
  const runtime = state.table?.get(id);
  if (!isRuntime(runtime)) return undefined;
  const { session } = runtime;
  return {
    command: session.options?.args?.at(-1),
    shell: shellOf(session.options),
    cwd: session.options?.cwd,
    pid: session.pid ?? session.backendHandle?.child?.pid,
    isRunning: () => !runtime.exitResult,
    /** As `kill_bash` does, so that the agent reads "killed". */
    stop: () => session.kill(),
    /** The session ignores a second `kill`, so this goes around it. */
    force: () => session.backendHandle?.kill("SIGKILL"),
    write: (/** @type {string} */ text) => session.write(text),
    /**
     * Reports the output so far and all that follows, and then the exit.
     * @param {(text: string, dropped: number) => void} onText
     * @param {(exit: Exit) => void} onExit
     */
    listen(onText, onExit) {
      const text = runtime.fullOutput();
      onText(text, runtime.totalChars - text.length || 0);
      runtime.onOutput((more) => onText(more, 0));
      if (runtime.exitResult) onExit(runtime.exitResult);
      else session.onExit(() => onExit(runtime.exitResult ?? {}));
    },
  };
}
