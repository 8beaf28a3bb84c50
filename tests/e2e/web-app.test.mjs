// OpenCode's real web app in Chromium: sign in, prompt, live output, review, reload, Stop and Undo.
import fs from "node:fs";
import { button, checkInBrowser, gone, puppet, shows } from "./lib/browser.mjs";
import { call, context } from "./lib/conversation.mjs";
import { alive, assert, OPENCODE, PASSWORD, Server, until } from "./lib/harness.mjs";
import { commitAll } from "./lib/repository.mjs";

/** The app is large, and each test loads it twice or more. */
const timeout = 400000;

/** Opens a page that reaches only loopback, and notes each API request to `s` that fails after the sign-in. */
async function openPage(s, newPage) {
  const page = await newPage({ viewport: { width: 1400, height: 900 } });
  page.setDefaultTimeout(90000);
  await page.route(
    (url) => url.hostname !== "127.0.0.1",
    (route) => route.abort(),
  );
  const failures = [];
  // The app chooses a new session's id itself, and may ask for that session before its creation has been answered.
  const [created, early] = [new Set(), new Set()];
  page.on("request", (request) => {
    const [, id] = /\/api\/session\/(ses_\w+)$/.exec(request.url()) ?? [];
    if (id && !created.has(id)) early.add(request);
  });
  page.on("response", (response) => {
    const request = response.request();
    if (request.method() === "POST" && request.url().endsWith("/api/session")) created.add(request.postDataJSON().id);
    if (response.status() === 404 && early.has(request)) return;
    // The app asks OpenCode's goal plugin for a session's goal, and does without it when there is no such plugin.
    const optional = response.url().includes("/api/rpc/opencode.goal/");
    const failed = response.status() >= 400 && response.status() !== 401 && !optional;
    if (failed && response.url().startsWith(s.url)) failures.push(`${response.status()} ${response.url()}`);
  });
  return { page, failures };
}

async function send(page, prompt) {
  await page.getByRole("textbox", { name: "Prompt" }).fill(prompt);
  await button(page, "Send").click();
}

async function startSession(page, model = /scripted/) {
  // The server that supplied the app is listed first, and one that was added comes after it.
  await button(page, "Add project").last().click();
  await page.getByRole("treeitem", { name: "project", exact: true }).click();
  await button(page, "Select folder").click();
  await button(page, "p project").waitFor();
  await button(page, "New session").last().click();
  await page.getByRole("button", { name: model }).waitFor();
}

async function workAndReview(s, page, shellTool) {
  const lines = puppet(s, `lines-${s.child.pid}`);
  commitAll(s.directory, s.env);
  await startSession(page);
  await send(page, call(shellTool, { command: lines.command, background: true }));
  const { id } = await s.created(lines.command);
  await s.frame("session.execution.succeeded");
  await send(page, call("write", { path: "a.txt", content: "omega\n" }));
  await until("the second turn", () => s.find("session.execution.succeeded").length === 2);

  await button(page, "Toggle review").click();
  await page.getByRole("button", { name: /^Review/ }).click();
  const review = page.getByRole("complementary", { name: "Review and files" });
  await review.getByText("omega").waitFor();
  await button(review, "Git changes").click();
  const turnDiff = page.waitForResponse(/\/session\/\w+\/diff/);
  await page.getByRole("option", { name: "Last turn changes" }).click();
  assert.deepEqual(
    (await (await turnDiff).json()).data.map((change) => change.file),
    ["a.txt"],
  );
  await review.getByText("omega").waitFor();

  await page.reload();
  await shows(page.getByRole("main"), /CALL write[\s\S]*Done\./);
  await button(page, "1 shell").click();
  await page.getByRole("menuitem", { name: lines.command }).click();
  for (const line of ["first line", "second line"]) {
    lines.print(line);
    await shows(page.getByRole("menu"), line);
  }
  await page.getByRole("menuitem", { name: "Stop", exact: true }).click();
  await s.ended(id);
  assert.deepEqual([alive(lines.command), (await s.info(id)).metadata.backroom.cause], [false, "user"]);
  // The menu keeps showing the ended shell's output until it is closed.
  await page.mouse.click(1, 1);
  await gone(page.getByText("1 shell"));
}

/** Has OpenCode serve the app's files, and signs the app in to `s`, as the manual says. */
async function withAppFromOpenCode(s, newPage, body) {
  const files = await new Server(OPENCODE, [], s).start({ subscribe: false });
  try {
    await s.stop();
    s.args = [...s.args, "--cors", files.url];
    await s.start();
    const { page, failures } = await openPage(s, newPage);
    await page.goto(files.url);
    await button(page, "Use password").click();
    await page.getByRole("textbox", { name: "Server address" }).fill(s.url);
    await page.getByRole("textbox", { name: "Password" }).fill(PASSWORD);
    await button(page, "Connect").click();
    await body(page);
    assert.deepEqual(failures, []);
  } finally {
    await files.stop();
  }
}

checkInBrowser(
  "the web app uses backroom and pi directly, from another origin",
  { agent: "pi", timeout },
  (s, newPage) => withAppFromOpenCode(s, newPage, (page) => workAndReview(s, page, "bash")),
);

const AGENTS = {
  claude: {
    askFirst: () => {},
    background: (command) => call("Bash", { command, run_in_background: true }),
    edit: (s) => call("Write", { file_path: `${s.directory}/made.txt`, content: "walnut\n" }),
  },
  codex: {
    askFirst: (s) => {
      const file = `${s.home}/.codex/config.toml`;
      fs.writeFileSync(
        file,
        fs.readFileSync(file, "utf8").replace(/"never"\nsandbox_mode = .*/, '"on-request"\nsandbox_mode = "read-only"'),
      );
    },
    background: (cmd) => call("exec_command", { cmd, yield_time_ms: 250 }),
    edit: () =>
      call("exec_command", {
        cmd: "echo walnut > made.txt",
        sandbox_permissions: "require_escalated",
        justification: "May I?",
      }),
  },
};

for (const [agent, does] of Object.entries(AGENTS))
  checkInBrowser(
    `the web app with ${agent}: work, a permission, Undo and a restart`,
    { agent, timeout },
    (s, newPage, { model }) =>
      withAppFromOpenCode(s, newPage, async (page) => {
        const [lines, made] = [puppet(s), `${s.directory}/made.txt`];
        does.askFirst(s);
        commitAll(s.directory, s.env);
        await startSession(page, new RegExp((await s.ok("GET", "/api/model"))[0].name.replace(/\W/g, ".")));
        await send(page, does.background(`${lines.command} # heron`));
        await button(page, "1 shell").waitFor();
        await s.frame("session.execution.succeeded");
        await send(page, does.edit(s));
        await button(page, "Allow once").click();
        await until("the second turn", () => s.find("session.execution.succeeded").length === 2);
        assert.equal(fs.readFileSync(made, "utf8"), "walnut\n");

        await page.getByRole("main").getByText("walnut").last().hover();
        await button(page, "Rewind to here").last().click();
        await s.frame("session.revert.staged");
        assert.deepEqual([fs.existsSync(made), alive(lines.command)], [false, true]);

        await s.stop();
        s.port = new URL(s.url).port;
        await s.start();
        await page.reload();
        await shows(page.getByRole("main"), /heron/);
        await send(page, "pebble");
        await s.frame("session.execution.succeeded");
        await shows(page.getByRole("main"), /heron[\s\S]*pebble[\s\S]*Done\./);
        assert.doesNotMatch(context(model) + (await page.getByRole("main").innerText()), /walnut/);
        assert.ok(!fs.existsSync(made));
      }),
  );

checkInBrowser("the web app works through the proxy", { agent: "upstream", timeout }, async (s, newPage) => {
  // OpenCode records a turn's changes only with this setting, which it reads when it first loads a project.
  fs.writeFileSync(`${s.directory}/opencode.json`, JSON.stringify({ snapshots: true }));
  const { page, failures } = await openPage(s, newPage);
  await page.goto(s.url);
  await page.getByRole("heading", { name: "Connect to a server" }).waitFor();
  await page.goto(`${s.url}/auth/connect/${(await s.ok("POST", "/api/pair")).code}`);
  await workAndReview(s, page, "shell");
  assert.deepEqual(failures, []);

  const byToken = (await openPage(s, newPage)).page;
  await byToken.goto(`${s.url}/?auth_token=${btoa(`opencode:${PASSWORD}`)}`);
  await button(byToken, "Add project").first().waitFor();
});
