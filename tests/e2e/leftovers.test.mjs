// Whatever an agent's command leaves running is listed, and Stop reaches it. CI also runs this file on a build with
// the feature `macos-limits`, so what detaches here is a Node program, whose environment macOS shows.
import { randomInt } from "node:crypto";
import fs from "node:fs";
import { test } from "node:test";
import { call, context, send } from "./lib/conversation.mjs";
import { alive, assert, check, OPENCODE, pidsOf, sleeper, until } from "./lib/harness.mjs";

const FOREGROUND = {
  claude: (command) => call("Bash", { command }),
  codex: (cmd) => call("exec_command", { cmd, yield_time_ms: 20000 }),
  senpi: (command) => call("bash", { command }),
  upstream: (command) => call("shell", { command }),
};
const BACKGROUND = {
  claude: (command) => call("Bash", { command, run_in_background: true }),
  codex: (cmd) => call("exec_command", { cmd, yield_time_ms: 500 }),
  senpi: (command) => call("bash", { command, run_in_background: true }),
  upstream: (command) => call("shell", { command, background: true }),
};
const claude = { agent: "claude" };
const SERVER = `
  const server = require("http").createServer().listen(0, "127.0.0.1", () => console.log("port", server.address().port));
  process.on("SIGUSR2", () => console.log("still here"));
  setTimeout(() => process.exit(), 120000);`;

/** The command line of a server that no other process runs. */
function server(s) {
  fs.writeFileSync(`${s.home}/server.js`, SERVER);
  return `${process.execPath} ${s.home}/server.js ${randomInt(1e9)}`;
}
/** A command line that leaves a program in its own session with no parent, and waits until it has started. */
const detach = (program, log = "server.log") =>
  `(setsid ${program} >${log} 2>&1 &); until grep -qs port ${log}; do sleep 0.05; done`;
const running = async (s) => JSON.parse((await s.cli("ps", "--json")).stdout);
const rowOf = (s, command) =>
  until(`a row for ${command}`, async () => (await s.ok("GET", "/api/shell")).find((row) => row.command === command));
const stop = (s, id) => s.ok("DELETE", `/api/shell/${id}`);
const causeOf = async (s, id) => (await s.info(id)).metadata.backroom.cause;
const childOf = async (s, parent) => (await s.frame("session.created", (d) => d.parentID === parent)).sessionID;
const write = (s, file, content) => fs.writeFileSync(`${s.home}/${file}`, content, { mode: 0o755 });
const setClaudeVariables = (s, env) =>
  write(s, ".claude/settings.json", JSON.stringify({ permissions: { allow: ["Bash", "Monitor"] }, env }));

for (const [agent, run] of Object.entries(FOREGROUND)) {
  check(`${agent}: a server that a command left has a row, a live log and a Stop`, { agent }, async (s, { model }) => {
    const [session, program] = [await s.session(), server(s)];
    await s.turn(session, run(`mkdir web; cd web; ${detach(program)}`));
    const { id, cwd, metadata } = await rowOf(s, program);
    assert.deepEqual([cwd, metadata.sessionID], [`${s.directory}/web`, session]);
    process.kill(pidsOf(program)[0], "SIGUSR2");
    await s.shows(id, "still here");
    const [row, ...others] = await running(s);
    assert.deepEqual([`port ${row.ports}\nstill here\n`, others], [await s.output(id), []]);
    assert.ok(row.memoryBytes > 0 && row.cpuPercent >= 0);
    await stop(s, id);
    assert.deepEqual([alive(program), await causeOf(s, id)], [false, "user"]);
    await s.turn(session, "What now?");
    assert.equal(context(model).match(/user stopped/gi).length, 1);
  });

  check(`${agent}: after a Stop, a child that detached at once is gone or has a row`, { agent }, async (s) => {
    const [program, nap] = [server(s), sleeper()];
    await s.turn(await s.session(), BACKGROUND[agent](`${detach(program)}; ${nap}`));
    await until("the command", () => alive(nap));
    await stop(s, (await s.created(nap)).id);
    // These two mark no command, so nothing may tie the child to this one.
    if (["senpi", "upstream"].includes(agent) && alive(program)) await stop(s, (await rowOf(s, program)).id);
    assert.deepEqual([program, nap].filter(alive), []);
  });
}

for (const agent of ["claude", "senpi", "upstream"]) {
  check(`${agent}: a child left by nohup has a row, whose log says why it is empty`, { agent }, async (s) => {
    const nap = sleeper();
    await s.turn(await s.session(), FOREGROUND[agent](`nohup ${nap} >/dev/null 2>&1 & sleep 0.5`));
    const { id } = await rowOf(s, nap);
    await s.shows(id, "its output cannot be shown, because it goes to /dev/null");
    process.kill(pidsOf(nap)[0]);
    await s.ended(id);
    assert.equal(await causeOf(s, id), "lost");
  });
}

check("`stop --all` right after a turn ends the servers that it left", claude, async (s) => {
  const programs = [server(s), server(s)];
  await s.turn(await s.session(), FOREGROUND.claude(`${programs[0]} & nohup ${programs[1]} & sleep 0.5`));
  assert.deepEqual(programs.filter(alive), programs);
  assert.equal((await s.cli("stop", "--all")).code, 0);
  assert.deepEqual(programs.filter(alive), []);
});

const hasty = { ...claude, env: { BACKROOM_IDLE_SECONDS: "1" } };
check("a leftover keeps its agent from being ended as idle, and an MCP server has no row", hasty, async (s) => {
  const helper = `${process.execPath} ${import.meta.dirname}/lib/mcp-server.mjs ${randomInt(1e9)}`;
  const [command, ...args] = helper.split(" ");
  write(s, ".claude.json", JSON.stringify({ mcpServers: { birds: { command, args } } }));
  const [busy, idle, program] = [await s.session(), await s.session(), server(s)];
  await s.turn(busy, FOREGROUND.claude(detach(program)));
  // Each agent has its own MCP server. That of an agent which goes idle later shows that the time has passed.
  await s.turn(idle, "Hello");
  await until("both MCP servers", () => pidsOf(helper).length === 2);
  await until("the idle agent to end", () => pidsOf(helper).length === 1);
  const rows = await running(s);
  assert.deepEqual([rows.map((row) => row.command), alive(program)], [[program], true]);
  await stop(s, rows[0].id);
  await until("the other agent to end", () => !alive(helper));
});

check("a leftover ends with its agent, and with the server", claude, async (s) => {
  const [session, programs] = [await s.session(), [server(s), server(s)]];
  await s.turn(session, FOREGROUND.claude(`echo $PPID >agent; ${detach(programs[0])}`));
  const first = await rowOf(s, programs[0]);
  process.kill(Number(fs.readFileSync(`${s.directory}/agent`)), "SIGKILL");
  await s.ended(first.id);
  await s.turn(session, FOREGROUND.claude(detach(programs[1], "second.log")));
  const second = await rowOf(s, programs[1]);
  await s.stop();
  await s.start();
  assert.deepEqual([await causeOf(s, first.id), await causeOf(s, second.id)], ["agent-exit", "shutdown"]);
  assert.deepEqual(programs.filter(alive), []);
});

check("a leftover of an upstream outlives our server, and the next one lists it", { agent: "upstream" }, async (s) => {
  const program = server(s);
  await s.turn(await s.session(), FOREGROUND.upstream(detach(program)));
  const { id } = await rowOf(s, program);
  await s.stop();
  await s.start();
  await s.shows(id, "restarted");
  process.kill(pidsOf(program)[0], "SIGUSR2");
  await s.shows(id, "still here");
  await stop(s, id);
  assert.ok(!alive(program));
});

check("a leftover of an upstream that we started ends with our server", { agent: "upstream" }, async (s) => {
  const program = server(s);
  await s.stop();
  s.args = ["--upstream-command", OPENCODE];
  await s.start();
  await s.turn(await s.session(), FOREGROUND.upstream(detach(program)));
  const { id } = await rowOf(s, program);
  await s.stop();
  await until("the leftover to end", () => !alive(program));
  s.args = ["--no-agent"];
  await s.start();
  assert.equal(await causeOf(s, id), "shutdown");
});

const cells = {
  js: ([program, ...words]) =>
    `void (await import("node:child_process")).spawn("${program}", ${JSON.stringify(words)})`,
  py: (words) => `import subprocess; subprocess.Popen(${JSON.stringify(words)}, stdout=subprocess.DEVNULL)`,
};
for (const [language, start] of Object.entries(cells)) {
  check(
    `what a ${language} cell leaves running has a row, and its interpreter has none`,
    { agent: "senpi" },
    async (s) => {
      const program = server(s);
      await s.turn(await s.session(), call("eval", { language, summary: "Serve", code: start(program.split(" ")) }));
      const { id } = await rowOf(s, program);
      assert.equal((await running(s)).length, 1);
      await stop(s, id);
      assert.ok(!alive(program));
    },
  );
}

for (const [agent, delegate] of Object.entries({
  claude: (prompt) => call("Agent", { description: "Helper", prompt }),
  codex: (message) => call("multi_agent_v1.spawn_agent", { message }),
})) {
  check(`${agent}: what a subagent's command leaves is that subagent's`, { agent }, async (s) => {
    const [session, program] = [await s.session(), server(s)];
    await send(s, session, delegate(FOREGROUND[agent](detach(program))));
    const { id, metadata } = await rowOf(s, program);
    assert.equal(metadata.sessionID, await childOf(s, session));
    await stop(s, id);
  });
}

for (const isSubagent of [false, true]) {
  const whose = isSubagent ? "a subagent" : "a turn";
  check(`stopping ${whose} of Claude Code ends a command that is not yet a task`, claude, async (s) => {
    const [session, program, nap] = [await s.session(), server(s), sleeper()];
    const command = FOREGROUND.claude(`(setsid ${program} >/dev/null 2>&1 &); ${nap}`);
    await send(s, session, isSubagent ? call("Agent", { description: "Helper", prompt: command }) : command);
    await until("both processes", () => [program, nap].every(alive));
    await s.ok("POST", `/api/session/${isSubagent ? await childOf(s, session) : session}/interrupt`);
    assert.deepEqual([program, nap].filter(alive), []);
  });
}

check("Stop reaches through the person's wrapper, variables file and temporary folder", claude, async (s) => {
  write(s, "wrap", '#!/bin/bash\nbash -c "$1"\ncode=$?; exit $code\n');
  write(s, "variables.sh", "export BIRD=heron\n");
  fs.mkdirSync(`${s.home}/elsewhere`);
  setClaudeVariables(s, {
    CLAUDE_CODE_SHELL_PREFIX: `${s.home}/wrap`,
    CLAUDE_ENV_FILE: `${s.home}/variables.sh`,
    CLAUDE_CODE_TMPDIR: `${s.home}/elsewhere`,
  });
  const session = await s.session();
  for (const start of [
    BACKGROUND.claude,
    (command) => call("Monitor", { command, description: "Watch", timeout_ms: 99000 }),
  ]) {
    const [program, nap] = [server(s), sleeper()];
    await s.turn(session, start(`(setsid ${program} >/dev/null 2>&1 &); echo "a $BIRD"; ${nap}`));
    const { id } = await s.created(nap);
    await s.shows(id, "a heron");
    await until("both processes", () => [program, nap].every(alive));
    await stop(s, id);
    assert.deepEqual([program, nap].filter(alive), []);
  }
});

for (const agent of Object.keys(BACKGROUND)) {
  const name = `${agent}: another user's process is never taken for gone`;
  if (process.getuid() !== 0) test(name, { skip: "it needs root" });
  else check(name, { agent }, (s, { upstream }) => checkOtherUser(agent, s, upstream));
}

async function checkOtherUser(agent, s, upstream) {
  // Without CAP_KILL, root is refused like anyone else when it signals another user's process.
  for (const [index, server] of [upstream, s].filter(Boolean).entries()) {
    write(s, `powerless-${index}`, `#!/bin/sh\nexec setpriv --bounding-set=-kill "${server.binary}" "$@"\n`);
    await server.stop();
    server.binary = `${s.home}/powerless-${index}`;
    if (server === s && upstream) s.args = ["--upstream", upstream.url];
    await server.start({ subscribe: server === s });
  }
  const naps = [sleeper(), sleeper(), sleeper()];
  const [own, task, left] = naps.map((nap) => `setpriv --reuid=65534 ${nap}`);
  const session = await s.session();
  await s.cli("run", own);
  await s.turn(session, BACKGROUND[agent](task));
  await s.turn(session, FOREGROUND[agent](`setsid ${left} >/dev/null 2>&1 & sleep 1.5`));
  await until("all three", () => naps.every(alive));
  const ids = [(await s.created(own)).id, (await s.created(task)).id, (await rowOf(s, naps[2])).id];
  try {
    for (const { status, text } of await Promise.all(ids.map((id) => s.request("DELETE", `/api/shell/${id}`)))) {
      assert.ok(status >= 400 && /belongs to another user/.test(text), text);
    }
    assert.deepEqual((await running(s)).map((row) => row.id).sort(), ids.toSorted());
  } finally {
    for (const pid of naps.flatMap(pidsOf)) process.kill(pid);
  }
  await Promise.all(ids.map((id) => s.ended(id)));
}
