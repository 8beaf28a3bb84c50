// The server's work routes, over its Unix socket.
import { once } from "node:events";
import http from "node:http";
import { withReachablePath } from "../socket-path.mjs";

export class Server {
  #socket;

  /** @param {string} socket */
  constructor(socket) {
    this.#socket = socket;
  }

  /** @param {string} route Under `/backroom/work`. @param {AbortSignal} [signal] @returns {Promise<any>} */
  get = async (route, signal) => decode(await this.#send("GET", route, undefined, signal));

  /** @param {string} route @param {object} body @returns {Promise<any>} */
  post = async (route, body) => decode(await this.#send("POST", route, body));

  /** The lines of a streamed answer. They are split on LF alone, since they may hold U+2028. @param {string} route */
  async *lines(route) {
    let pending = "";
    for await (const chunk of (await this.#send("GET", route)).setEncoding("utf8")) {
      const lines = (pending + chunk).split("\n");
      pending = lines.pop() ?? "";
      for (const line of lines) yield JSON.parse(line);
    }
  }

  /**
   * A refusal becomes an error with the server's own words.
   * @param {string} method @param {string} route @param {object} [body] @param {AbortSignal} [signal]
   */
  async #send(method, route, body, signal) {
    const headers = { "content-type": "application/json" };
    const request = withReachablePath(this.#socket, (socketPath) =>
      http.request({ socketPath, method, path: `/backroom/work${route}`, headers, agent: false, signal }),
    );
    const [response] = /** @type {[http.IncomingMessage]} */ (
      await once(request.end(JSON.stringify(body)), "response")
    );
    if ((response.statusCode ?? 500) >= 300) throw new Error((await decode(response)).message);
    return response;
  }
}

/** @param {http.IncomingMessage} response */
async function decode(response) {
  return JSON.parse(Buffer.concat(await response.toArray()).toString() || "null");
}
