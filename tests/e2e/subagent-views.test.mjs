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

checkInBrowser(
  "both views put running subagents first, keep a failed one in sight, and fold the rest",
  { agent: "omo" },
  async (s, newPage) => {
    const session = await s.session();
    const endings = {
      Done: { status: "completed" },
      Broken: { status: "error", error_message: "No credit left" },
      Serving: { status: "completed" },
    };
    await s.turn(
      session,
      [...Object.keys(endings), "Busy"].map((name) => `TASK ${JSON.stringify({ task_summary: name })}`).join("\n"),
    );
    const updates = Object.values(endings).map((ending, index) => ({ task_id: `st_${index + 1}`, ...ending }));
    await s.turn(session, updates.map((update) => `UPDATE ${JSON.stringify(update)}`).join("\n"));
    const subagents = async () => (await s.status("GET", session)).json.subagents;
    await until("three endings", async () => (await subagents()).filter(({ endedAt }) => endedAt).length === 3);
    const [serving, nap] = [(await subagents()).find(({ name }) => name === "Serving").sessionID, sleeper()];
    await start(s, nap, { sessionID: serving });
    const chamber = await new Chamber().start(s);
    // The scripted agent's subagents ask no questions.
    chamber.intercept = (_, answer) => ({
      ...answer,
      body: answer.body.replace(/("name":"Busy".*?"waitingForInput":)false/, "$1true"),
    });
    try {
      const [page, frame] = [await newPage(), await chamber.open(await newPage(), session)];
      await page.goto(await link(s));
      for (const view of [page, frame]) {
        const lists = view.locator(".subagent-lists");
        await shows(
          lists,
          /^Serving\s+Finished.*Stop.*sleep 120.*Busy.*Broken\s+Failed.*No credit left\s+1 finished subagent$/s,
        );
        await view.getByText("1 finished subagent").click();
        await shows(lists, /Done\s+Finished/);
      }
      await shows(frame.locator("main"), /Busy\s+Waiting for input.*Answer it in the conversation/s);
      await button(page.locator(`#${serving}`), "Stop").click();
      await shows(page.locator(".subagents.running"), /^Serving.*Stopped by the user/s);
      assert.ok(!alive(nap));
      await page.getByLabel("Filter by command").click();
      await page.getByText("2 finished subagents").waitFor();
    } finally {
      await chamber.stop();
    }
  },
);
