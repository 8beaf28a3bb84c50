// The extension as OpenChamber installs it from a URL: a git clone, in the test host, with a release on loopback.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { test } from "node:test";
import { releaseUrl } from "../../extensions/work-status/service/release.js";
import { assertAccessible, button, gone, launch, run, shows } from "./lib/browser.mjs";
import { Chamber, listen } from "./lib/chamber.mjs";
import { assert, makeHome, Server, sleeper } from "./lib/harness.mjs";
import { ARCHIVE, assembleReal, execute, ROOT, scratch, script, VERSION } from "./lib/release.mjs";

const release = assembleReal();
const repository = scratch();
// The repository has the files as they are now, whether or not they are committed.
execFileSync(
  "sh",
  [
    "-ec",
    `cp -r "$0/package.json" "$0/extensions" "$0/packaging" .; git init -q; git add .
  git -c user.name=test -c user.email=test commit -qm Release; git update-server-info`,
    ROOT,
  ],
  { cwd: repository },
);

/** The body gets a home with no backroom, the section of a fresh clone, and the site that the clone came from. */
function checkClone(name, settings, body) {
  test(name, { timeout: 180_000 }, async () => {
    const { home, env } = makeHome("http://127.0.0.1:1");
    env.PATH = `${home}/bin:/usr/bin:/bin`;
    const site = { downloads: 0, send: (file) => fs.readFileSync(file) };
    const web = await listen(async (request, response) => {
      const [, inRepository] = /^\/team\/tool\.git\/([^?]*)/.exec(request.url) ?? [];
      const [, inRelease] = request.url.split(`/team/tool/releases/download/v${VERSION}/`);
      const file = inRelease ? `${release}/${inRelease}` : `${repository}/.git/${inRepository}`;
      if (!fs.existsSync(file)) return response.writeHead(404).end();
      site.downloads += Number(inRelease === ARCHIVE);
      response.end(inRelease === ARCHIVE ? await site.send(file) : fs.readFileSync(file));
    });
    // This is not the folder in which `setup` would look by itself.
    const [settingsFile, root] = [`${home}/data/settings.json`, `${home}/data/extensions/backroom`];
    const [chamber, browser] = [new Chamber(), await launch()];
    try {
      assert.equal((await execute(["git", "clone", `${web.url}/team/tool.git`, root], env)).code, 0);
      fs.writeFileSync(settingsFile, settings);
      await chamber.start({ home, env }, root);
      const page = await browser.newPage({ viewport: { width: 320, height: 640 } });
      const chosen = () => JSON.parse(fs.readFileSync(settingsFile, "utf8")).opencodeBinary;
      const open = async (session = "ses_of_opencode") => (await chamber.open(page, session)).locator("body");
      await body({
        home,
        env,
        root,
        site,
        url: web.url,
        settingsFile,
        chosen,
        page,
        open,
        program: `${home}/.local/bin/backroom`,
      });
      assert.deepEqual(await page.evaluate(() => window.chamber.dropped), []);
    } finally {
      await Promise.allSettled([browser.close(), chamber.stop(), web.close()]);
      fs.rmSync(home, { recursive: true, force: true });
    }
  });
}

checkClone(
  "one button leads from a clone to a listed shell, and removing the extension keeps the server",
  "{}",
  async (t) => {
    const download = Promise.withResolvers();
    t.site.send = (file) => download.promise.then(() => fs.readFileSync(file));
    const section = await t.open();
    await shows(
      section,
      `installs backroom ${VERSION} from ${t.url}/team/tool/releases/download/v${VERSION} as ${t.program}`,
    );
    assert.deepEqual(await section.getByRole("button").allInnerTexts(), ["Install backroom"]);
    assert.ok(!fs.existsSync(`${t.home}/.local`) && !t.chosen());
    await assertAccessible(t.page.frames()[1]);

    await button(section, "Install backroom").dblclick();
    await shows(section.getByRole("status"), "Downloading");
    // Folding the section destroys its page, and the installation goes on.
    await t.page.reload();
    await shows(section.getByRole("status"), "Downloading");
    download.resolve();
    await shows(section, /Restart OpenChamber to use it.*Agents found: omo, pi, claude, codex/s);
    assert.equal(t.site.downloads, 1);
    assert.equal((await execute(["git", "-C", t.root, "status", "--porcelain"], t.env)).stdout, "");

    const server = await new Server(t.chosen(), [], t).start();
    try {
      const [session, nap] = [await server.session(), sleeper()];
      await t.page.evaluate((session) => window.chamber.set({ session }), session);
      const id = await run(server, nap, "--keep=false", "--session", session);
      await shows(section.locator(`#${id}`), nap);
      await gone(section.getByText("Restart OpenChamber"));
      await server.stop();
      fs.rmSync(t.root, { recursive: true });
      await server.start();
      assert.equal((await server.ok("GET", `/api/session/${session}`)).id, session);
    } finally {
      await server.stop();
    }
  },
);

checkClone(
  "another server is replaced only as agreed, and comes back",
  '{"opencodeBinary": "/opt/first"}',
  async (t) => {
    const download = Promise.withResolvers();
    t.site.send = (file) => download.promise.then(() => fs.readFileSync(file));
    const section = await t.open();
    await shows(section, "in place of /opt/first");
    await button(section, "Install backroom").click();
    await shows(section.getByRole("status"), "Downloading");
    fs.writeFileSync(t.settingsFile, '\ufeff{"opencodeBinary": "/opt/<b>second"}\r\n');
    download.resolve();
    await shows(section.getByRole("alert"), "OpenChamber now starts /opt/<b>second. That was left alone.");
    assert.match(fs.readFileSync(t.settingsFile, "utf8"), /second/);

    await shows(section, "in place of /opt/<b>second");
    await button(section, "Use backroom").click();
    await shows(section, "Restart OpenChamber to use it");
    assert.match(t.chosen(), /opencode-backroom$/);
    await button(section, "Go back to the earlier server").click();
    await shows(section, "as it was before");
    assert.deepEqual([t.chosen(), t.site.downloads], ["/opt/<b>second", 1]);
  },
);

checkClone("each failure is shown with its fix, and the button tries again", "{ broken", async (t) => {
  t.site.send = (file) => fs.readFileSync(file).subarray(0, 1000);
  const section = await t.open();
  await button(section, "Install backroom").click();
  await shows(section.getByRole("alert"), /is damaged.*Try again/);
  assert.ok(!fs.existsSync(t.program));

  t.site.send = (file) => fs.readFileSync(file);
  await button(section, "Install backroom").click();
  await shows(section.getByRole("alert"), /settings\.json cannot be read, and was left alone\. Correct it/);

  fs.writeFileSync(t.settingsFile, '{"useGlobalOpenCodeService": true}');
  fs.rmSync(`${t.home}/bin`, { recursive: true });
  await button(section, "Use backroom").click();
  await shows(section, /useGlobalOpenCodeService is on.*Turn it off.*No agent is on PATH\. Install/s);
});

checkClone("a newer extension offers to update the program that it installed", "{}", async (t) => {
  script(t.program, "echo backroom 0.1.0");
  fs.writeFileSync(t.settingsFile, JSON.stringify({ opencodeBinary: t.program }));
  const section = await t.open();
  await button(section, "Install backroom").click();
  await shows(section, "Restart OpenChamber to use it");
  assert.equal((await execute([t.chosen(), "version"], t.env)).stdout, `backroom ${VERSION}\n`);
});

test("the release's address follows from each form of origin, without its credentials", () => {
  for (const origin of [
    "https://localhost/team/tool",
    "https://localhost/team/tool.git/",
    "https://name:secret@localhost/team/tool.git",
    "git@localhost:team/tool.git",
    "ssh://git@localhost:2222/team/tool.git",
  ]) {
    assert.equal(releaseUrl(origin), `https://localhost/team/tool/releases/download/v${VERSION}`);
  }
  for (const origin of ["", "/srv/tool.git", "file:///srv/tool.git", "https://"])
    assert.equal(releaseUrl(origin), undefined);
});
