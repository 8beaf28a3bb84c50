// Everything that relies on senpi's private internals is in this file.
//
// The terminal manager keeps its sessions in a private Map. Listening to a session there gives all its output and
// takes none away from the agent. If any of this stops fitting, `tap` returns nothing and callers use public calls.
//
// Each subagent that runs in the agent's process has a manager of its own, with the same ids. So a search accepts a
// Map only on evidence that it is the agent's.
import { AsyncLocalStorage } from "node:async_hooks";
import { remembered } from "../memory.mjs";

/**
 * @typedef {{ exitCode?: number | null, signal?: string | null, cancelled?: boolean, timedOut?: boolean }} Exit
 * @typedef {object} Runtime
 * @property {() => string} fullOutput
 * @property {(listener: (text: string) => void) => unknown} onOutput
 * @property {number} totalChars
 * @property {Exit | null} exitResult
 * @property {object} session
 * @property {{ command?: string, args?: string[], cwd?: string, env?: NodeJS.ProcessEnv }} [session.options]
 * @property {number} [session.pid]
 * @property {{ kill(signal: string): unknown, child?: { pid?: number } }} [session.backendHandle]
 * @property {(listener: () => void) => unknown} session.onExit
 * @property {() => unknown} session.kill
 * @property {(text: string) => unknown} session.write
 */

/** @typedef {(id: string, runtime: Runtime) => boolean} Search Says whether a session is certainly the agent's. */

/** @type {Set<Search>} */
const searches = remembered("searches", new Set());
/** @type {{ table?: Map<string, Runtime>, restore?: () => void }} */
const state = remembered("tap", {});

/** @param {any} value @returns {value is Runtime} */
const isRuntime = (value) =>
  typeof value?.onOutput === "function" &&
  typeof value.fullOutput === "function" &&
  typeof value.session?.onExit === "function";

export const hasTable = () => Boolean(state.table);

/**
 * Looks for the session that a tool call is about to start.
 * @param {string | undefined} command
 * @param {string | undefined} sessionId The agent's. senpi puts it in a command's environment.
 * @returns {() => void} Ends the search.
 */
export function searchByCommand(command, sessionId) {
  return search((_, { session: { options } }) => {
    const owner = options?.env?.PI_SESSION_ID;
    const isAnothers = Boolean(owner && sessionId && owner !== sessionId);
    return command !== undefined && options?.args?.at(-1) === command && !isAnothers;
  });
}

/**
 * Looks for the session with this id while `lookUp` makes the agent's manager get it. What others do is ignored.
 * @param {string} id @param {() => Promise<unknown>} lookUp
 */
export async function searchDuring(id, lookUp) {
  const inLookUp = new AsyncLocalStorage();
  const endSearch = search((found) => found === id && inLookUp.getStore() === true);
  try {
    await inLookUp.run(true, lookUp);
  } finally {
    endSearch();
    inLookUp.disable();
  }
}

/** @param {Search} isOurs */
function search(isOurs) {
  if (!state.table) {
    searches.add(isOurs);
    if (!state.restore) watchMaps();
  }
  return () => {
    searches.delete(isOurs);
    if (searches.size === 0) stopSearching();
  };
}

/** Watches every Map until the manager's shows itself, or no search is left. */
function watchMaps() {
  const { get, set } = Map.prototype;
  state.restore = () => Object.assign(Map.prototype, { get, set });
  /** @param {Map<any, any>} map @param {unknown} key @param {unknown} value */
  const inspect = (map, key, value) => {
    try {
      if (typeof key !== "string" || !isRuntime(value)) return;
      if (![...searches].some((isOurs) => isOurs(key, value))) return;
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

function stopSearching() {
  searches.clear();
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
