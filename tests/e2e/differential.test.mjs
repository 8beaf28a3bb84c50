// Plays the same scenarios on backroom with pi and on the real OpenCode, and compares frames and history.
// Each difference that is filtered out here is listed, with its reason, in docs/api.md.
import { execSync } from "node:child_process";
import fs from "node:fs";
import { assert, check, makeHome, OPENCODE, Server, until } from "./lib/harness.mjs";
import { COMMIT, commitAll } from "./lib/repository.mjs";

/** Frames that one side sends and the other has no need for. */
const UNCOMPARED =
  /^(server\.|session\.instructions\.|session\.tool\.progress|session\.usage\.|session\.compaction\.delta|shell\.)|^\w+(\.\w+)*\.updated$/;

function frames(s, from) {
  const types = s.frames
    .slice(from)
    .map(({ type }) => type)
    .filter((type) => !UNCOMPARED.test(type) || type === "session.metadata.updated");
  return types.filter((type, index) => !(type.endsWith(".delta") && type === types[index - 1]));
}

const part = ({ type, text, name, state }) =>
  type === "tool" ? [name, state.status, state.input.command] : [type, text];
const outline = ({ type, text, content, finish, outcome, command, exit }) =>
  JSON.parse(
    JSON.stringify({
      type,
      text: type === "user" ? text : undefined,
      content: content?.map(part),
      finish,
      outcome,
      command,
      exit,
    }),
  );

function compare(name, play, adjust = (seen) => seen) {
  check(name, { agent: "pi" }, async (ours, { model }) => {
    const real = await new Server(OPENCODE, [], makeHome(model.url)).start();
    try {
      const seen = [];
      for (const [s, shell] of [
        [ours, "bash"],
        [real, "shell"],
      ]) {
        const session = await s.session();
        await s.frame("session.created");
        const from = s.frames.length;
        const result = await play(s, session, (args) => `CALL ${shell} ${JSON.stringify(args)}`);
        const history = (await s.messages(session)).map(outline);
        // A frame of our own making shows that all earlier ones have come.
        await s.ok("PATCH", `/api/session/${session}`, { title: "Over" });
        await s.frame("session.renamed", ({ title }) => title === "Over");
        seen.push(
          adjust(
            JSON.parse(
              JSON.stringify({ frames: frames(s, from), history, result }).replaceAll("CALL bash", "CALL shell"),
            ),
          ),
        );
      }
      assert.deepEqual(seen[0], seen[1]);
    } finally {
      await real.stop();
    }
  });
}

compare("a plain turn", (s, session) => s.turn(session, "SAY Here it is."));

compare("a command", (s, session, shell) => s.turn(session, shell({ command: "cat a.txt" })));

compare("context that waits for the next prompt", async (s, session) => {
  await s.ok("POST", `/api/session/${session}/synthetic`, { text: "Context.", resume: false });
  const waiting = (await s.ok("GET", `/api/session/${session}/inbox`)).map(({ type, payload }) => [type, payload]);
  await s.turn(session, "Go.");
  return waiting;
});

compare(
  "an interrupt",
  async (s, session) => {
    await s.ok("POST", `/api/session/${session}/prompt`, { text: "SLOW" });
    await s.frame("session.text.delta");
    const answers = [await s.ok("POST", `/api/session/${session}/interrupt`)];
    await s.frame("session.execution.interrupted");
    return [...answers, await s.ok("POST", `/api/session/${session}/interrupt`)];
  },
  (seen) => JSON.parse(JSON.stringify(seen).replace(/(more ?)+/g, "more")),
);

compare("a model error", async (s, session) => {
  await s.ok("POST", `/api/session/${session}/prompt`, { text: "FAIL" });
  return /scripted refusal/.test((await s.frame("session.execution.failed")).error.message);
});

compare("a `!` command", async (s, session) => {
  await s.ok("POST", `/api/session/${session}/shell`, { command: "echo typed; exit 3" });
  await until("its note", () => s.find("session.inbox.enqueued").length);
  return s.find("session.shell.ended")[0].output;
});

compare("metadata, a model switch and a revert", async (s, session) => {
  await s.ok("PATCH", `/api/session/${session}`, { metadata: { pinned: true } });
  await s.turn(session, "one");
  await s.ok("POST", `/api/session/${session}/model`, { model: { id: "second", providerID: "mock" } });
  await s.turn(session, "two");
  const messageID = (await s.messages(session)).find((m) => m.text === "two").id;
  await s.ok("POST", `/api/session/${session}/revert/stage`, { messageID });
  await s.turn(session, "three");
  return s.find("session.step.started").map(({ model }) => model.id);
});

compare(
  "files and git",
  async (s) => {
    const script = `git init -qb main; mkdir -p src/deep; echo x > src/deep/main.rs; echo gone > old.txt; ${COMMIT}
      git checkout -qb topic; echo c > c.txt; ${COMMIT}; echo more >> b.txt; rm old.txt; echo new > 'n w.txt'`;
    // OpenCode looks for a repository once for each location, so this is a new one.
    s.directory = `${s.home}/other`;
    execSync(script, { cwd: s.directory, env: s.env });
    // It finds the repository and indexes the files in the background, and answers with nothing meanwhile.
    await until("the repository", async () => (await s.ok("GET", "/api/vcs")).branch.default);
    await until("the index", async () => (await s.ok("GET", "/api/fs/find?query=mainrs")).length);
    const routes = [
      "fs/list",
      "fs/list?path=src",
      "fs/find?query=mainrs",
      "vcs",
      "vcs/status",
      "vcs/branch?search=top",
    ];
    const diffs = ["working", "committed", "branch&context=0"].map((mode) => `vcs/diff?mode=${mode}`);
    return Promise.all([...routes, ...diffs].map((route) => s.ok("GET", `/api/${route}`)));
  },
  ({ result }) => result,
);

/** Moves to a folder that the server has not loaded, since OpenCode looks for a repository and its settings only once. */
function enterOther(s) {
  s.directory = `${s.home}/other`;
  return (script) => execSync(script, { cwd: s.directory, env: s.env });
}

const withoutHome = (s, value) => JSON.parse(JSON.stringify(value).replaceAll(s.home, "~"));

/** The status of an answer, and its data or the tag of its error. */
async function answerOf(s, route, body, headers) {
  const [method, path] = route.split(" ");
  const { status, json } = await s.request(method, `/api/${path}`, body, headers);
  return [route, status, json?._tag ?? json?.data ?? null];
}

compare(
  "small routes",
  async (s) => {
    const routes = [
      "GET experimental/usage/limits",
      "GET agent/unknown",
      "GET model?types=image",
      "GET worktree?projectID=unknown",
      "GET worktree",
      "GET vcs/base",
      "GET experimental/session/stats?timezone=Nowhere",
      "GET experimental/session/stats?from=5&to=1",
      "GET experimental/session/stats?from=1&to=5&tools=none",
      "GET experimental/session/ses_unknown/export",
      "POST vcs/init?provider=unknown",
    ];
    await s.ok("GET", "/api/location");
    // OpenCode answers some of these with 503 until the location's plugins have loaded.
    await until("the plugins", async () => (await s.ok("GET", "/api/plugin")).length, 90000);
    const answers = await Promise.all(routes.map((route) => answerOf(s, route)));
    answers.push(await answerOf(s, "POST plugin/check", { target: "unknown" }));
    answers.push((await s.ok("GET", "/api/agent/build")).mode);
    answers.push((await s.ok("GET", "/api/debug/location")).some(({ directory }) => directory === s.directory));
    answers.push(await answerOf(s, "POST location/reload"));
    await s.frame("location.shutdown");
    return answers;
  },
  ({ result }) => result,
);

compare(
  "projects, worktrees and review bases",
  async (s) => {
    const sh = enterOther(s);
    sh(`git init -qb main; mkdir sub; seq 30 > sub/long.txt; ${COMMIT}; git worktree add -q ../linked`);
    const projectAt = async (folder) =>
      (await s.ok("GET", `/api/location?location[directory]=${s.home}/${folder}`)).project;
    const places = [await projectAt("other"), await projectAt("other/sub"), await projectAt("linked")];
    const { id } = places[0];
    await until("the repository", async () => (await s.ok("GET", "/api/vcs")).branch.default);
    const worktrees = await until("the worktrees", async () => {
      const listed = await s.ok("GET", `/api/worktree?projectID=${id}`);
      return listed.length === 2 && listed.sort((a, b) => a.directory.localeCompare(b.directory));
    });
    const { canonical, vcs } = (await s.ok("GET", "/api/project")).find((project) => project.id === id);

    const answers = [await answerOf(s, "GET vcs/base"), await answerOf(s, "POST vcs/init")];
    for (const checkout of ["-b named main", "-b unnamed", "--detach"]) {
      sh(`git checkout -q ${checkout}`);
      answers.push(await answerOf(s, "GET vcs/base"));
      if (checkout === "-b named main") await s.frame("vcs.branch.updated", ({ branch }) => branch === "named");
    }
    sh("echo 31 >> sub/long.txt; printf '\\0' > binary; touch empty; ln -s b.txt link; git init -q nested");
    answers.push(await answerOf(s, "GET vcs/diff?mode=working"));
    const shared = places.map((place) => ({ ...place, id: place.id === id }));
    return withoutHome(s, [shared, worktrees, canonical, vcs, answers]);
  },
  ({ result }) => result,
);

compare(
  "writing and watching a file",
  async (s) => {
    const binary = { "content-type": "application/octet-stream" };
    const answers = [await answerOf(s, "POST experimental/fs/write?path=new/file.txt", "one", binary)];
    for (const path of ["missing", "new", "../other/b.txt", "new/file.txt"])
      answers.push(await answerOf(s, "POST experimental/fs/watch", { path }));
    // OpenCode answers before its watch is in place.
    const changed = await until("the change", () => {
      fs.appendFileSync(`${s.directory}/new/file.txt`, "more");
      return s.find("filesystem.changed")[0];
    });
    fs.rmSync(`${s.directory}/new/file.txt`);
    const removed = await s.frame("filesystem.changed", ({ event }) => event !== "change");
    answers.push(await answerOf(s, "DELETE experimental/fs/watch", { path: "new/file.txt" }));
    return withoutHome(s, [answers, changed, removed]);
  },
  ({ result }) => result,
);

compare(
  "a turn's changes, the export and the statistics",
  async (s) => {
    enterOther(s)(`echo '{"snapshots": true}' > opencode.json`);
    commitAll(s.directory, s.env);
    await until("the repository", async () => (await s.ok("GET", "/api/vcs")).branch.default);
    const session = await s.session();
    await s.turn(session, `CALL write ${JSON.stringify({ path: "b.txt", content: "beta\nomega\n" })}`);
    const changes = await s.ok("GET", `/api/session/${session}/diff`);
    await s.turn(session, 'CALL read {"path": "missing"}');

    const exported = await s.ok("GET", `/api/experimental/session/${session}/export`);
    const sanitized = await s.ok("GET", `/api/experimental/session/${session}/export?sanitize=true`);
    const { range, tools, ...statistics } = await s.ok("GET", "/api/experimental/session/stats?tools=detail");
    return {
      changes,
      exported: [exported.info.title, exported.messages.map(outline)],
      sanitized: [sanitized.messages.map(({ type }) => type), /omega|Check|Done|other/.test(JSON.stringify(sanitized))],
      statistics: { ...statistics, models: statistics.models.map(({ model, ...usage }) => [model.id, usage]) },
      tools: [tools.totals, tools.usage.map(({ durationP50, ...usage }) => usage)],
    };
  },
  ({ result }) => result,
);
