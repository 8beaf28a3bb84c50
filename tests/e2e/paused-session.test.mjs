import { send } from "./lib/conversation.mjs";
import { assert, check } from "./lib/harness.mjs";

check(
  "a current senpi is told that a person is prompting, and keeps its other capabilities",
  { agent: "omo", agentFlags: "--paused" },
  async (s) => {
    await s.turn(await s.session(), "/not-a-command");
    assert.deepEqual(s.agentLog("client"), [
      {
        capabilities: ["extension_events", "question", "auto_title_sessions", "interactive_user"],
        unknownCommandAsText: true,
      },
    ]);
  },
);

check(
  "a prompt that senpi puts aside fails its turn, with the reason",
  { agent: "omo", agentFlags: "--paused --deaf" },
  async (s) => {
    await send(s, await s.session(), "Go on.");
    assert.match((await s.frame("session.execution.failed")).error.message, /put this prompt aside/);
  },
);
