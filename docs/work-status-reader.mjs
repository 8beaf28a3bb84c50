// Prints a session's todo list, its work and its journal. Usage: node work-status-reader.mjs SESSION [STATE_DIR]
import fs from "node:fs";
import os from "node:os";

const data = process.env.XDG_DATA_HOME || `${os.homedir()}/.local/share`;
const [session, state = `${data}/backroom`] = process.argv.slice(2);

/** @param {{url: string, token: string}} server @param {string} route */
async function get({ url, token }, route) {
  const options = { headers: { authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(4000) };
  const response = await fetch(`${url}/backroom/work-status/${encodeURIComponent(session)}${route}`, options);
  const body = await response.json();
  if (!response.ok) throw new Error(body.message);
  return body;
}

/** @param {string} name */
async function ask(name) {
  const server = JSON.parse(fs.readFileSync(`${state}/run/${name}`, "utf8"));
  process.kill(server.pid, 0); // Throws if the server is dead.
  if (new URL(server.url).hostname !== "127.0.0.1") throw new Error(`${server.url} is not on loopback`);
  return { server, snapshot: await get(server, "") };
}

const names = fs.existsSync(`${state}/run`) ? fs.readdirSync(`${state}/run`) : [];
const tries = await Promise.allSettled(names.filter((name) => name.endsWith(".json")).map(ask));
const answers = tries.flatMap((one) => (one.status === "fulfilled" ? [one.value] : []));
const found = answers.find(({ snapshot }) => snapshot.live) ?? answers[0];
if (!found) {
  console.error(tries.find((one) => one.status === "rejected")?.reason.message ?? `No server is running in ${state}`);
  process.exit(1);
}

// Text from an agent or a command is quoted, so that a terminal obeys none of it.
const quote = (/** @type {string} */ text) => JSON.stringify(text).replace(/\p{Cc}/gu, "?");
for (const { tasks } of found.snapshot.todo) {
  for (const task of tasks) console.log("todo", task.status, quote(task.content));
}
for (const work of found.snapshot.work) console.log("work", work.cause ?? work.status, quote(work.command));
for (let after = 0, more = true; more; ) {
  const { events, next, dropped } = await get(found.server, `/events?after_seq=${after}`);
  if (dropped) console.log("dropped", dropped);
  for (const event of events) console.log("event", event.seq, quote(event.kind), event.id);
  [after, more] = [next, events.length > 0];
}
