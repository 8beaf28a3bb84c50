// The companion inside pi: background commands, monitors, and the tools that go with them.
import { bashTool } from "./bash.mjs";
import { Server } from "./server.mjs";
import { allowQuestionsAtStart } from "./startup.mjs";
import { string, workTools } from "./work.mjs";

/** @param {import("../hosts.js").Pi} pi @param {import("../hosts.js").PiPackage} library @param {string} socket */
export function joinPi(pi, library, socket) {
  allowQuestionsAtStart(pi, library);
  pi.registerCommand("backroom-message", {
    description: "Used by backroom to pass on news of background work",
    async handler(json) {
      const { text, wake } = JSON.parse(json);
      pi.sendMessage({ customType: "backroom:note", content: text, display: false }, { triggerTurn: wake });
    },
  });

  let registered = false;
  pi.on("session_start", () => {
    // If the user has turned `bash` off, or an extension such as a sandbox has replaced it, that choice stands.
    const bash = pi.getAllTools().find(({ name }) => name === "bash");
    if (registered || bash?.sourceInfo?.source !== "builtin" || !pi.getActiveTools().includes("bash")) return;
    registered = true;
    for (const tool of tools(pi, library, new Server(socket), process.env.BACKROOM_SESSION)) pi.registerTool(tool);
  });
}

/**
 * @param {import("../hosts.js").Pi} pi @param {import("../hosts.js").PiPackage} library
 * @param {Server} server @param {string | undefined} sessionID
 * @returns {import("../hosts.js").Tool[]}
 */
function tools(pi, library, server, sessionID) {
  /** @type {Map<string, import("./bash.mjs").Watch>} */
  const watches = new Map();

  return [
    bashTool(pi, library, server, sessionID, watches),
    {
      name: "monitor",
      label: "monitor",
      description:
        "Run a command in the background, and be woken by each line of its output that matches a filter, and by its end.",
      parameters: {
        type: "object",
        properties: {
          command: string("Shell command to run"),
          filter: string("A regular expression, without look-around. Every line matches if it is left out"),
          description: string("What is being watched for, in a few words"),
        },
        required: ["command"],
      },
      // It goes through `bash`, so that an extension which guards that tool guards this one too.
      async execute(call, { command, filter, description }, signal, _onUpdate, context) {
        watches.set(call, { filter, description });
        try {
          const { result, isError } = await context.executeTool("bash", { command, background: true }, { signal });
          return { ...result, isError };
        } finally {
          watches.delete(call);
        }
      },
    },
    ...workTools(server, sessionID),
  ];
}
