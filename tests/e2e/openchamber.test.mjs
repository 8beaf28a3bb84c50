// The calls that OpenChamber makes, in its order: launch, start-up, a prompt with a PDF, Stop and shutdown.
// The order was read from its source. OpenChamber itself does not run here.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { alive, assert, BASIC, check, sleeper, until } from "./lib/harness.mjs";
import { commitAll } from "./lib/repository.mjs";

const PDF = Buffer.from("%PDF-1.7\n%\xe2\xe3\xcf\xd3\nquarterly figures\n", "latin1");

async function freePort() {
  const listener = net.createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address();
  await once(listener.close(), "close");
  return port;
}

/** Replaces the server of `s` with one that is started as OpenChamber starts it: by its setting, with no flags of ours. */
async function launch(s) {
  await s.stop();
  assert.equal((await s.cli("setup")).code, 0);
  const { opencodeBinary } = JSON.parse(fs.readFileSync(`${s.home}/.config/openchamber/settings.json`, "utf8"));
  assert.match((await s.exec(opencodeBinary, ["--version"])).stdout.trim(), /^opencode v2\.\d+\.\d+([-+]\S+)?$/);

  const port = await freePort();
  s.child = spawn(opencodeBinary, ["serve", "--hostname", "127.0.0.1", "--port", String(port)], {
    cwd: s.home,
    env: { ...s.env, BACKROOM_AGENT: `${s.home}/bin/pi`, OPENCODE_CLIENT: "openchamber" },
    detached: true,
    stdio: ["ignore", "pipe", "inherit"],
  });
  s.exited = once(s.child, "exit");
  s.url = `http://127.0.0.1:${port}`;
  assert.equal(String(await once(s.child.stdout, "data")), `server listening on ${s.url}\n`);
  return s.ok("GET", "/api/info");
}

/** Gives the first model. */
async function startUp(s) {
  const get = (route) => s.ok("GET", `/api/${route}`);
  const { project } = await get("location");
  await s.subscribe();
  const [config, projects] = await Promise.all(["config", "project", "session?limit=100"].map(get));
  assert.equal(config[0].info.experimental.todo, true);
  assert.equal(projects.find(({ id }) => id === project.id).vcs, "git");
  await Promise.all(["session/active", "form", "permission/request"].map(get));
  assert.notDeepEqual(await get("plugin"), []);
  const [models] = await Promise.all(["model?types=chat&types=image", "provider", "agent", "model/default"].map(get));
  assert.equal((await get("vcs")).branch.current, "main");
  assert.deepEqual(await get("shell"), []);
  return models[0];
}

/** A model that cannot read a PDF gets the path of a saved copy. */
async function attach(s, tmp) {
  const path = `${tmp}/openchamber/0123456789abcdef/Q3 report.pdf`;
  const response = await fetch(`${s.url}/api/experimental/fs/write?path=${encodeURIComponent(path)}`, {
    method: "POST",
    headers: {
      authorization: BASIC,
      "content-type": "application/octet-stream",
      "x-opencode-directory": encodeURIComponent(s.directory),
    },
    body: PDF,
  });
  const saved = (await response.json()).data.path;
  assert.deepEqual(fs.readFileSync(saved), PDF);
  return saved;
}

check("OpenChamber's calls work in their order, from launch to shutdown", {}, async (s, { model }) => {
  commitAll(s.directory, s.env);
  const info = await launch(s);
  const { id: modelID, providerID, capabilities } = await startUp(s);
  assert.ok(!capabilities.input.includes("pdf"));

  const choice = { id: modelID, providerID };
  const location = { directory: s.directory };
  const created = { title: "Report", agent: "build", model: choice, location, metadata: { openchamber: {} } };
  const session = (await s.ok("POST", "/api/session", created)).id;
  const route = `/api/session/${session}`;
  const saved = await attach(s, info.paths.tmp);
  const entry = `/api/experimental/session/${session}/instructions/entries/openchamber.response-style`;
  await s.ok("PUT", entry, { value: "Answer briefly." });
  await s.ok("POST", `${route}/model`, { model: choice });
  await s.ok("POST", `${route}/agent`, { agent: "build" });
  await s.ok("POST", `${route}/synthetic`, { text: `The user attached ${saved}`, delivery: "steer", resume: false });
  const [stopped, left] = [sleeper(), sleeper()];
  const commands = [`grep -a figures '${saved}'; ${stopped}`, left];
  const prompt = commands.map((command) => `CALL bash ${JSON.stringify({ command, background: true })}`).join("\n");
  const id = "msg_0123456789abABCDEFGHIJKLMN";
  await s.turn(session, prompt, { id, delivery: "steer" });
  assert.ok(model.requests[0].some((text) => text.includes(saved)));
  assert.equal((await s.ok("GET", `${route}/message/${id}`)).text, prompt);
  await s.ok("POST", `${route}/view`, { idle: (await s.ok("GET", route)).time.idle });

  const shell = (await s.created(stopped)).id;
  await s.frame("session.tool.success", ({ metadata }) => metadata.shellID === shell && metadata.status === "running");
  await s.shows(shell, "quarterly figures");
  const { size } = await s.ok("GET", `/api/shell/${shell}/output?cursor=9007199254740991`);
  assert.equal(size, "quarterly figures\n".length);

  assert.ok((await s.ok("GET", "/api/experimental/job?status=running")).some((job) => job.id === shell));
  assert.equal((await s.stopNote(session, shell)).status, 200);
  await s.ok("POST", `/api/experimental/job/${shell}/cancel`);
  assert.deepEqual([(await s.ended(shell)).status, alive(stopped), alive(left)], ["killed", false, true]);
  const names = (message) => message.metadata?.openchamberShellCancellation?.shellIDs.includes(shell);
  await until("the stop note in history", async () => (await s.messages(session)).some(names));

  process.kill(-s.child.pid, "SIGTERM");
  await s.exited;
  await until("the other command to end", () => !alive(left));
});
