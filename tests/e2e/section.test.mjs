// The Work Status section, sandboxed in the test host, against the real binary and the real service.
import fs from "node:fs";
import {
  assertAccessible,
  button,
  checkInBrowser,
  gone,
  MARKUP,
  puppet,
  run,
  shows,
  smallTargets,
  start,
} from "./lib/browser.mjs";
import { Chamber } from "./lib/chamber.mjs";
import { alive, assert, sleeper, until } from "./lib/harness.mjs";

/** Opens the section on a new session. It may send nothing that the host drops, and no two reads at once. */
function checkSection(name, body, device = {}) {
  checkInBrowser(name, { agent: "omo" }, async (s, newPage) => {
    const chamber = await new Chamber().start(s);
    try {
      const [session, page] = [await s.session(), await newPage({ viewport: { width: 320, height: 640 }, ...device })];
      const open = () => chamber.open(page, session);
      const tell = (change) => page.evaluate((change) => window.chamber.set(change), change);
      await body(s, { chamber, session, page, open, tell });
      assert.deepEqual(await page.evaluate(() => window.chamber.dropped), []);
    } finally {
      await chamber.stop();
    }
  });
}

checkSection("output comes line by line, as text, through a reload, until a real Stop", async (s, t) => {
  const [nap, { command, print }] = [sleeper(), puppet(s)];
  const id = await run(s, `${nap} & ${command} # <b>bold</b>`, "--session", t.session);
  const frame = await t.open();
  const [row, log] = [frame.locator(`#${id}`), frame.getByRole("log")];
  await shows(row, /<b>bold<\/b>.*Running.*% CPU · [\d.]+ MiB/s);
  await row.click();
  for (const line of ["one", "zwei 日本語", MARKUP]) {
    print(line);
    await shows(log, line);
  }
  assert.equal(await frame.locator("main :is(img, script, b)").count(), 0);
  assert.equal(t.chamber.mostReads, 1);

  await t.page.reload();
  await row.click();
  print("after the reload");
  await shows(log, "after the reload");
  assert.equal(await log.textContent(), `one\nzwei 日本語\n${MARKUP}\nafter the reload\n`);

  await button(frame, "Stop").click();
  await shows(row, "Stopped by the user");
  assert.ok(!alive(nap));
  await frame.getByText("Details and events").click();
  await shows(frame.locator(".journal"), /Started.*Stopped by the user/s);
  assert.equal(await button(frame, "Stop").count(), 0);
  assert.doesNotMatch(await row.innerText(), /CPU|Running/);
  await shows(log, "after the reload");
});

checkSection("the todo list shows, and the goal timer counts down, fires, and clears with its agent", async (s, t) => {
  await s.turn(t.session, "TODO\nGOAL");
  const frame = await t.open();
  const plans = frame.locator(".plans");
  await shows(plans, /Build\s+0 of 1\s+Write <b>parser<\/b>\s+Old idea/);
  await shows(plans, /reminders will wake the agent\s+Check CI/);
  const secondsLeft = async () => {
    const [, minutes, seconds] = /Goal timer fires in (\d+)m (\d+)s/.exec(await plans.innerText());
    return minutes * 60 + Number(seconds);
  };
  const first = await secondsLeft();
  await until("the countdown", async () => (await secondsLeft()) < first);
  await button(frame, "Fire now").click();
  await gone(frame.getByText("Goal timer"));
  assert.equal((await s.status("GET", t.session)).json.goal.armed, false);

  await s.ok("POST", `/api/session/${t.session}/prompt`, { text: "CRASH" });
  await gone(frame.getByText("reminders"));
  await shows(plans, "Write <b>parser</b>");
});

checkSection("Stop is offered only where it works, and says what it costs and why it failed", async (s, t) => {
  const nap = sleeper();
  await s.turn(t.session, `WATCH build/ready\nCELL ${nap} # REFUSE_STOP`);
  const [watch, cell] = [await s.created("build/ready"), await s.created(nap)];
  const frame = await t.open();
  await frame.locator(`#${watch.id}`).click();
  await shows(frame.locator(".opened"), "This cannot be stopped from here.");
  await frame.getByText("Details and events").click();
  await shows(frame.locator(".facts"), /Deadline\s+in \dm/);
  assert.equal(await button(frame, "Stop").count(), 0);

  await frame.locator(`#${cell.id}`).click();
  await frame.getByText("Details and events").click();
  await shows(frame.locator(".facts"), /Kind\s+eval cell\s+Language\s+js/);
  await shows(frame.locator(".opened"), "the cell's variables will be lost.");
  await button(frame, "Stop").click();
  await shows(frame.getByRole("alert"), "the kernel did not answer");
  await shows(frame.locator(".journal"), "A stop failed");
  await shows(frame.locator(`#${cell.id}`), "Running");
  assert.ok(alive(nap));
});

checkSection("the view is kept and called stale while the server is gone, and its log then goes on", async (s, t) => {
  const { command, print } = puppet(s);
  const id = await run(s, command, "--session", t.session);
  const frame = await t.open();
  const log = frame.getByRole("log");
  await frame.locator(`#${id}`).click();
  print("before");
  await shows(log, "before");
  await s.stop("SIGKILL");
  await shows(frame.getByRole("alert"), /Stale since .* No backroom server is running/);
  await shows(frame.locator(`#${id}`), command);
  print("meanwhile");
  await s.start();
  await gone(frame.getByRole("alert"));
  print("after");
  await shows(log, "after");
  assert.equal(await log.textContent(), "before\nmeanwhile\nafter\n");
});

checkSection("a late answer for the previous session is dropped", async (s, t) => {
  const other = await s.session();
  await run(s, "echo first session", "--session", t.session);
  await run(s, "echo second session", "--session", other);
  const held = [];
  const hold = (answer) => new Promise((release) => held.push(() => release(answer)));
  t.chamber.intercept = ({ path }, answer) => (path === "/status" ? hold(answer) : answer);
  const frame = await t.open();
  await until("the first request", () => held[0]);
  await t.tell({ session: other, mode: "dark" });
  await frame.locator('html[style*="dark"]').waitFor();
  held[0]();
  // Reads go one at a time, so by the next the section has had the late answer.
  await until("the second request", () => held[1]);
  assert.equal(await frame.locator("main").innerText(), "Loading…");
  held[1]();
  await shows(frame.locator("main"), "echo second session");
  await t.tell({ session: null });
  await shows(frame.locator("main"), "No session is open.");
});

checkSection("it follows the theme, sizes itself, and works by keyboard", async (s, t) => {
  const id = await run(s, "printf 'Name? '; read name", "--session", t.session);
  const frame = await t.open();
  await shows(frame.locator(`#${id}`), "Waiting for input");
  const colour = () => frame.locator("body").evaluate((body) => getComputedStyle(body).color);
  assert.equal(await colour(), "rgb(36, 34, 31)");
  await t.tell({ mode: "dark" });
  await until("the dark theme", async () => (await colour()) === "rgb(222, 218, 211)");

  const fits = ({ offsetHeight, scrollWidth }) =>
    Math.abs(offsetHeight - innerHeight) <= 1 && scrollWidth <= innerWidth;
  await until("the frame to fit", () => frame.locator("body").evaluate(fits));
  const press = async (...keys) => {
    for (const key of keys) await t.page.keyboard.press(key);
  };
  await press("Tab", "Enter");
  await shows(frame.getByRole("log"), "Name?");
  await until("the frame to grow", () => frame.locator("body").evaluate(fits));
  await shows(frame.locator(".opened"), `To answer, run backroom send ${id} TEXT`);
  await press("/", "n", "a");
  await shows(frame.locator("mark.current"), "Na");
  await shows(frame.locator(".matches"), /^1 of 1$/);
  await press("Escape", "Escape");
  await gone(frame.getByRole("log"));
  assert.equal(await frame.locator(":focus").getAttribute("id"), id);
});

checkSection("the setting points it at another state directory, and is kept", async (s, t) => {
  await run(s, "echo elsewhere", "--session", t.session);
  await s.stop();
  fs.renameSync(s.state, `${s.home}/moved`);
  s.args.push("--state-dir", `${s.home}/moved`);
  await s.start();
  const frame = await t.open();
  await shows(
    frame.getByRole("alert"),
    `No backroom server is running on loopback with the state directory ${s.state}`,
  );
  await frame.getByText("Settings").click();
  const field = frame.getByLabel("State directory");
  await field.fill("moved");
  await field.press("Enter");
  await shows(frame.getByRole("alert"), "must start with / or ~/");
  await field.fill("~/moved");
  await button(frame, "Save").click();
  await shows(frame.locator("main"), "echo elsewhere");
  await t.page.reload();
  await shows(frame.locator("main"), "echo elsewhere");
});

checkSection("a kind, a cause and events from a newer server each get a line", async (s, t) => {
  const id = await run(s, "true", "--session", t.session);
  await s.ended(id);
  const events = [
    { seq: 8, time: 0, id, kind: "Teleported", to: MARKUP },
    { seq: 9, time: 0, id, kind: "Verbose", text: "x".repeat(5000) },
  ];
  t.chamber.intercept = ({ path }, { status, body }) => {
    const answer = path === "/events" ? { events, next: 9, dropped: 7 } : JSON.parse(body);
    if (path === "/status") Object.assign(answer.work[0], { kind: "hologram", cause: "evaporated", exit: undefined });
    return { status, body: JSON.stringify(answer) };
  };
  const frame = await t.open();
  await shows(frame.locator(`#${id}`), /hologram\s+Ended \(evaporated\)/);
  await frame.locator(`#${id}`).click();
  await frame.getByText("Details and events").click();
  await shows(frame.locator(".journal"), `Teleported · to: ${MARKUP}`);
  await shows(frame.locator(".journal"), /^The oldest events were dropped.*Shortened: Verbose/s);
});

const isInView = (element) => {
  const { top, bottom } = element.getBoundingClientRect();
  return top >= -1 && bottom <= innerHeight + 1;
};

checkSection("a long list puts what needs a person first, says that it is cut, and keeps its place", async (s, t) => {
  const own = { sessionID: t.session };
  const failed = await start(s, "exit 7", own);
  await s.ended(failed);
  const finished = await Promise.all(Array.from({ length: 25 }, () => start(s, "true", own)));
  await Promise.all(finished.map((id) => s.ended(id)));
  const running = [];
  for (let count = 0; count < 10; count++) running.push(await start(s, sleeper(), own));
  const waiting = await start(s, "read answer", own);
  const frame = await t.open();
  const rowIds = () => frame.locator(".row-main").evaluateAll((rows) => rows.map((row) => row.id));
  await shows(frame.locator(".row"), "Waiting for input");
  assert.deepEqual((await rowIds()).slice(0, 12), [waiting, ...running, failed]);
  assert.equal((await rowIds()).length, 12);
  await button(frame, "Finished work").click();
  await shows(frame.locator(".more"), "20 of 25 other endings");

  const row = frame.locator(`#${running[9]}`);
  await row.press("Enter");
  await until("the opened row to be in view", () => frame.locator(".item:has(.opened)").evaluate(isInView));
  await button(frame, "Stop").click();
  await shows(row, "Stopped by the user");
  assert.equal(await frame.locator(":focus").getAttribute("id"), running[9]);
  assert.ok((await row.evaluate(isInView)) && (await rowIds())[10] === running[9]);

  await t.page.keyboard.press("ArrowDown");
  assert.equal(await frame.locator(":focus").getAttribute("id"), failed);
  await button(frame, "Show more other endings").click();
  await gone(frame.locator(".more"));
  assert.equal((await rowIds()).length, 37);
});

checkSection(
  "it is accessible in both themes, fits a finger, shows a screen, and has the host open a port",
  async (s, t) => {
    await s.turn(t.session, "TODO\nGOAL");
    await start(s, "exit 1", { sessionID: t.session });
    const listen = `node -e 'require("net").createServer().listen(0, "127.0.0.1")'`;
    await start(s, listen, { sessionID: t.session, name: "web" });
    const id = await start(s, "printf 'old\\rnew? '; read answer", { sessionID: t.session, tty: true });
    const frame = await t.open();
    const port = frame.getByRole("link", { name: "Open port" });
    await port.click();
    const opened = await until("the link", () => t.page.evaluate(() => window.chamber.openedUrls[0]));
    assert.equal(opened, `http://localhost${await port.innerText()}/`);
    await frame.locator(`#${id}`).click();
    await shows(frame.locator(".screen"), /^new\?/);
    await shows(frame.locator(".opened"), `backroom attach ${id}`);
    await frame.getByText("Details and events").click();
    assert.deepEqual(await smallTargets(frame), []);
    for (const mode of ["light", "dark"]) {
      await t.tell({ mode });
      await frame.locator(`html[style*="${mode}"]`).waitFor();
      // The frame is transparent, and axe-core cannot see the host's background through it.
      await frame.locator("body").evaluate((body) => body.style.setProperty("background", "var(--background)"));
      await assertAccessible(frame, mode);
    }
  },
  { hasTouch: true },
);
