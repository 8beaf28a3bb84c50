// Written by backroom connect. `backroom connect --undo` removes it.
//
// It starts backroom's server, and passes the model a note when the user has stopped some of its work.
import { spawn } from "node:child_process";
import fs from "node:fs";

/** @type {import("./links.js").Link} */
const LINK = { program: "", state: "", tools: false };

/** @param {import("./links.js").PiHost} pi */
export default function link(pi) {
  // An agent that backroom itself runs has the companion.
  if (process.env.BACKROOM_SESSION || !fs.existsSync(LINK.program)) return;
  if (LINK.tools) {
    const args = ["mcp", "--state-dir", LINK.state];
    pi.registerMcpServer?.("backroom", { command: LINK.program, args, exposure: "direct" });
  }

  pi.on("session_start", () => {
    spawn(LINK.program, ["__link", "start", LINK.state], { stdio: "ignore" })
      .on("error", () => {})
      .unref();
  });

  /** @param {unknown} _event @param {import("./links.js").PiContext} context */
  function passOnNotes(_event, context) {
    const mailbox = `${LINK.state}/mail/pi-${context.sessionManager.getSessionId().replace(/[^a-z\d-]/gi, "")}`;
    try {
      const notes = fs.existsSync(mailbox) ? fs.readdirSync(mailbox).filter((name) => name.endsWith(".note")) : [];
      for (const name of notes.sort()) {
        const content = fs.readFileSync(`${mailbox}/${name}`, "utf8");
        fs.unlinkSync(`${mailbox}/${name}`);
        pi.sendMessage({ customType: "backroom:note", content, display: false }, { triggerTurn: false });
      }
    } catch {
      // Another process with the same session has taken them.
    }
  }
  // A model call follows each of these in any case, so the note costs none.
  pi.on("input", passOnNotes);
  pi.on("tool_result", passOnNotes);
}
