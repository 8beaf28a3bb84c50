// Written by backroom connect. `backroom connect --undo opencode` removes it.
//
// It gives OpenCode the tools of `backroom mcp`.
import fs from "node:fs";

/** @type {import("./links.js").Link} */
const LINK = { program: "", state: "", tools: false };

export default {
  id: "backroom",
  /** @param {import("./links.js").OpenCodeContext} context */
  async setup(context) {
    if (!fs.existsSync(LINK.program)) return;
    const command = [LINK.program, "mcp", "--state-dir", LINK.state];
    await context.mcp.transform((servers) => servers.set("backroom", { type: "local", command }));
  },
};
