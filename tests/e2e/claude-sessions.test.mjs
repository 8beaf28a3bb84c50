// Claude Code's modes, dialogs, commands and branches, against the real program.
import fs from "node:fs";
import { call, cards, context, idle, marker, prompts, send, waitFor } from "./lib/conversation.mjs";
import { alive, assert, check, sleeper, until } from "./lib/harness.mjs";

const claude = { agent: "claude" };

function write(file, text, mode) {
  fs.mkdirSync(file.replace(/\/[^/]+$/, ""), { recursive: true });
  fs.writeFileSync(file, text, { mode });
}

/** Runs a turn in which Claude Code asks for one permission, and returns that request. */
async function turnWithPermission(s, session, text, reply) {
  const earlier = s.find("permission.asked").length;
  const turn = s.turn(session, text);
  const request = await until("a permission request", () => s.find("permission.asked")[earlier]);
  await s.ok("POST", `/api/session/${request.sessionID}/permission/${request.id}/reply`, reply);
  await turn;
  return request;
}

const writeFile = (s, name) => call("Write", { file_path: `${s.directory}/${name}`, content: "new\n" });
const exists = (s, name) => fs.existsSync(`${s.directory}/${name}`);
const modeOf = async (s, session) => (await s.ok("GET", `/api/session/${session}`)).agent;
const remembered = (model) => [...new Set(context(model).match(/heron|walnut|pebble|violet/g))];
const messageWith = async (s, session, text) => (await s.messages(session)).find((message) => message.text === text).id;

check("a rejection has its reason, and always for an edit allows only that file", claude, async (s, { model }) => {
  const session = await s.session();
  const request = await turnWithPermission(s, session, writeFile(s, "one"), {
    decision: "reject",
    message: "Not there",
  });
  assert.deepEqual([request.action, request.resources, exists(s, "one")], ["edit", [`${s.directory}/one`], false]);
  assert.match(context(model), /Not there/);

  await turnWithPermission(s, session, writeFile(s, "t[w]o*"), { decision: "always" });
  await s.turn(session, writeFile(s, "t[w]o*"));
  await turnWithPermission(s, session, writeFile(s, "two"), { decision: "reject" });
  await s.ok("POST", `/api/session/${session}/agent`, { agent: "acceptEdits" });
  await s.turn(session, writeFile(s, "three"));
  assert.deepEqual(
    ["t[w]o*", "two", "three"].map((name) => exists(s, name)),
    [true, false, true],
  );

  await s.ok("POST", `/api/session/${session}/agent`, { agent: "build" });
  await turnWithPermission(s, session, writeFile(s, "four"), { decision: "reject" });
  assert.ok(!exists(s, "four"));
});

check("plan mode is left only with the person's approval", claude, async (s, { model }) => {
  await until("the modes", async () => (await s.ok("GET", "/api/agent")).some(({ id }) => id === "plan"));
  const session = await s.session();
  await s.ok("POST", `/api/session/${session}/agent`, { agent: "plan" });
  await turnWithPermission(s, session, call("ExitPlanMode", {}), { decision: "reject" });
  assert.match(context(model), /plan mode/i);
  assert.equal(await modeOf(s, session), "plan");
  await turnWithPermission(s, session, call("ExitPlanMode", {}), { decision: "once" });
  assert.equal(await modeOf(s, session), "build");
});

check("a question is a form, and an interrupt withdraws it", claude, async (s, { model }) => {
  const options = ["Red", "Blue"].map((label) => ({ label, description: label }));
  const ask = call("AskUserQuestion", {
    questions: [{ question: "Which?", header: "Colour", multiSelect: false, options }],
  });
  const session = await s.session();
  const turn = s.turn(session, ask);
  const { form } = await s.frame("form.created");
  await s.ok("POST", `/api/session/${session}/form/${form.id}/reply`, { answer: { q0: "Blue" } });
  await turn;
  assert.match(context(model), /"Which\?"="Blue"/);

  await send(s, session, ask);
  await until("the second form", () => s.find("form.created")[1]);
  await s.ok("POST", `/api/session/${session}/interrupt`);
  await s.frame("form.cancelled");
  await s.frame("session.execution.interrupted");
});

check("a subagent's permission is asked, and a subagent's subagent is its child", claude, async (s) => {
  const delegate = (description, prompt) => call("Agent", { description, prompt, run_in_background: false });
  const session = await s.session();
  await turnWithPermission(s, session, delegate("Outer", delegate("Inner", writeFile(s, "deep"))), {
    decision: "once",
  });
  const [outer, inner] = s.find("session.created", ({ parentID }) => parentID);
  assert.deepEqual([outer.parentID, inner.parentID, exists(s, "deep")], [session, outer.sessionID, true]);
  const [card] = await cards(s, inner.sessionID);
  assert.deepEqual([card.name, card.state.metadata.files[0].additions], ["write", 1]);
});

check("a background subagent's request outlasts the parent's turn", claude, async (s) => {
  const session = await s.session();
  const prompt = writeFile(s, "late");
  const wait = call("Bash", { command: waitFor("go") });
  const turn = s.turn(session, `${call("Agent", { description: "Helper", prompt })}\n${wait}`);
  const request = await s.frame("permission.asked");
  write(`${s.directory}/go`, "");
  await turn;
  await s.ok("POST", `/api/session/${request.sessionID}/permission/${request.id}/reply`, { decision: "once" });
  await until("the file", () => exists(s, "late"));
});

check("a command that outlasts its timeout goes on in the background", claude, async (s) => {
  const session = await s.session();
  for (const timeout of [1000, 4000]) {
    await s.turn(session, call("Bash", { command: `echo ${timeout}; ${waitFor("go")}; exit 5`, timeout }));
    await marker(s, (await s.created(`echo ${timeout}`)).id);
  }
  write(`${s.directory}/go`, "");
  for (const { info } of s.find("shell.created")) assert.equal((await s.ended(info.id)).exit, 5);
});

check("commands, skills, effort, cost and generated text", claude, async (s, { model }) => {
  await s.stop();
  write(`${s.directory}/.claude/commands/greet.md`, "SAY Hello $ARGUMENTS");
  write(`${s.home}/.claude/skills/tidy/SKILL.md`, "---\nname: tidy\ndescription: Tidies\n---\nRemove the clutter.");
  write(`${s.home}/.claude/settings.json`, JSON.stringify({ model: "sonnet" }));
  await s.start();
  await until("the command", async () => (await s.ok("GET", "/api/command")).some(({ name }) => name === "greet"));
  assert.match((await s.ok("GET", "/api/skill")).find(({ id }) => id === "tidy").content, /clutter/);
  assert.equal((await s.ok("GET", "/api/model"))[0].id, "sonnet");

  const session = await s.session();
  await s.ok("POST", `/api/session/${session}/model`, {
    model: { providerID: "claude-code", id: "opus", variant: "max" },
  });
  await s.ok("POST", `/api/session/${session}/command`, { name: "greet", text: "heron" });
  await s.frame("session.text.ended", ({ text }) => text === "Hello heron");
  await idle(s, session);
  assert.deepEqual([/opus/.test(model.bodies.at(-1).model), model.bodies.at(-1).output_config.effort], [true, "max"]);
  assert.ok((await s.ok("GET", `/api/session/${session}`)).cost > 0);
  await s.turn(session, "/usage");
  assert.ok((await s.messages(session)).some(({ content }) => /Estimated cost/.test(content?.[0]?.text)));

  assert.equal((await s.ok("POST", "/api/experimental/generate/text", { prompt: "/ Which bird?" })).text, "Done.");
  assert.match(JSON.stringify(model.bodies.at(-1).messages), /Which bird/);
  assert.equal(fs.globSync(`${s.home}/.claude/projects/*/*.jsonl`).length, 1);
});

check("a revert reaches back past other turns and a restart", claude, async (s, { model }) => {
  const session = await s.session();
  for (const text of ["heron", "walnut", "pebble"]) await s.turn(session, text);
  await s.stop();
  await s.start();
  await s.turn(session, call("Bash", { command: waitFor("go"), run_in_background: true }));
  write(`${s.directory}/go`, "");
  await until("the turn that Claude Code starts", () => /task-notification/.test(context(model)));
  await idle(s, session);
  await s.turn(session, "/usage");
  await s.ok("POST", `/api/session/${session}/synthetic`, { text: "A note.", resume: false });

  await s.ok("POST", `/api/session/${session}/revert/stage`, { messageID: await messageWith(s, session, "walnut") });
  await s.turn(session, "violet");
  assert.deepEqual(remembered(model), ["heron", "violet"]);
  await s.ok("POST", `/api/session/${session}/revert/stage`, { messageID: await messageWith(s, session, "heron") });
  await s.turn(session, "pebble");
  assert.deepEqual([remembered(model), await prompts(s, session)], [["pebble"], ["pebble"]]);
});

check("a fork can end before a turn that Claude Code started, and a session can move", claude, async (s, { model }) => {
  const session = await s.session();
  await s.turn(session, `heron\n${call("Bash", { command: waitFor("go"), run_in_background: true })}`);
  write(`${s.directory}/go`, "");
  await until("the second turn", () => s.find("session.execution.succeeded")[1]);
  // This is the command's completion, unless the scripted model has answered even sooner.
  const history = (await s.messages(session)).toReversed();
  const afterFirstTurn = history[history.findIndex(({ type }) => type === "idle") + 1];
  const fork = await s.ok("POST", `/api/session/${session}/fork`, { before: afterFirstTurn.id });
  await s.turn(fork.id, "walnut");
  assert.deepEqual(remembered(model), ["heron", "walnut"]);
  assert.doesNotMatch(context(model), /exit code 0/);

  await s.ok("POST", `/api/session/${fork.id}/move`, { directory: `${s.home}/other` });
  await s.turn(fork.id, call("Bash", { command: "cat b.txt" }));
  assert.deepEqual(remembered(model), ["heron", "walnut"]);
  assert.match(model.requests.at(-1).at(-1), /beta/);
});

check("a retry is shown, and a compaction that cannot be made says why", claude, async (s) => {
  const session = await s.session();
  await s.ok("POST", `/api/session/${session}/compact`, {});
  assert.match((await s.frame("session.compaction.failed")).error.message, /messages to compact/);
  await idle(s, session);
  await send(s, session, "BUSY");
  assert.match((await s.frame("session.retry.scheduled")).error.message, /503/);
  await s.ok("POST", `/api/session/${session}/interrupt`);
  await s.frame("session.execution.interrupted");
});

check("when Claude Code is killed, its work ends and the next prompt resumes", claude, async (s, { model }) => {
  const nap = sleeper();
  const session = await s.session();
  await s.turn(session, `heron\n${call("Bash", { command: `echo $PPID; ${nap}`, run_in_background: true })}`);
  const { id } = await s.created(nap);
  await s.shows(id, "\n");
  process.kill(Number(await s.output(id)), "SIGKILL");
  await s.ended(id);
  assert.deepEqual([(await s.info(id)).metadata.backroom.cause, alive(nap)], ["agent-exit", false]);
  await s.turn(session, "walnut");
  assert.deepEqual(remembered(model), ["heron", "walnut"]);
});

check("a Claude Code that lacks one of our options is called too old", claude, async (s) => {
  write(`${s.home}/bin/claude`, "#!/bin/sh\necho \"error: unknown option '--thinking-display'\" >&2\nexit 1\n", 0o755);
  const { stdout } = await s.cli("doctor", ...s.args);
  assert.match(stdout, /too old. Update Claude Code with `claude update`/);
});
