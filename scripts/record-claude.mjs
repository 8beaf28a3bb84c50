// Records fixtures/claude from the real Claude Code and a scripted model: node scripts/record-claude.mjs
//
// Each scenario's file has the frames that the agent wrote. `session.jsonl` is the agent's own file of one session.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import readline from "node:readline";
import { call } from "../tests/e2e/lib/conversation.mjs";
import { makeHome, until } from "../tests/e2e/lib/harness.mjs";
import { startModel } from "../tests/e2e/lib/model-anthropic.mjs";

const ARGUMENTS = `-p --verbose --input-format stream-json --output-format stream-json --include-partial-messages
  --replay-user-messages --permission-prompt-tool stdio --thinking-display summarized`.split(/\s+/);
/** These hold the agent's own prompts and long lists, which nothing reads. */
const UNUSED_FIELDS = new Set(
  `snapshot rendered systemPrompt tools slash_commands skills plugins capabilities commands models agents subagent_stats
  modelUsage shape params`.split(/\s+/),
);

/** The tests know a prompt by the first digit of its uuid. Claude Code does not compare the last ones. */
const uuidOf = (number) => `${number}0000000-0000-4000-8000-000000000000`;

function save(name, lines, home) {
  const text = lines.map((line) => JSON.stringify(line, (key, value) => (UNUSED_FIELDS.has(key) ? undefined : value)));
  const dashed = home.replace(/[^a-zA-Z0-9]/g, "-");
  const neutral = `${text.join("\n")}\n`.replaceAll(home, "/home/user").replaceAll(dashed, "-home-user");
  fs.writeFileSync(`${import.meta.dirname}/../fixtures/claude/${name}.jsonl`, neutral);
}

async function record(name, scenario) {
  const model = await startModel();
  const { home, env } = makeHome(model.url);
  env.CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS = "1";
  const child = spawn(`${home}/bin/claude`, ARGUMENTS, { cwd: `${home}/project`, env });
  const frames = [];
  readline.createInterface({ input: child.stdout }).on("line", (line) => frames.push(JSON.parse(line)));
  const write = (frame) => child.stdin.write(`${JSON.stringify(frame)}\n`);
  let seen = 0;
  const agent = {
    home,
    write,
    async next(fits) {
      const isNext = (frame, index) => index >= seen && fits(frame);
      seen = await until("a frame", () => frames.findIndex(isNext) + 1);
      return frames[seen - 1];
    },
    idle: () => agent.next((frame) => frame.state === "idle"),
    ask: (request) => write({ type: "control_request", request_id: request.subtype, request }),
    say: (number, content, more) =>
      write({ type: "user", uuid: uuidOf(number), message: { role: "user", content }, ...more }),
    turn(number, content, more) {
      agent.say(number, content, more);
      return agent.idle();
    },
  };
  agent.ask({ subtype: "initialize", perTaskStopAffordance: true, forwardSubagentText: true });
  await scenario(agent);
  const recorded = frames.slice();
  child.kill();
  await once(child, "exit");
  save(name, name === "session" ? readSessionFile(home) : recorded, home);
  model.close();
  fs.rmSync(home, { recursive: true });
}

function readSessionFile(home) {
  const [file] = fs.globSync(`${home}/.claude/projects/*/*.jsonl`);
  const lines = fs.readFileSync(file, "utf8").trim().split("\n").map(JSON.parse);
  for (const line of lines) {
    if (line.attachment && !line.attachment.source_uuid) line.attachment = { type: line.attachment.type };
  }
  return lines.filter((line) => !line.type.startsWith("api-request"));
}

await record("turns", async (agent) => {
  await agent.turn(1, "THINK Let me see.\nSAY Hello there.");
  await agent.turn(0, "A note.", { shouldQuery: false });
  await agent.turn(2, "FAIL");
  agent.say(3, "SLOW");
  await agent.next((frame) => frame.event?.type === "content_block_delta");
  agent.say(4, "SAY Never.");
  await agent.next((frame) => frame.state === "queued");
  agent.ask({ subtype: "interrupt", cancel_queued: true });
  await agent.idle();
  await agent.turn(5, "/compact");
});

await record("tools", async (agent) => {
  const file_path = `${agent.home}/project/a.txt`;
  await agent.turn(1, call("Read", { file_path }));
  agent.say(2, call("Edit", { file_path, old_string: "alpha", new_string: "omega" }));
  const { request_id, request } = await agent.next((frame) => frame.type === "control_request");
  const response = { behavior: "allow", updatedInput: request.input };
  agent.write({ type: "control_response", response: { subtype: "success", request_id, response } });
  await agent.idle();
  await agent.turn(3, call("TaskCreate", { subject: "Test it", description: "All of it" }));
  await agent.turn(4, call("TaskUpdate", { taskId: "1", status: "in_progress" }));
});

await record("background", async (agent) => {
  const command = "until [ -e go ]; do sleep 0.1; done; exit 3";
  await agent.turn(1, call("Bash", { command, run_in_background: true }));
  fs.writeFileSync(`${agent.home}/project/go`, "");
  await agent.idle();
  const prompt = call("Bash", { command: "echo inside" });
  await agent.turn(2, call("Agent", { description: "Helper", prompt, run_in_background: false }));
});

await record("session", async (agent) => {
  await agent.turn(1, "SAY One.");
  const wait = call("Bash", { command: "until [ -e go ]; do sleep 0.1; done" });
  agent.say(2, `${wait}\n${call("Read", { file_path: `${agent.home}/project/a.txt` })}`);
  await agent.next((frame) => frame.type === "assistant");
  agent.say(3, "SAY Steered.");
  await agent.next((frame) => frame.state === "queued");
  fs.writeFileSync(`${agent.home}/project/go`, "");
  await agent.idle();
  await agent.turn(4, "SAY Dropped.");
  agent.ask({ subtype: "rewind_conversation", target_message_uuid: uuidOf(4) });
  await agent.next((frame) => frame.response?.response?.rewound);
  await agent.turn(0, "A note.", { shouldQuery: false });
  await agent.turn(5, "/compact");
  await agent.turn(6, "SAY Last.");
  agent.ask({ subtype: "rename_session", title: "Named" });
  await agent.next((frame) => frame.response?.request_id === "rename_session");
});
