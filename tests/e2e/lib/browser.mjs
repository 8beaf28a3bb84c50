// Headless Chromium and Firefox, and small helpers for the tests of the two views.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import axe from "axe-core";
import { chromium, firefox } from "playwright-core";
import { assert, check, until } from "./harness.mjs";

const findProgram = (name) => execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();

export function launch() {
  const executablePath = findProgram("chromium");
  // Chromium now and then crashes as it starts, before it has seen anything of ours.
  return chromium.launch({ executablePath }).catch(() => chromium.launch({ executablePath }));
}

/** An ordinary Firefox is driven over WebDriver BiDi. Playwright 1.66 sends it a command that ESR 153 does not know. */
const launchFirefox = () => firefox.launch({ channel: "moz-firefox", executablePath: findProgram("firefox-esr") });

/** A `check` whose body also gets `newPage`. An uncaught error in any page fails it. */
export function checkInBrowser(name, options, body, launchBrowser = launch) {
  check(name, options, async (server, models) => {
    const browser = await launchBrowser();
    const errors = [];
    const newPage = async (settings) => {
      const context = await browser.newContext(settings);
      return context.on("weberror", (uncaught) => errors.push(uncaught.error().stack)).newPage();
    };
    try {
      await body(server, newPage, models);
      assert.deepEqual(errors, []);
    } finally {
      await browser.close();
    }
  });
}

/** The same check in both browsers. */
export function checkInBrowsers(name, options, body) {
  checkInBrowser(`${name}, in Chromium`, options, body);
  checkInBrowser(`${name}, in Firefox`, options, body, launchFirefox);
}

/** Waits until the first element that `locator` finds has this text. */
export async function shows(locator, wanted) {
  let text;
  const probe = async () => {
    [text] = await locator.allInnerTexts();
    return text !== undefined && (wanted instanceof RegExp ? wanted.test(text) : text.includes(wanted));
  };
  await until(wanted, probe).catch(() => assert.fail(`wanted ${wanted}, and found ${text?.slice(-600)}`));
}

export const gone = (locator) => locator.waitFor({ state: "detached" });
export const button = (scope, name) => scope.getByRole("button", { name, exact: true });

/** A command that prints only what it is told to, so that a test can see each line before it writes the next. */
export function puppet(server, name = "lines") {
  const file = `${server.directory}/${name}`;
  fs.writeFileSync(file, "");
  return { command: `tail -n +1 -f ${name}`, print: (text) => fs.appendFileSync(file, `${text}\n`) };
}

/** Starts a command that takes input, and gives its id. */
export async function run(server, command, ...flags) {
  const { code, stdout, stderr } = await server.cli("run", ...flags, "--", command);
  assert.equal(code, 0, stderr);
  return stdout.trim();
}

/** Starts a command without the command line, which is quicker. `options` are those of `POST /backroom/work`. */
export async function start(server, command, options) {
  const run = { argv: ["bash", "-c", command], command, cwd: server.directory, environment: server.env, ...options };
  return (await server.ok("POST", "/backroom/work", run)).id;
}

export const link = async (server) => (await server.cli("open", "--print")).stdout.trim();

/** Call it before the page is loaded. It gives a function that lists the notifications that the page has raised. */
export async function recordNotifications(page) {
  await page.addInitScript(() => {
    window.raised = [];
    window.Notification = class extends Notification {
      constructor(...values) {
        super(...values);
        window.raised.push(this);
      }
    };
  });
  return () => page.evaluate(() => window.raised.map(({ title, body }) => `${title}: ${body}`));
}

/** Fails on a serious or critical finding of axe-core in a page or a frame. */
export async function assertAccessible(view, label) {
  const root = view.locator("html");
  // The views' content security policies allow no script tag, so the source is evaluated.
  await root.evaluate((_, source) => window.axe ?? new Function(source)(), axe.source);
  const { violations } = await root.evaluate((html) => window.axe.run(html, { resultTypes: ["violations"] }));
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  const findings = serious.flatMap(({ id, nodes }) =>
    nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`),
  );
  assert.deepEqual(findings, [], label);
}

/** The visible controls that are too small for a finger. */
export function smallTargets(view) {
  return view.locator("button, a, input, summary").evaluateAll((controls) =>
    controls
      .filter((control) => control.checkVisibility())
      .filter((control) => Math.min(control.offsetWidth, control.offsetHeight) < 44)
      .map((control) => control.outerHTML),
  );
}

export const MARKUP = `<img src=x onerror="document.title='run'"><script>document.title='run'</script>&amp;`;
