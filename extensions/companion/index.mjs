// backroom's companion: the extension that it loads into the agent with `-e`.
// In OmO and senpi it reports the agent's own background work. In pi, which has none, it provides some.
import { remembered } from "./memory.mjs";
import { joinOmo } from "./omo/index.mjs";
import { joinPi } from "./pi/index.mjs";

/**
 * @param {import("./hosts.js").Omo | import("./hosts.js").Pi} host
 * @param {() => Promise<import("./hosts.js").PiPackage>} importPi
 */
export default async function companion(host, importPi) {
  // The agent's children have no use for the socket.
  const socket = remembered("socket", process.env.BACKROOM_SOCKET);
  delete process.env.BACKROOM_SOCKET;

  if ("rpc" in host) joinOmo(host);
  else if (socket) joinPi(host, await importPi(), socket);
}
