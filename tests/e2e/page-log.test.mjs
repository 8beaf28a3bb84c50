// The status page's log: scrolling through all of it, searching it, and holding still.
import fs from "node:fs";
import { button, checkInBrowser, gone, link, MARKUP, puppet, shows, start } from "./lib/browser.mjs";
import { assert, until } from "./lib/harness.mjs";

const MAX_LOADED_CHARS = 256 << 10;

/** The first whole line in view, and where it is. */
const firstVisibleLine = (log) =>
  log.evaluate((element) => {
    const { left, top } = element.getBoundingClientRect();
    const { offsetNode, offset } = document.caretPositionFromPoint(left + 13, top + 30);
    return offsetNode.textContent.slice(offset).split("\n")[0];
  });
const distanceToEnd = (log) =>
  log.evaluate((element) => element.scrollHeight - element.scrollTop - element.clientHeight);

checkInBrowser("an error in the middle of 200,000 lines is found, with its context", {}, async (s, newPage) => {
  const lines = Array.from({ length: 200_000 }, (_, index) => `línea ${index + 1}`);
  lines[99_999] = `日本語 Error: a.b(c) ${MARKUP}`;
  lines[150_000] = "another error";
  fs.writeFileSync(`${s.directory}/big`, `${lines.join("\n")}\n`);
  const id = await start(s, "cat big # ../a:b");
  await s.ended(id);
  const page = await newPage();
  await page.goto(`${await link(s)}#/${id}?find=error`);
  const [log, count, current] = [page.getByRole("log"), page.locator(".matches"), page.locator("mark.current")];
  await shows(log, `línea 99999\n${lines[99_999]}\nlínea 100001\n`);
  assert.equal(await current.innerText(), "Error");
  // On a busy machine the server runs out of time to count, and the page then gives a lower bound.
  assert.match(await count.innerText(), /^(1 of 2|1 of [12]\+|1\+ matches)$/);
  assert.ok(Math.abs((await firstVisibleLine(log)).slice(6) - 100_000) < 40);
  await button(page, "Next match").click();
  await shows(log, "línea 150000\nanother error\n");
  assert.match(await count.innerText(), /^(2 of 2\+?|[12]\+ matches)$/);
  await button(page, "Next match").click();
  await shows(current, "Error");
  await button(page, "Previous match").click();
  await shows(current, "error");

  await page.keyboard.press("/");
  await page.keyboard.insertText(`a.b(c) ${MARKUP}`);
  await shows(current, `a.b(c) ${MARKUP}`);
  assert.equal(await page.locator("main :is(img, script)").count(), 0);
  assert.ok(page.url().endsWith(`?find=${encodeURIComponent(`a.b(c) ${MARKUP}`)}`));
  await page.getByLabel("Search the log").fill("l.nea");
  await shows(count, "No matches");

  // Scrolling loads further text, with no line lost or repeated, and lets go of what is far behind.
  await log.press("Home");
  await shows(log, /^línea 1\n/);
  const loaded = () => log.textContent();
  await until("the start to be unloaded", async () => {
    await log.evaluate((element) => element.scrollTo(0, element.scrollHeight));
    return !(await loaded()).startsWith("línea 1\n");
  });
  const text = await loaded();
  assert.ok(text.length <= MAX_LOADED_CHARS && lines.join("\n").includes(text));
  await until("the start to be loaded again", async () => {
    await log.evaluate((element) => element.scrollTo(0, 0));
    return (await loaded()).startsWith("línea 1\n");
  });
  assert.ok(lines.join("\n").startsWith(await loaded()));
  await page.getByLabel("Position in the log").fill("25");
  await shows(log, "línea 52000\n");
  await button(page, "End").click();
  await shows(log, /línea 200000\s*$/);

  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download log").click()]);
  assert.equal(download.suggestedFilename(), "cat-big-a-b.log");
  assert.ok(fs.readFileSync(await download.path(), "utf8") === `${lines.join("\n")}\n`);
});

checkInBrowser("a busy log follows its end, and holds still once it is scrolled up", {}, async (s, newPage) => {
  const { command, print } = puppet(s);
  const id = await start(s, command);
  const burst = (name) => print(Array.from({ length: 30_000 }, (_, index) => `${name} ${index}`).join("\n"));
  const page = await newPage();
  await page.goto(`${await link(s)}#/${id}`);
  const log = page.getByRole("log");
  burst("first");
  await shows(log, "first 29999");
  await until("the end", async () => (await distanceToEnd(log)) < 2);

  await log.evaluate((element) => element.scrollBy(0, -200));
  await button(page, "Follow").waitFor();
  const before = await firstVisibleLine(log);
  assert.match(before, /^first 299\d\d$/);
  for (const name of ["second", "third", "fourth"]) burst(name);
  await s.shows(id, "fourth 29999");
  const { size } = await s.ok("GET", `/backroom/work/${id}/tail?limit=0`);
  // The page has dealt with one answer by the time that it gets the next.
  const knowsSize = async (response) =>
    /\/(tail|output)\?/.test(response.url()) && (await response.json()).size === size;
  await page.waitForResponse(knowsSize);
  await page.waitForResponse(knowsSize);
  assert.equal(await firstVisibleLine(log), before);

  await button(page, "Follow").click();
  await gone(button(page, "Follow"));
  print("last");
  await shows(log, "fourth 29999\nlast");
  assert.ok((await distanceToEnd(log)) < 2);
});

checkInBrowser("a log whose start was dropped says so", { env: { BACKROOM_LOG_BYTES: "4096" } }, async (s, newPage) => {
  const id = await start(s, "seq 20000");
  await s.ended(id);
  const page = await newPage();
  await page.goto(`${await link(s)}#/${id}`);
  await shows(page.locator(".output"), /The first 10\d KiB of this log were dropped.*\n20000\s*$/s);
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download log").click()]);
  assert.match(fs.readFileSync(await download.path(), "utf8"), /^\n\[backroom: some output was dropped here\]\n/);
});

checkInBrowser("a search counts lines as they come, and no bar covers the last", {}, async (s, newPage) => {
  const { command, print } = puppet(s);
  const id = await start(s, command);
  print("fine\n".repeat(10_000));
  const page = await newPage({ viewport: { width: 320, height: 568 } });
  await page.goto(`${await link(s)}#/${id}?find=error`);
  const count = page.locator(".matches");
  await shows(count, "No matches");
  print("one error");
  await shows(count, /^1 of 1$/);
  print("here is the very last error");
  await shows(count, /^1 of 2$/);
  await shows(page.getByRole("log"), "last error");
  await button(page, "Next match").click();
  await shows(count, /^2 of 2$/);
  await until("the match to be above the bar", async () => {
    const [match, bar] = await Promise.all(
      ["mark.current", ".log-navigation"].map((part) => page.locator(part).boundingBox()),
    );
    return match.y + match.height <= bar.y;
  });
});
