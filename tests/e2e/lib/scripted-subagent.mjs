// The process of a scripted OmO's subagent, or its task host. It starts one background command.
// With `--companion FILE` it loads that file, as a child process does. Otherwise it writes a terminal manifest.
import { spawn } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { scriptedSenpi } from "./scripted-senpi.mjs";

const flag = (name) => (process.argv.includes(name) ? process.argv[process.argv.indexOf(name) + 1] : undefined);
const [sessionId, command, companion] = [flag("--id"), flag("--run"), flag("--companion")];
setInterval(() => {}, 60000);

if (companion) {
  const senpi = scriptedSenpi({ sessionId });
  await (await import(companion)).default(senpi.api);
  process.on("SIGTERM", () => {
    senpi.killAll();
    process.exit();
  });
  if (command) senpi.callBash(command);
} else if (command) {
  const start = () => {
    const argv = ["/bin/bash", "-c", command];
    const { pid } = spawn(argv[0], argv.slice(1), { detached: true, stdio: "ignore" });
    return { pid, startedAtMs: Date.now(), argv };
  };
  const manifest = {
    backgroundSessions: [{ id: "bash_1", command, startedAtMs: Date.now(), runtime: start() }],
    monitors: [{ monitorId: "mon_1", description: "watch", command, runtime: start() }],
  };
  const folder = path.join(process.env.SENPI_CODING_AGENT_SESSION_DIR, "extensions/terminal");
  fs.mkdirSync(folder, { recursive: true });
  fs.writeFileSync(path.join(folder, `${sessionId}.json`), JSON.stringify(manifest));
}
