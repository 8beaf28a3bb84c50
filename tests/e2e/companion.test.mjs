// The companion's tap, in this process, on a stand-in for a current senpi.
import { spawn } from "node:child_process";
import { test } from "node:test";
import companion from "../../extensions/companion/index.mjs";
import { leadersByPs, leadersInProc } from "../../extensions/companion/omo/roots.mjs";
import { assert, until } from "./lib/harness.mjs";
import { scriptedSenpi } from "./lib/scripted-senpi.mjs";

/** An agent with the companion, and an in-process subagent, whose terminals have the same ids. */
async function start(context) {
  const events = [];
  const agent = scriptedSenpi({ sessionId: "root", emit: (name, data) => events.push({ name, ...data }) });
  const subagent = scriptedSenpi({ sessionId: "child" });
  let endSession;
  const on = (name, handler) => {
    if (name === "session_shutdown") endSession = handler;
    agent.api.on(name, handler);
  };
  await companion({ ...agent.api, on });
  context.after(() => {
    agent.killAll();
    subagent.killAll();
    endSession({ reason: "quit" });
  });
  const first = (name) => until(name, () => events.find((event) => event.name === `backroom.terminal.${name}`));
  return { agent, subagent, first };
}

test("a command behind the gate is reported with its own shell", async (context) => {
  const { agent, first } = await start(context);
  agent.callBash("echo hello");
  const { shell, command, tapped } = await first("started");
  assert.deepEqual([shell, command, tapped], ["/bin/bash", "echo hello", true]);
  assert.equal((await first("exited")).exitCode, 0);
});

test("a subagent's table of terminals is not taken, even for the same command", async (context) => {
  const { agent, subagent, first } = await start(context);
  const command = "read line; echo got $line; read more";
  agent.callBash(command, () => subagent.startTerminal(command));
  await first("started");
  await agent.request("backroom.terminal.input", { id: "bash_1", text: "ours\n" });
  await first("output");
  const screen = await agent.request("backroom.terminal.screen", { id: "bash_1" });
  assert.match(screen.text, /got ours/);
});

test("a terminal that no call started is found through an inactive tool, in the agent's own table", async (context) => {
  const { agent, subagent, first } = await start(context);
  agent.startTerminal("echo ours; read line");
  subagent.startTerminal("echo theirs; read line");
  const { command, tapped } = await first("started");
  assert.deepEqual([command, tapped], ["echo ours; read line", true]);
  assert.equal((await first("output")).text, "ours\n");
});

test("`ps` finds the leader of a terminal as /proc does, and no other child", async (context) => {
  const parent = spawn("script", ["-qc", "exec sleep 120", "/dev/null"]);
  context.after(() => parent.kill("SIGKILL"));
  const leader = await until("the leader", () => leadersInProc(parent.pid)[0]);
  const [{ pid, start }, ...others] = leadersByPs(parent.pid);
  assert.deepEqual([pid, Number.isFinite(start), others, leadersByPs(process.pid)], [leader.pid, true, [], []]);
});
