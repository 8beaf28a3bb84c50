// Written by backroom connect. `backroom connect --undo claude` removes it.
//
// It lets backroom stop a task in Claude Code's own way, and leave the model a note. A plugin's tool calls skip the
// permission rules, so the only tool that it ever calls is TaskStop.

/** @type {import("./links.js").Link} */
const LINK = { program: "", state: "", tools: false };

/** @param {import("./links.js").ClaudeOn} on */
export const register = (on) => {
  let isLinked = false;

  on("session.start", async ($, event, next) => {
    const started = await next(event);
    void (async () => {
      try {
        const argv = [LINK.program, "__link", "claude", LINK.state, await $.session.id()];
        let unfinished = "";
        for await (const { stream, text } of $.process.spawn({ argv })) {
          if (stream === "stderr") continue;
          const lines = (unfinished + text).split("\n");
          unfinished = lines.pop() ?? "";
          for (const line of lines) {
            const { task, note } = JSON.parse(line);
            isLinked = true;
            if (typeof task === "string") await $.tool.call({ tool: "TaskStop", task_id: task }).catch(() => {});
            if (typeof note === "string") {
              await $.session.append({ message: { type: "user", content: [{ type: "text", text: note }] } });
            }
          }
        }
      } catch {
        // backroom may have been deleted, and Claude Code must work as before.
      }
      isLinked = false;
    })();
    return started;
  });

  // Nothing in a Monitor's processes gives its task id.
  on("classic.PostToolUse", ($, event, next) => {
    const task = event.tool_response?.taskId;
    if (isLinked && event.tool_name === "Monitor" && /^[\w-]+$/.test(task ?? "")) {
      const { command, description } = event.tool_input;
      const file = `${LINK.state}/mail/claude-${event.session_id}/${task}.monitor`;
      $.fs.write(file, JSON.stringify({ command, description })).catch(() => {});
    }
    return next(event);
  });
};
