// OpenCode's real TUI under tmux: a prompt, background work, its output, and a kill.
import { execFileSync } from "node:child_process";
import { alive, assert, check, OPENCODE, sleeper, until } from "./lib/harness.mjs";

const call = (tool, args) => `CALL ${tool} ${JSON.stringify(args)}`;
const ticking = (nap) => `echo tick $((6 * 7)); ${nap}`;
const ROWS = 'for (;;) { print("tick " + 6 * 7); await new Promise((r) => setTimeout(r, 500)); }';
const starts = {
  pi: { command: (nap) => call("bash", { command: ticking(nap), background: true }) },
  senpi: {
    "terminal session": (nap) => call("bash", { command: ticking(nap), run_in_background: true }),
    monitor: (nap) => call("monitor", { description: "ticks", command: ticking(nap), filter: "never" }),
    "eval cell": () => call("eval", { language: "js", summary: "Ticks", code: ROWS, timeout: 1, on_timeout: "detach" }),
  },
};

for (const [agent, kinds] of Object.entries(starts))
  for (const [kind, start] of Object.entries(kinds))
    check(`${agent}: the TUI starts, reads and kills a background ${kind}`, { agent }, async (s) => {
      const tmux = (...args) =>
        execFileSync("tmux", ["-S", `${s.home}/tmux`, ...args], { env: s.env, cwd: s.directory, encoding: "utf8" });
      const screens = [];
      const shows = (pattern) =>
        until(
          `${pattern} on the screen`,
          () => {
            screens.push(tmux("capture-pane", "-p"));
            return pattern.test(screens.at(-1));
          },
          60000,
        );
      const nap = sleeper();
      tmux("new-session", "-d", "-x", "130", "-y", "40", `${OPENCODE} --server ${s.url}`);
      try {
        await shows(/Ask anything[\s\S]*scripted/);
        tmux("send-keys", "-l", start(nap));
        await shows(/CALL/);
        tmux("send-keys", "Enter");
        await shows(/Done\.[\s\S]*1 shell/);
        tmux("send-keys", "Down");
        await shows(/Subagents/);
        tmux("send-keys", "Right");
        await shows(/kill/i);
        tmux("send-keys", "Enter");
        await shows(/Shell output[\s\S]*tick 42/);
        tmux("send-keys", "Escape");
        await shows(/^(?![\s\S]*Shell output)/);
        tmux("send-keys", "C-d");
        const { id } = (await s.frame("shell.created")).info;
        assert.deepEqual([(await s.ended(id)).status, alive(nap)], ["killed", false]);
        await shows(/^(?![\s\S]*1 shell)/);
        assert.equal(
          screens.find((screen) => /error|failed|not support/i.test(screen)),
          undefined,
        );
      } catch (error) {
        error.message += `\n${screens.at(-1)}`;
        throw error;
      } finally {
        tmux("kill-server");
      }
    });
