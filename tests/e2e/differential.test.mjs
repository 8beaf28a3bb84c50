// Plays the same scenarios on backroom with pi and on the real OpenCode, and compares frames and history.
// Each difference that is filtered out here is listed, with its reason, in docs/api.md.
import { execSync } from "node:child_process";
import { assert, check, makeHome, OPENCODE, Server, until } from "./lib/harness.mjs";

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
    const commit = "git add .; git -c user.name=test -c user.email=test commit -qm change";
    const script = `git init -qb main; mkdir -p src/deep; echo x > src/deep/main.rs; echo gone > old.txt; ${commit}
      git checkout -qb topic; echo c > c.txt; ${commit}; echo more >> b.txt; rm old.txt; echo new > 'n w.txt'`;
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
