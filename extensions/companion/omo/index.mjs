// The companion inside OmO or senpi: events for the server, and answers to its requests.
import { markCellWorkers } from "./cells.mjs";
import { Terminals } from "./terminals.mjs";
import { toolRunner } from "./tools.mjs";

/** Events of the agent's inner bus, which older versions keep to themselves. Hearing one twice does no harm. */
const FORWARDED = [
  "wake_source_state",
  "terminal_monitor_state",
  "terminal_monitor_ended",
  "goal_continuation_scheduled",
  "goal_continuation_timer_state",
];

/** @param {import("../hosts.js").Omo} omo @param {import("./channel.mjs").Channel} channel */
export function joinOmo(omo, channel) {
  /** @param {string} name @param {object} data */
  const emit = (name, data) => guarded(() => channel.emit(name, data));
  const runTool = toolRunner(omo);
  const terminals = new Terminals({ emit, unsentBytes: () => channel.unsentBytes() }, runTool);
  guarded(markCellWorkers);

  omo.on("tool_call", (event, context) =>
    guarded(() => terminals.callStarted(event, context.sessionManager?.getSessionId())),
  );
  omo.on("tool_result", (event) => guarded(() => terminals.callEnded(event)));
  omo.on("agent_end", () => guarded(() => terminals.callsEnded()));
  omo.on("session_shutdown", ({ reason }) => void (reason === "reload" || terminals.sessionEnded()));

  for (const name of FORWARDED) {
    omo.events.on(name, (data) => {
      guarded(() => {
        if (name === "terminal_monitor_state") for (const { id } of data.monitors) terminals.listed(id, "monitor");
        if (data.source === "terminal-background-sessions")
          for (const { id } of data.items) terminals.listed(id, "terminal");
      });
      emit(name, data);
    });
  }

  /** @param {"peek" | "stop"} action @param {string} id */
  const cell = async (action, id) => ({ cells: (await runTool("eval", { action, cell_id: id })).details?.cells ?? [] });

  /** @type {import("../hosts.js").Context["modelRegistry"]} */
  let models;
  omo.on("session_start", (_event, context) => {
    models = context.modelRegistry;
  });
  // The agent's own `set_model` would save the model as the person's default.
  channel.handle("backroom.model", async ({ provider, id }) => {
    const model = models?.find(provider, id);
    if (!model || !(await omo.setSessionModel(model))) throw new Error(`Model not found: ${provider}/${id}`);
    return {};
  });

  channel.handle("backroom.hello", () => ({}));
  channel.handle("backroom.terminal.screen", ({ id }) => terminals.screen(id));
  channel.handle("backroom.terminal.stop", ({ id }) => terminals.stop(id));
  channel.handle("backroom.terminal.input", ({ id, text }) => terminals.input(id, text));
  channel.handle("backroom.cell.peek", ({ id }) => cell("peek", id));
  channel.handle("backroom.cell.stop", ({ id }) => cell("stop", id));
  // OmO 4.19 takes no requests about its subagents, so the model's tools are used.
  channel.handle("backroom.task.cancel", async (task) => (await runTool("task_cancel", task)).details);
  channel.handle("backroom.task.send", async (message) => (await runTool("task_send", message)).details);
  channel.handle("backroom.note", ({ text }) => {
    // With no `triggerTurn` this starts no turn, and still comes before the agent's own notice of the kill.
    omo.sendMessage({ customType: "backroom:note", content: text, display: false }, { deliverAs: "steer" });
    return {};
  });
}

/**
 * Watching must never harm the work, and a handler that throws would fail the model's tool call.
 * @param {() => unknown} watch
 */
function guarded(watch) {
  try {
    watch();
  } catch (error) {
    console.error("backroom's companion:", error);
  }
}
