// The sessions in the agents' own files are listed, named and shown as the agents themselves do.
import { randomUUID } from "node:crypto";
import { cards, listed, prompts } from "./lib/conversation.mjs";
import { assert, check, until } from "./lib/harness.mjs";
import { changeSettings, put } from "./lib/settings.mjs";

const timestamp = "2026-01-05T09:00:00.000Z";
const jsonLines = (entries) => entries.map((entry) => `${JSON.stringify({ timestamp, ...entry })}\n`).join("");

check(
  "Claude Code: a title is the first request, and a subagent's file is no session",
  { agent: "claude" },
  async (s) => {
    const user = (content) => ({ type: "user", message: { content } });
    const reply = { type: "assistant", message: { id: "m", model: "m", content: "Done." } };
    const command = (name) => user(`<command-name>${name}</command-name>`);
    const write = (name, messages, more) => {
      const link = (message, place) => ({
        ...message,
        uuid: `${place}`,
        parentUuid: place ? `${place - 1}` : null,
        cwd: s.directory,
        ...more,
      });
      put(s, `.claude/projects/project/${name}.jsonl`, jsonLines(messages.map(link)));
    };
    write("agent-1", [user("Search for owls"), reply], { isSidechain: true });
    write(randomUUID(), [command("/clear"), user("<local-command-stdout></local-command-stdout>")]);
    write(randomUUID(), [command("/clear"), user("Count the herons"), reply]);
    write(randomUUID(), [command("/review"), reply, user("Thanks")]);
    write(randomUUID(), [user("<ide_selection>Lines 1 to 4</ide_selection>\nFeed the ducks"), reply]);
    const titles = ["/review", "Count the herons", "Feed the ducks"];
    for (const title of titles) await listed(s, title);
    assert.deepEqual((await s.ok("GET", "/api/session")).map(({ title }) => title).sort(), titles);
  },
);

check(
  "an older Codex: shell calls are cards, and turns that were rolled back are gone",
  { agent: "codex" },
  async (s) => {
    const record = (type, payload) => ({ type, payload });
    const turn = (message, ...steps) => [
      record("event_msg", { type: "task_started", turn_id: randomUUID() }),
      record("event_msg", { type: "user_message", message }),
      ...steps.flat(),
      record("event_msg", { type: "task_complete" }),
    ];
    const run = (name, command, output) => [
      record("response_item", { type: "function_call", name, call_id: name, arguments: JSON.stringify({ command }) }),
      record("response_item", { type: "function_call_output", call_id: name, output }),
    ];
    const rollBack = (num_turns) => record("event_msg", { type: "thread_rolled_back", num_turns });
    const id = randomUUID();
    const first = "# Context from my IDE setup:\n\n## Active file: a.txt\n\n## My request for Codex:\nCount the herons";
    const records = [
      record("session_meta", { id, cwd: s.directory, source: "cli" }),
      turn(
        first,
        run("shell", ["bash", "-lc", "ls | wc -l"], JSON.stringify({ output: "4\n", metadata: { exit_code: 0 } })),
        run("shell_command", "make", "Exit code: 2\nWall time: 0.1 seconds\nOutput:\nno rule\n"),
      ),
      turn("two"),
      turn("three"),
      rollBack(1),
      turn("four"),
      rollBack(2),
      turn("five"),
    ];
    put(s, `.codex/sessions/2026/01/05/rollout-2026-01-05T09-00-00-${id}.jsonl`, jsonLines(records.flat()));
    const session = (await listed(s, "Count the herons")).id;
    assert.deepEqual(await prompts(s, session), [first, "five"]);
    assert.deepEqual(
      (await cards(s, session)).map(({ name, state }) => [
        name,
        state.input.command,
        state.content[0].text,
        state.metadata.exit,
      ]),
      [
        ["shell", "ls | wc -l", "4\n", 0],
        ["shell", "make", "no rule\n", 2],
      ],
    );
  },
);

for (const [where, configure] of Object.entries({
  "the person's settings": (s) => changeSettings(s, ".pi/agent/settings.json", { sessionDir: "talks" }),
  "the project's settings": (s) => put(s, "project/.pi/settings.json", { sessionDir: "talks" }),
})) {
  check(
    `pi: sessions are listed in a relative sessionDir from ${where}`,
    { agent: "pi", agentFlags: "--approve" },
    async (s) => {
      configure(s);
      assert.equal((await s.exec(`${s.home}/bin/pi`, ["--approve", "-p", "Count the herons"])).code, 0);
      const list = () => s.ok("GET", `/api/session?directory=${encodeURIComponent(s.directory)}`);
      const { id } = await until("the session", async () => (await list())[0]);
      await s.turn(id, "Again.");
      assert.deepEqual([await prompts(s, id), (await list()).length], [["Count the herons", "Again."], 1]);
    },
  );
}
