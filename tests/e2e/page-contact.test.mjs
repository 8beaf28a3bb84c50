// The status page while a server is gone or silent, and when it comes back.
import fs from "node:fs";
import {
  button,
  checkInBrowser,
  checkInBrowsers,
  gone,
  link,
  recordNotifications,
  run,
  shows,
  start,
} from "./lib/browser.mjs";
import { assert, Server, sleeper, until } from "./lib/harness.mjs";

const runRecords = (s) => fs.readdirSync(`${s.state}/run`).filter((name) => name.endsWith(".json"));

checkInBrowsers("a page outlives its background server, and is honest meanwhile", {}, async (s, newPage) => {
  await s.stop();
  const id = await run(s, "until test -e fail; do sleep 0.1; done; exit 3");
  const [page, first] = [await newPage(), await link(s)];
  await page.goto(first);
  const row = page.locator(`#${id}`);
  await shows(row, "Running");

  await Promise.all([page.waitForEvent("load"), s.start()]);
  await shows(row, /Running.*CPU/s);
  assert.equal(await page.getByRole("alert").count(), 0);

  await row.click();
  await s.stop();
  await shows(page.getByRole("alert"), /Stale since .* The server does not answer/);
  assert.match(await row.innerText(), /Was running[^·]*$/);
  assert.deepEqual([await page.title(), await page.locator(".chart").count()], ["Stale · backroom", 0]);
  fs.writeFileSync(`${s.directory}/fail`, "");

  const second = await link(s);
  assert.equal(new URL(second).origin, new URL(first).origin);
  const tab = await page.context().newPage();
  await Promise.all([page.waitForEvent("load"), tab.goto(second)]);
  await page.bringToFront();
  await shows(page.locator(".status"), "Failed with exit code 3");
  assert.equal(await page.getByRole("alert").count(), 0);
  await s.start();
  await until("one server", () => runRecords(s).length === 1);
});

checkInBrowser("Notify says once that contact is lost, and errors go when it is back", {}, async (s, newPage) => {
  const id = await start(s, sleeper());
  const page = await newPage({ permissions: ["notifications"] });
  const raised = await recordNotifications(page);
  await page.goto(`${await link(s)}#/${id}`);
  await button(page, "Notify").click();
  await page.locator('header [aria-pressed="true"]').waitFor();

  let failedLooks = 0;
  await page.route("**/backroom/**", (route) => {
    failedLooks += route.request().url().includes("ended=0");
    return route.abort();
  });
  await button(page, "Stop").click();
  await shows(page.locator("article").getByRole("alert"), "The server does not answer");
  await button(page, "Cannot notify").waitFor();
  await until("four failed looks", () => failedLooks >= 4);
  await page.unrouteAll();
  await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
  await button(page, "Notify").waitFor();
  await gone(page.locator(".failure, .notice").first());
  assert.deepEqual(
    (await raised()).map((text) => text.split(":")[0]),
    ["backroom has lost contact"],
  );

  await page.context().clearPermissions();
  await shows(page.getByRole("alert"), "The browser blocks notifications");
  await page.context().grantPermissions(["notifications"]);
  await gone(page.getByRole("alert"));
});

checkInBrowser("the work of a suspended server is marked, and left out of Stop all", {}, async (s, newPage) => {
  const page = await newPage();
  await page.goto(await link(s));
  const other = await new Server(s.binary, s.args, s).start();
  try {
    await start(s, sleeper());
    const row = page.locator(`#${await start(other, sleeper(), { name: "theirs" })}`);
    await shows(row, /Running.*CPU/s);
    other.child.kill("SIGSTOP");
    await shows(row, "Was running, but its server does not answer");
    await button(page, "Stop all").click();
    await shows(page.getByRole("dialog"), /Stop 1 piece of work\?.*theirs: its server does not answer/s);
    other.child.kill("SIGCONT");
    await shows(row, /Running.*CPU/s);
  } finally {
    other.child.kill("SIGCONT");
    await other.stop();
  }
});

checkInBrowser("a slow stop shows after a reload, and removed work is closed", {}, async (s, newPage) => {
  const id = await start(s, `trap '' TERM; echo up; ${sleeper()}`, { graceMillis: 100_000 });
  await s.shows(id, "up");
  const page = await newPage();
  await page.goto(`${await link(s)}#/${id}`);
  await Promise.all([page.waitForRequest("**/stop"), button(page, "Stop").click()]);
  await shows(page.locator(`#${id}`), "Stopping");
  await page.reload();
  await button(page, "Stopping…").waitFor();
  const stubborn = await start(s, `trap '' TERM; echo up; ${sleeper()}`, { graceMillis: 50 });
  await s.shows(stubborn, "up");
  await page.locator(`#${stubborn}`).click();
  await button(page, "Stop").click();
  await shows(page.locator(".status"), "Stopped by the user, with SIGKILL");

  await s.ok("DELETE", `/backroom/work/${stubborn}`);
  await gone(page.getByRole("log"));
  await shows(page.getByRole("article"), /not found/i);
  await page.evaluate(() => location.assign("#/.."));
  await shows(page.getByRole("article"), "No work is named ..");
  await page.locator(`#${id}`).click();
  await shows(page.getByRole("log"), "up");
  process.kill(-(await s.info(id)).pid, "SIGKILL");
  await s.ended(id);
});
