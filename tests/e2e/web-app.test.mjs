// OpenCode's real web app in Chromium: sign in, prompt, live output, review, reload and Stop.
import fs from "node:fs";
import { button, checkInBrowser, gone, puppet, shows } from "./lib/browser.mjs";
import { alive, assert, OPENCODE, PASSWORD, Server, until } from "./lib/harness.mjs";
import { commitAll } from "./lib/repository.mjs";

/** The app is large, and each test loads it twice or more. */
const timeout = 400000;
const call = (tool, args) => `CALL ${tool} ${JSON.stringify(args)}`;

/** Opens a page that reaches only loopback, and notes each API request to `s` that fails after the sign-in. */
async function openPage(s, newPage) {
  const page = await newPage({ viewport: { width: 1400, height: 900 } });
  page.setDefaultTimeout(90000);
  await page.route(
    (url) => url.hostname !== "127.0.0.1",
    (route) => route.abort(),
  );
  const failures = [];
  page.on("response", (response) => {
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

async function startSession(page) {
  // The server that supplied the app is listed first, and one that was added comes after it.
  await button(page, "Add project").last().click();
  await page.getByRole("treeitem", { name: "project", exact: true }).click();
  await button(page, "Select folder").click();
  await button(page, "p project").waitFor();
  await button(page, "New session").last().click();
  await page.getByRole("button", { name: /scripted/ }).waitFor();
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

checkInBrowser(
  "the web app uses backroom and pi directly, from another origin",
  { agent: "pi", timeout },
  async (s, newPage) => {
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
      await workAndReview(s, page, "bash");
      assert.deepEqual(failures, []);
    } finally {
      await files.stop();
    }
  },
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
