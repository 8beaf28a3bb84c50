// The companion inside OmO or senpi: events for the server, and answers to its requests.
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

/** @param {import("../hosts.js").Omo} omo */
export function joinOmo(omo) {
  /** @param {string} name @param {object} data */
  const emit = (name, data) => guarded(() => omo.rpc.emit(name, data));
  const runTool = toolRunner(omo);
  const terminals = new Terminals(emit, runTool);

  omo.on("tool_call", (event) => guarded(() => terminals.callStarted(event)));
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

  omo.rpc.handle("backroom.hello", () => ({}));
  omo.rpc.handle("backroom.terminal.screen", ({ id }) => terminals.screen(id));
  omo.rpc.handle("backroom.terminal.stop", ({ id }) => terminals.stop(id));
  omo.rpc.handle("backroom.terminal.input", ({ id, text }) => terminals.input(id, text));
  omo.rpc.handle("backroom.cell.peek", ({ id }) => cell("peek", id));
  omo.rpc.handle("backroom.cell.stop", ({ id }) => cell("stop", id));
  omo.rpc.handle("backroom.note", ({ text }) => {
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
