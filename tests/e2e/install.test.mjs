// install.sh and the npm packages, each in an empty home folder.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { listen } from "./lib/chamber.mjs";
import { alive, assert, Server, sleeper, until } from "./lib/harness.mjs";
import { ARCHIVE, assemble, assembleReal, execute, scratch, script, TARGET, VERSION } from "./lib/release.mjs";

const TARGETS = ["x86_64-unknown-linux-musl", "aarch64-unknown-linux-musl", "aarch64-apple-darwin"];
const real = assembleReal();
/** Each program of this release only names its target. */
const standIns = Object.fromEntries(TARGETS.map((target) => [target, script(`${scratch()}/p`, `echo ${target}`)]));
const small = assemble(standIns);

function emptyHome() {
  const HOME = scratch();
  return { HOME, PATH: `${HOME}/tools:/usr/bin:/bin`, TMPDIR: scratch() };
}
const programIn = ({ HOME }) => `${HOME}/.local/bin/backroom`;
const filesIn = (folder) => fs.readdirSync(folder, { recursive: true }).sort();
const install = (env, url) => execute(["sh", `${small}/install.sh`], { ...env, BACKROOM_RELEASE_URL: url });

async function ok(command, env, input) {
  const ran = await execute(command, env, input);
  assert.equal(ran.code, 0, ran.stderr);
  return ran.stdout.trim();
}

test("a release has the manual, the completions and the sums", () => {
  const listed = execFileSync("tar", ["-tzf", `${real}/${ARCHIVE}`], { encoding: "utf8" }).split("\n");
  for (const name of ["backroom", "backroom.1", "completions/backroom.zsh", "LICENSE"])
    assert.ok(listed.includes(name));
  const checked = execFileSync("sha256sum", ["--check", "SHA256SUMS"], { cwd: small, encoding: "utf8" });
  assert.equal(checked.match(/: OK/g).length, 4);
  assert.equal(fs.readdirSync(`${small}/npm`).length, 4);
});

test("install.sh writes one file, and replaces it while it runs with no work lost", async () => {
  const [env, nap] = [emptyHome(), sleeper()];
  const first = await install(env, `file://${real}/`);
  assert.match(first.stdout, new RegExp(`Installed backroom ${VERSION} as .*\nAdd .*/.local/bin to your PATH`));
  assert.deepEqual([filesIn(env.HOME), filesIn(env.TMPDIR)], [[".local", ".local/bin", ".local/bin/backroom"], []]);

  const backroom = (...words) => ok([programIn(env), ...words], env);
  await backroom("setup");
  await backroom("run", "--name", "web", "--", nap);
  try {
    // With no address, the script takes the files that are beside it.
    await ok(["sh", `${real}/install.sh`], env);
    await backroom("restart", "web");
    await until("the restarted command", () => alive(nap));
    const link = `${env.HOME}/.local/share/backroom/bin/opencode-backroom`;
    assert.equal(await ok([link, "version"], env), `backroom ${VERSION}`);
  } finally {
    await backroom("uninstall", "--purge", "--yes");
  }
  assert.ok(!alive(nap) && !fs.existsSync(programIn(env)) && !fs.existsSync(`${env.HOME}/.local/share/backroom`));
});

test("install.sh and the npm launcher pick the program for each system", async () => {
  for (const [system, target, name] of [
    ["Linux x86_64", TARGETS[0], "linux-x64"],
    ["Linux aarch64", TARGETS[1], "linux-arm64"],
    ["Darwin arm64", TARGETS[2], "darwin-arm64"],
    ["Darwin x86_64", TARGETS[2], "darwin-arm64"],
  ]) {
    const env = emptyHome();
    script(`${env.HOME}/tools/uname`, `echo ${system}`);
    script(`${env.HOME}/tools/sysctl`, "echo 1");
    await install(env, pathToFileURL(small).href);
    assert.equal(await ok([programIn(env)], env), target);
    for (const part of ["backroom-cli", `backroom-cli-${name}`]) {
      const folder = `${env.HOME}/node_modules/${part}`;
      fs.mkdirSync(folder, { recursive: true });
      await ok(["tar", "-xzf", `${small}/npm/${part}-${VERSION}.tgz`, "--strip-components=1", "-C", folder], env);
    }
    assert.equal(await ok([`${env.HOME}/node_modules/backroom-cli/bin/backroom`], env), target);
  }
  const env = emptyHome();
  script(`${env.HOME}/tools/uname`, "echo FreeBSD amd64");
  assert.match((await install(env, small)).stderr, /no release has a program for FreeBSD amd64/);
});

test("a download that is damaged, cut or missing changes nothing", async () => {
  const [archive, sums] = [ARCHIVE, "SHA256SUMS"].map((name) => fs.readFileSync(`${small}/${name}`));
  const broken = assemble({ [TARGET]: script(`${scratch()}/p`, "exit 126") });
  const cut = (response) =>
    response.writeHead(200, { "content-length": archive.length }).write("x", () => response.destroy());
  const faults = [
    [/is damaged/, { [ARCHIVE]: archive.subarray(0, -10) }],
    [/is damaged/, { [ARCHIVE]: Buffer.from(archive).fill(0, 200, 201) }],
    [/cannot get/, { [ARCHIVE]: cut }],
    [/cannot get/, { [ARCHIVE]: (response) => response.writeHead(404).end() }],
    [/does not list/, { SHA256SUMS: "<html>Sign in</html>" }],
    [
      /does not run/,
      Object.fromEntries([ARCHIVE, "SHA256SUMS"].map((name) => [name, fs.readFileSync(`${broken}/${name}`)])),
    ],
  ];
  const env = emptyHome();
  script(programIn(env), "echo earlier");
  for (const [words, changed] of faults) {
    const files = { [ARCHIVE]: archive, SHA256SUMS: sums, ...changed };
    const site = await listen(({ url }, response) => {
      const file = files[url.slice(1)];
      typeof file === "function" ? file(response) : response.end(file);
    });
    const ran = await install(env, site.url).finally(site.close);
    assert.equal(ran.code, 1);
    assert.match(ran.stderr, words);
    assert.equal(await ok([programIn(env)], env), "earlier");
    assert.deepEqual([filesIn(`${env.HOME}/.local/bin`), filesIn(env.TMPDIR)], [["backroom"], []]);
  }
});

test("piped into a shell, install.sh uses its published address, and does nothing if it was cut", async () => {
  const site = await listen(({ url }, response) => {
    const [, name] = url.split(`/team/tool/releases/download/v${VERSION}/`);
    name ? response.writeHead(302, { location: `/${name}` }).end() : response.end(fs.readFileSync(`${small}${url}`));
  });
  try {
    const text = fs.readFileSync(`${assemble(standIns, { BACKROOM_REPOSITORY: `${site.url}/team/tool` })}/install.sh`);
    const env = emptyHome();
    for (const missing of [2, 4, 8, 10, 500]) await execute(["sh"], env, text.subarray(0, -missing));
    assert.deepEqual(filesIn(env.HOME), []);
    assert.match((await execute(["sh"], env, fs.readFileSync(`${small}/install.sh`))).stderr, /BACKROOM_RELEASE_URL/);
    await ok(["sh"], env, text);
    assert.equal(await ok([programIn(env)], env), TARGET);
  } finally {
    await site.close();
  }
});

/** Runs the body with npm on `PATH`, and a registry on loopback that has the real release's packages. */
async function withRegistry(body) {
  const registry = await listen(({ url }, response) => {
    if (url.endsWith(".tgz")) return response.end(fs.readFileSync(`${real}/npm${url}`));
    const file = `${real}/npm${url}-${VERSION}.tgz`;
    if (!fs.existsSync(file)) return response.writeHead(404).end("{}");
    const manifest = JSON.parse(execFileSync("tar", ["-xzOf", file, "package/package.json"]));
    assert.equal(manifest.scripts, undefined);
    const versions = { [VERSION]: { ...manifest, dist: { tarball: `${registry.url}/${path.basename(file)}` } } };
    response.end(JSON.stringify({ name: manifest.name, "dist-tags": { latest: VERSION }, versions }));
  });
  const env = { ...emptyHome(), npm_config_registry: registry.url, npm_config_ignore_scripts: "true" };
  Object.assign(env, { npm_config_audit: "false", npm_config_update_notifier: "false", OPENCODE_PASSWORD: "unused" });
  await body({ ...env, PATH: `${path.dirname(process.execPath)}:${env.PATH}` }).finally(registry.close);
}

test("npm installs a launcher that becomes the program, and the advice of upgrade and uninstall works", () =>
  withRegistry(async (env) => {
    const prefix = `${env.HOME}/global`;
    await ok(["npm", "install", "-g", "--prefix", prefix, "backroom-cli"], env);
    const launcher = `${prefix}/bin/backroom`;
    const server = await new Server(launcher, ["--no-agent"], { home: env.HOME, env }).start({ subscribe: false });
    const listed = await ok([launcher, "servers", "--json"], env).finally(() => server.stop());
    assert.equal(JSON.parse(listed)[0].pid, server.child.pid);

    const inherited = [launcher, "run", "--wait", "--", "echo $target $folder"];
    assert.equal(await ok(inherited, { ...env, target: "my", folder: "own" }), "my own");

    await ok([launcher, "setup"], env);
    const link = `${env.HOME}/.local/share/backroom/bin/opencode-backroom`;
    assert.match(fs.realpathSync(link), /node_modules\/backroom-cli-linux-\w+\/bin\/backroom$/);
    const follow = (advice) => ok(["sh", "-c", /`(npm .*?)`/.exec(advice)[1]], env);
    await follow((await execute([link, "upgrade"], env)).stderr);
    assert.equal(await ok([link, "version"], { HOME: env.HOME }), `backroom ${VERSION}`);
    await follow(await ok([launcher, "uninstall", "--yes"], env));
    assert.ok(!fs.existsSync(launcher) && !fs.existsSync(link));
  }));

test("what npx has set up and connected outlasts its cache", () =>
  withRegistry(async (env) => {
    await ok(["npx", "--yes", "backroom-cli", "setup"], env);
    await ok(["npx", "--yes", "backroom-cli", "connect", "pi"], env);
    fs.rmSync(`${env.HOME}/.npm`, { recursive: true });
    const read = (file) => JSON.parse(fs.readFileSync(`${env.HOME}/${file}`, "utf8"));
    const { opencodeBinary } = read(".config/openchamber/settings.json");
    for (const program of [opencodeBinary, read(".local/share/backroom/connected/pi.json").link.program]) {
      assert.equal(await ok([program, "version"], { HOME: env.HOME }), `backroom ${VERSION}`);
    }
  }));
