// Takes the pictures in docs/images from a debug build. The agent is scripted, and its work is real processes.
// Usage: node scripts/screenshot.mjs [FOLDER]. A folder gets every view, in both themes and at both widths.
import fs from "node:fs";
import path from "node:path";
import { button, launch, link, shows, start } from "../tests/e2e/lib/browser.mjs";
import { Chamber } from "../tests/e2e/lib/chamber.mjs";
import { BINARY, makeHome, Server } from "../tests/e2e/lib/harness.mjs";

const [folder] = process.argv.slice(2);
const IMAGES = path.resolve(import.meta.dirname, "../docs/images");
const DEVICES = {
  desktop: { viewport: { width: 1240, height: 760 } },
  phone: { viewport: { width: 320, height: 640 }, hasTouch: true, isMobile: true },
};
/** The pictures that the docs use, by the name of their view. */
const PUBLISHED = {
  "server-desktop-dark": "work-status",
  "search-desktop-light": "work-status-search",
  "prompt-desktop-light": "work-status-terminal",
  "section-desktop-light": "work-status-section",
};

const FILES = {
  "server.js": `
    const server = require("http").createServer((request, response) => {
      response.statusCode = request.url.includes("coupon") ? 404 : 200;
      console.log(new Date().toISOString().slice(11, 23), request.method, request.url, response.statusCode);
      for (const until = Date.now() + 60 * Math.random() ** 3; Date.now() < until; );
      response.end();
    });
    server.listen(0, "127.0.0.1", () => {
      const url = "http://127.0.0.1:" + server.address().port;
      console.log("listening on " + url);
      const routes = ["/", "/cart", "/api/cart/items", "/api/coupon/SPRING", "/checkout", "/api/prices?currency=EUR"];
      let count = 0;
      setInterval(() => fetch(url + routes[count++ % routes.length]), 300);
    });`,
  "migrate.sh": String.raw`printf '\e[1mshop\e[m \e[2mpostgres://localhost/shop_dev\e[m\n\n'
    printf '  \e[32m✔\e[m %-24s \e[2mapplied in %s\e[m\n' 0039_add_coupons 41ms 0040_index_carts 180ms 0041_round_totals 12ms
    printf '  \e[33m●\e[m %-24s \e[33mpending\e[m\n\n' 0042_drop_legacy
    printf '\e[7;31m DESTRUCTIVE \e[m 1,204 rows have a value in \e[36mcarts.legacy_total\e[m\n\n'
    printf '\e[32m?\e[m \e[1mDrop the column?\e[m \e[2m[y/N]\e[m '; read -rn 1 answer`,
  "import.sh": `awk 'BEGIN { for (i = 1; i <= 200000; i++) {
    if (i % 70001) printf "imported order %d with %d items\\n", i, i % 7 + 1
    else printf "Error: order %d has a total of NaN\\n", i } }'; exit 1`,
  "check.sh": `echo "checked $1"`,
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

const SUBAGENT = {
  task_summary: "Check the tax rules",
  agent_type: "explore",
  live_progress: { activity: "Reading src/tax.ts" },
};

/** Starts 60 pieces of work in three projects. */
async function stage(server) {
  const projects = ["shop", "billing", "docs"].map((name) => `${server.home}/${name}`);
  for (const project of projects) {
    fs.mkdirSync(`${project}/.git`, { recursive: true });
    fs.writeFileSync(`${project}/.git/HEAD`, "");
    for (const [name, text] of Object.entries(FILES)) fs.writeFileSync(`${project}/${name}`, text);
  }
  const [shop, billing] = projects;
  const title = "Fix the checkout totals";
  const { id: session } = await server.ok("POST", "/api/session", { title, location: { directory: shop } });
  const inSession = { cwd: shop, sessionID: session };
  const failure = await start(server, "bash import.sh orders.csv", { cwd: billing });
  await start(server, "bash test.sh", inSession);
  for (let index = 0; index < 53; index++) {
    const cwd = projects[index % projects.length];
    await start(server, `bash check.sh src/page-${index}.ts`, cwd === shop ? inSession : { cwd });
  }
  const web = await start(server, "node server.js", { ...inSession, name: "web" });
  await start(server, "node server.js --api", { cwd: billing, name: "api" });
  const prompt = await start(server, "bash migrate.sh", { ...inSession, tty: true });
  const phases = Object.entries(TASKS).map(([name, tasks]) => ({
    name,
    tasks: Object.entries(tasks).map(([content, status]) => ({ content, status })),
  }));
  const entry = { id: "todo", type: "custom", customType: "senpi.todo-state", data: { schema: "v2", phases } };
  const todo = JSON.stringify({ type: "entry_appended", entry });
  await server.turn(session, `RAW ${todo}\nGOAL\nMONITOR tail -f errors.log\nTASK ${JSON.stringify(SUBAGENT)}`);
  const { sessionID } = await server.frame("session.execution.started", (data) => data.sessionID !== session);
  await start(server, "sleep 600", { cwd: shop, sessionID, name: "fixtures" });
  return { session, web, prompt, failure };
}

async function shootPage(page, shoot, { session, web, prompt, failure }) {
  const open = (address) => page.evaluate((address) => location.assign(`#/${address}`), address);
  await shows(page.locator("nav"), /Waiting for input.*:\d{4}/s);
  await shoot("list");
  await open(session);
  await shows(page.locator(".card"), "Goal timer");
  await shoot("session");
  await open(prompt);
  await shows(page.locator(".screen"), "[y/N]");
  await page.locator(".screen").click();
  await shoot("prompt");
  await open(`${failure}?find=error`);
  await page.locator("mark.current").waitFor();
  await shoot("search");
  await open(web);
  await shows(page.locator(".log"), /(.*\n){22}/);
  // The chart needs time to fill.
  const samples = folder ? 2 : 12;
  await page.waitForFunction(
    (n) => document.querySelector(".curve")?.getAttribute("d").split(" ").length >= n,
    samples,
  );
  await shoot("server");
  await open("");
  await button(page, "Stop all").click();
  await shoot("stop-all");
}

async function shootSection(page, frame, shoot, { prompt, web }) {
  await shows(frame.locator("main"), "Waiting for input");
  await page.waitForFunction(() => document.querySelector("iframe").height > 200);
  await shoot("section", page.locator("html"));
  for (const [name, id] of Object.entries({ prompt, web })) {
    await frame.locator(`#${id}`).press("Enter");
    await shows(frame.locator(".log, .screen"), /\w/);
    await shoot(`section-${name}`, page.locator("html"));
  }
}

const place = makeHome("http://127.0.0.1:1");
const server = await new Server(BINARY, ["--agent", `${place.home}/bin/omo`], place).start();
const [browser, chamber] = await Promise.all([launch(), new Chamber().start(server)]);
try {
  const ids = await stage(server);
  for (const [device, settings] of Object.entries(folder ? DEVICES : { desktop: DEVICES.desktop })) {
    for (const mode of ["light", "dark"]) {
      const page = await browser.newPage({ ...settings, colorScheme: mode, deviceScaleFactor: folder ? 1 : 2 });
      const shoot = async (view, target = page) => {
        const name = `${view}-${device}-${mode}`;
        if (folder) await target.screenshot({ path: `${folder}/${name}.png` });
        else if (PUBLISHED[name]) await target.screenshot({ path: `${IMAGES}/${PUBLISHED[name]}.png` });
      };
      await page.goto(await link(server));
      await shootPage(page, shoot, ids);
      await page.setViewportSize({ width: 320, height: 530 });
      const frame = await chamber.open(page, ids.session);
      await page.evaluate((mode) => window.chamber.set({ mode }), mode);
      await page.mouse.move(0, 0);
      await shootSection(page, frame, shoot, ids);
      await page.close();
    }
  }
} finally {
  await Promise.all([browser.close(), chamber.stop(), server.stop()]);
  fs.rmSync(place.home, { recursive: true, force: true });
}
