// OmO's subagents and their work, on the scripted OmO with the real companion.
import fs from "node:fs";
import { alive, assert, check, pidsOf, sleeper, until } from "./lib/harness.mjs";

const omo = { agent: "omo", agentFlags: "--load-companion" };
const oldOmo = { agent: "omo", agentFlags: "--load-companion --old" };
const evicting = { env: { BACKROOM_IDLE_SECONDS: "0" } };
const task = (fields) => `TASK ${JSON.stringify(fields)}`;
const update = (fields) => `UPDATE ${JSON.stringify(fields)}`;
const reply = (...content) => ({ role: "assistant", provider: "mock", model: "scripted", content });
const childNamed = async (s, title) => (await s.frame("session.created", (d) => d.title === title)).sessionID;
const recordOf = (s, id) => JSON.parse(fs.readFileSync(`${s.directory}/.omo/senpi-task/tasks/${id}.json`, "utf8"));
const isRunning = (pid) => fs.existsSync(`/proc/${pid}`);
const cardsOf = async (s, session) =>
  (await s.messages(session)).flatMap((message) => message.content ?? []).filter((part) => part.type === "tool");

/** Returns once an agent that started after all others has been evicted, so that those have been reviewed. */
async function waitForEviction(s) {
  // It is in another project, since an old OmO would take over the subagents of this one.
  const { id } = await s.ok("POST", "/api/session", { location: { directory: `${s.home}/other` } });
  await s.turn(id, "hello");
  const pid = s.agentLog("pid").at(-1);
  await until("an idle agent to be evicted", () => !isRunning(pid));
}

check(
  "a finished subagent's terminal has output, input and Stop, and keeps its agent",
  { ...omo, ...evicting },
  async (s) => {
    const [session, nap, detached] = [await s.session(), sleeper(), sleeper()];
    const run = `setsid ${detached} & read name; echo hello $name; ${nap}`;
    await s.turn(session, task({ description: "Serve", run }));
    const [child, { id, metadata }] = [await childNamed(s, "Serve"), await s.created(nap)];
    assert.equal(metadata.sessionID, child);
    await s.turn(session, update({ task_id: "st_1", status: "completed" }));
    await s.frame("session.execution.succeeded", (d) => d.sessionID === child);
    await waitForEviction(s);
    assert.equal((await s.cli("send", id, "you")).code, 0);
    await s.shows(id, "hello you\n");
    assert.match((await s.cli("ps")).stdout, /SUBAGENT.*\n.* Serve /);
    await s.ok("DELETE", `/api/shell/${id}`);
    assert.deepEqual([nap, detached].filter(alive), []);
    await until("the eviction", () => !isRunning(recordOf(s, "st_1").pid));
  },
);

for (const [version, options] of Object.entries({ current: omo, old: oldOmo }))
  check(
    `stopping a subagent of the ${version} OmO ends its work only, and the model hears once`,
    options,
    async (s) => {
      const [session, nap, detached, other] = [await s.session(), sleeper(), sleeper(), sleeper()];
      const tasks = [task({ name: "First", run: `setsid ${detached} & ${nap}` }), task({ name: "Second", run: other })];
      await s.turn(session, tasks.join("\n"));
      const [child, { id }] = [await childNamed(s, "First"), await s.created(nap), await s.created(other)];
      await until("the processes", () => [nap, detached, other].every(alive));
      await s.ok("POST", `/api/session/${child}/prompt`, { text: "Look in lib too." });
      await Promise.all([1, 2].map(() => s.request("POST", `/api/session/${child}/interrupt`)));
      assert.deepEqual([nap, detached, other].filter(alive), [other]);
      assert.equal((await s.info(id)).metadata.backroom.cause, "user");
      await s.turn(session, "What now?");
      assert.equal(s.agentLog("note").filter((text) => /stopped.*subagent/is.test(text)).length, 1);
      const refused = await s.request("POST", `/api/session/${child}/prompt`, { text: "Go on." });
      assert.match(refused.json.message, /not_continuable/);
    },
  );

check("the work of a subagent whose process dies stays listed for as long as it runs", omo, async (s) => {
  const [session, nap] = [await s.session(), sleeper()];
  await s.turn(session, task({ run: nap }));
  const { id } = await s.created(nap);
  const { pid } = recordOf(s, "st_1");
  process.kill(pid, "SIGKILL");
  await until("the subagent to die", () => !isRunning(pid));
  await s.turn(session, "hello");
  assert.deepEqual([alive(nap), (await s.info(id)).status], [true, "running"]);
  await s.ok("DELETE", `/api/shell/${id}`);
  assert.ok(!alive(nap));
});

check("work on a task host has a Stop and no output, and the host ends with its session", omo, async (s) => {
  const [session, nap] = [await s.session(), sleeper()];
  await s.turn(session, task({ description: "Hosted", host: true, run: nap }));
  const child = await childNamed(s, "Hosted");
  await until("a terminal and a monitor", () => s.find("shell.created").length === 2);
  const shells = s.find("shell.created").map(({ info }) => info);
  assert.deepEqual(
    shells.map(({ metadata }) => [metadata.sessionID, metadata.backroom.kind]),
    [
      [child, "terminal"],
      [child, "monitor"],
    ],
  );
  await s.shows(shells[1].id, "no output");
  await until("both processes", () => pidsOf(nap).length === 2);
  await s.ok("DELETE", `/api/shell/${shells[1].id}`);
  assert.deepEqual(pidsOf(nap), [shells[0].pid]);
  await s.ok("DELETE", `/api/session/${session}`);
  await until("the host to end", () => !isRunning(recordOf(s, "st_1").pid) && !alive(nap));
});

check("a task host ends when its agent is evicted, and when the server ends", { ...omo, ...evicting }, async (s) => {
  const session = await s.session();
  await s.turn(session, task({ host: true, status: "completed" }));
  await until("the first host to end", () => !isRunning(recordOf(s, "st_1").pid));
  await s.turn(session, task({ host: true }));
  assert.ok(isRunning(recordOf(s, "st_2").pid));
  await s.stop();
  assert.ok(!isRunning(recordOf(s, "st_2").pid));
  assert.deepEqual(fs.readdirSync(`${s.state}/run`), []);
});

check("the tree has nested subagents, costs and dependencies, from a store that a setting names", omo, async (s) => {
  fs.mkdirSync(`${s.directory}/.omo`);
  fs.writeFileSync(`${s.directory}/.omo/omo.json`, JSON.stringify({ task: { state_dir: `${s.home}/elsewhere` } }));
  const session = await s.session();
  const nodes = ["st_1", "st_2"].map((task_id) => ({ id: `node_${task_id}`, task_id }));
  const runs = [7, { nodes, edges: [{ from: "node_st_1", to: "node_st_2" }] }];
  const call = { ...reply({ type: "toolCall", id: "c", name: "read", arguments: {} }), stopReason: "toolUse" };
  const script = [
    task({ description: "Plan", said: [call] }),
    task({ description: "Build", status: "pending" }),
    task({ description: "Nested", parent: "st_1", live_progress: { activity: "reading" } }),
    `RAW ${JSON.stringify({ type: "extension_event", name: "omo.dag.updated", data: { runs } })}`,
  ];
  await s.turn(session, script.join("\n"));
  const [plan] = [await childNamed(s, "Plan"), await childNamed(s, "Nested")];
  await s.frame("session.tool.called", (d) => d.sessionID === plan);
  const result = { role: "toolResult", toolCallId: "c", content: [{ type: "text", text: "alpha" }] };
  await s.turn(session, update({ task_id: "st_1", status: "completed", run_stats: { cost_usd: 0.5 }, said: [result] }));
  await s.frame("session.execution.succeeded", (d) => d.sessionID === plan);

  const { subagents } = (await s.status("GET", session)).json;
  assert.deepEqual(
    subagents.map(({ name, parentID, state, cost, activity, waitsFor }) => [
      name,
      parentID,
      state,
      cost,
      activity,
      waitsFor,
    ]),
    [
      ["Plan", session, "completed", 0.5, undefined, []],
      ["Build", session, "pending", undefined, undefined, [plan]],
      ["Nested", plan, "running", undefined, "reading", []],
    ],
  );
  assert.equal((await s.ok("GET", `/api/session/${plan}`)).cost, 0.5);
  const read = (await cardsOf(s, plan)).find((card) => card.name === "read");
  assert.equal(read.state.content[0].text, "alpha");
  assert.equal((await cardsOf(s, session)).filter((card) => card.name === "subagent").length, 2);
});

check("a subagent whose ending was not seen is read again when the agent resumes", omo, async (s) => {
  const session = await s.session();
  await s.turn(session, [task({ description: "Outer" }), task({ description: "Inner", parent: "st_1" })].join("\n"));
  const children = [await childNamed(s, "Outer"), await childNamed(s, "Inner")];
  await s.ok("POST", `/api/session/${session}/prompt`, { text: "CRASH" });
  await s.frame("session.execution.failed", (d) => d.sessionID === children[1]);
  const record = { ...recordOf(s, "st_1"), status: "completed", final_response: "Found it." };
  fs.writeFileSync(`${s.directory}/.omo/senpi-task/tasks/st_1.json`, JSON.stringify(record));
  await s.turn(session, "hello");
  await s.frame("session.text.ended", (d) => d.sessionID === children[0] && d.text === "Found it.");
  const { subagents } = (await s.status("GET", session)).json;
  assert.deepEqual(
    subagents.map(({ state }) => state),
    ["completed", "paused"],
  );
  assert.equal((await cardsOf(s, session)).filter((card) => card.name === "subagent").length, 1);
});

check(
  "an old OmO's subagent has a card that leads to it, and survives eviction and our other agents",
  { ...oldOmo, ...evicting },
  async (s) => {
    const session = await s.session();
    await s.turn(session, `DELEGATE ${JSON.stringify({ description: "Old one", run: "true" })}`);
    const child = await childNamed(s, "Old one");
    assert.deepEqual(
      (await cardsOf(s, session)).map((card) => [card.name, card.state.metadata.sessionID]),
      [["subagent", child]],
    );
    const started = s.agentLog("pid").length;
    await s.ok("GET", "/api/model");
    await s.ok("POST", `/api/session/${session}/fork`, {});
    await s.ok("POST", `/api/session/${session}/generate`, { prompt: "Name it." });
    assert.ok(s.agentLog("pid").length >= started + 2, "other agents were started in the project");
    await waitForEviction(s);
    assert.ok(isRunning(recordOf(s, "st_1").pid));
  },
);

check("damaged records, a cycle of parents and a thousand subagents cost only themselves", omo, async (s) => {
  const folder = `${s.directory}/.omo/senpi-task/tasks`;
  const session = await s.session();
  await s.turn(session, task({ description: "Sound" }));
  const sound = recordOf(s, "st_1");
  const damaged = {
    cut: '{"task_id":"st_',
    deep: "[".repeat(100000),
    path: JSON.stringify({ ...sound, task_id: "../x" }),
  };
  for (const [name, text] of Object.entries(damaged)) fs.writeFileSync(`${folder}/${name}.json`, text);
  assert.equal((await s.exec("mkfifo", [`${folder}/pipe.json`])).code, 0);
  await s.turn(session, [task({ name: "A", parent: "st_3" }), task({ name: "B", parent: "st_2" })].join("\n"));
  const [a] = [await childNamed(s, "A"), await childNamed(s, "B")];
  const parents = (await s.status("GET", session)).json.subagents.map(({ parentID }) => parentID);
  assert.deepEqual(parents, [session, session, a]);

  await s.ok("POST", `/api/session/${session}/prompt`, { text: "TASKS 1100" });
  await until("the limit", async () => (await s.status("GET", session)).json.subagentCount === 1024, 90000);
  await until("the list", async () => (await s.status("GET", session)).json.subagents.length === 200);
  await s.frame("session.inbox.enqueued", ({ item }) => item.payload.description?.startsWith("Not shown"));
  await s.turn(session, "hello");
});
