// Reports each terminal session, monitor and slow foreground command: its start, its output and its exit.
import { remembered } from "../memory.mjs";
import { findRoot } from "./roots.mjs";
import * as internals from "./tap.mjs";

/** Output is gathered for this long, or up to this size, before it is sent. */
const GATHER_MS = 30;
const GATHER_CHARS = 256 * 1024;
/** While more than this waits in our channel to the server, output is dropped and counted. */
const MAX_UNSENT_BYTES = 32 * 1024 * 1024;
/** A foreground command is reported once it has run this long. The output of a quicker one comes with its result. */
const FOREGROUND_MS = 250;
const ROOT_RETRY_MS = 200;
const ROOT_TRIES = 25;
/** When a Stop turns to SIGKILL. The server does the same where it knows the process. */
const FORCE_AFTER_MS = 3000;

/** @typedef {"terminal" | "monitor"} Kind */

/** @typedef {Omit<import("./channel.mjs").Channel, "handle">} Outlet */

/** @type {{ announced: Set<string>, outlet?: Outlet }} */
const state = remembered("terminals", { announced: new Set() });

export class Terminals {
  /** The `bash` and `monitor` calls in flight, each with a way to stop looking for its session. @type {Map<string, () => void>} */
  #calls = new Map();
  /** Sessions that the agent lists and that we could not tap yet. @type {Map<string, Kind>} */
  #untapped = new Map();
  #runTool;

  /**
   * @param {Outlet} outlet
   * @param {ReturnType<typeof import("./tools.mjs").toolRunner>} runTool
   */
  constructor(outlet, runTool) {
    state.outlet = outlet;
    this.#runTool = runTool;
  }

  /** @param {import("../hosts.js").ToolEvent} event @param {string | undefined} sessionId */
  callStarted({ toolName, toolCallId, input }, sessionId) {
    if (toolName !== "bash" && toolName !== "monitor") return;
    this.#calls.get(toolCallId)?.();
    const endSearch = internals.searchByCommand(input.command, sessionId);
    // A call inside a cell has no card that could show its output.
    const isForeground = toolName === "bash" && !input.run_in_background && !toolCallId.startsWith("codemode-");
    const endWatch = isForeground ? this.#watchForeground(input) : undefined;
    this.#calls.set(toolCallId, () => {
      endSearch();
      endWatch?.();
    });
  }

  /**
   * Announces a call's command once it runs. That may be much later, if the call has to wait for a permission.
   * @param {import("../hosts.js").ToolEvent["input"]} input
   * @returns {() => void} Stops watching.
   */
  #watchForeground({ command, description }) {
    const timer = setInterval(() => {
      const id = internals
        .runningIds()
        .find((id) => !state.announced.has(id) && internals.tap(id)?.command === command);
      if (id === undefined) return;
      clearInterval(timer);
      this.#announce(id, "terminal", { description, foreground: true });
    }, FOREGROUND_MS).unref();
    return () => clearInterval(timer);
  }

  /** @param {import("../hosts.js").ToolEvent} event */
  callEnded({ toolName, toolCallId, input, details }) {
    this.#calls.get(toolCallId)?.();
    if (!this.#calls.delete(toolCallId)) return;
    if (details?.bash_id && (details.background || details.monitor)) {
      const { command, description, filter } = input;
      const [id, known] = [details.bash_id, { command, description, filter }];
      const kind = toolName === "monitor" ? "monitor" : "terminal";
      // Another extension may have changed the command, which the search then did not recognise.
      if (command === undefined || internals.hasTable()) this.#announce(id, kind, known);
      else void this.#seek(id, kind, known);
    }
    if (this.#calls.size === 0) this.callsEnded();
  }

  /** A call that was denied gives no result, so this is also called at the end of each run. */
  callsEnded() {
    for (const endSearch of this.#calls.values()) endSearch();
    this.#calls.clear();
    for (const [id, kind] of this.#untapped) void this.#seek(id, kind);
  }

  /** The agent lists this session as running. @param {string} id @param {Kind} kind */
  listed(id, kind) {
    if (state.announced.has(id) || this.#untapped.has(id)) return;
    if (internals.tap(id)) return this.#announce(id, kind, {});
    this.#untapped.set(id, kind);
    if (this.#calls.size === 0) void this.#seek(id, kind);
  }

  sessionEnded() {
    internals.forget();
    state.announced.clear();
  }

  /** The screen view takes no output away from the agent. @param {string} id */
  async screen(id) {
    const { text } = await this.#runTool("bash_output", { bash_id: id, view: "screen" });
    return { text };
  }

  /** @param {string} id */
  async stop(id) {
    const tap = internals.tap(id);
    if (!tap) {
      const { text } = await this.screen(id).catch(() => ({ text: "" }));
      if (/^status: (?!running)/.test(text)) return { running: false };
      await this.#runTool("kill_bash", { bash_id: id });
    } else if (tap.isRunning()) {
      tap.stop();
      setTimeout(() => tap.isRunning() && tap.force(), FORCE_AFTER_MS).unref();
    } else return { running: false };
    return { running: true };
  }

  /** @param {string} id @param {string} text */
  async input(id, text) {
    const tap = internals.tap(id);
    if (!tap) await this.#runTool("bash_input", { bash_id: id, input: text, submit: false });
    else if (tap.isRunning()) tap.write(text);
    else throw new Error("it has ended");
    return {};
  }

  /**
   * For a session that no call of ours saw start, such as a restored monitor. One view makes the manager look it up.
   * @param {string} id @param {Kind} kind @param {object} [known]
   */
  async #seek(id, kind, known) {
    this.#untapped.delete(id);
    await internals.searchDuring(id, () => this.screen(id)).catch(() => {});
    if (known || !state.announced.has(id)) this.#announce(id, kind, known ?? {});
  }

  /** The server adds up what it hears, so this may be said again with more. @param {string} id @param {Kind} kind @param {object} known */
  #announce(id, kind, known) {
    this.#untapped.delete(id);
    const tap = internals.tap(id);
    const isNew = !state.announced.has(id);
    state.announced.add(id);
    const say = (/** @type {number | undefined} */ pid) => {
      const tapped = tap && { command: tap.command, cwd: tap.cwd, shell: tap.shell };
      state.outlet?.emit("backroom.terminal.started", { id, kind, tapped: Boolean(tap), pid, ...tapped, ...known });
    };
    if (!tap || !isNew) return say(undefined);

    const locate = (/** @type {number} */ triesLeft) => {
      const pid = tap.pid ?? findRoot(id, internals.runningIds());
      if (pid || triesLeft === ROOT_TRIES) say(pid);
      if (!pid && triesLeft > 0 && tap.isRunning()) setTimeout(locate, ROOT_RETRY_MS, triesLeft - 1).unref();
    };
    locate(ROOT_TRIES);
    relay(id, tap);
  }
}

/** @param {string} id @param {NonNullable<ReturnType<typeof internals.tap>>} tap */
function relay(id, tap) {
  let gathered = { text: "", dropped: 0 };
  /** @type {NodeJS.Timeout | undefined} */
  let timer;
  const send = () => {
    clearTimeout(timer);
    timer = undefined;
    if (gathered.text || gathered.dropped) state.outlet?.emit("backroom.terminal.output", { id, ...gathered });
    gathered = { text: "", dropped: 0 };
  };
  tap.listen(
    (text, dropped) => {
      if ((state.outlet?.unsentBytes() ?? 0) > MAX_UNSENT_BYTES) {
        gathered = { text: "", dropped: gathered.dropped + gathered.text.length + dropped + text.length };
      } else gathered = { text: gathered.text + text, dropped: gathered.dropped + dropped };
      if (gathered.text.length >= GATHER_CHARS) send();
      else timer ??= setTimeout(send, GATHER_MS);
    },
    ({ exitCode, signal, cancelled, timedOut }) => {
      send();
      const exit = { exitCode, signal, cancelled: Boolean(cancelled), timedOut: Boolean(timedOut) };
      state.outlet?.emit("backroom.terminal.exited", { id, ...exit });
    },
  );
}
