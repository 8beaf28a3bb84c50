// Work that another program reports, in both views.
import { spawn } from "node:child_process";
import { button, checkInBrowser, MARKUP, shows } from "./lib/browser.mjs";
import { Chamber } from "./lib/chamber.mjs";
import { assert } from "./lib/harness.mjs";

checkInBrowser("both views show reported work with its usage, packages and artifacts", {}, async (s, newPage) => {
  const session = await s.session();
  const reporter = spawn(s.binary, ["report", "--session", session], { env: s.env, cwd: s.directory });
  const report = (kind, fields) => reporter.stdin.write(`${JSON.stringify({ kind, execution_id: "e1", ...fields })}\n`);
  const chamber = await new Chamber().start(s);
  try {
    report("ExecutionStarted", { tool: "python", code_preview: "train()", language: "python", scratch_dir: "/box" });
    report("PackageInstalled", { packages: ["numpy", MARKUP] });
    report("ArtifactGenerated", { path: "/box/loss.png", mime_type: "image/png", size_bytes: 2048 });
    report("ProcessTelemetry", { elapsed_ms: 10, cpu_percent: 42, memory_bytes: 3 << 20 });
    const { id } = await s.created("train()");
    const [page, frame] = [await newPage(), await chamber.open(await newPage(), session)];
    await page.goto((await s.cli("open", "--print")).stdout.trim());
    for (const view of [page, frame]) await view.locator(`#${id}`).click();
    for (const view of [page, frame]) {
      await view.getByText("Details and events").click();
      await shows(view.locator(`#${id}`), /reported.*42% CPU · 3.0 MiB/s);
      await shows(view.locator(".facts"), `numpy, ${MARKUP}`);
      await shows(view.locator(".facts"), "/box/loss.png (image/png, 2.0 KiB)");
      await shows(view.locator(".journal"), /PackageInstalled.*numpy.*ArtifactGenerated/s);
      assert.equal(await button(view, "Stop").count(), 0);
    }
    reporter.stdin.end();
    for (const view of [page, frame]) await shows(view.locator(`#${id}`), "Gone; its ending was not seen");
  } finally {
    reporter.kill();
    await chamber.stop();
  }
});
