// Background work for a real pi, through the companion. Only the model is scripted.
import fs from "node:fs";
import { alive, assert, check, pidsOf, sleeper, until } from "./lib/harness.mjs";

const pi = { agent: "pi" };
const call = (tool, args) => `CALL ${tool} ${JSON.stringify(args)}`;
const background = (command) => call("bash", { command, background: true });
const GATE = "until [ -e go ]; do sleep 0.05; done";
const open = (s) => fs.writeFileSync(`${s.directory}/go`, "");
const heard = (model, text) => model.requests.at(-1).filter((message) => message.includes(text));

check("an ending and a matching line wake the agent", pi, async (s, { model }) => {
  const session = await s.session();
  const watch = { command: `${GATE}; echo ca''lm; echo ERROR $((40 + 2)); ${sleeper()}`, filter: "^ERROR" };
  await s.turn(session, `${background(`${GATE}; echo $((6 * 7))00; exit 2`)}\n${call("monitor", watch)}`);
  const [job, monitor] = [await s.created("6 * 7"), await s.created("40 + 2")];
  for (const { id } of [job, monitor]) await s.frame("session.tool.success", (d) => d.metadata.shellID === id);
  open(s);
  await until("both wake-ups", () => heard(model, "4200").length && heard(model, "ERROR 42").length);
  assert.deepEqual([heard(model, "calm"), heard(model, "exited with code 2").length], [[], 1]);
  assert.equal(await s.output(monitor.id), "calm\nERROR 42\n");
  assert.equal((await s.status("GET", session)).json.monitors[0].matchCount, 1);
});

check("a flood of matches wakes the agent with a bounded message", pi, async (s, { model }) => {
  await s.turn(await s.session(), call("monitor", { command: `${GATE}; seq 300000` }));
  open(s);
  await until("the ending", () => heard(model, "exited with code 0").length);
  assert.ok(model.requests.length <= 6 && model.requests.at(-1).join().length < 100000);
  assert.ok(heard(model, "more lines matched").length);
});

check("a person's Stop wakes nobody, and the next turn knows of it once", pi, async (s, { model }) => {
  const [session, nap] = [await s.session(), sleeper()];
  await s.turn(session, background(nap));
  const before = model.requests.length;
  await s.ok("DELETE", `/api/shell/${(await s.created(nap)).id}`);
  await s.turn(session, "What now?");
  assert.deepEqual([model.requests.length, heard(model, "The user stopped").length], [before + 1, 1]);
});

check("the agent reads, answers and stops its own work, and no other", pi, async (s, { model }) => {
  const [session, nap] = [await s.session(), sleeper()];
  await s.turn(session, background(`printf 'Name? '; read name; echo "hi $name"; ${nap}`));
  const { id } = await s.created(nap);
  const use = (tool, args) => result(s, model, session, tool, args);
  await s.shows(id, "Name? ");
  assert.match(await use("work_output", { id }), /waiting for input.*\nBytes 0 to 6 of 6:\nName\?/);
  await use("work_send", { id, text: "there" });
  await s.shows(id, "hi there");
  assert.match(await use("work_stop", { id: (await s.shell(sleeper())).id }), /does not belong to this session/);
  assert.match(await use("monitor", { command: "true", filter: "(" }), /filter: regex parse error/);
  assert.match(await use("work_stop", { id }), /killed, agent/);
  assert.deepEqual([alive(nap), heard(model, "The user stopped")], [false, []]);
});

/** Has the model call one tool, and gives the result that it read. */
async function result(s, model, session, tool, args) {
  await s.turn(session, call(tool, args));
  return model.requests.at(-1).at(-1);
}

check("the agent waits for, searches and restarts a command on a terminal", pi, async (s, { model }) => {
  const [session, nap] = [await s.session(), sleeper()];
  const use = (tool, args) => result(s, model, session, tool, args);
  await use("bash", { command: `seq 50000; test -t 1 && echo on a $((1 + 1))ty; ${nap}`, background: true, tty: true });
  const { id } = await s.created(nap);
  assert.match(await use("work_wait", { id, match: "^on a" }), /^It printed: on a 2ty\n/);
  assert.match(await use("work_wait", { id, port: 9, timeout: 0.05 }), /^Gave up after 0.05 s/);
  assert.equal(await use("work_search", { id, pattern: "^7$", context: 1 }), "10- 6\n12: 7\n14- 8");
  assert.match(await use("work_search", { id, pattern: "1" }), /Search on with cursor \d+\.$/);

  const [, restarted] = (await use("work_restart", { id })).match(/^It now runs as (sh_\w+) \(running/);
  await s.shows(restarted, "on a 2ty");
  assert.deepEqual([(await s.info(id)).metadata.backroom.cause, heard(model, "The user")], ["agent", []]);
});

check("the agent reads the person's work in its project, and cannot change it", pi, async (s, { model }) => {
  const session = await s.session();
  const use = (tool, args) => result(s, model, session, tool, args);
  const run = (name, cwd) =>
    s.ok("POST", "/backroom/work", { name, cwd, argv: ["/bin/sh", "-c", `echo $((6 * 7)); ${sleeper()}`] });
  const { id } = await run("web", s.directory);
  await run("private", "/");
  await s.shows(id, "42");
  const listed = await use("work_output", {});
  assert.ok(listed.includes(`${id} (running, named web, the user's own)`) && !listed.includes("private"), listed);
  assert.match(await use("work_output", { id: "web" }), /\n42\n$/);
  assert.match(await use("work_search", { id: "private", pattern: "4" }), /nor to the user in this project/);
  assert.match(await use("work_restart", { id: "web" }), /does not belong to this session/);
});

check("a foreground command is a shell with live output, and leaves no row", pi, async (s, { model }) => {
  const session = await s.session();
  const turn = s.turn(session, call("bash", { command: `echo early; ${GATE}; exit 3` }));
  const { id } = await s.created("early");
  await s.frame("session.tool.progress", (d) => d.metadata.shellID === id && d.metadata.output === "early\n");
  open(s);
  await turn;
  assert.match(model.requests.at(-1).at(-1), /^early\s+Command exited with code 3$/);
  assert.deepEqual((await s.status("GET", session)).json.work, []);
  assert.ok(!(await s.messages(session)).some((m) => m.metadata?.source === "shell"));
  await s.turn(session, call("bash", { command: sleeper(), timeout: 0.1 }));
  assert.match(model.requests.at(-1).at(-1), /timed out after 0.1 seconds/);
});

check("an interrupt ends the foreground command, and spares one moved to the background", pi, async (s) => {
  const [session, moved, front] = [await s.session(), sleeper(), sleeper()];
  const turn = s.turn(session, call("bash", { command: moved }));
  const { id } = await s.created(moved);
  await s.ok("POST", `/api/session/${session}/background`);
  await turn;
  assert.equal(s.find("session.tool.success", (d) => d.metadata.shellID === id).length, 1);
  await s.ok("POST", `/api/session/${session}/prompt`, { text: call("bash", { command: front }) });
  await until("the command", () => alive(front));
  assert.deepEqual(await s.ok("POST", `/api/session/${session}/interrupt`), { interrupted: true });
  await s.frame("session.execution.interrupted");
  assert.deepEqual([alive(front), alive(moved)], [false, true]);
});

check("a command outlives pi and the server, and its ending wakes a new pi", pi, async (s, { model }) => {
  const session = await s.session();
  await s.turn(session, background(`${GATE}; echo $((6 * 7))00`));
  await s.messages(session);
  await s.stop("SIGKILL");
  await s.start();
  assert.equal((await s.ok("GET", "/api/shell")).length, 1);
  open(s);
  await until("the wake-up", () => heard(model, "4200").length);
  assert.equal(heard(model, "CALL bash").length, 1, "the session was resumed");
});

check("the user's settings and permission extensions apply, to monitors too", pi, async (s, { model }) => {
  const [agent, nap] = [`${s.home}/.pi/agent`, sleeper()];
  const settings = JSON.parse(fs.readFileSync(`${agent}/settings.json`, "utf8"));
  fs.writeFileSync(
    `${agent}/settings.json`,
    JSON.stringify({ ...settings, shellPath: "/bin/dash", shellCommandPrefix: "export MARK=set" }),
  );
  fs.mkdirSync(`${agent}/extensions`);
  const guard = `e.toolName === "bash" && e.input.command.includes("sleep") ? { block: true, reason: "No naps." } : undefined`;
  fs.writeFileSync(`${agent}/extensions/guard.js`, `export default (pi) => pi.on("tool_call", (e) => ${guard});`);
  const session = await s.session();
  await s.turn(
    session,
    [background(nap), call("monitor", { command: nap }), call("bash", { command: "echo $MARK $0" })].join("\n"),
  );
  assert.deepEqual(model.requests.at(-1).slice(-3), ["No naps.", "No naps.", "set /bin/dash\n"]);
  assert.deepEqual(pidsOf(nap), []);
});
