// backroom's companion: the extension that it loads into the agent with `-e`.
// In OmO and senpi it reports the agent's own background work. In pi, which has none, it provides some.
import { joinOmo } from "./omo/index.mjs";
import { joinPi } from "./pi/index.mjs";

/** @param {import("./hosts.js").Omo | import("./hosts.js").Pi} host */
export default async function companion(host) {
  // The agent's children have no use for the socket. A reload runs this again, so it is remembered.
  const memory = /** @type {Record<symbol, string | undefined>} */ (/** @type {unknown} */ (globalThis));
  const socket = (memory[Symbol.for("backroom.socket")] ??= process.env.BACKROOM_SOCKET);
  delete process.env.BACKROOM_SOCKET;

  if ("rpc" in host) joinOmo(host);
  else if (socket) await joinPi(host, socket);
}
