// Takes the pictures in docs/images from a debug build. The agent is scripted, and its work is real processes.
// Usage: node scripts/screenshot.mjs [FOLDER]. A folder gets both views in both themes and at both widths.
import fs from "node:fs";
import path from "node:path";
import { launch, run, shows } from "../tests/e2e/lib/browser.mjs";
import { Chamber } from "../tests/e2e/lib/chamber.mjs";
import { BINARY, makeHome, Server } from "../tests/e2e/lib/harness.mjs";

const [everything] = process.argv.slice(2);
const IMAGES = path.resolve(import.meta.dirname, "../docs/images");
const SIZES = { desktop: { width: 1180, height: 660 }, phone: { width: 320, height: 620 } };

const PROJECT = {
  "server.js": `
    const server = require("http").createServer((request, response) => {
      response.statusCode = request.url.includes("coupon") ? 404 : 200;
      console.log(new Date().toISOString().slice(11, 23), request.method, request.url, response.statusCode);
      response.end();
    });
    server.listen(0, "127.0.0.1", () => {
      const url = "http://127.0.0.1:" + server.address().port;
      console.log("shop is listening on " + url);
      const routes = ["/", "/cart", "/api/cart/items", "/api/coupon/SPRING", "/checkout", "/api/prices?currency=EUR"];
      let count = 0;
      setInterval(() => fetch(url + routes[count++ % routes.length]), 300);
    });`,
  "migrate.sh": `printf 'Drop the column carts.legacy_total? [y/N] '; read answer`,
  "test.sh": "echo 'checkout: 1 of 14 tests failed'; exit 1",
  "errors.log": "",
};
const TASKS = {
  Explore: { "Read the cart code": "completed", "Find where totals are rounded": "completed" },
  "Fix checkout": {
    "Round once, at the end": "completed",
    "Migrate stored totals": "in_progress",
    "Run the checkout tests": "pending",
  },
};

async function stage(server) {
  for (const [name, text] of Object.entries(PROJECT)) fs.writeFileSync(`${server.directory}/${name}`, text);
  const { id: session } = await server.ok("POST", "/api/session", { title: "Fix the checkout totals" });
  const phases = Object.entries(TASKS).map(([name, tasks]) => ({
    name,
    tasks: Object.entries(tasks).map(([content, status]) => ({ content, status })),
  }));
  const entry = { id: "todo", type: "custom", customType: "senpi.todo-state", data: { schema: "v2", phases } };
  const dev = await run(server, "node server.js", "--session", session);
  await run(server, "bash migrate.sh", "--session", session);
  await run(server, "bash test.sh", "--session", session);
  const todo = JSON.stringify({ type: "entry_appended", entry });
  await server.turn(session, `RAW ${todo}\nGOAL\nMONITOR tail -f errors.log`);
  return { session, dev };
}

async function shoot(page, view, size, mode) {
  const name = `${view}-${size}-${mode}`;
  const kept = { "page-desktop-dark": "work-status", "section-phone-light": "work-status-section" }[name];
  const file = everything ? `${everything}/${name}.png` : kept && `${IMAGES}/${kept}.png`;
  if (file) await (view.startsWith("section") ? page.locator("html") : page).screenshot({ path: file });
}

const place = makeHome("http://127.0.0.1:1");
const server = await new Server(BINARY, ["--agent", `${place.home}/bin/omo`], place).start();
const [browser, chamber] = await Promise.all([launch(), new Chamber().start(server)]);
try {
  const { session, dev } = await stage(server);
  for (const [size, viewport] of Object.entries(SIZES)) {
    for (const mode of ["light", "dark"]) {
      const page = await browser.newPage({ viewport, colorScheme: mode, deviceScaleFactor: everything ? 1 : 2 });
      await page.goto((await server.cli("open", "--print")).stdout.trim());
      await shows(page.locator("nav"), /port \d+.*Waiting for input/s);
      await shoot(page, "list", size, mode);
      await page.locator(`#${dev}`).click();
      await shows(page.locator(".log"), /(.*\n){22}/);
      await shoot(page, "page", size, mode);

      const frame = await chamber.open(page, session);
      await page.evaluate((mode) => window.chamber.set({ mode }), mode);
      await page.mouse.move(0, 0);
      await shows(frame.locator("main"), "Waiting for input");
      await page.waitForFunction(() => document.querySelector("iframe").height > 200);
      await shoot(page, "section", size, mode);
      await frame.locator(`#${dev}`).click();
      await shows(frame.locator(".journal"), "Started");
      await frame.locator(".journal").scrollIntoViewIfNeeded();
      await shoot(page, "section-open", size, mode);
      await page.close();
    }
  }
} finally {
  await Promise.all([browser.close(), chamber.stop(), server.stop()]);
  fs.rmSync(place.home, { recursive: true, force: true });
}
