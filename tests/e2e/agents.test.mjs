// One suite of conversations for the real pi, Claude Code and Codex. Only the models are scripted.
import fs from "node:fs";
import { call, cards, context, idle, listed, marker, prompts, send, waitFor } from "./lib/conversation.mjs";
import { alive, assert, check, pidsOf, sleeper, until } from "./lib/harness.mjs";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/** How each agent's model does the same things. `edit` changes "alpha" in a file to "omega". */
const AGENTS = {
  pi: {
    provider: "mock",
    foreground: (command) => call("bash", { command }),
    background: (command) => call("bash", { command, background: true }),
    read: (path) => call("read", { path }),
    edit: (path) => call("edit", { path, edits: [{ oldText: "alpha", newText: "omega" }] }),
    inTerminal: (text) => ["-p", text],
    otherModel: "second",
    otherModelOnWire: /^second$/,
  },
  claude: {
    provider: "claude-code",
    foreground: (command) => call("Bash", { command }),
    background: (command) => call("Bash", { command, run_in_background: true }),
    read: (file_path) => call("Read", { file_path }),
    edit: (file_path) => call("Edit", { file_path, old_string: "alpha", new_string: "omega" }),
    asksToEdit: true,
    inTerminal: (text) => ["-p", text],
    otherModel: "haiku",
    otherModelOnWire: /haiku/,
  },
  codex: {
    provider: "codex",
    foreground: (cmd) => call("exec_command", { cmd, yield_time_ms: 30000 }),
    background: (cmd) => call("exec_command", { cmd, yield_time_ms: 250 }),
    read: (path) => call("exec_command", { cmd: `cat ${path}` }),
    edit: (path) => call("apply_patch", `*** Begin Patch\n*** Update File: ${path}\n@@\n-alpha\n+omega\n*** End Patch`),
    inTerminal: (text) => ["exec", "--skip-git-repo-check", text],
    otherModel: "gpt-6-sol",
    otherModelOnWire: /^gpt-6-sol$/,
  },
};

const touch = (s, file) => fs.writeFileSync(`${s.directory}/${file}`, "");
const count = (text, part) => text.split(part).length - 1;

for (const [agent, does] of Object.entries(AGENTS)) {
  check(`${agent}: text, reasoning, an image, cards, another model and a failure`, { agent }, async (s, { model }) => {
    const session = await s.session();
    const files = [{ uri: `data:image/png;base64,${PIXEL}`, name: "dot.png" }];
    await s.turn(session, "THINK Let me see.\nSAY The word is walnut.", { files });
    const [, answer] = await s.messages(session);
    assert.deepEqual(
      answer.content.map(({ type, text }) => [type, text]),
      [
        ["reasoning", "Let me see."],
        ["text", "The word is walnut."],
      ],
    );
    assert.ok(s.find("session.text.delta").length > 1, "the text is streamed");
    assert.deepEqual([answer.model.providerID, answer.tokens.output], [does.provider, 10]);
    assert.match(JSON.stringify(model.bodies), /image\/png/);

    const file = `${s.directory}/a.txt`;
    await s.turn(session, does.foreground("echo $((6 * 7))"));
    await s.turn(session, does.read(file));
    const editing = s.turn(session, does.edit(file));
    if (does.asksToEdit) {
      const { id } = await s.frame("permission.asked");
      await s.ok("POST", `/api/session/${session}/permission/${id}/reply`, { decision: "once" });
    }
    await editing;
    const [command, read, edit] = await cards(s, session);
    assert.deepEqual([command.name, command.state.input.command], ["shell", "echo $((6 * 7))"]);
    assert.match(command.state.content[0].text, /^42\b/);
    assert.deepEqual([read.name, read.state.input.path, read.state.status], ["read", file, "completed"]);
    const [{ patch, additions, deletions }] = edit.state.metadata.files;
    assert.deepEqual([edit.name, additions, deletions, fs.readFileSync(file, "utf8")], ["edit", 1, 1, "omega\n"]);
    assert.match(patch, /^-alpha\n\+omega$/m);

    await s.ok("POST", `/api/session/${session}/model`, { model: { providerID: does.provider, id: does.otherModel } });
    await s.turn(session, "Who are you?");
    assert.match(model.bodies.at(-1).model, does.otherModelOnWire);

    await send(s, session, "FAIL");
    assert.match((await s.frame("session.execution.failed")).error.message, /scripted refusal/);
    await s.turn(session, "SAY Still here.");
  });

  check(
    `${agent}: background work has output, an exit code, a wake-up and a real Stop`,
    { agent },
    async (s, { model }) => {
      const session = await s.session();
      await s.turn(session, does.background(`echo first; ${waitFor("go")}; echo $((6 * 7))00; exit 7`));
      const ending = await s.created("exit 7");
      assert.equal(ending.metadata.sessionID, session);
      await marker(s, ending.id);
      await s.shows(ending.id, "first\n");
      const asked = model.requests.length;
      touch(s, "go");
      assert.deepEqual(await s.ended(ending.id), { id: ending.id, status: "exited", exit: 7 });
      assert.equal(await s.output(ending.id), "first\n4200\n");
      await until("the wake-up", () => model.requests.length > asked);
      assert.match(model.requests.at(-1).at(-1), /code 7/);
      await s.frame("session.execution.succeeded", () => s.find("session.execution.succeeded").length === 2);

      // The same command twice. Each ignores SIGTERM, and has a child that has forked twice into its own session.
      const [child, detached] = [sleeper(), sleeper()];
      const stubborn = does.background(`trap '' TERM; (setsid ${detached} >/dev/null 2>&1 &); ${child} & wait`);
      const running = (times) => [child, detached].every((command) => pidsOf(command).length === times);
      await s.turn(session, stubborn);
      await until("the first command's processes", () => running(1));
      const firstPids = [child, detached].map(pidsOf);
      await s.turn(session, stubborn);
      await until("the second command's processes", () => running(2));
      const [, second] = s.find("shell.created", ({ info }) => info.command.includes(child)).map(({ info }) => info.id);
      const known = context(model);
      const requests = model.requests.length;
      assert.equal((await s.stopNote(session, second)).status, 200);
      await s.ok("DELETE", `/api/shell/${second}`);
      assert.deepEqual([child, detached].map(pidsOf), firstPids);
      assert.equal((await s.info(second)).metadata.backroom.cause, "user");
      await s.turn(session, "What now?");
      assert.equal(model.requests.length, requests + 1, "the Stop started no turn");
      const told = model.requests.at(-1).filter((text) => /stopped/i.test(text) && !known.includes(text));
      assert.equal(told.length, 1, told.join("\n"));

      await s.stop();
      await until("the rest to end with the server", () => running(0));
    },
  );

  check(`${agent}: steering, a move to the background, and an interrupt`, { agent }, async (s, { model }) => {
    const session = await s.session();
    const steered = s.turn(session, does.foreground(`touch started; ${waitFor("go")}`));
    await until("the command", () => fs.existsSync(`${s.directory}/started`));
    await send(s, session, "Take the left path.");
    touch(s, "go");
    await steered;
    await idle(s, session);
    assert.equal(count(context(model), "Take the left path."), 1);
    assert.equal((await prompts(s, session)).at(-1), "Take the left path.");

    const [back, front] = [sleeper(), sleeper()];
    const moved = s.turn(session, does.foreground(back));
    const { id } = await s.created(back);
    await s.ok("POST", `/api/session/${session}/background`);
    await marker(s, id);
    await moved;
    assert.deepEqual([alive(back), s.find("session.execution.interrupted")], [true, []]);

    await send(s, session, does.foreground(front));
    await until("the foreground command", () => alive(front));
    await s.ok("POST", `/api/session/${session}/interrupt`);
    await s.frame("session.execution.interrupted");
    await until("the foreground command to end", () => !alive(front));
    assert.ok(alive(back), "background work is spared");

    // A message that waits when the turn is interrupted runs next, and once.
    const interruptFor = async (message) => {
      await send(s, session, message);
      await s.ok("POST", `/api/session/${session}/interrupt?resume=true`);
      await until("the model to be given the message", () => context(model).includes(message));
      await idle(s, session);
      assert.equal(count(context(model), message), 1);
    };
    const holding = sleeper();
    await send(s, session, does.foreground(holding));
    await s.created(holding);
    await interruptFor("This waited for a command.");

    // Codex cuts an answer short to take a message, so none waits for one.
    if (agent !== "codex") {
      await send(s, session, "SLOW");
      await s.frame("session.text.delta", ({ delta }) => delta.includes("more"));
      await interruptFor("SAY This waited for an answer.");
      await s.frame("session.text.ended", ({ text }) => text === "This waited for an answer.");
    }
  });

  check(`${agent}: fork, revert, a restart and compaction`, { agent }, async (s, { model }) => {
    fs.writeFileSync(
      `${s.home}/.pi/agent/settings.json`,
      JSON.stringify({ defaultProvider: "mock", defaultModel: "scripted", compaction: { keepRecentTokens: 1 } }),
    );
    const session = await s.session();
    for (const text of ["The bird is a heron.", "The tree is a walnut."]) await s.turn(session, text);
    const messageID = (await s.messages(session)).find(({ text }) => text === "The tree is a walnut.").id;
    const remembers = () => ["heron", "walnut"].filter((word) => context(model).includes(word));

    const fork = await s.ok("POST", `/api/session/${session}/fork`, { before: messageID });
    await s.turn(fork.id, "In the fork.");
    assert.deepEqual([await prompts(s, fork.id), remembers()], [["The bird is a heron.", "In the fork."], ["heron"]]);

    await s.ok("POST", `/api/session/${session}/revert/stage`, { messageID });
    await s.turn(session, "After the revert.");
    assert.ok(!(await s.messages(session)).some(({ description }) => /files were not restored/.test(description)));
    assert.deepEqual(remembers(), ["heron"]);

    const history = await s.messages(session);
    await s.stop();
    await s.start();
    assert.deepEqual(await s.messages(session), history);
    await s.turn(session, "After the restart.");
    assert.deepEqual(remembers(), ["heron"]);
    assert.deepEqual(await prompts(s, session), ["The bird is a heron.", "After the revert.", "After the restart."]);
    assert.equal((await s.ok("GET", "/api/session")).length, 2, "no session file is listed as another session");

    const { id } = await s.ok("POST", `/api/session/${session}/compact`, {});
    await idle(s, session);
    const [closing, compaction] = await s.messages(session);
    assert.deepEqual([closing.outcome, compaction.id, compaction.status], ["succeeded", id, "completed"]);
  });

  check(
    `${agent}: a session from the agent's own terminal is listed and continued`,
    { agent },
    async (s, { model }) => {
      const { code, stderr } = await s.exec(`${s.home}/bin/${agent}`, does.inTerminal("SAY From the terminal."));
      assert.equal(code, 0, stderr);
      const { id } = await listed(s, "SAY From the terminal.");
      const texts = (await s.messages(id)).flatMap((message) => message.content ?? []).map(({ text }) => text);
      assert.deepEqual(texts, ["From the terminal."]);
      await s.turn(id, "From backroom.");
      assert.match(context(model), /From the terminal\..*From backroom\./s);
      assert.deepEqual(await prompts(s, id), ["SAY From the terminal.", "From backroom."]);
    },
  );
}

check(
  "a session belongs to the agent whose model it first prompts",
  { agent: ["claude", "codex"] },
  async (s, { models }) => {
    const providers = async () => [...new Set((await s.ok("GET", "/api/model")).map(({ providerID }) => providerID))];
    await until("both agents' models", async () => (await providers()).length === 2);
    assert.deepEqual(await providers(), ["claude-code", "codex"]);
    const choose = (session, providerID, id) =>
      s.request("POST", `/api/session/${session}/model`, { model: { providerID, id } });

    const [first, second] = [await s.session(), await s.session()];
    assert.equal((await choose(second, "codex", "gpt-5.5")).status, 204);
    await s.turn(first, "For Claude Code.");
    await s.turn(second, "For Codex.");
    assert.match(context(models.claude), /For Claude Code/);
    assert.match(context(models.codex), /For Codex/);

    const refusal = await choose(second, "claude-code", "haiku");
    assert.equal(refusal.status, 400);
    assert.match(refusal.json.message, /codex.*claude|claude.*codex/is);
    await s.turn(second, "Still for Codex.");
    assert.match(context(models.codex), /Still for Codex/);
  },
);

check("a broken agent hides no other agent", { agent: ["missing/claude", "codex"] }, async (s, { models }) => {
  const offered = await until("the models", async () =>
    (await s.ok("GET", "/api/model")).find(({ id }) => id === "gpt-5.5"),
  );
  const session = await s.session();
  await s.ok("POST", `/api/session/${session}/model`, { model: { providerID: offered.providerID, id: offered.id } });
  await s.turn(session, "Anyone there?");
  assert.match(context(models.codex), /Anyone there/);
});
