// Stop, failure and permissions for the subagents of the real Claude Code and Codex.
import fs from "node:fs";
import { call, cards, context, send, waitFor } from "./lib/conversation.mjs";
import { alive, assert, check, sleeper, until } from "./lib/harness.mjs";

/** How each agent's model does the same things, and how its settings allow nesting or ask before a command. */
const AGENTS = {
  claude: {
    delegate: (prompt) => call("Agent", { description: "Helper", prompt, run_in_background: true }),
    foreground: (command) => call("Bash", { command }),
    background: (command) => call("Bash", { command, run_in_background: true }),
    needsPermission: (command) => call("Bash", { command, run_in_background: true }),
    allowNesting: () => {},
    askFirst: (s) => fs.writeFileSync(`${s.home}/.claude/settings.json`, '{"permissions": {"ask": ["Bash"]}}'),
  },
  codex: {
    delegate: (message) => call("multi_agent_v1.spawn_agent", { message }),
    foreground: (cmd) => call("exec_command", { cmd, yield_time_ms: 30000 }),
    background: (cmd) => call("exec_command", { cmd, yield_time_ms: 250 }),
    needsPermission: (cmd) =>
      call("exec_command", { cmd, yield_time_ms: 250, sandbox_permissions: "require_escalated", justification: "Go?" }),
    allowNesting: (s) => configureCodex(s, /^/, "agents.max_depth = 3\n"),
    askFirst: (s) => configureCodex(s, /"never"\nsandbox_mode = .*/, '"on-request"\nsandbox_mode = "read-only"'),
  },
};

function configureCodex(s, from, to) {
  const file = `${s.home}/.codex/config.toml`;
  fs.writeFileSync(file, fs.readFileSync(file, "utf8").replace(from, to));
}

const childOf = async (s, parent) => (await s.frame("session.created", (d) => d.parentID === parent)).sessionID;
const snapshot = async (s, session) => (await s.status("GET", session)).json;
const subagent = async (s, session, child) =>
  (await snapshot(s, session)).subagents.find(({ sessionID }) => sessionID === child);
const stop = async (s, session, child) => (await s.status("POST", `${session}/subagents/${child}/stop`)).status;
const allIdle = (s) =>
  until("all to be idle", async () => !Object.keys(await s.ok("GET", "/api/session/active")).length);
const endingRows = async (s, session) =>
  (await s.messages(session)).filter(({ metadata }) => metadata?.source === "subagent");
/** The model's requests for the subagent whose task begins with this line. */
const requestsOf = (model, line) =>
  model.requests.filter((texts) => texts.some((text) => new RegExp(`(^|\n)${line}\nCALL`).test(text)));
const stopNotes = (texts) => texts.join("\n").match(/The user stopped|was stopped/g)?.length ?? 0;

for (const [agent, does] of Object.entries(AGENTS)) {
  check(`${agent}: stopping a subagent stops those beneath it, and all their work`, { agent }, async (s, { model }) => {
    does.allowNesting(s);
    const [session, naps] = [await s.session(), [sleeper(), sleeper(), sleeper()]];
    const innerTask = ["Inner task.", does.background(naps[0]), does.foreground(naps[1])].join("\n");
    await send(
      s,
      session,
      does.delegate(["Outer task.", does.delegate(innerTask), does.foreground(naps[2])].join("\n")),
    );
    const outer = await childOf(s, session);
    const inner = await childOf(s, outer);
    const shells = await Promise.all(naps.map(s.created));
    await until("the commands", () => naps.every(alive));
    const steps = () => ["Outer task.", "Inner task."].map((line) => requestsOf(model, line).length);
    const before = steps();

    assert.equal(await stop(s, session, outer), 204);
    assert.deepEqual(naps.filter(alive), []);
    const active = await s.ok("GET", "/api/session/active");
    assert.ok(!(outer in active || inner in active));
    await allIdle(s);
    await s.turn(session, "What now?");
    assert.deepEqual(steps(), before, "neither takes another step");
    assert.match(context(model), /stopped/);
    const { subagents, work } = await snapshot(s, session);
    assert.deepEqual(
      subagents.map(({ state, stoppable }) => [state, stoppable]),
      [
        ["cancelled", false],
        ["cancelled", false],
      ],
    );
    assert.deepEqual(
      shells.map(({ id }) => work.find((item) => item.id === id)?.cause),
      ["user", "user", "user"],
      "each keeps its row, also one that a call was waiting for",
    );
  });

  check(
    `${agent}: a finished subagent's Stop ends its server, and its parent hears`,
    { agent },
    async (s, { model }) => {
      const [session, nap] = [await s.session(), sleeper()];
      await send(s, session, does.delegate(does.background(nap)));
      const child = await childOf(s, session);
      await s.created(nap);
      await until("it to finish", async () => (await subagent(s, session, child)).state === "completed");
      assert.deepEqual([alive(nap), (await subagent(s, session, child)).stoppable], [true, true]);
      assert.deepEqual([await stop(s, session, child), alive(nap)], [204, false]);
      await allIdle(s);
      assert.equal(s.find("session.execution.started", ({ sessionID }) => sessionID === child).length, 1);
      const { state, stoppable } = await subagent(s, session, child);
      assert.deepEqual([state, stoppable], ["completed", false]);
      await s.turn(session, "What now?");
      assert.equal(stopNotes(model.requests.at(-1)), 1, context(model));
    },
  );

  check(`${agent}: a running subagent is told once that its command was stopped`, { agent }, async (s, { model }) => {
    const [session, nap] = [await s.session(), sleeper()];
    const task = ["Serve.", does.background(nap), does.foreground(`touch waiting; ${waitFor("go")}`)].join("\n");
    await send(s, session, does.delegate(task));
    const child = await childOf(s, session);
    const { id } = await s.created(nap);
    await until("its second command", () => fs.existsSync(`${s.directory}/waiting`));
    await s.ok("DELETE", `/api/shell/${id}`);
    fs.writeFileSync(`${s.directory}/go`, "");
    await s.frame("session.execution.succeeded", ({ sessionID }) => sessionID === child);
    assert.equal(stopNotes(requestsOf(model, "Serve.").at(-1)), 1);
    await allIdle(s);
    await s.turn(session, "What now?");
    assert.equal(stopNotes(model.requests.at(-1)), 0);
  });

  for (const signal of ["SIGTERM", "SIGKILL"])
    check(
      `${agent}: a subagent that dies with the server's ${signal} stays as failed`,
      { agent },
      async (s, { model }) => {
        const session = await s.session();
        await send(s, session, does.delegate("SLOW"));
        const child = await childOf(s, session);
        await s.frame("session.execution.started", ({ sessionID }) => sessionID === child);
        await s.stop(signal);
        await s.start();
        await until("its failure", async () => (await subagent(s, session, child)).state === "failed");
        const { reason } = await subagent(s, session, child);
        assert.match(reason, /server/);
        const { sessions } = await s.ok("GET", "/backroom/page/overview");
        assert.equal(sessions[session].subagents[0].reason, reason);
        await s.turn(session, "What now?");
        const rows = await endingRows(s, session);
        assert.deepEqual(
          rows.map(({ metadata, text }) => [metadata.childID, metadata.state, text.includes(reason)]),
          [[child, "error", true]],
        );
        assert.match(context(model), /subagents were still at work/);
        assert.equal((await s.ok("GET", `/api/session/${child}`)).outcome, "failed");
      },
    );

  check(`${agent}: a subagent that asks for a permission waits for input`, { agent }, async (s) => {
    does.askFirst(s);
    const [session, nap] = [await s.session(), sleeper()];
    await send(s, session, does.delegate(does.needsPermission(nap)));
    const child = await childOf(s, session);
    const { id } = await s.frame("permission.asked");
    await until("its mark", async () => (await subagent(s, session, child))?.waitingForInput);
    await s.ok("POST", `/api/session/${session}/permission/${id}/reply`, { decision: "once" });
    assert.equal((await subagent(s, session, child)).waitingForInput, false);
    const shell = await s.created(nap);
    await s.frame("session.execution.succeeded", ({ sessionID }) => sessionID === child);
    assert.deepEqual(
      (await cards(s, child)).map(({ name, state }) => [name, state.metadata.shellID]),
      [["shell", shell.id]],
    );
  });

  check(`${agent}: deleting a subagent's session stops it and its work`, { agent }, async (s) => {
    const [session, naps] = [await s.session(), [sleeper(), sleeper()]];
    await send(s, session, does.delegate(`${does.background(naps[0])}\n${does.foreground(naps[1])}`));
    const child = await childOf(s, session);
    await Promise.all(naps.map(s.created));
    await s.ok("DELETE", `/api/session/${child}`);
    assert.deepEqual(naps.filter(alive), []);
    await allIdle(s);
    await s.turn(session, "What now?");
    assert.deepEqual((await snapshot(s, session)).subagents, []);
    assert.equal((await s.request("GET", `/api/session/${child}`)).status, 404);
  });
}

check("codex: six subagents that stream at once all finish, and the views answer", { agent: "codex" }, async (s) => {
  const session = await s.session();
  const sizes = [1, 2, 3, 4, 5, 6];
  await send(s, session, sizes.map((size) => AGENTS.codex.delegate(`SAY ${"w ".repeat(500 * size)}`)).join("\n"));
  await until("six endings", async () => {
    const { subagents } = await snapshot(s, session);
    return subagents.filter(({ state }) => state === "completed").length === sizes.length;
  });
  await allIdle(s);
  assert.equal((await endingRows(s, session)).length, sizes.length);
});
