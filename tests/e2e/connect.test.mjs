// What `backroom connect` gives with every agent, each in its own interface.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { AGENTS, call, checkAtDesk } from "./lib/desk.mjs";
import { alive, assert, BINARY, sleeper, until } from "./lib/harness.mjs";

const SERVER = `node -e 'const s = require("net").createServer().listen(0, "127.0.0.1", () => console.log("port", s.address().port))'`;
const TICKS = "for n in {1..200}; do echo tick $n; sleep 0.5; done";

const notesIn = (request) => request.match(/The user stopped this/g)?.length ?? 0;

for (const [agent, { foreground, background }] of Object.entries(AGENTS)) {
  if (background) {
    checkAtDesk(agent, "a task is listed with its port and output, and its stop is told once", async (desk) => {
      desk.env.API_TOKEN = "hunter2-secret";
      await desk.backroom("connect", agent);
      await desk.backroom("ps");
      await desk.startAgent();
      const detached = sleeper();
      const command = `echo "it's up"; (setsid ${detached} &); ${SERVER} & ${TICKS}`;
      await desk.ask(background(command));
      const row = await desk.row("tick", (row) => row.ports?.length);
      assert.deepEqual(
        [row.agent, row.command, row.directory, row.agentGone],
        [agent, command, desk.project, undefined],
      );
      assert.ok(row.memoryBytes > 0 && row.cpuPercent >= 0);
      const log = await desk.logs(row.id, /tick 8\n/);
      assert.ok(log.startsWith("it's up\n") && log.includes(`port ${row.ports[0]}\n`), log);
      assert.match(await desk.backroom("ps"), new RegExp(`AGENT.*\\n.* ${agent} `));

      await desk.ask(background("until [ -e go ]; do sleep 0.1; done; echo last words; exit 3"));
      const ending = await desk.row("last words");
      desk.write("project/go", "");
      // Gemini CLI tells nobody how a command ended.
      assert.equal((await desk.run(BINARY, "wait", ending.id)).code, agent === "gemini" ? 125 : 3);
      assert.equal(await desk.backroom("logs", ending.id), "last words\n");
      assert.equal(notesIn(await desk.ask("And now?")), 0);

      await desk.backroom("stop", row.id);
      assert.deepEqual([alive(detached), await desk.rows()], [false, []]);
      await until(
        "the note to be fetched",
        () => agent !== "claude" || !fs.globSync(`${desk.state}/mail/*/*.note`).length,
      );
      await desk.ask("And now?");
      const heard = await desk.ask("Anything else?");
      assert.equal(notesIn(heard), 1);
      if (agent === "claude") assert.doesNotMatch(heard, /failed with exit code (?!3)/);
      assert.throws(() => execFileSync("grep", ["-rq", "hunter2", desk.state]), { status: 1 });
    });
  }

  checkAtDesk(agent, "a leftover outlasts `stop --all` and its agent, and its own stop is told", async (desk) => {
    const [told, orphan] = [sleeper(), sleeper()];
    await desk.backroom("connect", agent);
    await desk.startAgent();
    await desk.ask(
      foreground(`setsid sh -c 'echo mine; exec ${told}' >a.log & setsid ${orphan} >/dev/null 2>&1 & sleep 1`),
    );
    if (!["codex", "opencode"].includes(agent)) await until("the link to start a server", () => desk.servers().length);
    await until("the two leftovers alone", async () => {
      return `${(await desk.rows()).map((row) => row.command).sort()}` === `${[told, orphan].sort()}`;
    });
    const [first, second] = [await desk.row(told), await desk.row(orphan)];
    await desk.logs(first.id, /^mine\n/);
    await desk.logs(second.id, /cannot be shown/);

    const { stderr } = await desk.run(BINARY, "stop", "--all");
    assert.deepEqual(
      [alive(told), alive(orphan), stderr.includes(first.id), stderr.includes(orphan)],
      [true, true, true, true],
    );
    await desk.backroom("stop", first.id);
    await until(
      "the note to be fetched",
      () => agent !== "claude" || !fs.globSync(`${desk.state}/mail/*/*.note`).length,
    );
    assert.equal(notesIn(await desk.ask("And now?")), 1);
    assert.match(
      (await desk.run(BINARY, "doctor")).stdout,
      new RegExp(`^ok +connect +${agent}: [\\d.]+, connected$`, "m"),
    );

    await desk.crash();
    await desk.row(orphan, (row) => row.agentGone);
    assert.match(await desk.backroom("ps"), new RegExp(`${agent} \\(gone\\)`));
    await desk.backroom("stop", second.id);
    assert.deepEqual([alive(told), alive(orphan)], [false, false]);
  });
}

for (const agent of ["claude", "pi", "gemini"]) {
  checkAtDesk(agent, "its link shows no error once backroom has been deleted", async (desk) => {
    const copy = `${desk.home}/bin/backroom`;
    fs.copyFileSync(BINARY, copy);
    assert.equal((await desk.run(copy, "connect", agent)).code, 0);
    for (const gone of [copy, desk.state]) fs.rmSync(gone, { recursive: true });
    await desk.startAgent();
    assert.match(await desk.ask(desk.foreground("expr 700 + 77")), /\b777\b/);
    assert.doesNotMatch(desk.screen(), /error|failed|no such file/i);
  });
}

const TOOL_CALLS = {
  claude: call("mcp__plugin_backroom_backroom__work_output", { id: "web" }),
  pi: call("mcp__backroom__work_output", { id: "web" }),
  gemini: call("mcp_backroom_work_output", { id: "web" }),
  codex: call("mcp__backroom.work_output", { id: "web" }),
  opencode: call("execute", { code: 'return await tools.backroom.work_output({ id: "web" })' }),
};

for (const [agent, prompt] of Object.entries(TOOL_CALLS)) {
  checkAtDesk(agent, "with --tools the model reads the person's server, and --undo takes all back", async (desk) => {
    const settings = desk.read(".codex/config.toml");
    const written = (await desk.backroom("connect", "--tools", agent)).match(/(?<=^Wrote ).*/gm) ?? [];
    await desk.backroom("run", "--name", "web", "--", "sh", "-c", `echo ready on $((5000 + 173)); ${sleeper()}`);
    await desk.startAgent();
    // An agent takes prompts before its MCP servers are ready.
    await desk.see("output of the tool", async () => /ready on 5173/.test(await desk.ask(prompt)), 30000);
    assert.deepEqual(
      (await desk.rows()).map((row) => row.name),
      ["web"],
    );
    await desk.backroom("connect", "--undo");
    assert.deepEqual(
      [written.filter(fs.existsSync), desk.read(".codex/config.toml").includes("backroom")],
      [[], false],
    );
    if (agent !== "codex") assert.equal(desk.read(".codex/config.toml"), settings);
  });
}
