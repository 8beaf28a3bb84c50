// The companion inside pi: background commands, monitors, and the tools to read, answer and stop them.
import { bashTool } from "./bash.mjs";
import { Server } from "./server.mjs";

/** How much output one `work_output` call gives. */
const OUTPUT_BYTES = 16 * 1024;

/** @param {string} description */
const string = (description) => ({ type: "string", description });
/** @param {string} text */
const say = (text) => ({ content: [{ type: "text", text }], details: {} });

/** @param {import("../hosts.js").Pi} pi @param {import("../hosts.js").PiPackage} library @param {string} socket */
export function joinPi(pi, library, socket) {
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
  const id = string("The ID of a background command or monitor");

  /** The model may reach the work of its own session only. @param {string} given */
  const own = async (given) => {
    /** @type {{ item: import("../hosts.js").Item }} */
    const { item } = await server.get(`/${encodeURIComponent(given)}`);
    if (item.sessionID !== sessionID) throw new Error(`${given} does not belong to this session`);
    return item;
  };
  /** @param {import("../hosts.js").Item} item */
  const describe = ({ id, status, exit, signal, cause, waitingForInput, ports, command }) => {
    const ending = exit === undefined ? (signal ?? cause) : `code ${exit}`;
    const facts = [status, ending, waitingForInput && "waiting for input", ports?.length && `ports ${ports}`];
    return `${id} (${facts.filter(Boolean).join(", ")}): ${command}`;
  };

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
    {
      name: "work_output",
      label: "work_output",
      description:
        "Read the state and latest output of a background command or monitor. With no ID, list this session's work.",
      parameters: {
        type: "object",
        properties: {
          id,
          cursor: { type: "integer", description: "Read on from this byte, as given by an earlier call" },
        },
      },
      async execute(_call, args) {
        /** @type {import("../hosts.js").Item[]} */
        const items = await server.get(`?session=${sessionID}&ended=10`);
        if (!args.id) return say(items.map(describe).join("\n") || "This session has no background work.");
        const item = await own(args.id);
        const { size } = await server.get(`/${item.id}/output?limit=0`);
        const from = args.cursor ?? Math.max(0, size - OUTPUT_BYTES);
        /** @type {import("../hosts.js").Page} */
        const page = await server.get(`/${item.id}/output?cursor=${from}&limit=${OUTPUT_BYTES}`);
        const range = `Bytes ${from} to ${page.cursor} of ${page.size}${page.truncated ? ", of which some were dropped" : ""}:`;
        return say([describe(items.find((listed) => listed.id === item.id) ?? item), range, page.output].join("\n"));
      },
    },
    {
      name: "work_send",
      label: "work_send",
      description: "Type a line into a background command.",
      parameters: {
        type: "object",
        properties: {
          id,
          text: string("The line, without its newline"),
          eof: { type: "boolean", description: "Then end its input" },
        },
        required: ["id"],
      },
      async execute(_call, args) {
        const text = typeof args.text === "string" ? `${args.text}\n` : "";
        await server.post(`/${(await own(args.id)).id}/input`, { text, close: Boolean(args.eof) });
        return say("Sent.");
      },
    },
    {
      name: "work_stop",
      label: "work_stop",
      description: "Stop a background command or monitor, with all that it started.",
      parameters: { type: "object", properties: { id }, required: ["id"] },
      execute: async (_call, args) =>
        say(describe(await server.post(`/${(await own(args.id)).id}/stop`, { sessionID }))),
    },
  ];
}
