// OpenCode's own client and command line drive the binary. Every answer and frame is decoded strictly.
import { alive, assert, check, OPENCODE, sleeper, until } from "./lib/harness.mjs";

check("the client creates, lists, pages and stops a shell", {}, async (s) => {
  const location = { directory: s.directory };
  const nap = sleeper();
  const { id } = (await s.client.shell.create({ location, command: `echo 'a€ 😀'; ${nap}`, metadata: { mine: 1 } }))
    .data;
  await s.shows(id, "😀\n");
  assert.equal(await s.output(id, 1), "a€ 😀\n");
  assert.deepEqual(
    (await s.client.shell.list({ location })).data.map((info) => [info.id, info.metadata.mine]),
    [[id, 1]],
  );
  await until("the process", () => alive(nap));
  await s.client.shell.remove({ id, location });
  assert.ok(!alive(nap));
  assert.deepEqual(await s.ended(id), { id, status: "killed" });
  assert.equal((await s.client.shell.output({ id, location })).data.output, "a€ 😀\n");
});

check("each refusal has a status and a shape that its route declares", {}, async (s) => {
  const session = await s.session();
  for (const [status, method, route, body] of [
    [404, "GET", "/api/shell/sh_unknown"],
    [404, "GET", "/api/shell?location[directory]=/no/such"],
    [400, "GET", "/api/shell/sh_unknown/output?limit=-1"],
    [400, "POST", "/api/shell", { command: "true", cwd: "/no/such" }],
    [404, "GET", "/api/session/ses_unknown"],
    [404, "GET", `/api/session/${session}/message/msg_unknown`],
    [400, "GET", `/api/session/${session}/message?cursor=nonsense`],
    [400, "POST", `/api/session/${session}/prompt`, { text: "There is no agent." }],
  ]) {
    assert.equal((await s.request(method, route, body)).status, status, route);
  }
  assert.equal((await s.request("GET", "/api/info", undefined, { authorization: "" })).status, 401);
});

check("`opencode run` gets an answer", { agent: "omo" }, async (s) => {
  const { code, stdout, stderr } = await s.exec(OPENCODE, ["run", "--server", s.url, "hello"]);
  assert.equal(code, 0, stderr);
  assert.match(stdout, /Done\./);
});

check("a newer OmO's work is listed, noted and stopped without the companion", { agent: "omo" }, async (s) => {
  const session = await s.session();
  const naps = [sleeper(), sleeper(), sleeper()];
  await s.turn(session, `TERMINAL ${naps[0]}\nMONITOR ${naps[1]}\nCELL echo rows; ${naps[2]}\nWATCH ready.txt`);
  const shells = await Promise.all(naps.map(s.created));
  assert.deepEqual(
    shells.map(({ metadata }) => metadata.backroom.kind),
    ["terminal", "monitor", "eval"],
  );
  await s.shows(shells[2].id, "rows\n");
  assert.equal((await s.stopNote(session, (await s.created("ready.txt")).id)).status, 400);

  const ids = shells.map(({ id }) => id);
  assert.equal((await s.stopNote(session, ...ids)).status, 200);
  await Promise.all(ids.map((id) => s.client.shell.remove({ id })));
  assert.deepEqual(naps.filter(alive), []);
  const history = (await s.client.message.list({ sessionID: session, limit: 200 })).data;
  for (const [index, id] of ids.entries()) {
    assert.equal(history.filter((m) => m.metadata?.openchamberShellCancellation?.shellIDs.includes(id)).length, 1);
    assert.equal(history.find((m) => m.metadata?.shellID === id).metadata.state, "cancelled");
    assert.equal(s.agentLog("note").filter((note) => note.includes(naps[index])).length, 1);
  }
  assert.equal((await s.messages(session)).at(-1).type, "user");
});
