// backroom's companion: the extension that it loads into the agent with `-e`.
// In OmO and senpi it reports the agent's own background work. In pi, which has none, it provides some.
import { remembered } from "./memory.mjs";
import { agentChannel, subagentChannel } from "./omo/channel.mjs";
import { joinOmo } from "./omo/index.mjs";
import { joinPi } from "./pi/index.mjs";

/**
 * @param {import("./hosts.js").Omo | import("./hosts.js").Pi} host
 * @param {() => Promise<import("./hosts.js").PiPackage>} importPi
 */
export default async function companion(host, importPi) {
  // The agent's children have no use for the socket. That they lack it also tells a subagent from the agent.
  const socket = remembered("socket", process.env.BACKROOM_SOCKET);
  delete process.env.BACKROOM_SOCKET;

  host.registerCommand("backroom-rewind", {
    description: "Used by backroom to revert the conversation",
    async handler(entry, context) {
      const { cancelled } = await context.navigateTree(entry.trim(), { summarize: false });
      // A move within the tree lasts through a restart only once an entry follows it.
      if (!cancelled) host.appendEntry("backroom:rewind", {});
    },
  });

  if ("rpc" in host) joinOmo(host, (socket ? undefined : subagentChannel()) ?? agentChannel(host));
  else if (socket) joinPi(host, await importPi(), socket);
}
