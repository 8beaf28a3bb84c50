// A real OpenCode behind the proxy, with its real CLI in front.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { alive, assert, BASIC, check, OPENCODE, PASSWORD, pidsOf, sleeper, until } from "./lib/harness.mjs";
import { startTunnel } from "./lib/tunnel.mjs";

const upstream = { agent: "upstream" };
const call = (command, background = true) => `CALL shell ${JSON.stringify({ command, background })}`;
const cause = async (s, id) => (await s.ended(id)) && (await s.info(id)).metadata.backroom.cause;
const listed = async (s) => (await s.ok("GET", "/api/shell")).map((shell) => shell.id).sort();
const work = async (s, session) => (await s.status("GET", session)).json.work;
let gates = 0;
/** A command that waits until `open` is called. */
function gate(s) {
  const file = `${s.home}/gate-${gates++}`;
  return { wait: `until [ -e ${file} ]; do sleep 0.05; done`, open: () => fs.writeFileSync(file, "") };
}
/** Waits until backroom has found the shell's process. */
const located = (s, id) =>
  until("its signs of life", async () => (await s.ok("GET", "/backroom/work")).find((w) => w.id === id)?.memoryBytes);

async function restart(s, args = s.args, signal = "SIGTERM") {
  await s.stop(signal);
  s.args = args;
  s.frames.length = 0;
  await s.start();
}

function throughTunnel(name, options, body) {
  check(name, upstream, async (s, more) => {
    const tunnel = await startTunnel(more.upstream.url, options);
    try {
      await restart(s, ["--upstream", tunnel.url]);
      await body(s, { ...more, tunnel });
    } finally {
      tunnel.close();
    }
  });
}

check("the real CLI, the web app and a terminal's socket work through the proxy", upstream, async (s) => {
  const { code, stdout, stderr } = await s.exec(OPENCODE, ["run", "--server", s.url, "hello"]);
  assert.deepEqual([code, stdout.trim()], [0, "Done."], stderr);
  const info = await s.ok("GET", "/api/info");
  assert.deepEqual([info.pid, info.urls, info.capabilities.persistentPty], [s.child.pid, [s.url], true]);
  assert.equal(info.version, "2.2.5");
  assert.match(await (await fetch(s.url)).text(), /<title[^>]*>OpenCode/);
  assert.equal((await fetch(`${s.url}/openapi.json`)).status, 401);

  const pty = await s.ok("POST", "/api/pty", { command: "/bin/sh" });
  const { ticket } = await s.ok("POST", `/api/pty/${pty.id}/connect-token`, undefined, { "x-opencode-ticket": "1" });
  const connect = `${s.url}/api/pty/${pty.id}/connect?location[directory]=${s.directory}&ticket=`;
  assert.equal((await fetch(`${connect}forged`)).status, 403);
  const socket = new WebSocket(connect.replace("http", "ws") + ticket);
  let screen = "";
  socket.onmessage = ({ data }) => (screen += data);
  await once(socket, "open");
  socket.send("echo $((6 * 7))x\n");
  await until("the terminal's answer", () => screen.includes("42x"));
  socket.close();
});

check(
  "its shells are listed once with ours, and their logs outlast its limit",
  upstream,
  async (s, { upstream: real }) => {
    const [theirs, ours] = [await real.shell(sleeper()), await s.shell(sleeper())];
    assert.deepEqual(await listed(s), [theirs.id, ours.id].sort());
    const first = await real.shell("printf '\\033[1mone\\033[0m\\n1%%\\r2%%\\n'; exit 3");
    assert.equal((await s.ended(first.id)).exit, 3);
    for (let count = 0; count < 25; count++) await s.ended((await real.shell("true")).id);
    await until("its eviction", async () => (await real.request("GET", `/api/shell/${first.id}`)).status === 404);
    assert.equal(await s.output(first.id), "one\n2%\n");

    const [signalled, late] = [await real.shell("kill -9 $$"), await real.shell(sleeper(), { timeout: 50 })];
    await real.ok("DELETE", `/api/shell/${theirs.id}`);
    assert.deepEqual(await Promise.all([signalled, late, theirs].map(({ id }) => cause(s, id))), [
      "signal",
      "timeout",
      "agent",
    ]);
    assert.equal((await s.info(signalled.id)).signal, "SIGKILL");
    assert.deepEqual(
      ["created", "exited", "deleted"].map((type) => s.find(`shell.${type}`).length),
      [30, 29, 0],
    );
    assert.equal((await s.request("GET", "/api/shell/sh_unknown")).status, 404);
    assert.equal((await s.request("GET", "/api/shell?location[directory]=/no/such")).status, 404);
  },
);

check("Stop ends the whole tree, and the agent reads our note before its own error", upstream, async (s, { model }) => {
  const [nap, detached, session] = [sleeper(), sleeper(), await s.session()];
  await s.turn(session, call(`trap 'echo last words' TERM; setsid ${detached} & while :; do ${nap}; done`));
  const { id } = await s.created(nap);
  await until("its children", () => alive(nap) && alive(detached));
  assert.equal((await s.stopNote(session, id, "sh_unknown")).status, 400);
  assert.equal((await s.stopNote("ses_unknown", id)).status, 404);
  const note = (await s.stopNote(session, id)).json.data;
  assert.deepEqual(await s.ok("GET", `/api/session/${session}/inbox`), []);

  await s.ok("DELETE", `/api/shell/${id}`);
  assert.deepEqual([alive(nap), alive(detached), await cause(s, id)], [false, false, "user"]);
  const woken = await until("the wake-up", () => model.requests.find((texts) => /NotFoundError/.test(texts.at(-1))));
  assert.ok(woken.at(-2).startsWith("The user stopped this command") && woken.at(-2).includes(nap));
  assert.equal(woken.filter((text) => text.includes("The user stopped")).length, 1);
  const stored = (await s.messages(session)).find((message) => message.id === note.id);
  assert.deepEqual(stored.metadata.openchamberShellCancellation, { shellIDs: [id] });
  const { events } = (await s.status("GET", `${session}/events`)).json;
  assert.deepEqual(
    events.map((entry) => entry.kind),
    ["started", "stopping", "ended"],
  );
});

check("cancelling a shell's job is the person's Stop", upstream, async (s, { model }) => {
  const [nap, session] = [sleeper(), await s.session()];
  await s.turn(session, call(nap));
  const { id } = await s.created(nap);
  await located(s, id);
  await s.stopNote(session, id);
  assert.equal((await s.request("POST", `/api/experimental/job/${id}/cancel`)).status, 204);
  assert.deepEqual([alive(nap), await cause(s, id)], [false, "user"]);
  const woken = await until("the wake-up", () => model.requests.find((texts) => /NotFoundError/.test(texts.at(-1))));
  assert.equal(woken.filter((text) => text.includes("The user stopped")).length, 1);
});

check("a subagent's stop note is held until its stop has happened", upstream, async (s, { upstream: real }) => {
  const parent = await s.session();
  const note = (sessionID) =>
    s.request("POST", `/api/session/${parent}/synthetic`, {
      text: `The user stopped ${sessionID}.`,
      resume: false,
      metadata: { openchamberSubagentCancellation: { sessionID } },
    });
  const inbox = async () => (await s.ok("GET", `/api/session/${parent}/inbox`)).map((item) => item.id);
  const child = (await real.ok("POST", "/api/session", { title: "Child", parentID: parent })).id;
  await s.frame("session.created", (data) => data.sessionID === child);
  const startChild = async () => {
    const steps = s.find("session.text.started").length;
    await s.ok("POST", `/api/session/${child}/prompt`, { text: "SLOW" });
    await until("the child's turn", () => s.find("session.text.started").length > steps);
  };
  assert.match((await note("ses_unknown")).json.message, /not a subagent/);
  assert.match((await note(child)).json.message, /not running/);

  // The turn ends behind our back, so the person's interrupt stops nothing.
  await startChild();
  assert.equal((await note(child)).status, 200);
  await real.ok("POST", `/api/session/${child}/interrupt`);
  await s.frame("session.execution.interrupted");
  assert.deepEqual(await s.ok("POST", `/api/session/${child}/interrupt`), { interrupted: false });

  const delivered = [];
  for (const stop of [`/api/session/${child}/interrupt`, `/api/experimental/job/${child}/cancel`]) {
    await startChild();
    const { id } = (await note(child)).json.data;
    assert.deepEqual(await inbox(), delivered);
    await s.ok("POST", stop);
    delivered.push(id);
    assert.deepEqual(await inbox(), delivered);
    await until("the child to be idle", async () => !(await s.ok("GET", "/api/session/active"))[child]);
  }
});

check("a client that has paired gets into OpenCode's routes, and into none of ours", upstream, async (s) => {
  const pair = async (accept) => {
    const { code } = await s.ok("POST", "/api/pair");
    return fetch(`${s.url}/auth/connect/${code}`, { redirect: "manual", headers: { accept } });
  };
  const cookie = (await pair("text/html")).headers.get("set-cookie").split(";")[0];
  const { token } = await (await pair("application/json")).json();
  const status = async (route, headers) => {
    const response = await fetch(s.url + route, { headers });
    await response.body.cancel();
    return response.status;
  };
  const routes = ["/api/info", "/api/event", "/api/shell", "/api/session", "/backroom/work"];
  const statuses = (headers) => Promise.all(routes.map((route) => status(route, headers)));
  const basic = (password) => ({ authorization: `Basic ${btoa(`opencode:${password}`)}` });
  for (const headers of [{ cookie }, basic(token)])
    assert.deepEqual(await statuses(headers), [200, 200, 200, 200, 401]);
  for (const headers of [{ cookie: `${cookie}x` }, { cookie, origin: "http://127.0.0.1:1" }, basic(`1${token}`)])
    assert.deepEqual(await statuses(headers), [401, 401, 401, 401, 401]);
});

check("a turn that dies with it is ended, with the cause", upstream, async (s, { upstream: real }) => {
  const [finished, cut] = [await s.session(), await s.session()];
  await s.turn(finished, "hello");
  await s.ok("POST", `/api/session/${cut}/prompt`, { text: "SLOW" });
  await s.frame("session.text.delta", (data) => data.sessionID === cut);
  await real.stop("SIGKILL");
  const { error } = await s.frame("session.execution.failed");
  assert.match(error.message, /cut off.* is down/);
  assert.deepEqual(s.find("session.execution.failed"), [{ sessionID: cut, error }]);
  const [before, ending] = s.frames.filter((frame) => frame.durable?.aggregateID === cut).slice(-2);
  assert.ok(ending.durable.seq > before.durable.seq);
});

check(
  "work status knows the upstream's sessions, and what is beneath them",
  upstream,
  async (s, { upstream: real }) => {
    const session = await s.session();
    assert.deepEqual(await work(s, session), []);
    assert.equal((await s.status("GET", "ses_unknown")).status, 404);
    await s.turn(session, call("echo foreground", false));
    await s.ended((await s.created("echo foreground")).id);

    const child = (await real.ok("POST", "/api/session", { title: "Child", parentID: session })).id;
    await s.frame("session.created", (data) => data.sessionID === child);
    const ours = (await s.cli("run", "--session", child, "--", sleeper())).stdout.trim();
    await s.frame("session.tool.success", (data) => data.sessionID === child && data.metadata.shellID === ours);
    const sample = fs.readFileSync(new URL("../../fixtures/report.ndjson", import.meta.url));
    assert.equal((await s.exec(s.binary, ["report", "--session", session], sample)).code, 0);
    assert.deepEqual(
      (await work(s, session)).map((item) => item.kind),
      ["command", "reported"],
    );

    assert.equal((await s.status("POST", `${session}/work/${ours}/stop`)).status, 204);
    await s.ok("POST", `/api/session/${child}/synthetic`, { text: "Plain.", resume: false });
    const inbox = (await s.ok("GET", `/api/session/${child}/inbox`)).map((item) => item.payload.text);
    assert.ok(inbox.length === 2 && inbox[0].includes(ours) && inbox[1] === "Plain.", inbox.join());

    await real.stop("SIGKILL");
    await until("the outage to show", async () => !(await s.status("GET", session)).json.live);
    assert.equal((await work(s, session)).length, 2);
  },
);

check("a stop that does not end the work is corrected in the upstream's session", upstream, async (s) => {
  const session = await s.session();
  const reporter = spawn(s.binary, ["report", "--stoppable", "--session", session], { env: s.env });
  reporter.stdin.write('{"kind":"ExecutionStarted","execution_id":"1","code_preview":"deploy"}\n');
  const { id } = await s.created("deploy");
  reporter.stdout.once("data", () => reporter.stdin.end());
  await s.ok("DELETE", `/api/shell/${id}`);
  await s.frame("session.inbox.enqueued", (data) => data.item.payload.text.startsWith("Correction"));
  const inbox = await s.ok("GET", `/api/session/${session}/inbox`);
  assert.deepEqual([await cause(s, id), inbox.length, s.find("session.execution.started")], ["lost", 2, []]);
});

check("a command that moves to the background becomes background work", upstream, async (s) => {
  const [nap, session] = [sleeper(), await s.session()];
  await s.ok("POST", `/api/session/${session}/prompt`, { text: call(nap, false) });
  const { id } = await s.created(nap);
  await s.frame("session.tool.progress");
  await s.ok("POST", `/api/session/${session}/background`);
  await s.frame("session.tool.success");
  await s.ok("DELETE", `/api/shell/${id}`);
  assert.deepEqual(
    (await work(s, session)).map((item) => [item.id, item.cause]),
    [[id, "user"]],
  );
});

check("a shell that it forgets stays listed while its process lives", upstream, async (s, { upstream: real }) => {
  const reloaded = await real.shell(sleeper());
  await s.ok("POST", "/api/location/reload");
  assert.equal(await cause(s, reloaded.id), "lost");

  const naps = [sleeper(), sleeper()];
  const [ending, stopped] = await Promise.all(naps.map((nap) => real.shell(`echo kept; exec ${nap}`)));
  for (const { id } of [ending, stopped]) await located(s, id);
  await real.stop("SIGKILL");
  const response = await fetch(`${s.url}/api/session`, { headers: { authorization: BASIC } });
  assert.ok(response.status === 503 && (await response.json()).message.includes(real.url));
  assert.deepEqual(await listed(s), [ending.id, stopped.id].sort());
  process.kill(pidsOf(naps[0])[0]);
  await s.ok("DELETE", `/api/shell/${stopped.id}`);
  assert.deepEqual([await cause(s, ending.id), await cause(s, stopped.id), alive(naps[1])], ["lost", "user", false]);
  assert.equal(await s.output(ending.id), "kept\n");
});

check("its work outlives our shutdown and our crash, and the log goes on", upstream, async (s, { upstream: real }) => {
  const [first, second] = [gate(s), gate(s)];
  const { id } = await real.shell(`echo one; ${first.wait}; echo two; ${second.wait}; echo three; exit 4`);
  await s.created("echo one");
  await s.shows(id, "one");
  await s.stop();
  first.open();
  const unseen = await real.shell(sleeper());
  await s.start();
  await s.shows(id, "two");
  assert.equal(await s.output(id), "one\ntwo\n");
  await until("ps to find it", async () => (await s.cli("ps", "--json")).stdout.includes(unseen.id));

  await restart(s, s.args, "SIGKILL");
  second.open();
  assert.equal((await s.ended(id)).exit, 4);
  assert.match(await s.output(id), /^one\ntwo\n\[backroom: .* may repeat\]\n(two\n)?three\n$/);
});

throughTunnel("a dropped stream is reconciled", { remote: true }, async (s, { upstream: real, tunnel }) => {
  const door = gate(s);
  const [ending, forgotten] = [await real.shell(`${door.wait}; echo bye; exit 5`), await real.shell(sleeper())];
  assert.equal((await listed(s)).length, 2);
  tunnel.cut();
  const refused = await s.request("DELETE", `/api/shell/${forgotten.id}`);
  assert.ok(refused.status === 400 && refused.json.message.includes(tunnel.url), refused.text);
  door.open();
  await real.ok("DELETE", `/api/shell/${forgotten.id}`);
  const fresh = await real.shell(sleeper());
  tunnel.mend();
  assert.deepEqual([(await s.ended(ending.id)).exit, await s.output(ending.id)], [5, "bye\n"]);
  assert.equal(await cause(s, forgotten.id), "lost");
  await s.frame("shell.created", (data) => data.info.id === fresh.id);
  assert.deepEqual([s.find("server.connected").length, s.find("shell.created").length], [2, 3]);
});

throughTunnel("a silent stream is replaced", {}, async (s, { upstream: real, tunnel }) => {
  tunnel.mute();
  const { id } = await real.shell(sleeper());
  await s.frame("shell.created", (data) => data.info.id === id, 60000);
  assert.equal(s.find("server.connected").length, 2);
});

throughTunnel(
  "a distant shell's output is paged whole, and kept by Stop",
  { remote: true },
  async (s, { upstream: real }) => {
    const nap = sleeper();
    const { id } = await real.shell(`yes €€€ | head -n 60000; ${nap}`);
    await until("its output", async () => (await real.ok("GET", `/api/shell/${id}/output`)).size === 600000);
    await s.created(nap);
    await s.ok("DELETE", `/api/shell/${id}`);
    const [output, remark] = (await s.output(id)).split("[backroom: ");
    assert.ok(output === "€€€\n".repeat(60000));
    assert.match(remark, /its end may be missing/);
    await until("the upstream to end it", () => !alive(nap));
  },
);

check("an OpenCode that we start is started again, and ends with us", {}, async (s) => {
  await restart(s, ["--upstream-command", OPENCODE]);
  const background = async () => {
    const nap = sleeper();
    await s.turn(await s.session(), call(`env; echo parent $PPID; ${nap}`));
    const { id } = await s.created(nap);
    await located(s, id);
    await s.shows(id, "parent ");
    const output = await s.output(id);
    assert.ok(!output.includes(PASSWORD) && !output.includes("PASSWORD"));
    return { id, nap, server: Number(/^parent (\d+)/m.exec(output)[1]) };
  };
  const backAgain = (connections) => until("a new connection", () => s.find("server.connected").length > connections);
  await until("the first connection", async () => (await s.ok("GET", "/api/info")).capabilities.persistentPty);

  const [first, connections] = [await background(), s.find("server.connected").length];
  process.kill(first.server, "SIGKILL");
  assert.deepEqual([await cause(s, first.id), alive(first.nap)], ["lost", false]);
  await backAgain(connections);

  const second = await background();
  await restart(s);
  await until("its end", () => !alive(second.nap) && !fs.existsSync(`/proc/${second.server}`));
  assert.equal((await s.info(second.id)).metadata.backroom.cause, "shutdown");
  await until("the next connection", async () => (await s.ok("GET", "/api/info")).capabilities.persistentPty);

  const third = await background();
  await s.stop("SIGKILL");
  await until("its keeper to end it", () => !alive(third.nap));
});
