// Projects and services on the status page, and buttons that do only what was meant.
import fs from "node:fs";
import { assertAccessible, button, checkInBrowser, checkInBrowsers, gone, link, shows, start } from "./lib/browser.mjs";
import { alive, assert, Server, sleeper, until } from "./lib/harness.mjs";

const rowIds = (scope) => scope.locator(".row-main").evaluateAll((rows) => rows.map((row) => row.id));

function repository(s, name) {
  for (const folder of [".git", "web"]) fs.mkdirSync(`${s.home}/${name}/${folder}`, { recursive: true });
  fs.writeFileSync(`${s.home}/${name}/.git/HEAD`, "");
  return `${s.home}/${name}`;
}

async function centreOf(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

checkInBrowsers("one of two projects with like names is shown alone, and stopped alone", {}, async (s, newPage) => {
  const [shop, admin] = [repository(s, "shop"), repository(s, "shop-admin")];
  const naps = Array.from({ length: 4 }, sleeper);
  const ours = [await start(s, naps[0], { cwd: shop }), await start(s, naps[1], { cwd: `${shop}/web` })];
  await start(s, naps[2], { cwd: admin });
  const other = await start(s, `${naps[3]} # shop_dev`);
  const failures = await Promise.all([shop, admin].map((cwd) => start(s, "exit 1", { cwd })));
  const page = await newPage();
  await page.goto(await link(s));
  const [nav, dialog, filter] = [
    page.getByRole("navigation"),
    page.getByRole("dialog"),
    page.getByLabel("Filter by command"),
  ];
  await shows(page.locator(".counts"), /4\s+Running\s+2\s+Failed/);

  await filter.fill(other.slice(16, 24));
  await shows(nav, "No work matches");
  await filter.fill("shop");
  await button(page, "Stop these 4").click();
  await shows(dialog, "In shop (2), shop-admin (1), project (1).");
  await button(dialog, "Cancel").click();

  await button(nav, "Only this project: shop").first().click();
  await page.reload();
  await shows(page.locator(".counts"), /2\s+Running\s+1\s+Failed/);
  assert.deepEqual([await filter.inputValue(), ...(await rowIds(nav))], ["shop", ...ours, failures[0]]);
  assert.equal(await page.title(), "2 failed, 4 running · backroom");
  await button(nav, "All projects").click();

  await button(nav, "Stop this project: shop").click();
  await shows(dialog, /Stop 2 pieces of work\?.*In shop \(2\)\..*Left running\s+2 in other projects/s);
  await button(dialog, "Stop 2").click();
  await shows(page.locator(".counts"), /2\s+Running\s+2\s+Failed\s+2\s+Ended/);
  assert.deepEqual(naps.map(alive), [false, false, true, true]);
});

checkInBrowsers("a double click stops or restarts once, however slow it is", {}, async (s, newPage) => {
  const page = await newPage();
  await page.goto(await link(s));
  const everything = () => s.ok("GET", "/backroom/work?ended=100");
  const id = await start(s, sleeper());
  await page.locator(`#${id}`).click();
  const stop = await centreOf(button(page, "Stop"));
  await page.mouse.click(...stop);
  await shows(page.locator(".status"), "Stopped by the user");
  assert.equal(await page.evaluate(([x, y]) => document.elementFromPoint(x, y).closest("button, a"), stop), null);

  await page.mouse.move(...(await centreOf(button(page, "Restart"))));
  await page.mouse.down();
  await page.mouse.up();
  await shows(page.locator(".status"), "Running");
  await button(page, "Restart").evaluate((restart) => restart.dispatchEvent(new MouseEvent("click", { detail: 2 })));
  await button(page, "Stop").dblclick();
  await shows(page.locator(".status"), "Stopped by the user");
  assert.deepEqual(
    (await everything()).map(({ status }) => status),
    ["killed", "killed"],
  );
});

checkInBrowser("a service is one row, and its old runs lead to the newest", {}, async (s, newPage) => {
  const first = await start(s, `test -e ran && exec ${sleeper()}; touch ran; exit 1`, { name: "web" });
  await s.ended(first);
  const restart = async () => (await s.ok("POST", `/backroom/work/web/restart?directory=${s.directory}`, {})).id;
  const [, newest] = [await restart(), await restart()];
  const page = await newPage();
  await page.goto(`${await link(s)}#/web`);
  await page.getByText("2 earlier runs").click();
  await shows(page.locator(".counts"), /1\s+Running\s+0\s+Failed\s+0\s+Ended/);
  assert.deepEqual(await rowIds(page.getByRole("navigation")), [newest]);
  await page.getByRole("button", { name: "Failed with exit code 1" }).click();
  await shows(page.locator(".status"), "Failed with exit code 1");
  await page.locator(`#${newest}[aria-current]`).waitFor();
  assert.equal(await button(page, "Restart").count(), 0);
  await page.getByRole("link", { name: "Go to the newest" }).click();
  await shows(page.locator(".status"), "Running");
});

checkInBrowser("Stop ends the pause of a service that restarts by itself", {}, async (s, newPage) => {
  await start(s, "exit 1", { name: "flaky", restart: "on-failure" });
  const page = await newPage();
  await page.goto(await link(s));
  const nav = page.getByRole("navigation");
  await shows(nav, /flaky.*starts again in [4-9]s · \d restarts/s);
  assert.equal((await rowIds(nav)).length, 1);
  await nav.locator(".row-main").click();
  await button(page, "Stop").click();
  await gone(button(page, "Stop"));
  assert.doesNotMatch(await nav.innerText(), /starts again/);
});

checkInBrowser(
  "the subagents of another server are found, and Stop all ends them",
  { agent: "omo" },
  async (s, newPage) => {
    const page = await newPage();
    await page.goto(await link(s));
    const other = await new Server(s.binary, s.args, s).start();
    try {
      const [session, nap] = [await other.session(), sleeper()];
      const tasks = ["Audit", "Translate"].map((name) => `TASK ${JSON.stringify({ task_summary: name })}`);
      await other.turn(session, `${tasks.join("\n")}\nWATCH build/ready`);
      const subagents = async () => (await other.status("GET", session)).json.subagents;
      await until("the subagents", async () => (await subagents()).length === 2);
      await start(other, nap, { sessionID: (await subagents())[0].sessionID });
      await shows(page.locator(".counts"), /2\s+Running/);

      const dialog = page.getByRole("dialog");
      await page.getByLabel("Filter by command").fill("audit");
      await shows(page.locator(`#${session}`), /2 subagents\s+Audit$/);
      await button(page, "Stop these 2").click();
      await shows(dialog, /Stop 1 piece of work and 1 subagent\?.*2 hidden by the filters.*Subagent: Audit/s);
      await button(dialog, "Stop 2").click();
      await page.getByText("1 finished subagent").waitFor();
      assert.ok(!alive(nap));

      await page.getByLabel("Filter by command").fill("");
      await button(page, "Stop all").click();
      await shows(dialog, /Left running.*build\/ready.*it cannot be stopped from here.*Subagent: Translate/s);
      await assertAccessible(page, "the question");
      await button(dialog, "Stop 1").click();
      await page.getByText("2 finished subagents").waitFor();
      await gone(button(page, "Stopping…"));
      assert.deepEqual(
        (await subagents()).map(({ state }) => state),
        ["cancelled", "cancelled"],
      );
      assert.equal(await page.getByRole("alert").count(), 0);
    } finally {
      await other.stop();
    }
  },
);

checkInBrowser(
  "work of a watched agent names it, and Stop all spares what only its id may stop",
  {},
  async (s, newPage) => {
    const naps = [sleeper(), sleeper()];
    const [tmux] = [await start(s, naps[0], { name: "tmux" }), await start(s, naps[1])];
    const page = await newPage();
    // Watching needs a process space of its own, so these fields are added to a command's.
    await page.route("**/page/overview?*", async (route) => {
      const json = await s.ok("GET", route.request().url().slice(s.url.length));
      Object.assign(
        json.work.find(({ id }) => id === tmux),
        { agent: "claude", stopByIdOnly: true },
      );
      await route.fulfill({ json });
    });
    await page.goto(await link(s));
    await shows(page.locator(`#${tmux}`), "Claude Code");
    await button(page, "Stop all").click();
    await shows(page.getByRole("dialog"), /Left running\s+tmux: .*only its own Stop ends it/);
    await button(page, "Stop 1").click();
    await shows(page.locator(".counts"), /1\s+Running\s+0\s+Failed\s+1\s+Ended/);
    assert.deepEqual(naps.map(alive), [true, false]);
    await page.unrouteAll({ behavior: "wait" });
  },
);
