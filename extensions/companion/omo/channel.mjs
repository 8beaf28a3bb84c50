// How the companion talks with the server: over the agent's RPC, or over a socket if it is in a subagent's process.
import net from "node:net";
import path from "node:path";
import { remembered } from "../memory.mjs";
import { withReachablePath } from "../socket-path.mjs";

/** A request is an id and some typed input, so a longer line is not the server's. */
const MAX_REQUEST_CHARS = 16 * 1024 * 1024;

/**
 * @typedef {object} Channel
 * @property {(name: string, data: object) => void} emit
 * @property {(name: string, handler: (data: any) => unknown) => void} handle
 * @property {() => number} unsentBytes
 */

/** @param {import("../hosts.js").Omo} omo @returns {Channel} */
export const agentChannel = (omo) => ({
  emit: (name, data) => omo.rpc.emit(name, data),
  handle: (name, handler) => omo.rpc.handle(name, handler),
  unsentBytes: () => process.stdout.writableLength,
});

/**
 * A subagent's process inherits this extension and the agent's environment, but its own RPC goes to OmO.
 * @returns {Channel | undefined} Nothing if this process is not a subagent's.
 */
export function subagentChannel() {
  const socket = process.env.BACKROOM_SUBAGENT_SOCKET;
  const folder = process.env.SENPI_CODING_AGENT_SESSION_DIR ?? process.env.OMO_CODING_AGENT_SESSION_DIR;
  if (!socket || !folder) return undefined;
  /** @type {{ channel?: Channel }} */
  const state = remembered("channel", {});
  try {
    state.channel ??= new SocketChannel(socket, path.resolve(folder));
  } catch (error) {
    console.error("backroom's companion:", error);
  }
  return state.channel;
}

/** Speaks the part of the agent's RPC protocol that extensions use. If the server is gone, the subagent runs on. */
class SocketChannel {
  /** @type {Map<string, (data: any) => unknown>} */
  #handlers = new Map();
  #pending = "";
  #socket;

  /** @param {string} socket @param {string} sessionFolder It tells the server which subagent this is. */
  constructor(socket, sessionFolder) {
    this.#socket = withReachablePath(socket, (path) => net.connect(path))
      .setEncoding("utf8")
      .unref();
    this.#socket.on("error", () => {}).on("data", (text) => this.#receive(String(text)));
    this.#send({ sessionFolder });
  }

  /** @param {string} name @param {object} data */
  emit(name, data) {
    this.#send({ type: "extension_event", name, data });
  }

  /** @param {string} name @param {(data: any) => unknown} handler */
  handle(name, handler) {
    this.#handlers.set(name, handler);
  }

  unsentBytes() {
    return this.#socket.writableLength;
  }

  /** @param {object} frame */
  #send(frame) {
    if (!this.#socket.destroyed) this.#socket.write(`${JSON.stringify(frame)}\n`);
  }

  /** @param {string} text */
  #receive(text) {
    const lines = (this.#pending + text).split("\n");
    this.#pending = lines.pop() ?? "";
    if (this.#pending.length > MAX_REQUEST_CHARS) this.#socket.destroy();
    for (const line of lines) this.#answer(line).catch(() => this.#socket.destroy());
  }

  /** @param {string} line */
  async #answer(line) {
    const { id, name, data } = JSON.parse(line);
    try {
      const handler = this.#handlers.get(name);
      if (!handler) throw new Error(`Unknown request: ${name}`);
      this.#send({ type: "response", id, success: true, data: await handler(data) });
    } catch (error) {
      this.#send({ type: "response", id, success: false, error: error instanceof Error ? error.message : `${error}` });
    }
  }
}
