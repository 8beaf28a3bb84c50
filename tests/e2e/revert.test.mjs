// Undo with the real agents: their files, their context, their work and their subagents.
import fs from "node:fs";
import { call, context, idle, prompts, send, waitFor } from "./lib/conversation.mjs";
import { alive, assert, check, sleeper, until } from "./lib/harness.mjs";
import { commitAll } from "./lib/repository.mjs";

const AGENTS = {
  pi: {
    foreground: (command) => call("bash", { command }),
    background: (command) => call("bash", { command, background: true }),
  },
  senpi: {
    foreground: (command) => call("bash", { command }),
    background: (command) => call("bash", { command, run_in_background: true }),
    todo: (text) => call("todo", { op: "init", list: [{ phase: "Build", items: [text] }] }),
  },
  claude: {
    foreground: (command) => call("Bash", { command }),
    background: (command) => call("Bash", { command, run_in_background: true }),
    todo: (subject) => call("TaskCreate", { subject, description: "-" }),
    delegate: (prompt) => call("Agent", { description: "Helper", prompt, run_in_background: true }),
  },
  codex: {
    foreground: (cmd) => call("exec_command", { cmd, yield_time_ms: 30000 }),
    background: (cmd) => call("exec_command", { cmd, yield_time_ms: 250 }),
    todo: (step) => call("update_plan", { plan: [{ step, status: "pending" }] }),
    delegate: (message) => call("multi_agent_v1.spawn_agent", { message }),
  },
};

const promptWith = async (s, session, word) =>
  (await s.messages(session)).find(({ type, text }) => type === "user" && text.includes(word)).id;
const tryToStage = async (s, session, word, more) =>
  s.request("POST", `/api/session/${session}/revert/stage`, { messageID: await promptWith(s, session, word), ...more });
async function stage(s, session, word, more) {
  const { status, json } = await tryToStage(s, session, word, more);
  assert.equal(status, 200, json.message);
  return json.data;
}
const read = (s, name) => fs.existsSync(`${s.directory}/${name}`) && fs.readFileSync(`${s.directory}/${name}`, "utf8");
const touch = (s, name) => fs.writeFileSync(`${s.directory}/${name}`, "");
const remembered = (model) => ["heron", "walnut", "pebble", "violet"].filter((word) => context(model).includes(word));
const workStatus = async (s, session) => (await s.status("GET", session)).json;
const runsEnded = (s, session) =>
  s.frames.filter(({ type, data }) => data.sessionID === session && /execution\.(?!started)/.test(type)).length;

for (const [agent, does] of Object.entries(AGENTS)) {
  check(`${agent}: a revert restores files, and holds through a crash`, { agent }, async (s, { model }) => {
    commitAll(s.directory, s.env);
    const session = await s.session();
    await s.turn(session, "heron");
    await s.turn(session, `walnut\n${does.foreground("echo omega > a.txt; echo made > new.txt")}`);
    touch(s, "mine.txt");
    const files = () => ["a.txt", "new.txt", "mine.txt"].map((name) => read(s, name));
    const staged = await stage(s, session, "walnut");
    assert.deepEqual(files(), ["alpha\n", false, ""]);
    assert.deepEqual(
      staged.files.map(({ file, status, additions }) => [file, status, additions]),
      [
        ["a.txt", "modified", 1],
        ["new.txt", "deleted", 0],
      ],
    );
    await s.stop("SIGKILL");
    await s.start();
    await s.ok("DELETE", `/api/session/${session}/revert`);
    assert.deepEqual(files(), ["omega\n", "made\n", ""]);

    await stage(s, session, "walnut");
    await s.ok("POST", `/api/session/${session}/revert/commit`);
    await s.stop("SIGKILL");
    await s.start();
    await s.turn(session, "pebble");
    assert.deepEqual([remembered(model), await prompts(s, session)], Array(2).fill(["heron", "pebble"]));
    assert.deepEqual([files(), (await s.ok("GET", "/api/session")).length], [["alpha\n", false, ""], 1]);
  });

  check(`${agent}: an undone turn does not go on, and earlier work does`, { agent }, async (s, { model }) => {
    const [session, server, undone] = [await s.session(), sleeper(), sleeper()];
    await s.turn(session, `heron\n${does.background(server)}`);
    await s.turn(session, does.background(waitFor("built")));
    if (does.todo) await s.turn(session, does.todo("Kept"));
    await s.turn(session, `walnut\n${does.background(undone)}`);
    if (does.todo) await s.turn(session, does.todo("Undone"));
    const [serverId, buildId] = [(await s.created(server)).id, (await s.created("built")).id];
    await until("the command", () => alive(undone));

    await stage(s, session, "walnut", { files: false });
    assert.deepEqual([alive(server), alive(undone)], [true, false]);
    touch(s, "built");
    await s.ended(buildId);
    await s.turn(session, "pebble");
    await idle(s, session);
    assert.deepEqual([remembered(model), alive(server)], [["heron", "pebble"], true]);
    assert.match(context(model), /exited with code 0[^\n]*not started again/);
    const completions = (await s.messages(session)).filter(({ metadata }) => metadata?.source === "shell");
    assert.deepEqual(
      completions.map(({ metadata }) => metadata.shellID),
      [buildId],
    );
    const todos = (await workStatus(s, session)).todo.flatMap(({ tasks }) => tasks.map(({ content }) => content));
    assert.deepEqual(todos, does.todo ? ["Kept"] : []);

    await s.ok("DELETE", `/api/shell/${serverId}`);
    assert.ok(!alive(server));
  });

  if (does.delegate)
    check(`${agent}: an undone turn's subagent goes with it, and so do its edits`, { agent }, async (s, { model }) => {
      commitAll(s.directory, s.env);
      const [session, nap] = [await s.session(), sleeper()];
      await s.turn(session, "heron");
      const work = does.foreground(`${waitFor("../go")}; echo omega > a.txt; ${nap}`);
      await s.turn(session, `walnut\n${does.delegate(work)}`);
      touch(s, "../go");
      await until("the subagent's command", () => alive(nap));
      await stage(s, session, "walnut");
      assert.deepEqual([read(s, "a.txt"), alive(nap)], ["alpha\n", false]);
      await s.turn(session, "pebble");
      assert.deepEqual(remembered(model), ["heron", "pebble"]);
      assert.deepEqual([(await workStatus(s, session)).subagents, (await s.ok("GET", "/api/session")).length], [[], 1]);
    });
}

for (const agent of ["pi", "claude", "codex"]) {
  const does = AGENTS[agent];
  check(`${agent}: a revert at a steered prompt holds, or is refused at once`, { agent }, async (s, { model }) => {
    commitAll(s.directory, s.env);
    const [session, server] = [await s.session(), sleeper()];
    await s.turn(session, does.background(server));
    await send(s, session, `heron\n${does.foreground(`echo before > first.txt; ${waitFor("../go")}`)}`);
    await until("the command", () => read(s, "first.txt"));
    const { id } = await send(s, session, `walnut\n${does.foreground(`${waitFor("../on")}; echo after > second.txt`)}`);
    const amend = () => s.request("PATCH", `/api/session/${session}/inbox/${id}`, { delivery: "steer" });
    await until("the agent to have it", async () => (await amend()).status >= 400);
    touch(s, "../go");
    await s.frame("session.tool.called", ({ input }) => input.command?.includes("second.txt"));
    await s.ok("GET", `/api/session/${session}/diff`);
    touch(s, "../on");
    await until("the run to end", () => runsEnded(s, session) === 2);

    if (agent === "codex")
      return assert.match((await tryToStage(s, session, "walnut")).json.message, /first prompt of a turn/);
    if (agent === "claude") {
      assert.match((await tryToStage(s, session, "walnut")).json.message, /would end work that earlier turns started/);
      await s.ok("DELETE", `/api/shell/${(await s.created(server)).id}`);
    }
    await stage(s, session, "walnut");
    assert.deepEqual([read(s, "first.txt"), read(s, "second.txt")], ["before\n", false]);
    await s.turn(session, "pebble");
    assert.deepEqual(remembered(model), ["heron", "pebble"]);
  });

  check(`${agent}: a prompt that is taken back leaves no row and no title`, { agent }, async (s, { model }) => {
    const { id: session } = await s.ok("POST", "/api/session", { location: { directory: s.directory } });
    await send(s, session, "walnut\nSLOW");
    await s.frame("session.text.delta");
    await s.ok("POST", `/api/session/${session}/interrupt`);
    await stage(s, session, "walnut", { files: false });
    await s.ok("POST", `/api/session/${session}/revert/commit`);
    assert.deepEqual([await s.messages(session), (await s.ok("GET", `/api/session/${session}`)).title], [[], ""]);
    await s.turn(session, "pebble");
    assert.deepEqual([remembered(model), (await s.ok("GET", `/api/session/${session}`)).title], [["pebble"], "pebble"]);
  });
}
