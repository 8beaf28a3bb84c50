// `backroom connect` with what only one agent has, and beside backroom's other ways to meet an agent.
import fs from "node:fs";
import { button, launch, shows } from "./lib/browser.mjs";
import { call, checkAtDesk } from "./lib/desk.mjs";
import { alive, assert, BINARY, sleeper, until } from "./lib/harness.mjs";

const TICKS = "for n in {1..400}; do echo tick $n; sleep 0.25; done";

/** Waits until a log has grown by four ticks, and checks that each tick so far is in it once. */
async function assertTicksOn(desk, id) {
  const count = (await desk.backroom("logs", id)).match(/tick/g)?.length ?? 0;
  const lines = (await desk.logs(id, new RegExp(`tick ${count + 4}\\n`))).trimEnd().split("\n");
  assert.deepEqual(
    lines,
    lines.map((_, index) => `tick ${index + 1}`),
  );
}

checkAtDesk(
  "claude",
  "work from before `connect` is listed, changes servers whole, and outlives --undo",
  async (desk) => {
    const nap = sleeper();
    await desk.startAgent();
    await desk.ask(desk.background(`${nap} & ${TICKS}`));
    const before = await desk.run(BINARY, "ps");
    assert.deepEqual([before.stdout.includes("tick"), before.stderr.includes("backroom connect")], [false, true]);

    await desk.backroom("connect", "claude");
    const { id } = await desk.row("tick");
    await assertTicksOn(desk, id);
    assert.match((await desk.run(BINARY, "doctor")).stdout, /^note +connect +claude: .* has not loaded the plugin/m);

    const urls = [await desk.serve("--no-agent"), await desk.serve("--no-agent")];
    await assertTicksOn(desk, id);
    const [shell, ...others] = await desk.request(urls[0], "/api/shell");
    assert.deepEqual([shell.id, shell.metadata.backroom.agent, others], [id, "claude", []]);
    await desk.run("kill", String(desk.servers().find(({ url }) => url === urls[0]).pid));
    await until("the second server to watch", async () => (await desk.request(urls[1], "/api/shell")).length);
    await assertTicksOn(desk, id);
    assert.deepEqual(
      (await desk.rows("--all")).map((row) => row.id),
      [id],
    );

    await desk.run("kill", "-KILL", String(desk.servers()[0].pid));
    await desk.row("tick", (row) => row.id === id && !row.serverSilent);
    await desk.logs(id, /backroom crashed here.*\ntick/);

    await desk.backroom("connect", "--undo");
    await until("the row to go", async () => !(await desk.rows("--all")).length);
    assert.ok(alive(nap));
  },
);

checkAtDesk(
  "claude",
  "a Monitor has its output and a quiet stop, and the agent's own stop is not ours",
  async (desk) => {
    await desk.backroom("connect", "claude");
    await desk.startAgent();
    const [watched, detached] = [sleeper(), sleeper()];
    const command = `setsid ${detached} >/dev/null 2>&1 & disown; echo seen; ${watched}`;
    await desk.ask(call("Monitor", { command, description: "errors", timeout_ms: 100000 }));
    const monitor = await desk.row(watched);
    assert.deepEqual([monitor.kind, monitor.description], ["monitor", "errors"]);
    await desk.logs(monitor.id, /^seen\n$/);
    await desk.backroom("stop", monitor.id);
    assert.deepEqual([alive(watched), alive(detached)], [false, false]);

    const task = sleeper();
    const [, taskId] = /with ID: (\w+)/.exec(await desk.ask(desk.background(task)));
    const { id } = await desk.row(task);
    await desk.ask(desk.foreground("sleep 2.5"));
    const heard = await desk.ask(call("TaskStop", { task_id: taskId }));
    await desk.run(BINARY, "wait", id);
    assert.deepEqual(
      (await desk.rows("--all")).map((row) => row.cause),
      ["user", "agent"],
    );
    assert.deepEqual([heard.match(/The user stopped this monitor/g).length, /<status>failed/.test(heard)], [1, false]);
  },
);

checkAtDesk("claude", "the background server stays while the agent runs, and no longer", async (desk) => {
  desk.write(".config/backroom/config.toml", "idle_seconds = 1\n");
  await desk.backroom("connect", "claude");
  await desk.startAgent();
  const [{ pid }] = await until("the link to start a server", () => desk.servers().length && desk.servers());
  const idleSince = Date.now();
  await until("twice its idle time", () => Date.now() - idleSince > 4500);
  assert.deepEqual(
    desk.servers().map((server) => server.pid),
    [pid],
  );
  await desk.crash();
  await until("the server to exit", () => !desk.servers().length);
});

checkAtDesk("claude", "the work of an agent that backroom drives is listed once", async (desk) => {
  await desk.backroom("connect", "claude");
  const url = await desk.serve("--agent", "claude");
  const session = await desk.request(url, "/api/session", { location: { directory: desk.project } });
  await desk.request(url, `/api/session/${session.id}/prompt`, {
    text: desk.background(TICKS),
  });
  await desk.logs((await desk.row("tick")).id, /tick 10\n/);
  assert.deepEqual(
    (await desk.rows()).map((row) => [row.sessionID, row.agent]),
    [[session.id, undefined]],
  );
});

checkAtDesk("opencode", "the work of a service that backroom also fronts is listed once", async (desk) => {
  await desk.backroom("connect", "opencode");
  await desk.startAgent();
  await desk.ask(desk.background(TICKS));
  await desk.row("tick", (row) => row.agent);
  const service = JSON.parse(desk.read(".local/state/opencode/service.json"));
  desk.env.BACKROOM_UPSTREAM_PASSWORD = service.password;
  await desk.serve("--upstream", service.url);
  await until("the front's row alone", async () => `${(await desk.rows("--all")).map((row) => row.agent)}` === "");
  await assertTicksOn(desk, (await desk.row("tick")).id);
  assert.equal((await desk.rows()).length, 1);
});

checkAtDesk("opencode", "with a service file that we do not understand, the scan lists and stops", async (desk) => {
  const nap = sleeper();
  await desk.backroom("connect", "opencode");
  await desk.startAgent();
  await desk.ask(desk.background(`${nap}; true`));
  // Only backroom is shown this file. The service would shut down within 5 s if its own were changed.
  desk.write("later/opencode/service.json", { endpoint: "of a later version" });
  desk.env.XDG_STATE_HOME = `${desk.home}/later`;
  await desk.backroom("stop", (await desk.row(nap)).id);
  assert.ok(!alive(nap));
  assert.match((await desk.run(BINARY, "doctor")).stdout, /^note +connect +opencode: it has only the scan/m);
});

checkAtDesk(
  "codex",
  "in its sandbox, a subcommand names the way out, and an approval stays the person's",
  async (desk) => {
    const settings = desk.read(".codex/config.toml").replace('"never"', '"on-request"');
    const sandboxed = settings.replace("danger-full-access", "workspace-write");
    desk.write(".codex/config.toml", `sandbox_workspace_write.exclude_slash_tmp = true\n${sandboxed}`);
    await desk.backroom("connect", "codex");
    await desk.startAgent();
    const explained = /sandbox of codex.*`backroom connect --tools codex`/g;
    assert.equal((await desk.ask(desk.foreground(`${BINARY} ps`))).match(explained)?.length, 1);
    await desk.backroom("ps");
    assert.equal((await desk.ask(desk.foreground(`${BINARY} ps`))).match(explained)?.length, 2);

    await desk.ask(desk.background(TICKS));
    const { id, command } = await desk.row("tick");
    assert.equal(command, TICKS);
    const escalated = { cmd: "touch ~/outside", sandbox_permissions: "require_escalated", justification: "Check" };
    await desk.type(call("exec_command", escalated), () => /Would you like to run/.test(desk.screen()));
    await assertTicksOn(desk, id);
    await desk.backroom("stop", id);
    assert.deepEqual(
      [/Would you like to run/.test(desk.screen()), fs.existsSync(`${desk.home}/outside`)],
      [true, false],
    );
  },
);

checkAtDesk("codex", "a command of a thread that the interface has left ends as it would without us", async (desk) => {
  const nap = sleeper();
  await desk.backroom("connect", "codex");
  await desk.startAgent();
  await desk.ask(desk.background(nap));
  const { id } = await desk.row(nap);
  await desk.crash();
  await desk.startAgent();
  await desk.logs(id, /live output stops here/);
  await desk.ask(desk.background(TICKS));
  await desk.logs((await desk.row("tick")).id, /tick 12\n/);
  // The daemon ends it 60 s after the thread's last subscriber has gone.
  await until("the command to end", () => !alive(nap), 90000);
});

for (const agent of ["codex", "opencode"]) {
  checkAtDesk(
    agent,
    "a command that shows no marks, as Apple's programs do, has its output and its note",
    async (desk) => {
      await desk.backroom("connect", agent);
      await desk.startAgent();
      await desk.ask(desk.background(`exec env -i bash -c '${TICKS}'`));
      const { id } = await desk.row("tick");
      await desk.logs(id, /tick 12\n/);
      await desk.backroom("stop", id);
      assert.match(await desk.ask("And now?"), /The user stopped this command/);
    },
  );
}

checkAtDesk("codex", "the page shows the agent, and its Stop all names a leftover and leaves it", async (desk) => {
  const [left, own] = [sleeper(), sleeper()];
  await desk.backroom("connect", "codex");
  await desk.run("sh", "-c", `CODEX_TOOL_CALL_ID=call CODEX_THREAD_ID=thread setsid ${left} >/dev/null 2>&1 &`);
  await desk.backroom("run", "--", ...own.split(" "));
  await desk.row(left);
  const browser = await launch();
  try {
    const page = await browser.newPage();
    await page.goto(/http:\S+/.exec(await desk.backroom("open", "--print"))[0]);
    await shows(page.getByRole("navigation"), "Codex, gone");
    await button(page, "Stop all").click();
    await shows(page.getByRole("dialog"), new RegExp(`Stop 1 piece of work[^]*Left running[^]*${left}[^]*${own}`));
    await button(page.getByRole("dialog"), "Stop 1").click();
    await until("the command to end", () => !alive(own));
    assert.ok(alive(left));
  } finally {
    await browser.close();
  }
});
