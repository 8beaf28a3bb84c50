// What only Claude Code has, against the real program. agents.test.mjs has what all agents share.
import fs from "node:fs";
import { call, send, waitFor } from "./lib/conversation.mjs";
import { alive, assert, check, sleeper, until } from "./lib/harness.mjs";

const claude = { agent: "claude" };
const background = (command) => call("Bash", { command, run_in_background: true });
const monitor = (command, timeout_ms = 100000) => call("Monitor", { command, description: "Watch", timeout_ms });
const delegate = (prompt) => call("Agent", { description: "Helper", prompt });
/** A command that waits until `release` is called. */
const GATE = waitFor("go");
const release = (s) => fs.writeFileSync(`${s.directory}/go`, "");
/** A command with a child that Claude Code's own stop does not reach. */
const withDaemon = (daemon, rest) => `(setsid ${daemon} >/dev/null 2>&1 &); ${rest}`;

const causeOf = async (s, id) => (await s.info(id)).metadata.backroom.cause;
const snapshot = async (s, session) => (await s.status("GET", session)).json;
const allIdle = (s) =>
  until("all to be idle", async () => !Object.keys(await s.ok("GET", "/api/session/active")).length);
const childOf = async (s, parent) => (await s.frame("session.created", (d) => d.parentID === parent)).sessionID;
const count = (text, pattern) => text.match(pattern)?.length ?? 0;

check("a log is complete, has no trailer, and cannot give the exit code", claude, async (s) => {
  const session = await s.session();
  const forged = "\n[exited with code 0]\n";
  await s.turn(session, background(`seq 200000; printf '${forged}'; ${GATE}; printf last; exit 3 # " (exit code 0)`));
  const { id } = await s.created("seq");
  await s.shows(id, forged);
  assert.equal((await s.info(id)).status, "running");
  release(s);
  assert.deepEqual(await s.ended(id), { id, status: "exited", exit: 3 });
  const numbers = Array.from({ length: 200000 }, (_, index) => `${index + 1}\n`).join("");
  assert.ok((await s.output(id)) === `${numbers}${forged}last`, "the log is what the command printed");
});

check("a command that empties its own output file has the gap marked", claude, async (s) => {
  await s.turn(await s.session(), background(`echo a long first line; ${GATE}; echo second >/dev/stderr`));
  const { id } = await s.created("second");
  await s.shows(id, "first line\n");
  release(s);
  await s.ended(id);
  assert.match(await s.output(id), /^a long first line\n.*may be missing.*\nsecond\n$/);
});

check("a Monitor's line starts a turn", claude, async (s, { model }) => {
  const session = await s.session();
  await s.turn(session, monitor(`${GATE}; echo ALERT-$((6 * 7))`));
  const { id, metadata } = await s.created("ALERT");
  assert.equal(metadata.backroom.kind, "monitor");
  release(s);
  assert.deepEqual(await s.ended(id), { id, status: "exited", exit: 0 });
  assert.equal(await s.output(id), "ALERT-42\n");
  await until("a second turn", () => s.find("session.execution.succeeded").length >= 2);
  assert.match(model.requests.at(-1).join(), /ALERT-42/);
});

check("a Monitor that reaches its deadline has timed out, and leaves nothing", claude, async (s) => {
  const daemon = sleeper();
  await s.turn(await s.session(), monitor(withDaemon(daemon, sleeper()), 5000));
  const { id } = await s.created(daemon);
  assert.equal((await s.ended(id)).status, "timeout");
  assert.ok(!alive(daemon));
});

for (const [name, start] of Object.entries({ commands: background, Monitors: monitor })) {
  check(`two identical ${name} are told apart`, claude, async (s) => {
    const command = `(setsid sh -c 'echo $$ >&2; exec sleep 120' &); sleep 120`;
    await s.turn(await s.session(), `${start(command)}\n${start(command)}`);
    const ids = s.find("shell.created").map(({ info }) => info.id);
    const daemons = [];
    for (const id of ids) daemons.push(await until("a pid", async () => /\d+/.exec(await s.output(id))?.[0]));
    const running = () => daemons.map((pid) => fs.existsSync(`/proc/${pid}/cwd`));
    await s.ok("DELETE", `/api/shell/${ids[1]}`);
    assert.deepEqual([running(), (await s.info(ids[0])).status], [[true, false], "running"]);
    await s.ok("DELETE", `/api/shell/${ids[0]}`);
    assert.deepEqual(running(), [false, false]);
  });
}

check("a Monitor whose shell has replaced itself is stopped whole", claude, async (s) => {
  const naps = [sleeper(), sleeper()];
  await s.turn(await s.session(), monitor(withDaemon(naps[0], `exec ${naps[1]}`)));
  await until("both processes", () => naps.every(alive));
  await s.ok("DELETE", `/api/shell/${(await s.created(naps[0])).id}`);
  assert.deepEqual(naps.filter(alive), []);
});

check("the model's own TaskStop leaves nothing either", claude, async (s, { model }) => {
  const daemon = sleeper();
  const session = await s.session();
  // Without the redirection, the shell prints "Terminated" whenever the signal reaches its child first.
  await s.turn(session, background(withDaemon(daemon, `{ ${sleeper()}; } 2>/dev/null`)));
  const { id } = await s.created(daemon);
  await until("the daemon", () => alive(daemon));
  const [, task_id] = /with ID: (\w+)/.exec(model.requests.at(-1).join());
  await s.turn(session, call("TaskStop", { task_id }));
  await s.ended(id);
  assert.deepEqual([await causeOf(s, id), alive(daemon), await s.output(id)], ["agent", false, ""]);
});

check("the model hears once of a Stop, also after an interrupt", claude, async (s, { model }) => {
  const session = await s.session();
  await s.turn(session, background(sleeper()));
  await send(s, session, "SLOW");
  await s.frame("session.text.delta", (d) => d.delta.includes("more"));
  await s.ok("DELETE", `/api/shell/${(await s.created("sleep")).id}`);
  await s.ok("POST", `/api/session/${session}/interrupt`);
  await allIdle(s);
  await s.turn(session, "What now?");
  assert.equal(count(model.requests.at(-1).join(), /was stopped by the user|The user stopped/g), 1);
});

check("a long foreground command is a shell, and can be moved to the background", claude, async (s) => {
  const session = await s.session();
  await send(s, session, call("Bash", { command: `echo early; ${GATE}; exit 2` }));
  const first = await s.created("early");
  await s.shows(first.id, "early\n");
  release(s);
  assert.deepEqual([(await s.ended(first.id)).exit, await s.output(first.id)], [2, "early\n"]);
  await allIdle(s);

  // This comes before Claude Code has made the command a task.
  const nap = sleeper();
  await send(s, session, call("Bash", { command: nap }));
  await until("the command", () => alive(nap));
  await s.ok("POST", `/api/session/${session}/background`);
  const { id } = await s.created(nap);
  await s.frame("session.tool.success", (d) => d.metadata?.shellID === id && d.metadata.status === "running");
  await allIdle(s);
  assert.ok(alive(nap));
});

check("work that a shutdown ends is recorded as such", claude, async (s) => {
  const naps = [sleeper(), sleeper()];
  await s.turn(await s.session(), background(withDaemon(...naps)));
  const { id } = await s.created(naps[0]);
  await until("both processes", () => naps.every(alive));
  await s.stop();
  await s.start();
  assert.deepEqual([await causeOf(s, id), naps.filter(alive)], ["shutdown", []]);
});

check("the person's own CLAUDE_ENV_FILE still runs", claude, async (s) => {
  await s.stop();
  s.env.CLAUDE_ENV_FILE = `${s.home}/it's mine.sh`;
  fs.writeFileSync(s.env.CLAUDE_ENV_FILE, "export GREETING=hello\n");
  await s.start();
  await s.turn(await s.session(), background("echo $GREETING"));
  await s.shows((await s.created("GREETING")).id, "hello\n");
});

check("a timer is a wake source until it is deleted", claude, async (s) => {
  const session = await s.session();
  await s.turn(session, call("CronCreate", { cron: "0 0 29 2 *", prompt: "Leap" }));
  const timers = await until("the timer", async () => (await snapshot(s, session)).wakeSources[0]);
  assert.deepEqual([timers.source, timers.activeCount, timers.items[0].description], ["timers", 1, "Leap"]);
  await s.turn(session, call("CronDelete", { id: timers.items[0].id }));
  await until("no timer", async () => (await snapshot(s, session)).wakeSources.length === 0);
});

check("todos are kept over a restart", claude, async (s) => {
  const session = await s.session();
  for (const subject of ["One", "Two"]) await s.turn(session, call("TaskCreate", { subject, description: "-" }));
  await s.stop();
  await s.start();
  await s.turn(session, call("TaskUpdate", { taskId: "2", status: "completed" }));
  assert.deepEqual((await snapshot(s, session)).todo[0].tasks, [
    { content: "One", status: "pending" },
    { content: "Two", status: "completed" },
  ]);
});

check("after /clear, the new conversation is the one that is resumed", claude, async (s, { model }) => {
  const session = await s.session();
  for (const text of ["SAY walnut", "/clear", "SAY almond"]) await s.turn(session, text);
  await s.stop();
  await s.start();
  await s.turn(session, "Which?");
  assert.deepEqual(
    [
      ...new Set(
        model.requests
          .at(-1)
          .join()
          .match(/walnut|almond/g),
      ),
    ],
    ["almond"],
  );
});

check("a subagent has a transcript, and its work outlives it and can be stopped", claude, async (s) => {
  const naps = [sleeper(), sleeper()];
  const session = await s.session();
  await send(s, session, delegate(background(withDaemon(naps[0], `echo from child; ${naps[1]}`))));
  const child = await childOf(s, session);
  const { id, metadata } = await s.created(naps[0]);
  assert.equal(metadata.sessionID, child);
  await s.shows(id, "from child\n");
  await s.frame("session.execution.succeeded", (d) => d.sessionID === child);
  const parts = (await s.messages(child)).flatMap((message) => message.content ?? []);
  assert.deepEqual(parts.map((part) => part.name ?? part.text).sort(), ["Done.", "shell"]);
  await until("both processes", () => naps.every(alive));
  await s.ok("DELETE", `/api/shell/${id}`);
  assert.deepEqual(naps.filter(alive), []);
});

check("stopping a subagent ends its work, and the parent's model hears once", claude, async (s, { model }) => {
  const naps = [sleeper(), sleeper(), sleeper()];
  const session = await s.session();
  const script = `${background(withDaemon(naps[0], naps[1]))}\n${call("Bash", { command: naps[2] })}`;
  await send(s, session, delegate(script));
  const child = await childOf(s, session);
  await until("its processes", () => naps.every(alive));
  await s.ok("POST", `/api/session/${child}/interrupt`);
  await s.ended((await s.created(naps[0])).id);
  await until("its processes to be gone", () => !naps.some(alive));
  await allIdle(s);
  await s.turn(session, "What now?");
  assert.equal(count(model.requests.at(-1).join(), /"Helper" was stopped|The user stopped/g), 1);
});

check(
  "without a login, a prompt and doctor say what to do",
  { ...claude, env: { ANTHROPIC_API_KEY: "" } },
  async (s) => {
    await send(s, await s.session(), "Hello");
    assert.match((await s.frame("session.execution.failed")).error.message, /Run `claude` in a terminal/);
    const { stdout } = await s.cli("doctor", ...s.args);
    assert.match(stdout, /is not logged in/);
  },
);
