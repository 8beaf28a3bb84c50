// The status page, in Chromium, against the real binary.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { button, checkInBrowser, gone, link, MARKUP, puppet, run, shows } from "./lib/browser.mjs";
import { listen } from "./lib/chamber.mjs";
import { alive, assert, PASSWORD, Server, sleeper, until } from "./lib/harness.mjs";

const omo = { agent: "omo" };
const withPassword = { httpCredentials: { username: "opencode", password: PASSWORD } };

/** Starts a new server on the port that the last one had. */
async function startAgain(s) {
  const { port } = new URL(s.url);
  const child = spawn(s.binary, ["serve", "--port", port, ...s.args], { env: s.env, stdio: "pipe" });
  Object.assign(s, { child, exited: once(child, "exit") });
  await once(child.stdout, "data");
}

checkInBrowser("a link opens the page, whose log comes line by line, as text, until Stop", {}, async (s, newPage) => {
  const [page, nap, { command, print }] = [await newPage(), sleeper(), puppet(s)];
  await page.goto(await link(s));
  await shows(page.getByRole("navigation"), "No work yet");
  assert.equal(page.url(), `${s.url}/backroom/`);
  const id = await run(s, `${nap} & ${command} # <b>bold</b>`);
  await page.locator(`#${id}`).click();
  const log = page.getByRole("log");
  for (const line of ["one", "zwei 日本語", MARKUP]) {
    print(line);
    await shows(log, line);
  }
  assert.equal(await page.locator("main :is(img, script, b)").count(), 0);
  assert.equal(await page.title(), "1 running · backroom");

  await page.reload();
  print("after the reload");
  await shows(log, "after the reload");
  assert.equal(await log.textContent(), `one\nzwei 日本語\n${MARKUP}\nafter the reload\n`);
  await button(page, "Stop").click();
  await shows(page.locator(`#${id}`), "Stopped by the user");
  assert.ok(!alive(nap));
  assert.equal(await page.locator("article :is(.danger, .input)").count(), 0);
});

checkInBrowser("the password opens it on every session and project, and Fire now fires", omo, async (s, newPage) => {
  const planner = await s.session();
  const location = { directory: `${s.home}/other` };
  const builder = (await s.ok("POST", "/api/session", { title: "<i>Builder</i>", location })).id;
  await s.turn(planner, "TODO\nGOAL");
  await s.turn(builder, `TERMINAL ${sleeper()}`);
  const failed = await run(s, "exit 3");
  const page = await newPage(withPassword);
  await page.goto(`${s.url}/backroom`);
  await shows(page.getByRole("region", { name: "Running" }), /other.*sleep 120.*terminal.*Running/s);
  await shows(page.locator(`#${failed}`), "Failed with exit code 3");
  await page.getByRole("button", { name: "sleep 120" }).click();
  await shows(page.locator(".status"), "other · <i>Builder</i>");
  await page.locator(`#${planner}`).click();
  await shows(page.locator(".card"), /Write <b>parser<\/b>.*Goal timer fires in/s);
  await button(page, "Fire now").click();
  await gone(page.getByText("Goal timer"));
  assert.equal((await s.status("GET", planner)).json.goal.armed, false);
});

checkInBrowser("a restart reloads a page that has the password, and ends a link", {}, async (s, newPage) => {
  const { command, print } = puppet(s);
  const id = await run(s, command);
  const [page, linked] = [await newPage(withPassword), await newPage()];
  await page.goto(`${s.url}/backroom/#/${id}`);
  await linked.goto(await link(s));
  print("before");
  await shows(page.getByRole("log"), "before");
  await shows(linked.locator(`#${id}`), "Running");

  await s.stop("SIGKILL");
  await shows(page.getByRole("alert"), /Stale since .* The server does not answer/);
  await shows(page.getByRole("log"), "before");
  await Promise.all([page.waitForEvent("load"), startAgain(s)]);
  print("after");
  await shows(page.getByRole("log"), "before\nafter");
  assert.equal(await page.getByRole("alert").count(), 0);
  await shows(linked.getByRole("alert"), /Stale since .* Run backroom open for a new link/);
});

checkInBrowser("a heartbeat with a newer revision has the list read again", {}, async (s, newPage) => {
  const page = await newPage();
  // With its timers stopped the page cannot poll, so only the stream can tell it.
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 60_000);
  const stream = Promise.withResolvers();
  await page.route("**/page/changes", stream.resolve);
  await page.goto(await link(s));
  await shows(page.getByRole("navigation"), "No work yet");
  const id = await run(s, sleeper());
  const { revision } = await s.ok("GET", "/backroom/page/overview");
  await (await stream.promise).fulfill({ body: `data: ${JSON.stringify({ type: "heartbeat", revision })}\n\n` });
  await shows(page.locator(`#${id}`), "Running");
});

checkInBrowser("another site cannot use the password that the browser holds", omo, async (s, newPage) => {
  const [session, nap, page] = [await s.session(), sleeper(), await newPage()];
  const id = await run(s, nap, "--session", session);
  await page.goto(`${s.url.replace("//", `//opencode:${PASSWORD}@`)}/backroom/`);
  await shows(page.locator(`#${id}`), "Running");

  const other = await listen((_, response) => response.setHeader("content-type", "text/html").end("<body>"));
  const post = async (route) => {
    const tab = await page.context().newPage();
    await tab.goto(other.url);
    const submit = (action) => {
      const form = Object.assign(document.createElement("form"), { action, method: "post" });
      document.body.appendChild(form).submit();
    };
    const answered = tab.waitForResponse(s.url + route);
    await tab.evaluate(submit, s.url + route);
    return (await answered).status();
  };
  try {
    assert.equal(await post(`/backroom/work-status/${session}/work/${id}/stop`), 403);
    assert.equal(await post(`/api/session/${session}/interrupt`), 401);
  } finally {
    await other.close();
  }
  assert.ok(alive(nap));
});

checkInBrowser("the demo prints a link to its work", {}, async (s, newPage) => {
  const child = spawn(s.binary, ["demo"], { env: s.env, cwd: s.directory });
  const demo = Object.assign(new Server(s.binary, [], s), { child, exited: once(child, "exit") });
  try {
    let said = "";
    child.stdout.on("data", (text) => (said += text));
    const [, url] = await until("the link", () => /(http\S+ticket=\w+)\n/.exec(said));
    const page = await newPage();
    await page.goto(url);
    await shows(page.getByRole("navigation"), /queue depth.*Stopped by the user/s);
  } finally {
    await demo.stop();
  }
});
