// The status page's list and controls, at the size of a day's work.
import fs from "node:fs";
import {
  assertAccessible,
  button,
  checkInBrowser,
  gone,
  link,
  recordNotifications,
  shows,
  smallTargets,
  start,
} from "./lib/browser.mjs";
import { alive, assert, pidsOf, Server, sleeper, until } from "./lib/harness.mjs";

const LISTEN = `node -e 'require("net").createServer().listen(0, "127.0.0.1")'`;

const rowIds = (scope) => scope.locator(".row-main").evaluateAll((rows) => rows.map((row) => row.id));
const focusedId = (page) => page.evaluate(() => document.activeElement.id);

/** Runs commands one after another, taking the projects in turn. */
async function runAll(s, commands) {
  const projects = ["shop/web", "billing/web", "docs"].map((name) => `${s.home}/${name}`);
  for (const project of projects) fs.mkdirSync(project, { recursive: true });
  const ids = [];
  for (const [index, command] of commands.entries()) {
    ids.push(await start(s, command, { cwd: projects[index % projects.length] }));
    await s.ended(ids.at(-1));
  }
  return ids;
}

checkInBrowser("among 60 commands, what waits is on top and the one failure is found", {}, async (s, newPage) => {
  const [waiting, running] = [await start(s, "read answer"), await start(s, LISTEN, { name: "web" })];
  const commands = Array.from({ length: 60 }, (_, index) => `echo job-${index}-done; exit ${Number(index === 2)}`);
  const ids = await runAll(s, commands);
  const page = await newPage();
  await page.goto(await link(s));
  const nav = page.getByRole("navigation");
  await shows(page.locator(".counts"), /1\s+Waiting\s+1\s+Running\s+1\s+Failed\s+59\s+Ended/);
  assert.deepEqual((await rowIds(nav)).slice(0, 4), [waiting, running, ids[2], ids[59]]);
  const port = nav.getByRole("link", { name: "Open port" });
  assert.equal(await port.getAttribute("href"), `http://localhost${await port.innerText()}/`);

  for (const key of ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "ArrowDown", "Enter"]) {
    await page.keyboard.press(key);
  }
  await shows(page.getByRole("log"), "job-2-done");
  await page.keyboard.press("Escape");
  await gone(page.getByRole("log"));
  assert.equal(await focusedId(page), ids[2]);

  const ended = page.getByRole("region", { name: "Ended" });
  await button(ended, "shop/web 20").click();
  assert.equal((await rowIds(ended)).length, 20);
  await button(ended, "shop/web 20").click();
  await shows(ended, "30 of 59 ended");
  await button(page, "1 Failed").click();
  assert.deepEqual(await rowIds(nav), [ids[2]]);
  await button(page, "1 Failed").click();

  // The text filter reaches endings that were never loaded.
  await page.keyboard.press("/");
  await page.keyboard.type("JOB-4- billing");
  await page.locator(`#${ids[4]}`).waitFor();
  assert.deepEqual(await rowIds(nav), [ids[4]]);
  await page.getByLabel("Filter by command").fill("<b>");
  await shows(nav, "No work matches");
  await page.keyboard.press("Escape");
  await button(page, "Show more ended").click();
  await page.locator(`#${ids[0]}`).waitFor();
  assert.equal((await rowIds(ended)).length, 59);
  assert.equal(await focusedId(page), ids[30]);
});

checkInBrowser("an open log stays while its row leaves the list, and its address opens it", {}, async (s, newPage) => {
  const [id] = await runAll(s, ["echo being read"]);
  const page = await newPage();
  await page.goto(`${await link(s)}#/${id}`);
  await shows(page.getByRole("log"), "being read");
  await Promise.all(Array.from({ length: 31 }, () => start(s, "true")));
  await gone(page.locator(`#${id}`));
  assert.equal(await page.getByRole("log").textContent(), "being read\n");
  await page.reload();
  await shows(page.getByRole("log"), "being read");
  await page.goto(`${s.url}/backroom/#/sh_unknown`);
  await shows(page.getByRole("article"), /not found.*sh_unknown/i);
});

checkInBrowser(
  "the work of another server is answered, restarted and stopped with the rest",
  {},
  async (s, newPage) => {
    const page = await newPage();
    await page.goto(await link(s));
    const other = await new Server(s.binary, s.args, s).start();
    try {
      const [ours, theirs, spared] = [sleeper(), sleeper(), sleeper()];
      await start(s, `${ours} # batch`);
      await start(s, spared);
      const id = await start(other, `read name; echo "hello $name"; ${theirs} # batch`, { name: "greeter" });
      await page.goto(`${s.url}/backroom/#/greeter`);
      await page.locator(`#${id}[aria-current]`).waitFor();
      await page.getByLabel("Input", { exact: true }).fill("Ada");
      await button(page, "Send").click();
      await shows(page.getByRole("log"), "hello Ada");
      await until("the command to go on", () => alive(theirs));

      await button(page, "Restart").click();
      await page.locator(`[aria-current][id^="sh_"]:not(#${id})`).waitFor();
      await shows(page.locator(".status"), "Waiting for input");
      assert.ok(!page.url().includes(id) && !alive(theirs));
      await page.getByLabel("Filter by command").fill("batch");
      await button(page, "Stop these 2").click();
      await shows(page.getByRole("dialog"), /Stop 2 pieces of work\?.*greeter/s);
      await button(page, "Stop 2").click();
      await shows(page.locator(".status"), "Stopped by the user");
      await until("our own work to end", () => !alive(ours));

      await page.getByLabel("Filter by command").fill("");
      await button(page, "Stop all").click();
      await page.keyboard.press("Escape");
      await page.getByRole("dialog").waitFor({ state: "hidden" });
      assert.equal(pidsOf(spared).length, 1);
    } finally {
      await other.stop();
    }
  },
);

checkInBrowser("on request, a failure and a prompt each raise one notification", {}, async (s, newPage) => {
  await runAll(s, ["exit 1 # before the request"]);
  const page = await newPage({ permissions: ["notifications"] });
  const raised = await recordNotifications(page);
  await page.goto(await link(s));
  await button(page, "Notify").click();
  await page.locator('header [aria-pressed="true"]').waitFor();
  await page.getByLabel("Filter by command").fill("hides everything");
  await runAll(s, ["true", "exit 4"]);
  await until("the failure", async () => (await raised()).length > 0);
  const id = await start(s, "read answer", { name: "deploy" });
  await until("the prompt", async () => (await raised()).length > 1);
  assert.deepEqual(await raised(), [
    "Failed with exit code 4: billing/web: exit 4",
    "Waiting for input: project: deploy",
  ]);
  await page.evaluate(() => window.raised[1].dispatchEvent(new Event("click")));
  await shows(page.locator("#heading"), "deploy");
  assert.ok(page.url().endsWith(id));
});

checkInBrowser(
  "it is accessible in both themes, and fits a phone and a finger",
  { agent: "omo" },
  async (s, newPage) => {
    const session = await s.session();
    await s.turn(session, "TODO\nGOAL");
    await runAll(s, ["true", "exit 1"]);
    const long = `seq 20000; read -p 'Name? ' name # ${"long".repeat(100)}`;
    const [web, prompt] = [await start(s, LISTEN, { name: "web" }), await start(s, long, { tty: true })];
    const page = await newPage();
    await page.goto(await link(s));
    const views = {
      [web]: ".chart",
      [`${prompt}?find=100`]: "mark.current",
      "": `#${web} + .port`,
      [prompt]: ".cursor",
    };
    for (const [address, landmark] of Object.entries(views)) {
      await page.goto(`${s.url}/backroom/#/${address}`);
      await page.locator(landmark).first().waitFor();
      await page.setViewportSize({ width: 320, height: 568 });
      if (address === prompt) await page.getByText("Details and events").click();
      assert.deepEqual(await smallTargets(page), [], address);
      const overflowing = (all) => all.filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.tagName);
      assert.deepEqual(await page.locator("html, article, .list, .scrolls").evaluateAll(overflowing), [], address);
      assert.equal(await page.getByRole("navigation").isVisible(), address === "");
      await page.setViewportSize({ width: 1280, height: 720 });
      for (const colorScheme of ["light", "dark"]) {
        await page.emulateMedia({ colorScheme });
        await assertAccessible(page, `${address} in ${colorScheme}`);
      }
    }
    await shows(page.locator(".facts"), long);
  },
);
