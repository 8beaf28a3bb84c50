// The companion inside a real senpi. These run only when SENPI_BIN names one, since no registry has it.
import fs from "node:fs";
import { alive, assert, check, sleeper, until } from "./lib/harness.mjs";

const senpi = { agent: "senpi" };
const call = (tool, args) => `CALL ${tool} ${JSON.stringify(args)}`;
const background = (command) => call("bash", { command, run_in_background: true });
const LOOP = 'for (let i = 1; ; i++) { print("row " + i); await new Promise((r) => setTimeout(r, 100)); }';
const cell = call("eval", { language: "js", summary: "Crunch rows", code: LOOP, timeout: 1, on_timeout: "detach" });

check("sessions that start together each get their own process, and a detached child is stopped", senpi, async (s) => {
  const session = await s.session();
  const naps = [sleeper(), sleeper(), sleeper()];
  await s.turn(
    session,
    [call("bash", { command: "true" }), background(`setsid ${naps[0]} & wait`), ...naps.slice(1).map(background)].join(
      "\n",
    ),
  );
  await until("the processes", () => naps.every(alive));
  for (const [index, nap] of naps.entries()) {
    const { id } = await s.created(nap);
    await until("its pid", async () => (await s.info(id)).pid);
    await s.ok("DELETE", `/api/shell/${id}`);
    assert.deepEqual(naps.filter(alive), naps.slice(index + 1));
  }
});

check("reading takes nothing from the agent, and a flood arrives whole", senpi, async (s, { model }) => {
  const session = await s.session();
  await s.turn(session, background("read name; echo hi $name; read go; seq 200000"));
  const { id } = await s.created("read name");
  await until("the waiting mark", async () => (await s.status("GET", session)).json.work[0].waitingForInput);
  assert.equal((await s.cli("send", id, "there")).code, 0);
  await s.shows(id, "hi there\n");
  await s.turn(session, call("bash_output", { bash_id: "bash_1" }));
  assert.match(model.requests.at(-1).at(-1), /hi there/);
  await s.cli("send", id, "");
  assert.equal((await s.ended(id)).exit, 0);
  assert.ok((await s.output(id)).includes(Array.from({ length: 200000 }, (_, i) => `${i + 1}\n`).join("")));
});

check("`Killed bash_1.` is no proof", senpi, async (s) => {
  const [session, nap] = [await s.session(), sleeper()];
  await s.turn(session, background(`trap '' TERM HUP; ${nap} & wait`));
  const { id } = await s.created(nap);
  await s.turn(session, call("kill_bash", { bash_id: "bash_1" }));
  assert.deepEqual([alive(nap), (await s.info(id)).status], [true, "running"]);
  await s.ok("DELETE", `/api/shell/${id}`);
  assert.ok(!alive(nap));
});

const asking = { ...senpi, agentFlags: "--permission-preset ask" };
check("a person's Stop opens no dialog, and the model still has to ask", asking, async (s) => {
  const [session, nap] = [await s.session(), sleeper()];
  const allowed = new Set();
  const allow = async (script) => {
    const turn = s.turn(session, script);
    const { id } = await s.frame("permission.asked", (asked) => !allowed.has(asked.id));
    allowed.add(id);
    await s.ok("POST", `/api/session/${session}/permission/${id}/reply`, { decision: "once" });
    await turn;
  };
  await allow(background(nap));
  await allow(cell);
  const shells = [await s.created(nap), await s.created("Crunch rows")];
  await s.shows(shells[1].id, "row 25\n");
  for (const { id } of shells) await s.ok("DELETE", `/api/shell/${id}`);
  assert.equal(s.find("permission.asked").length, 2);
  await s.ok("POST", `/api/experimental/session/${session}/wait`);
  await allow(call("eval", { action: "stop", cell_id: "call_2" }));
});

check(
  "when the tap fails the log is rebuilt from the screen, and says so",
  { ...senpi, agentFlags: "-e $HOME/blind.mjs" },
  async (s) => {
    // Stands in for a senpi whose internals have changed: the companion's search for them is a no-op.
    fs.writeFileSync(
      `${s.home}/blind.mjs`,
      'globalThis[Symbol.for("backroom.tap")] = { table: new Map() }; export default () => {};',
    );
    const [session, nap] = [await s.session(), sleeper()];
    await s.turn(session, background(`echo one; until [ -e go ]; do sleep 0.05; done; echo one; echo two; ${nap}`));
    const { id } = await s.created(nap);
    await s.shows(id, "one\n");
    fs.writeFileSync(`${s.directory}/go`, "");
    await s.shows(id, "two\n");
    assert.match(await s.output(id), /^\[backroom: the terminal could not be tapped.*\]\none\n *one\n *two\n$/);
    await s.ok("DELETE", `/api/shell/${id}`);
    assert.deepEqual([alive(nap), (await s.ended(id)).status], [false, "killed"]);
  },
);

check(
  "with the companion off, work is listed as unstoppable and ends by its notice",
  { ...senpi, env: { BACKROOM_NO_COMPANION: "1" } },
  async (s) => {
    const session = await s.session();
    await s.turn(session, background("until [ -e go ]; do sleep 0.05; done; echo built; exit 3"));
    const { id, metadata } = await s.created("built");
    assert.deepEqual([metadata.backroom.stoppable, (await s.stopNote(session, id)).status], [false, 400]);
    fs.writeFileSync(`${s.directory}/go`, "");
    assert.equal((await s.ended(id)).exit, 3);
    assert.match(await s.output(id), /no live output.*\nbuilt\n$/);
  },
);

check(
  "a foreground command has a shell on its card, which it keeps when it moves to the background",
  { ...senpi, env: { PI_BASH_FOREGROUND_SECONDS: "3" } },
  async (s) => {
    const [session, nap] = [await s.session(), sleeper()];
    await s.turn(session, call("bash", { command: `echo started; ${nap} & wait` }));
    const { id } = await s.created(nap);
    assert.ok(s.find("session.tool.progress").some(({ metadata }) => metadata.shellID === id));
    assert.deepEqual(
      s.find("session.tool.success").map(({ metadata }) => [metadata.shellID, metadata.status]),
      [[id, "running"]],
    );
    await s.shows(id, "started\n");
    await s.ok("DELETE", `/api/shell/${id}`);
    assert.ok(!alive(nap));
  },
);

check("a foreground command ends by itself, by Stop or by an interrupt, and leaves no row", senpi, async (s) => {
  const session = await s.session();
  const endings = {
    exit: (id) => s.cli("send", id, ""),
    user: (id) => s.ok("DELETE", `/api/shell/${id}`),
    agent: () => s.ok("POST", `/api/session/${session}/interrupt`),
  };
  for (const [cause, end] of Object.entries(endings)) {
    await s.ok("POST", `/api/session/${session}/prompt`, { text: call("bash", { command: `read by_${cause}` }) });
    const { id } = await s.created(`by_${cause}`);
    await end(id);
    await s.ended(id);
    assert.equal((await s.info(id)).metadata.backroom.cause, cause);
    await s.ok("POST", `/api/experimental/session/${session}/wait`, {});
  }
  const completions = (await s.messages(session)).filter(({ metadata }) => metadata?.source === "shell");
  assert.deepEqual(completions, []);
});
