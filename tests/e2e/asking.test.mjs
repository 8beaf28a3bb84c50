// What the real agents tell and ask the person reaches them.
import fs from "node:fs";
import { call, cards, idle, send } from "./lib/conversation.mjs";
import { assert, check, Server, until } from "./lib/harness.mjs";
import { changeSettings, configureCodex, put, trustCodexHooks } from "./lib/settings.mjs";

const [claude, codex, pi] = ["claude", "codex", "pi"].map((agent) => ({ agent }));
const MCP_SERVER = `${import.meta.dirname}/lib/mcp-server.mjs`;
const hook = (command) => [{ hooks: [{ type: "command", command }] }];

/** The rows for people, as OpenCode's TUI shows them. */
const rows = async (s, session) =>
  (await s.messages(session)).flatMap(({ description }) => description ?? []).join("\n");
const answers = async (s, session) =>
  (await s.messages(session)).flatMap(({ content }) => content ?? []).flatMap(({ text }) => text ?? []);
const info = (s, session) => s.ok("GET", `/api/session/${session}`);

/** Runs a turn that has one form, and returns the form. */
async function turnWithForm(s, session, text, answer) {
  const earlier = s.find("form.created").length;
  const turn = s.turn(session, text);
  const { form } = await until("a form", () => s.find("form.created")[earlier]);
  await s.ok("POST", `/api/session/${session}/form/${form.id}/reply`, { answer });
  await turn;
  return form;
}

const SETUPS = {
  claude(s, hooks) {
    changeSettings(s, ".claude/settings.json", { hooks, permissions: { allow: ["mcp__birds"] } });
    const mcpServers = { birds: { command: process.execPath, args: [MCP_SERVER] }, broken: { command: "false" } };
    put(s, ".claude.json", { mcpServers });
    return "mcp__birds__survey";
  },
  async codex(s, hooks) {
    configureCodex(s, 'approval_policy = "never"', 'approval_policy = "on-request"');
    const birds = `command = "${process.execPath}"\nargs = ["${MCP_SERVER}"]\nrequired = true\n`;
    configureCodex(s, /$/, `[mcp_servers.broken]\ncommand = "false"\n[mcp_servers.birds]\n${birds}`);
    await trustCodexHooks(s, hooks);
    return "mcp__birds.survey";
  },
};

for (const [agent, setUp] of Object.entries(SETUPS)) {
  check(
    `${agent}: hooks' words, a broken MCP server and a server's question are shown`,
    { agent },
    async (s, { model }) => {
      put(
        s,
        "guard.sh",
        `if grep -q Ship; then echo 'Name a ticket' >&2; exit 2; fi; echo '{"systemMessage": "Go gently"}'`,
      );
      put(s, "review.sh", "[ -e reviewed ] && exit; touch reviewed; echo 'Run the tests' >&2; exit 2");
      const survey = await setUp(s, {
        UserPromptSubmit: hook(`sh ${s.home}/guard.sh`),
        Stop: hook(`sh ${s.home}/review.sh`),
      });
      const session = await s.session();
      await send(s, session, "Ship it");
      assert.match((await s.frame("session.execution.failed")).error.message, /Name a ticket/);
      assert.equal(model.requests.length, 0);
      await s.turn(session, "Hello.");
      const shown = await rows(s, session);
      for (const words of [/Name a ticket/, /Go gently/, /Run the tests/]) assert.match(shown, words);

      const form = await turnWithForm(s, session, call(survey, {}), { count: "3", kinds: ["heron"] });
      assert.equal(form.title, "birds: What did you see?");
      const [card] = await cards(s, session);
      assert.deepEqual(JSON.parse(card.state.content[0].text), {
        action: "accept",
        content: { count: 3, kinds: ["heron"] },
      });
      assert.equal((await rows(s, session)).match(/MCP server broken failed to start/g).length, 1);
    },
  );

  check(
    `${agent}: models have their context size, and a session that is open elsewhere is refused`,
    { agent },
    async (s) => {
      for (const { id, limit } of await s.ok("GET", "/api/model")) assert.ok(limit.context >= 100000, id);
      const session = await s.session();
      await s.turn(session, "Hello.");
      // A server with a state directory of its own finds the session as it would find one in a terminal.
      const other = new Server(s.binary, s.args, {
        home: s.home,
        env: { ...s.env, BACKROOM_STATE_DIR: `${s.home}/state` },
      });
      await other.start();
      try {
        const { id } = await until("the session", async () => (await other.ok("GET", "/api/session"))[0]);
        const { json } = await other.request("POST", `/api/session/${id}/prompt`, { text: "Again." });
        assert.match(json.message, /open in .* own terminal/);
        await s.stop();
        await other.turn(id, "Again.");
      } finally {
        await other.stop();
      }
    },
  );
}

check("Claude Code's requests show what they grant, and its plan", claude, async (s, { model }) => {
  put(s, ".claude/settings.json", {});
  const session = await s.session();
  const ask = async (text) => {
    const earlier = s.find("permission.asked").length;
    const turn = s.turn(session, text);
    const request = await until("a request", () => s.find("permission.asked")[earlier]);
    const shown = await answers(s, session);
    await s.ok("POST", `/api/session/${session}/permission/${request.id}/reply`, { decision: "reject" });
    await turn;
    return { ...request, shown };
  };
  const { metadata, resources } = await ask(call("Bash", { command: "git commit -m one" }));
  assert.match(metadata.command, /^git commit -m one\n(#.*\n)*# "Always" allows: git commit \*$/);
  assert.equal(resources.join("\n"), metadata.command);

  await s.ok("POST", `/api/session/${session}/agent`, { agent: "plan" });
  await s.turn(session, "Make a plan.");
  const [file_path] = /\/\S+\/plans\/\S+\.md/.exec(JSON.stringify(model.bodies.at(-1)));
  await s.turn(session, call("Write", { file_path, content: "1. Count the herons" }));
  assert.ok((await ask(call("ExitPlanMode", {}))).shown.includes("1. Count the herons"));
});

check(
  "Claude Code's /model and /effort change the session's choice, and /context is an answer",
  claude,
  async (s, { model }) => {
    const session = await s.session();
    for (const text of ["/model sonnet", "/effort low", "/context", "Hello."]) await s.turn(session, text);
    assert.deepEqual((await info(s, session)).model, { providerID: "claude-code", id: "sonnet", variant: "low" });
    const { model: name, output_config } = model.bodies.at(-1);
    assert.deepEqual([/sonnet/.test(name), output_config.effort], [true, "low"]);
    assert.ok((await answers(s, session)).some((text) => /Context Usage.*Free space/s.test(text)));
  },
);

check("Codex asks whether a folder is trusted, and names invalid settings", codex, async (s) => {
  configureCodex(s, /sandbox_mode.*\n/, "");
  const touch = call("exec_command", { cmd: "touch made" });
  const wary = await s.session();
  await turnWithForm(s, wary, touch, { trust: "Not now" });
  assert.match(await rows(s, wary), /can only read/);
  assert.ok(!fs.existsSync(`${s.directory}/made`));

  const interrupted = await s.session();
  await send(s, interrupted, "SLOW");
  await until("the second form", () => s.find("form.created")[1]);
  await s.ok("POST", `/api/session/${interrupted}/interrupt`);
  await idle(s, interrupted);
  assert.doesNotMatch(fs.readFileSync(`${s.home}/.codex/config.toml`, "utf8"), /trust_level/);

  await turnWithForm(s, await s.session(), touch, { trust: "Trust it" });
  assert.ok(fs.existsSync(`${s.directory}/made`));
  await s.turn(await s.session(), "Hello.");
  assert.equal(s.find("form.created").length, 3);

  configureCodex(s, /^/, "model = [\n");
  const { json } = await s.request("POST", `/api/session/${await s.session()}/prompt`, { text: "Hello." });
  const { stdout } = await s.cli("doctor", ...s.args);
  for (const said of [json.message, stdout]) {
    assert.match(said, /config\.toml:\d+/);
    assert.doesNotMatch(said, /logged in/);
  }
});

check(
  "a pi extension's question at start-up is answered before the first prompt, and its command may choose a model",
  pi,
  async (s, { model }) => {
    put(
      s,
      ".pi/agent/extensions/ask.js",
      `export default (pi) => {
    let bird;
    pi.on("session_start", async (_, { ui }) => { bird = await ui.input("Which bird?"); });
    pi.on("input", ({ text }) => ({ action: "transform", text: text + bird }));
    pi.registerCommand("other", { handler: (_, { modelRegistry }) => pi.setModel(modelRegistry.find("mock", "second")) });
  };`,
    );
    assert.ok((await s.ok("GET", "/api/command")).some(({ name }) => name === "other"));
    const session = await s.session();
    await turnWithForm(s, session, "I saw a ", { answer: "heron" });
    assert.deepEqual(model.requests.at(-1), ["I saw a heron"]);
    await s.turn(session, "/other");
    await s.turn(session, "Again.");
    assert.deepEqual([(await info(s, session)).model.id, model.bodies.at(-1).model], ["second", "second"]);
  },
);

check(
  "without the companion, pi's question at start-up is the reason that it does not start",
  { ...pi, env: { BACKROOM_NO_COMPANION: "1" } },
  async (s) => {
    put(
      s,
      ".pi/agent/extensions/ask.js",
      `export default (pi) => pi.on("session_start", (_, { ui }) => ui.input("Which bird?"));`,
    );
    const { json } = await s.request("POST", `/api/session/${await s.session()}/prompt`, { text: "Hello." });
    assert.match(json.message, /an extension asked "Which bird\?"/);
  },
);

check("a mode says whose it is, and another agent's session refuses it", { agent: ["pi", "codex"] }, async (s) => {
  const mode = await until("the mode", async () =>
    (await s.ok("GET", "/api/agent")).find(({ id }) => id === "read-only"),
  );
  assert.match(mode.name, /^Read only \(codex\)$/i);
  const session = await s.session();
  const choose = () => s.request("POST", `/api/session/${session}/agent`, { agent: mode.id });
  assert.equal((await choose()).status, 204);
  await send(s, session, "Hello.");
  assert.match((await s.frame("session.execution.failed")).error.message, /no mode called read-only/);
  await s.ok("POST", `/api/session/${session}/agent`, { agent: "build" });
  assert.ok((await choose()).status >= 400);
});
