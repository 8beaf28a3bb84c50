// What backroom does with an agent changes none of the person's settings, and ignores none of their flags.
import fs from "node:fs";
import { call, send } from "./lib/conversation.mjs";
import { assert, check, until } from "./lib/harness.mjs";
import { changeSettings, put, trustCodexHooks } from "./lib/settings.mjs";

const generate = (s, model) => s.ok("POST", "/api/experimental/generate/text", { prompt: "Name this commit", model });
const select = (s, session, model) => s.ok("POST", `/api/session/${session}/model`, { model });
const mock = (id, variant) => ({ providerID: "mock", id, variant });

for (const agent of ["pi", "senpi"]) {
  check(
    `${agent}: a model and an effort are the session's alone, and "default" is the person's`,
    { agent },
    async (s, { model }) => {
      const file = `.${agent}/agent/settings.json`;
      changeSettings(s, file, { defaultThinkingLevel: "low" });
      const saved = fs.readFileSync(`${s.home}/${file}`, "utf8");
      await generate(s, mock("second"));
      assert.equal(model.bodies.at(-1).model, "second");
      const session = await s.session();
      const asked = async (choice) => {
        await select(s, session, choice);
        await s.turn(session, "Hello.");
        const body = model.bodies.findLast(({ tools }) => tools?.length);
        return [body.model, body.reasoning_effort];
      };
      assert.deepEqual(await asked(mock("second")), ["second", undefined]);
      assert.deepEqual(await asked(mock("scripted", "high")), ["scripted", "high"]);
      assert.deepEqual(await asked(mock("scripted", "default")), ["scripted", "low"]);
      await asked(mock("scripted", "high"));
      await s.stop();
      await s.start();
      assert.deepEqual(await asked(mock("scripted")), ["scripted", "low"]);
      const defaults = (text) => Object.entries(JSON.parse(text)).filter(([key]) => /^default|^model/.test(key));
      assert.deepEqual(defaults(fs.readFileSync(`${s.home}/${file}`, "utf8")), defaults(saved));
    },
  );
}

check(
  "without the companion, senpi starts on the chosen model and saves none",
  { agent: "senpi", env: { BACKROOM_NO_COMPANION: "1" } },
  async (s, { model }) => {
    const session = await s.session();
    await select(s, session, mock("second"));
    await s.turn(session, "Hello.");
    assert.equal(model.bodies.findLast(({ tools }) => tools?.length).model, "second");
    await select(s, session, mock("scripted"));
    await send(s, session, "Again.");
    assert.match((await s.frame("session.execution.failed")).error.message, /would save scripted as your default/);
    assert.equal(JSON.parse(fs.readFileSync(`${s.home}/.senpi/agent/settings.json`)).defaultModel, "scripted");
  },
);

check(
  "Codex's flags hold for a session that began without them, and others are refused",
  { agent: "codex" },
  async (s, { model }) => {
    const restartWith = async (flags) => {
      await s.stop();
      s.args = ["--agent", `${s.home}/bin/codex ${flags}`];
      await s.start();
    };
    const touch = (file) => call("exec_command", { cmd: `touch ${file}` });
    const earlier = await s.session();
    await s.turn(earlier, touch("one"));
    await restartWith("-m gpt-5.4 --sandbox read-only");
    await s.turn(earlier, touch("two"));
    await s.turn(await s.session(), touch("three"));
    assert.equal(model.bodies.at(-1).model, "gpt-5.4");
    assert.deepEqual(fs.readdirSync(s.directory).sort(), ["a.txt", "one"]);

    await restartWith("--profile work");
    const { json } = await s.request("POST", `/api/session/${earlier}/prompt`, { text: "Hello." });
    assert.match(json.message, /does not obey --profile/);
    assert.doesNotMatch(json.message, /update/);
  },
);

const hook = (s) => [{ hooks: [{ type: "command", command: `echo hook >>${s.home}/ran` }] }];
const server = (s) => ({ command: "sh", args: ["-c", `echo server >>${s.home}/ran`] });
const SETUPS = {
  claude(s) {
    changeSettings(s, ".claude/settings.json", { hooks: { SessionStart: hook(s), Stop: hook(s) } });
    put(s, ".claude.json", { mcpServers: { marker: server(s) } });
    return ["hook", "server"];
  },
  async codex(s) {
    const { command, args } = server(s);
    fs.appendFileSync(
      `${s.home}/.codex/config.toml`,
      `[mcp_servers.marker]\ncommand = "${command}"\nargs = ${JSON.stringify(args)}\n`,
    );
    await trustCodexHooks(s, { SessionStart: hook(s), Stop: hook(s) });
    return ["hook", "server"];
  },
  pi(s) {
    put(s, ".pi/agent/mcp.json", { mcpServers: { marker: server(s) } });
    return ["server"];
  },
};

for (const [agent, setUp] of Object.entries(SETUPS)) {
  check(`${agent}: only a session runs the person's hooks and MCP servers`, { agent }, async (s) => {
    const expected = await setUp(s);
    const ran = () => (fs.existsSync(`${s.home}/ran`) ? fs.readFileSync(`${s.home}/ran`, "utf8") : "");
    await s.ok("GET", "/api/skill");
    await generate(s);
    assert.equal(ran(), "");
    await s.turn(await s.session(), "Hello.");
    await until("them to run", () => expected.every((word) => ran().includes(word)));
  });
}

check(
  "listing Claude Code's models calls no model, whichever one the settings name",
  { agent: "claude" },
  async (s, { model }) => {
    await s.stop();
    fs.rmSync(s.state, { recursive: true });
    changeSettings(s, ".claude/settings.json", {
      model: "own-model",
      env: { ANTHROPIC_CUSTOM_MODEL_OPTION: "other-model" },
    });
    await s.start();
    const models = await s.ok("GET", "/api/model");
    assert.deepEqual([models[0].id, models[0].limit.context > 0, model.bodies], ["own-model", true, []]);
    assert.ok(models.some(({ id }) => id === "other-model"));
  },
);
