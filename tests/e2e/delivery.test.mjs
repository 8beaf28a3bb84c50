// What becomes of a prompt when the real agent hangs or dies, or the server goes.
import { execFileSync } from "node:child_process";
import { call, context, idle, prompts, send } from "./lib/conversation.mjs";
import { alive, assert, check, sleeper, until } from "./lib/harness.mjs";

const count = (text, part) => text.split(part).length - 1;

function descendantsOf(pid) {
  const rows = execFileSync("ps", ["-A", "-o", "pid=,ppid="], { encoding: "utf8" }).trim().split("\n");
  const pairs = rows.map((row) => row.trim().split(/\s+/).map(Number));
  const below = (parent) => pairs.filter((pair) => pair[1] === parent).map(([child]) => child);
  const all = (parent) => below(parent).flatMap((child) => [child, ...all(child)]);
  return below(pid).flatMap(all);
}

/** Signals the server's agents, and not their keepers. */
function signalAgents(s, signal) {
  for (const pid of descendantsOf(s.child.pid)) {
    try {
      process.kill(pid, signal);
    } catch {
      // It has ended meanwhile.
    }
  }
}

/** Each agent's call of a command that it waits for. */
const FOREGROUND = {
  pi: (command) => call("bash", { command }),
  claude: (command) => call("Bash", { command }),
  codex: (cmd) => call("exec_command", { cmd, yield_time_ms: 30000 }),
};

const restart = (signal) => async (s) => {
  await s.stop(signal);
  await s.start();
};

const FAULTS = {
  "the server restarts": restart("SIGTERM"),
  "the server is killed": restart("SIGKILL"),
  "the agent is killed": async (s) => {
    signalAgents(s, "SIGKILL");
    await s.frame("session.execution.failed");
  },
};

for (const agent of ["pi", "claude", "codex"]) {
  for (const [when, fault] of Object.entries(FAULTS))
    check(
      `${agent}: a message sent during a turn reaches the model once if ${when}`,
      { agent },
      async (s, { model }) => {
        const [session, nap] = [await s.session(), sleeper()];
        await s.turn(session, "The word is walnut.");
        await send(s, session, `The colour is teal.\n${FOREGROUND[agent](nap)}`);
        await until("the command", () => alive(nap));
        const { id } = await send(s, session, "Leave the almond folder alone.");
        const amend = () => s.request("PATCH", `/api/session/${session}/inbox/${id}`, { delivery: "steer" });
        await until("the agent to have it", async () => (await amend()).status >= 400);
        await fault(s);
        await s.turn(session, "Go on.");
        await idle(s, session);
        assert.deepEqual(
          ["walnut", "teal", "almond", "Go on."].map((word) => count(context(model), word)),
          [1, 1, 1, 1],
        );
        assert.deepEqual((await prompts(s, session)).slice(2), ["Leave the almond folder alone.", "Go on."]);
      },
    );

  check(
    `${agent}: the first prompt is kept if the agent dies before its first answer`,
    { agent },
    async (s, { model }) => {
      const session = await s.session();
      await send(s, session, "The colour is teal.\nSLOW");
      await s.frame("session.text.delta", ({ delta }) => delta.includes("more"));
      await FAULTS["the agent is killed"](s);
      await s.turn(session, "Go on.");
      const wasTold = (await s.messages(session)).some(({ description }) => /lost this conversation/.test(description));
      assert.equal(count(context(model), "teal"), wasTold ? 0 : 1);
    },
  );
}

check(
  "an interrupt ends each agent that hangs, and its session goes on",
  { agent: ["pi", "claude", "codex"] },
  async (s, { models }) => {
    const offered = await until("each agent's models", async () => {
      const byProvider = Map.groupBy(await s.ok("GET", "/api/model"), ({ providerID }) => providerID);
      return byProvider.size === 3 && byProvider;
    });
    const sessions = new Map();
    for (const [agent, providerID] of Object.entries({ pi: "mock", claude: "claude-code", codex: "codex" })) {
      const session = await s.session();
      await s.ok("POST", `/api/session/${session}/model`, { model: { providerID, id: offered.get(providerID)[0].id } });
      await s.turn(session, "The word is walnut.");
      sessions.set(agent, session);
    }
    for (const session of sessions.values()) {
      await send(s, session, "SLOW");
      await s.frame("session.text.delta", ({ sessionID, delta }) => sessionID === session && delta.includes("more"));
    }
    signalAgents(s, "SIGSTOP");
    const interrupt = async (sessionID) => (await s.client.session.interrupt({ sessionID })).interrupted;
    assert.deepEqual(await Promise.all([...sessions.values()].map(interrupt)), [true, true, true]);
    assert.deepEqual(await s.ok("GET", "/api/session/active"), {});
    for (const [agent, session] of sessions) {
      await s.turn(session, "Which word?");
      assert.match(context(models[agent]), /walnut/);
      assert.ok((await s.messages(session)).some(({ description }) => /did not stop/.test(description)));
    }
  },
);
