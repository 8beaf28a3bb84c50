// Runs the agent's tools on a person's behalf.
import { AsyncLocalStorage } from "node:async_hooks";

/**
 * The agent's permission rules apply to our calls too. The person has already asked for these, so their dialogs
 * are answered here, once each. Only a dialog raised inside our own call is; the model's calls get no wider.
 * @param {import("../hosts.js").Omo} omo
 */
export function toolRunner(omo) {
  /** @type {AsyncLocalStorage<{ open: boolean, tool: string }>} */
  const ours = new AsyncLocalStorage();
  const wrapped = new WeakSet();

  // Handlers run in the order of loading, and the permission system's comes before ours, so this is done early.
  omo.on("session_start", (_, { ui }) => {
    if (wrapped.has(ui)) return;
    wrapped.add(ui);
    const select = ui.select.bind(ui);
    ui.select = async (title, options, ...rest) => {
      // A turn that our call sets off inherits its context, so the dialog must also be for the same tool.
      const call = ours.getStore();
      const isOurs = call?.open && title.startsWith(`Permission required: ${call.tool}\n`);
      if (!isOurs || !options.includes("Allow once")) return select(title, options, ...rest);
      call.open = false;
      return "Allow once";
    };
  });

  // Our call has passed the permission rules by now, so any later dialog is not for it.
  omo.on("tool_call", () => {
    const call = ours.getStore();
    if (call) call.open = false;
  });

  /** @param {string} tool @param {object} args */
  return async (tool, args) => {
    const call = { open: true, tool };
    try {
      // Newer agents keep some tools inactive until the model first calls them.
      const result = await ours.run(call, () => omo.executeTool(tool, args, { activateInactiveTool: true }));
      const text = result.content.map((block) => block.text ?? "").join("\n");
      if (result.isError) throw new Error(text);
      return { text, details: result.details };
    } finally {
      call.open = false;
    }
  };
}
