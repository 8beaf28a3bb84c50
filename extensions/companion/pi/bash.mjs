// pi's own `bash` tool, with its commands run by the server. Truncation, updates and wording stay pi's.
import os from "node:os";

/** @typedef {import("../hosts.js").Item} Item */
/** @typedef {{ filter?: string, description?: string }} Watch */

/** Thrown through pi's tool to end the call while its command runs on. */
class StillRunning extends Error {
  /** @param {Item} item @param {string} how */
  constructor(item, how) {
    super(`${how} (ID: ${item.id}).`);
    this.id = item.id;
  }
}

/**
 * @param {import("../hosts.js").Pi} pi
 * @param {import("../hosts.js").PiPackage} library
 * @param {import("./server.mjs").Server} server
 * @param {string | undefined} sessionID
 * @param {Map<string, Watch>} watches What each `monitor` call in flight watches for, by its call id.
 * @returns {import("../hosts.js").Tool}
 */
export function bashTool(pi, library, server, sessionID, watches) {
  // Its output schema demands an exit code, which a command that runs on does not have.
  const { outputSchema: _, ...builtIn } = library.createBashToolDefinition(process.cwd());
  const background = {
    type: "boolean",
    description:
      "Return at once and let the command run on, as for a server or a long build. " +
      "You are woken with its output when it ends, so do not poll.",
  };
  const tty = {
    type: "boolean",
    description:
      "Run it on a terminal, for a program that holds its output back, does not watch, or does not prompt without " +
      "one. If it may ask a question, set `background` too, and answer with work_send.",
  };
  return {
    ...builtIn,
    parameters: {
      type: "object",
      properties: { ...builtIn.parameters.properties, background, tty },
      required: ["command"],
    },
    async execute(call, args, signal, onUpdate, context) {
      const { shellPath, shellCommandPrefix } = pi.getSettings();
      const { shell, args: flags } = library.getShellConfig(shellPath?.replace(/^~(?=\/)/, os.homedir()));
      const monitor = watches.get(call.slice(0, call.lastIndexOf("/")));

      /** @type {import("../hosts.js").Exec} */
      const exec = async (line, cwd, options) => {
        if (options.signal?.aborted) throw new Error("aborted");
        /** @type {Item} */
        const item = await server.post("", {
          argv: [shell, ...flags, line],
          command: args.command,
          cwd,
          environment: options.env ?? process.env,
          sessionID,
          timeoutMillis: options.timeout ? Math.ceil(options.timeout * 1000) : undefined,
          role: args.background ? "delegated" : "foreground",
          tty: Boolean(args.tty),
          monitor,
        });
        if (args.background)
          throw new StillRunning(item, monitor ? "The monitor is running" : "The command is running in the background");
        return streamUntilDone(server, item, options);
      };

      try {
        const tool = library.createBashToolDefinition(context.cwd, {
          commandPrefix: shellCommandPrefix,
          operations: { exec },
        });
        return await tool.execute(call, args, signal, onUpdate, context);
      } catch (error) {
        if (!(error instanceof StillRunning)) throw error;
        const text = `${error.message}\n\nYou will be notified automatically. Use work_output, work_wait, work_send and work_stop if you need to.`;
        return { content: [{ type: "text", text }], details: { id: error.id } };
      }
    },
  };
}

/**
 * Streams a foreground command until it ends or is moved to the background. The errors are those that pi expects.
 * @param {import("./server.mjs").Server} server @param {Item} item @param {import("../hosts.js").ExecOptions} options
 */
async function streamUntilDone(server, { id, sessionID }, { onData, signal, timeout }) {
  const stop = () => void server.post(`/${id}/stop`, { sessionID }).catch(() => {});
  signal?.addEventListener("abort", stop);
  if (signal?.aborted) stop();
  try {
    for await (const { page, released, ended } of server.lines(`/${id}/follow?foreground`)) {
      if (page) onData(Buffer.from(`${page.truncated ? "[some output was dropped here]\n" : ""}${page.output}`));
      else if (released)
        throw new StillRunning(released, "The user moved the command to the background, where it is still running");
      else if (signal?.aborted) throw new Error("aborted");
      else if (ended.status === "timeout") throw new Error(`timeout:${timeout}`);
      else return { exitCode: exitCodeOf(ended) };
    }
    throw new Error("backroom went away before the command ended");
  } finally {
    signal?.removeEventListener("abort", stop);
  }
}

/** @param {Item} item */
function exitCodeOf({ exit, signal }) {
  const number = os.constants.signals[/** @type {NodeJS.Signals} */ (signal)];
  return exit ?? (number ? 128 + number : null);
}
