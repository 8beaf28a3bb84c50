// Subagents and their work, in both views.
import { assertAccessible, button, checkInBrowser, link, MARKUP, shows, start } from "./lib/browser.mjs";
import { Chamber } from "./lib/chamber.mjs";
import { alive, assert, sleeper, until } from "./lib/harness.mjs";

checkInBrowser("both views show each subagent over its work, and stop both", { agent: "omo" }, async (s, newPage) => {
  const session = await s.session();
  const tasks = ["Review", MARKUP].map((name) => ({ task_summary: name, live_progress: { activity: "Reading" } }));
  await s.turn(session, tasks.map((task) => `TASK ${JSON.stringify(task)}`).join("\n"));
  await until("the subagents' sessions", () => s.find("session.execution.started").length === 3);
  const { subagents } = (await s.status("GET", session)).json;
  const chamber = await new Chamber().start(s);
  try {
    const [page, frame] = [await newPage(), await chamber.open(await newPage(), session)];
    await page.goto(await link(s));
    await shows(page.locator(`#${session}`), "2 subagents");
    await assertAccessible(page, "the tree");
    for (const [index, view] of [page, frame].entries()) {
      const [{ sessionID, name }, nap] = [subagents[index], sleeper()];
      await start(s, nap, { sessionID });
      const branch = view.locator(`.subagents > li:has(#${sessionID})`);
      await shows(branch, /Running.*Reading.*sleep 120.*Running/s);
      assert.equal(await branch.locator(".name").innerText(), name);
      await button(branch, "Stop").click();
      await shows(branch, /Stopped.*sleep 120.*Stopped by the user/s);
      assert.ok(!alive(nap));
    }
  } finally {
    await chamber.stop();
  }
});
