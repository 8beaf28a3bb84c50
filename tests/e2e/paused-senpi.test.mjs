import fs from "node:fs";
import { assert, check } from "./lib/harness.mjs";

const useStandIn = (s, flag = "") =>
  fs.writeFileSync(`${s.home}/bin/omo`, `#!/bin/sh\nexec node "${import.meta.dirname}/lib/paused-senpi.mjs" ${flag}\n`);

check(
  "a current senpi is told that a person is prompting, and keeps its other capabilities",
  { agent: "omo" },
  async (s) => {
    useStandIn(s);
    await s.turn(await s.session(), "/not-a-command");
    assert.deepEqual(JSON.parse((await s.frame("session.text.ended")).text), {
      capabilities: ["extension_events", "question", "auto_title_sessions", "interactive_user"],
      unknownCommandAsText: true,
    });
  },
);

check("a prompt that senpi puts aside fails its turn, with the reason", { agent: "omo" }, async (s) => {
  useStandIn(s, "--deaf");
  await s.ok("POST", `/api/session/${await s.session()}/prompt`, { text: "Go on." });
  assert.match((await s.frame("session.execution.failed")).error.message, /put this prompt aside/);
});
