// How the extension's service, and the reader in the docs, find a server and what they send it.
import fs from "node:fs";
import path from "node:path";
import { run } from "./lib/browser.mjs";
import { listen, startService } from "./lib/chamber.mjs";
import { alive, assert, check, Server, sleeper } from "./lib/harness.mjs";

const omo = { agent: "omo" };
const READER = path.resolve(import.meta.dirname, "../../docs/work-status-reader.mjs");

function checkService(name, body) {
  check(name, omo, async (s) => {
    const service = await startService(s);
    const ask = async (...request) => {
      const { status, body } = await service.request(...request);
      return { ...(body && JSON.parse(body)), status };
    };
    await body(s, ask).finally(service.stop);
  });
}

checkService("of two servers it takes the one that has the agent, or the work", async (s, ask) => {
  const [withAgent, withWork, nap] = [await s.session(), await s.session(), sleeper()];
  await s.turn(withAgent, "GOAL");
  const id = await run(s, `echo mine; ${nap}`, "--session", withWork);
  await s.shows(id, "mine");
  const newer = await new Server(s.binary, s.args, s).start();
  try {
    assert.equal((await ask("GET", "/status", { session: withAgent })).live, true);
    assert.equal((await ask("POST", "/goal/fire", { session: withAgent })).status, 204);
    assert.match((await ask("POST", "/goal/fire", { session: withAgent })).message, /No goal timer is armed/);
    assert.equal((await ask("GET", "/status", { session: withWork })).work[0].status, "running");
    assert.equal((await ask("GET", "/output", { session: withWork, id })).output, "mine\n");
    assert.equal((await ask("GET", "/work", { session: withWork, id })).id, id);
    assert.equal((await ask("POST", "/stop", { session: withAgent, id })).status, 404);
    assert.equal((await ask("POST", "/stop", { session: withWork, id })).status, 204);
    assert.ok(!alive(nap));
  } finally {
    await newer.stop();
  }
});

checkService("records that are dead, damaged or not on loopback are sent nothing", async (s, ask) => {
  const [session, heard] = [await s.session(), []];
  const decoy = await listen((request, response) => {
    heard.push(request.headers.authorization);
    response.writeHead(401).end();
  });
  const dead = await new Server(s.binary, s.args, s).start();
  await dead.stop();
  const record = { pid: process.pid, url: decoy.url, started: "9999" };
  const records = [
    { ...record, token: "dead", pid: dead.child.pid },
    // This reaches the decoy, but is not among the addresses that the service takes for loopback.
    { ...record, token: "foreign", url: `http://[::ffff:127.0.0.1]:${decoy.port}` },
    { ...record, token: "two\nlines" },
    { ...record, token: "reused", url: `http://0.0.0.0:${decoy.port}` },
    null,
  ];
  for (const [name, text] of [...records.map((one) => JSON.stringify(one)), "{"].entries()) {
    fs.writeFileSync(`${s.state}/run/0${name}.json`, text);
  }
  try {
    assert.equal((await ask("GET", "/status", { session })).sessionID, session);
    await s.stop();
    const { status, message } = await ask("GET", "/status", { session });
    assert.ok(status === 503 && message.includes(s.state), message);
    assert.deepEqual(new Set(heard), new Set(["Bearer reused"]));
  } finally {
    await decoy.close();
  }
});

checkService("bad requests are refused with the reason", async (s, ask) => {
  const session = await s.session();
  for (const [status, words, ...request] of [
    [401, "Authentication", "GET", "/health", {}, "wrong"],
    [400, "session:", "GET", "/status", { session: "ses_a/../../../api/shell" }],
    [400, "session:", "GET", "/status"],
    [400, "id:", "POST", "/stop", { session, id: "sh_a?b" }],
    [400, "after_seq:", "GET", "/events", { session, after_seq: "-1" }],
    [404, "Session not found", "GET", "/status", { session: "ses_unknown" }],
    [404, "Session not found", "POST", "/goal/fire", { session: "ses_unknown" }],
    [404, "no route GET /stop", "GET", "/stop", { session }],
  ]) {
    const answer = await ask(...request);
    assert.ok(answer.status === status && answer.message.includes(words), JSON.stringify([request, answer]));
  }
});

check("the reader in the docs prints a session", omo, async (s) => {
  const session = await s.session();
  await s.turn(session, "TODO");
  const id = await run(s, "echo hello", "--session", session);
  await s.ended(id);
  const lines = [
    'todo in_progress "Write <b>parser</b>"',
    'todo cancelled "Old idea"',
    'work exit "echo hello"',
    `event 1 "started" ${id}`,
    `event 2 "ended" ${id}`,
  ];
  assert.equal((await s.exec(process.execPath, [READER, session])).stdout, `${lines.join("\n")}\n`);
  const unknown = await s.exec(process.execPath, [READER, "ses_unknown"]);
  assert.deepEqual([unknown.code, unknown.stderr], [1, "Session not found: ses_unknown\n"]);
});
