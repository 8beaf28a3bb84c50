// OpenCode's real TUI under tmux: a prompt, background work, its output, a kill, and the slash commands.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { alive, assert, check, OPENCODE, sleeper, until } from "./lib/harness.mjs";
import { commitAll } from "./lib/repository.mjs";

const call = (tool, args) => `CALL ${tool} ${JSON.stringify(args)}`;
const ticking = (nap) => `echo tick $((6 * 7)); ${nap}`;
const ROWS = 'for (;;) { print("tick " + 6 * 7); await new Promise((r) => setTimeout(r, 500)); }';
const starts = {
  pi: { command: (nap) => call("bash", { command: ticking(nap), background: true }) },
  claude: { command: (nap) => call("Bash", { command: ticking(nap), run_in_background: true }) },
  codex: { command: (nap) => call("exec_command", { cmd: ticking(nap), yield_time_ms: 250 }) },
  senpi: {
    "terminal session": (nap) => call("bash", { command: ticking(nap), run_in_background: true }),
    monitor: (nap) => call("monitor", { description: "ticks", command: ticking(nap), filter: "never" }),
    "eval cell": () => call("eval", { language: "js", summary: "Ticks", code: ROWS, timeout: 1, on_timeout: "detach" }),
  },
};

/** Runs `body` against the TUI, and fails if any screen that it saw shows an error. */
async function inTui(s, body) {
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
  const press = (...keys) => tmux("send-keys", ...keys);
  const submit = async (text) => {
    press("-l", text);
    await shows(new RegExp(`┃ +${text.split(" ").slice(0, 2).join(" ")}`));
    press("Enter");
  };
  tmux("new-session", "-d", "-x", "130", "-y", "40", `${OPENCODE} --server ${s.url}`);
  try {
    await shows(/Ask anything[\s\S]*(scripted|claude-code|codex)/);
    await body({ shows, press, submit });
    assert.equal(
      screens.find((screen) => /error|failed|not support/i.test(screen)),
      undefined,
    );
  } catch (error) {
    throw new Error(`The last screen was:\n${screens.at(-1)}`, { cause: error });
  } finally {
    tmux("kill-server");
  }
}

const without = (text) => new RegExp(`^(?![\\s\\S]*${text})`);

for (const [agent, kinds] of Object.entries(starts))
  for (const [kind, start] of Object.entries(kinds))
    check(`${agent}: the TUI starts, reads and kills a background ${kind}`, { agent }, (s) =>
      inTui(s, async ({ shows, press, submit }) => {
        const nap = sleeper();
        await submit(start(nap));
        await shows(/Done\.[\s\S]*1 shell/);
        press("Down");
        await shows(/Subagents/);
        press("Right");
        await shows(/kill/i);
        press("Enter");
        await shows(/Shell output[\s\S]*tick 42/);
        press("Escape");
        await shows(without("Shell output"));
        press("C-d");
        const { id } = (await s.frame("shell.created")).info;
        assert.deepEqual([(await s.ended(id)).status, alive(nap)], ["killed", false]);
        await shows(without("1 shell"));
      }),
    );

check("senpi: the TUI shows a foreground command's output while it runs", { agent: "senpi" }, (s) =>
  inTui(s, async ({ shows, submit }) => {
    await submit(call("bash", { command: ticking(sleeper()) }));
    await shows(/tick 42/);
    assert.deepEqual(s.find("session.tool.success"), []);
  }),
);

check("the TUI's slash commands work, and show no error", { agent: "pi", timeout: 300000 }, (s) => {
  commitAll(s.directory, s.env);
  // The TUI saves an export in the temporary folder.
  s.env.TMPDIR = `${s.home}/tmp`;
  return inTui(s, async ({ shows, press, submit }) => {
    await submit(call("write", { path: "a.txt", content: "omega" }));
    await shows(/Done\./);
    const views = [
      ["/diff", "1 - alpha"],
      ["/btw why", "/btw +why[^]*Done\\.[^]*scroll"],
      ["/stats", "best streak"],
      ["/usage", "Sign in to OpenCode Console"],
    ];
    for (const [command, view] of views) {
      await submit(command);
      await shows(new RegExp(view));
      press("Escape");
      await shows(without(view));
    }
    await submit("/reload");
    await shows(/Configuration reloaded/);

    await submit("/export");
    await shows(/◉ Markdown/);
    press("Tab", "Enter");
    await shows(/◉ JSON/);
    press("Tab", "Tab", "Tab", "Enter");
    await shows(/Session exported/);
    const file = fs.globSync(`${s.env.TMPDIR}/session-*.json`)[0];
    const { messages } = JSON.parse(fs.readFileSync(file, "utf8"));
    assert.deepEqual(
      messages.map(({ type }) => type),
      ["user", "assistant", "assistant", "idle"],
    );
  });
});
