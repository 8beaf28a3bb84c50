// Whole conversations with a real pi, and with a real senpi where it differs. Only the model is scripted.
import fs from "node:fs";
import { alive, assert, check, sleeper, until } from "./lib/harness.mjs";

const pi = { agent: "pi" };
const call = (tool, args) => `CALL ${tool} ${JSON.stringify(args)}`;
const prompts = (messages) => messages.filter((m) => m.type === "user").map((m) => m.text);
const cards = (messages) =>
  messages
    .toReversed()
    .flatMap((m) => m.content ?? [])
    .filter((part) => part.type === "tool");
const idle = (s, session) => s.ok("POST", `/api/experimental/session/${session}/wait`);
const put = (s, file, text) => {
  fs.mkdirSync(`${s.home}/.pi/agent/${file}`.replace(/\/[^/]+$/, ""), { recursive: true });
  fs.writeFileSync(`${s.home}/.pi/agent/${file}`, text);
};
const configure = (s, more) =>
  put(s, "settings.json", JSON.stringify({ defaultProvider: "mock", defaultModel: "scripted", ...more }));

check("the catalogue comes from the agent, and a later start does not need it", pi, async (s, { model }) => {
  put(s, "prompts/greet.md", "SAY Hello, $1.");
  put(s, "skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up\n---\nSweep twice.");
  const routes =
    "location config project session session/active form permission/request provider agent model model/default vcs shell command skill mcp mcp/resource plugin reference integration credential experimental/job";
  const read = async () =>
    Object.fromEntries(
      await Promise.all(routes.split(" ").map(async (route) => [route, await s.ok("GET", `/api/${route}`)])),
    );
  const first = await read();
  assert.deepEqual(
    first.model.map(({ id, variants }) => [id, variants.length]),
    [
      ["scripted", 5],
      ["second", 0],
    ],
  );
  assert.ok(first.command.some(({ name }) => name === "greet") && first.skill[0].content.includes("Sweep twice."));

  const session = await s.session();
  await s.ok("POST", `/api/session/${session}/command`, { name: "greet", text: "you" });
  assert.equal((await s.frame("session.text.ended")).text, "Hello, you.");
  assert.equal((await s.request("POST", `/api/session/${session}/command`, { name: "nope", text: "" })).status, 404);
  await idle(s, session);
  await s.turn(session, "Go.", { skills: [{ id: "tidy" }] });
  assert.match(model.requests.at(-1).at(-1), /Sweep twice/);
  assert.deepEqual(prompts(await s.messages(session)), ["Go.", "/greet you"]);

  await s.stop();
  fs.rmSync(`${s.home}/bin/pi`);
  await s.start();
  const later = await read();
  assert.deepEqual([later.model, later.command, later.project.length], [first.model, first.command, 1]);
});

check("files, images, context and instructions reach the model", pi, async (s, { model }) => {
  const session = (await s.ok("POST", "/api/session", {})).id;
  const entries = `/api/experimental/session/${session}/instructions/entries`;
  await s.ok("PUT", `${entries}/openchamber.guidance`, { value: "Be brief." });
  await s.ok("POST", `/api/session/${session}/synthetic`, { text: "Attached context.", resume: false });
  await s.ok("POST", `/api/session/${session}/shell`, { command: "echo $((6 * 7))" });
  assert.deepEqual([model.requests, (await s.ok("GET", `/api/session/${session}/inbox`)).length], [[], 2]);
  fs.writeFileSync(`${s.directory}/lines.txt`, "one\ntwo\nthree\n");
  const pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
  const files = [
    { uri: `file://${s.directory}/lines.txt?start=2&end=2` },
    { uri: `data:image/png;base64,${pixel}`, name: "dot.png" },
  ];
  await s.turn(session, "Look at these\nplease", { files });
  assert.match(
    model.requests[0].join("|"),
    /Be brief.*\|Attached context\.\|.*\n42\n.*\|Look at these.*```\ntwo\n\n```/s,
  );
  const asked = (await s.messages(session)).find((m) => m.type === "user");
  assert.deepEqual(
    asked.files.map(({ mime }) => mime),
    ["text/plain", "image/png"],
  );
  const folder = `${s.home}/.pi/agent/sessions`;
  const [file] = fs.readdirSync(folder, { recursive: true }).filter((name) => name.endsWith(".jsonl"));
  assert.match(fs.readFileSync(`${folder}/${file}`, "utf8"), /"type":"image"/);
  assert.equal((await s.ok("GET", `/api/session/${session}`)).title, "Look at these");

  await s.ok("DELETE", `${entries}/openchamber.guidance`);
  await s.turn(session, "Again.");
  assert.deepEqual(model.requests[1].map((text) => /Be brief|no longer applies/.exec(text)?.[0]).filter(Boolean), [
    "Be brief",
    "no longer applies",
  ]);
});

check(
  "a steer enters the running turn, and a queued prompt follows it in the same execution",
  pi,
  async (s, { model }) => {
    const session = await s.session();
    const turn = s.turn(session, call("bash", { command: "until [ -e go ]; do sleep 0.05; done" }));
    await s.created("until");
    await s.ok("POST", `/api/session/${session}/prompt`, { text: "queued", delivery: "queue" });
    await s.ok("POST", `/api/session/${session}/prompt`, { text: "steered" });
    fs.writeFileSync(`${s.directory}/go`, "");
    await turn;
    assert.deepEqual(
      model.requests.slice(-2).map((texts) => texts.at(-1)),
      ["steered", "queued"],
    );
    assert.deepEqual(
      [prompts(await s.messages(session)).slice(0, 2), s.find("session.execution.started").length],
      [["queued", "steered"], 1],
    );
  },
);

check("a retry and a compaction show, and tokens add up", pi, async (s) => {
  configure(s, { retry: { baseDelayMs: 10, maxRetries: 1 }, compaction: { keepRecentTokens: 1 } });
  const session = await s.session();
  await s.ok("POST", `/api/session/${session}/prompt`, { text: "BUSY" });
  await s.frame("session.execution.failed");
  assert.equal(
    (await s.messages(session)).find((m) => m.retry).retry.attempt,
    s.find("session.retry.scheduled")[0].attempt,
  );
  for (const text of ["one", "two"]) await s.turn(session, text);
  assert.equal((await s.ok("GET", `/api/session/${session}`)).tokens.output, 20);
  const { id } = await s.ok("POST", `/api/session/${session}/compact`, {});
  await idle(s, session);
  const [closing, compaction] = await s.messages(session);
  assert.deepEqual([closing.outcome, compaction.id, compaction.status], ["succeeded", id, "completed"]);
});

check("an extension's dialog is a form, and its command starts no endless turn", pi, async (s) => {
  const ask = `async (_, { ui }) => ui.notify("Chose " + (await ui.select("Colour?", ["Red", "Blue"])))`;
  put(s, "extensions/ask.js", `export default (pi) => pi.registerCommand("ask", { handler: ${ask} });`);
  const session = await s.session();
  await s.ok("POST", `/api/session/${session}/command`, { name: "ask", text: "" });
  const { form } = await s.frame("form.created");
  assert.deepEqual(await s.ok("GET", "/api/form"), [form]);
  const reply = (answer) => s.request("POST", `/api/session/${session}/form/${form.id}/reply`, { answer: { answer } });
  assert.deepEqual(
    [(await reply("Green")).status, (await reply("Blue")).status, (await reply("Red")).status],
    [400, 204, 409],
  );
  await idle(s, session);
  assert.ok((await s.messages(session)).some((m) => m.description === "Chose Blue"));
});

for (const [agent, flag] of [
  ["pi", "background"],
  ["senpi", "run_in_background"],
]) {
  check(`${agent}: file tools get their cards`, { agent }, async (s) => {
    const session = await s.session();
    await s.turn(session, call("write", { path: "b.txt", content: "one\ntwo\n" }));
    await s.turn(session, call("edit", { path: "b.txt", edits: [{ oldText: "two", newText: "three" }] }));
    await s.turn(session, call("read", { path: "missing.txt" }));
    const [write, edit, read] = cards(await s.messages(session));
    assert.deepEqual([write.state.status, read.name, read.state.status], ["completed", "read", "error"]);
    const [{ patch, ...change }] = edit.state.metadata.files;
    assert.deepEqual(
      [change, patch.includes("+three")],
      [{ file: "b.txt", additions: 1, deletions: 1, status: "modified" }, true],
    );
    if (agent === "pi") return;
    await s.turn(session, call("todo", { op: "init", list: [{ phase: "Build", items: ["Write parser"] }] }));
    await s.turn(
      session,
      call("eval", { language: "js", summary: "Peek", code: 'await tool.read({ path: "b.txt" })' }),
    );
    const [todo, cell] = cards(await s.messages(session)).slice(3);
    assert.deepEqual(
      [todo.name, todo.state.input.todos],
      ["todowrite", [{ content: "Write parser", status: "in_progress" }]],
    );
    assert.deepEqual([cell.name, cell.state.metadata.toolCalls[0].tool], ["execute", "read"]);
  });

  check(
    `${agent}: fork and revert cut the agent's context, and spare earlier work`,
    { agent },
    async (s, { model }) => {
      const [session, nap] = [await s.session(), sleeper()];
      const first = call("bash", { command: nap, [flag]: true });
      const second = call("write", { path: "kept.txt", content: "x" });
      for (const text of [first, second]) await s.turn(session, text);
      const history = await s.messages(session);
      const messageID = history.find((m) => m.text === second).id;
      const forgot = () => !model.requests.at(-1).includes(second) && model.requests.at(-1).includes(first);

      assert.equal((await s.request("POST", `/api/session/${session}/fork`, { before: history[1].id })).status, 400);
      const fork = await s.ok("POST", `/api/session/${session}/fork`, { before: messageID });
      await s.turn(fork.id, "forked");
      const forked = await s.messages(fork.id);
      assert.deepEqual([prompts(forked), forgot()], [["forked", first], true]);
      assert.ok(forked.every((m) => !history.some(({ id }) => id === m.id)));

      await s.ok("POST", `/api/session/${session}/revert/stage`, { messageID });
      await s.ok("DELETE", `/api/session/${session}/revert`);
      assert.deepEqual(await s.messages(session), history);
      await s.ok("POST", `/api/session/${session}/revert/stage`, { messageID });
      await s.turn(session, "reverted");
      assert.deepEqual([prompts(await s.messages(session)), forgot()], [["reverted", first], true]);
      assert.ok(alive(nap) && fs.existsSync(`${s.directory}/kept.txt`));
      assert.equal((await s.ok("GET", "/api/session")).length, 2);
    },
  );
}

check(
  "a session from the agent's own terminal appears, continues here, and continues there",
  pi,
  async (s, { model }) => {
    const sample = fs
      .readFileSync(new URL("../../fixtures/session.jsonl", import.meta.url), "utf8")
      .replace("/home/user/project", s.directory);
    put(s, "sessions/--p--/torn.jsonl", `${sample}{"type":"message","id":"e99","par`);
    put(s, "sessions/--p--/broken.jsonl", "\0\0\0");
    const terminal = (...args) => s.exec(`${s.home}/bin/pi`, [...args]);
    await terminal("-p", "SAY From the terminal.");
    const listed = await until("the sessions", async () =>
      ((all) => all.length === 2 && all)(await s.ok("GET", "/api/session")),
    );
    const [own, torn] = ["SAY From the terminal.", "Start the server"].map(
      (title) => listed.find((info) => info.title === title).id,
    );

    const old = await s.messages(torn);
    assert.deepEqual(old.map((m) => m.type).join(), "idle,assistant,user,idle,assistant,assistant,user");
    assert.deepEqual(
      [prompts(old), cards(old)[0].name, old.at(-1).time.created],
      [["Thanks", "Start the server"], "shell", 1767607202000],
    );
    assert.deepEqual([s.find("shell.created"), (await s.status("GET", torn)).json.todo[0].name], [[], "Ship"]);

    await s.turn(own, "From backroom.");
    assert.ok(model.requests.at(-1).includes("From the terminal."));
    await s.ok("DELETE", "/api/debug/location");
    await s.stop();
    await terminal("--continue", "-p", "Back in the terminal.");
    await s.start();
    assert.deepEqual(prompts(await s.messages(own)), [
      "Back in the terminal.",
      "From backroom.",
      "SAY From the terminal.",
    ]);
  },
);
