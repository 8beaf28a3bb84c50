// What only Codex has, with the real program. agents.test.mjs has what all agents share.
import fs from "node:fs";
import { call, cards, context, idle, listed, marker, prompts, send, waitFor } from "./lib/conversation.mjs";
import { alive, assert, check, sleeper, until } from "./lib/harness.mjs";
import { configureCodex } from "./lib/settings.mjs";

const codex = { agent: "codex" };
const background = (cmd) => call("exec_command", { cmd, yield_time_ms: 250 });
const spawn = (message) => call("multi_agent_v1.spawn_agent", { message });
const touch = (s, file) => fs.writeFileSync(`${s.directory}/${file}`, "");
const childOf = async (s, parent, nth = 0) =>
  (await until("a child session", () => s.find("session.created", ({ parentID }) => parentID === parent)[nth]))
    .sessionID;

/** The newest thing that Codex has told its model inside this tag. */
const instruction = (model, tag) =>
  model.bodies
    .at(-1)
    .input.flatMap((item) => item.content ?? [])
    .findLast(({ text }) => text?.startsWith(`<${tag}`))?.text;

check("the output that Codex drops is recovered, or its gap is marked", codex, async (s) => {
  const session = await s.session();
  const run = async (name, script) => {
    await s.turn(session, background(`${waitFor(name)}; ${script}`));
    const { id } = await s.created(waitFor(name));
    const runs = s.find("session.execution.succeeded").length;
    touch(s, name);
    await s.ended(id);
    await until("the wake-up", () => s.find("session.execution.succeeded").length > runs);
    return s.output(id, 1 << 20);
  };
  const numbers = (last) => Array.from({ length: last }, (_, n) => `${n + 1}\n`).join("");
  const unmarked = (log) => log.replace(/^\[backroom: .*\n/gm, "");

  // How many deltas Codex makes of these lines, and whether it drops any, depends on the machine's load.
  const pause = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 0.3)";
  const lines = `for (let n = 1; n <= 12000; n++) { console.log(String(n)); ${pause} }`;
  const many = await run("many", `${process.execPath} -e '${lines}'`);
  assert.ok(unmarked(many).endsWith(numbers(12000)), "nothing is lost of an output under a MiB");

  const burst = await run("burst", "seq 400000");
  assert.ok(burst.endsWith("399999\n400000\n"));
  assert.ok(unmarked(burst) === numbers(400000) || /^\[backroom: Codex dropped \d+/m.test(burst), "a gap is marked");

  // Newer models run their commands from a script.
  await s.ok("POST", `/api/session/${session}/model`, { model: { providerID: "codex", id: "gpt-6.3-astra" } });
  const inScript = (cmd) => `await tools.exec_command(${JSON.stringify({ cmd, yield_time_ms: 250 })})`;
  const [printed, silent] = [sleeper(), sleeper()];
  await s.turn(session, call("exec", `text(${inScript(`echo banner; ${printed}`)}); ${inScript(`: ; ${silent}`)}`));
  await s.shows((await s.created(printed)).id, "banner\n");
  await s.shows((await s.created(silent)).id, "what the command printed in its first 0.1 s");
});

check(
  "a command has usage, takes the model's typing, and wakes no model that saw it end",
  codex,
  async (s, { model }) => {
    const session = await s.session();
    const script = 'read word; echo "Process exited with code 0"; echo got $word; sleep 1; exit 3';
    await s.turn(session, call("exec_command", { cmd: script, tty: true, yield_time_ms: 250 }));
    const { id } = await s.created("read word");
    await until("its usage", async () => (await s.status("GET", session)).json.work[0].memoryBytes > 0);
    const session_id = Number(/session ID (\d+)/.exec(context(model))[1]);
    const requests = model.requests.length;
    await s.turn(session, call("write_stdin", { session_id, chars: "heron\n", yield_time_ms: 30000 }));
    assert.equal((await s.ended(id)).exit, 3);
    assert.match(await s.output(id), /got heron/);
    await s.turn(session, "Anything else?");
    assert.equal(model.requests.length, requests + 3);
    assert.doesNotMatch(context(model), /system-reminder/);
  },
);

check("a note outlasts an interrupt", codex, async (s, { model }) => {
  const [session, nap] = [await s.session(), sleeper()];
  await s.turn(session, background(nap));
  await send(s, session, "SLOW");
  await s.frame("session.text.delta", ({ delta }) => delta.includes("more"));
  await s.ok("DELETE", `/api/shell/${(await s.created(nap)).id}`);
  await s.ok("POST", `/api/session/${session}/interrupt`);
  await s.frame("session.execution.interrupted");
  await s.turn(session, "What now?");
  assert.equal(model.requests.at(-1).filter((text) => text.includes(nap) && /stopped/i.test(text)).length, 1);
});

check(
  "approvals, questions, todos and modes, and a sandbox that only the person widens",
  codex,
  async (s, { model }) => {
    configureCodex(
      s,
      /approval_policy.*\nsandbox_mode.*/,
      'approval_policy = "on-request"\nsandbox_mode = "read-only"',
    );
    const session = await s.session();
    const decide = async (text, verdict) => {
      const asked = s.find("permission.asked").length;
      const turn = s.turn(session, text);
      const request = await until("a permission request", () => s.find("permission.asked")[asked]);
      const shells = s.find("shell.created").length;
      await s.ok("POST", `/api/session/${session}/permission/${request.id}/reply`, verdict);
      await turn;
      return { request, shells };
    };
    const escalated = (cmd) =>
      call("exec_command", { cmd, yield_time_ms: 250, sandbox_permissions: "require_escalated", justification: "Why" });

    const refused = await decide(escalated("touch made"), { decision: "reject", message: "Use the other folder." });
    assert.deepEqual(
      [refused.request.action, refused.request.resources],
      ["shell", ["touch made", "# Why", '# "Always" allows: touch made *']],
    );
    assert.deepEqual([fs.existsSync(`${s.directory}/made`), s.find("shell.created")], [false, []]);
    assert.match(context(model), /Use the other folder/);

    const nap = sleeper();
    assert.equal((await decide(escalated(`echo banner; ${nap}`), { decision: "once" })).shells, 0);
    const { id } = await s.created(nap);
    await s.shows(id, "banner\n");
    await s.ok("DELETE", `/api/shell/${id}`);
    assert.ok(!alive(nap));

    const patch = call("apply_patch", "*** Begin Patch\n*** Add File: new.txt\n+fresh\n*** End Patch");
    const { request } = await decide(patch, { decision: "once" });
    assert.match(request.metadata.files[0].patch, /^\+fresh$/m);
    assert.equal(fs.readFileSync(`${s.directory}/new.txt`, "utf8"), "fresh\n");

    await s.turn(session, call("update_plan", { plan: [{ step: "Write it", status: "in_progress" }] }));
    const todos = [{ content: "Write it", status: "in_progress" }];
    assert.deepEqual((await cards(s, session)).at(-1).state.input, { todos });
    assert.deepEqual((await s.status("GET", session)).json.todo[0].tasks, todos);

    const choose = (agent) => s.ok("POST", `/api/session/${session}/agent`, { agent });
    await choose("plan");
    const options = ["Red", "Blue"].map((label) => ({ label, description: label }));
    const questions = [{ id: "colour", header: "Colour", question: "Which?", options }];
    const asking = s.turn(session, call("request_user_input", { questions }));
    const { form } = await s.frame("form.created");
    await s.ok("POST", `/api/session/${session}/form/${form.id}/reply`, { answer: { colour: "Blue" } });
    await asking;
    assert.match(model.requests.at(-1).at(-1), /"colour".*"Blue"/);
    assert.match(instruction(model, "collaboration_mode"), /Plan Mode/);

    const sandbox = () => /`sandbox_mode` is `(.*?)`/.exec(instruction(model, "permissions"))[1];
    assert.equal(sandbox(), "read-only");
    await choose("full-access");
    await s.turn(session, "Wide.");
    assert.equal(sandbox(), "danger-full-access");
    await s.stop();
    await s.start();
    await choose("build");
    await s.turn(session, "Narrow.");
    assert.equal(sandbox(), "read-only");
  },
);

check("a subagent is a child session with its own work, and both can be stopped", codex, async (s, { model }) => {
  const [session, first, second] = [await s.session(), sleeper(), sleeper()];
  await s.turn(session, spawn(background(`echo from child; ${first}`)));
  const child = await childOf(s, session);
  const { id, metadata } = await s.created(first);
  assert.equal(metadata.sessionID, child);
  await marker(s, id);
  await s.shows(id, "from child\n");
  await s.frame("session.execution.succeeded", ({ sessionID }) => sessionID === child);
  const [card] = await cards(s, session);
  assert.deepEqual([card.name, card.state.metadata.sessionID], ["subagent", child]);
  assert.deepEqual(
    (await cards(s, child)).map(({ name }) => name),
    ["shell"],
  );
  await s.ok("DELETE", `/api/shell/${id}`);
  assert.ok(!alive(first));

  await s.turn(session, spawn(call("exec_command", { cmd: second, yield_time_ms: 30000 })));
  const busy = await childOf(s, session, 1);
  await s.created(second);
  const cancellation = { openchamberSubagentCancellation: { sessionID: busy } };
  await s.ok("POST", `/api/session/${session}/synthetic`, { text: "Stopped.", resume: false, metadata: cancellation });
  await s.ok("POST", `/api/session/${busy}/interrupt`);
  assert.ok(!alive(second));
  await s.frame("session.execution.interrupted", ({ sessionID }) => sessionID === busy);
  await s.turn(session, "What now?");
  assert.equal(model.requests.at(-1).filter((text) => /stopped.*subagent/is.test(text)).length, 1);

  // Newer models have other tools for subagents.
  const newer = await s.session();
  await s.ok("POST", `/api/session/${newer}/model`, { model: { providerID: "codex", id: "gpt-6.3-astra" } });
  await s.turn(newer, call("collaboration.spawn_agent", { task_name: "look", message: "Look.", fork_turns: "none" }));
  const looker = await childOf(s, newer);
  await s.frame("session.execution.succeeded", ({ sessionID }) => sessionID === looker);
  assert.match((await s.ok("GET", `/api/session/${looker}`)).title, /look/);
  await s.stop();
  await s.start();
  const own = (await s.ok("GET", "/api/session")).filter(({ parentID }) => !parentID);
  assert.equal(own.length, 2, "a subagent's file is not listed as a session of its own");
});

check(
  "skills, effort, generated text, a name, and a session that goes on in Codex's terminal",
  codex,
  async (s, { model }) => {
    const skill = `${s.home}/.codex/skills/tidy`;
    fs.mkdirSync(skill, { recursive: true });
    fs.writeFileSync(`${skill}/SKILL.md`, "---\nname: tidy\ndescription: Tidies up\n---\nSweep twice.");
    await s.ok("DELETE", "/api/debug/location");
    await until("the skill", async () => (await s.ok("GET", "/api/skill")).some(({ id }) => id === "tidy"));
    const session = await s.session();
    const high = { providerID: "codex", id: "gpt-5.5", variant: "high" };
    await s.ok("POST", `/api/session/${session}/model`, { model: high });
    await s.turn(session, "The bird is a heron.", { skills: [{ id: "tidy" }] });
    assert.deepEqual([model.bodies.at(-1).reasoning.effort, /Sweep twice/.test(context(model))], ["high", true]);

    const { text } = await s.ok("POST", "/api/experimental/generate/text", { prompt: "SAY A title." });
    assert.equal(text, "A title.");
    assert.ok(model.bodies.at(-1).tools.every(({ name }) => name !== "exec_command"));

    await s.ok("PATCH", `/api/session/${session}`, { title: "Birds" });
    const names = `${s.home}/.codex/session_index.jsonl`;
    await until(
      "Codex to have the name",
      () => fs.existsSync(names) && fs.readFileSync(names, "utf8").includes("Birds"),
    );
    await s.stop();
    const words = ["exec", "--skip-git-repo-check", "resume", "--last", call("exec_command", { cmd: "echo there" })];
    assert.equal((await s.exec(`${s.home}/bin/codex`, words)).code, 0);
    await s.start();
    assert.equal((await listed(s, "Birds")).id, session);
    assert.deepEqual(await prompts(s, session), ["The bird is a heron.", words.at(-1)]);
    assert.equal((await cards(s, session))[0].state.content[0].text, "there\n");

    await s.stop();
    fs.rmSync(`${s.home}/.codex/sessions`, { recursive: true });
    await s.start();
    await s.turn(session, "Which bird?");
    assert.ok((await s.messages(session)).some(({ type, text }) => type === "synthetic" && /is gone/.test(text)));
  },
);

check("a Codex that is not logged in, or too old, gets an error that says what to do", codex, async (s) => {
  const failure = async () => {
    const session = await s.session();
    const { status, json } = await s.request("POST", `/api/session/${session}/prompt`, { text: "Hello." });
    if (status >= 400) return json.message;
    await idle(s, session);
    return (await s.frame("session.execution.failed", ({ sessionID }) => sessionID === session)).error.message;
  };
  const doctor = async () => (await s.cli("doctor", "--agent", `${s.home}/bin/codex`)).stdout;
  assert.match(await doctor(), /Codex \d+\.\d+\.\d+ starts; models: \d+/);

  configureCodex(s, 'env_key = "MOCK_KEY"', "requires_openai_auth = true");
  assert.match(await failure(), /not logged in\. Run `codex login`/);
  assert.match(await doctor(), /not logged in.*codex login/s);

  const answer = JSON.stringify({ id: 1, result: { userAgent: "backroom/0.98.0 (Linux)" } });
  fs.writeFileSync(`${s.home}/bin/codex`, `#!/bin/sh\nread request\necho '${answer}'\ncat >/dev/null\n`);
  assert.match(await failure(), /Codex 0\.98\.0.*npm install -g @openai\/codex/);
});

check("an MCP tool is approved and gets a card, and a crash of Codex ends its work", codex, async (s, { model }) => {
  const server = `${import.meta.dirname}/lib/mcp-server.mjs`;
  configureCodex(s, 'approval_policy = "never"', 'approval_policy = "on-request"');
  configureCodex(s, "danger-full-access", "workspace-write");
  configureCodex(
    s,
    /$/,
    `[mcp_servers.birds]\ncommand = "${process.execPath}"\nargs = ["${server}"]\nrequired = true\n`,
  );
  const session = await s.session();
  const turn = s.turn(session, call("mcp__birds.shout", { word: "heron" }));
  const request = await s.frame("permission.asked");
  assert.deepEqual(request.resources, ["birds_shout", 'word: "heron"']);
  await s.ok("POST", `/api/session/${session}/permission/${request.id}/reply`, { decision: "once" });
  await turn;
  const [{ name, state }] = await cards(s, session);
  assert.deepEqual([name, state.input, state.content[0].text], ["birds_shout", { word: "heron" }, "HERON"]);

  await s.ok("POST", "/api/experimental/generate/text", { prompt: "A title, please." });
  assert.doesNotMatch(JSON.stringify(model.bodies.at(-1)), /mcp__birds/);

  const nap = sleeper();
  await s.ok("POST", `/api/session/${session}/agent`, { agent: "full-access" });
  await s.turn(session, background(`setsid ${nap} & wait`));
  const { id } = await s.created(nap);
  const pid = await until("its pid", async () => (await s.info(id)).pid);
  process.kill(Number(/^PPid:\s+(\d+)/m.exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))[1]), "SIGKILL");
  await s.ended(id);
  assert.deepEqual([(await s.info(id)).metadata.backroom.cause, alive(nap)], ["agent-exit", false]);
  await s.turn(session, "Again.");
  assert.match(context(model), /HERON/);
});
