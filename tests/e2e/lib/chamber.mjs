// A test host for the extension, written from OpenChamber's source and never compared with a run of it.
// It checks the package, runs the service, and serves the section into a sandboxed frame.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { json } from "node:stream/consumers";
import { assert, until } from "./harness.mjs";

const MEDIA = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css" };
const FRAME_POLICY = "default-src 'none'; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'";

/** Serves on a free port of loopback. */
export async function listen(handler, host = "127.0.0.1") {
  const server = http.createServer(handler).listen(0, host);
  await once(server, "listening");
  const { port } = server.address();
  const close = () => {
    server.closeAllConnections();
    return once(server.close(), "close");
  };
  return { port, url: `http://${host}:${port}`, close };
}

/** Applies the rules by which OpenChamber accepts a package, and gives what it contributes. */
export function checkPackage(root) {
  const { version, openchamber } = JSON.parse(fs.readFileSync(`${root}/package.json`, "utf8"));
  assert.match(version, /^\d+\.\d+\.\d+$/);
  assert.equal(openchamber.apiVersion, 1);
  const { panel, statusSection, service } = openchamber.contributes;
  assert.match(panel.id, /^[a-z][a-z0-9-]*$/);
  for (const entry of [statusSection.entry, service.entry]) assert.doesNotMatch(entry, /(^|\/)\.{0,2}\//);
  const page = path.join(root, statusSection.entry);
  for (const [, source] of fs.readFileSync(page, "utf8").matchAll(/(?:src|href)="(.+?)"/g)) {
    const file = path.resolve(page, "..", source);
    assert.ok(file.startsWith(`${root}/`) && fs.existsSync(file), source);
  }
  return openchamber.contributes;
}

/** Starts the service of the extension in `root`. By default that is what `backroom extension` writes. */
export async function startService(server, root) {
  if (!root) {
    root = `${server.home}/extension`;
    assert.equal((await server.cli("extension", "--out", root)).code, 0);
  }
  const contributes = checkPackage(root);
  const [probe, token] = [await listen(), randomBytes(24).toString("hex")];
  await probe.close();
  const env = {
    HOME: server.home,
    PATH: server.env.PATH,
    OPENCHAMBER_SERVICE_PORT: probe.port,
    OPENCHAMBER_SERVICE_TOKEN: token,
  };
  const child = spawn(process.execPath, [contributes.service.entry], { cwd: root, env, stdio: "ignore" });
  const request = async (method, route, query = {}, bearer = token) => {
    const headers = { authorization: `Bearer ${bearer}` };
    const response = await fetch(`${probe.url}${route}?${new URLSearchParams(query)}`, { method, headers });
    return { status: response.status, body: await response.text() };
  };
  await until("the service", async () => (await request("GET", "/health").catch(() => ({}))).status === 200);
  return { root, section: contributes.statusSection, request, stop: () => child.kill() };
}

export class Chamber {
  storage = new Map();
  /** The most reads that the section ever had under way at once. */
  mostReads = 0;
  /** A test replaces this to hold back or change the service's answers. */
  intercept = (_request, answer) => answer;
  #reads = 0;

  async start(server, root) {
    this.service = await startService(server, root);
    this.web = await listen((request, response) => this.#serve(request, response).catch(() => response.destroy()));
    return this;
  }

  /** Shows the section in `page`, and gives its frame. */
  async open(page, session) {
    await page.goto(`${this.web.url}/?${new URLSearchParams(session ? { session } : {})}`);
    return page.frameLocator("iframe");
  }

  async stop() {
    this.service.stop();
    await this.web.close();
  }

  async #serve(request, response) {
    const { pathname } = new URL(request.url, this.web.url);
    const send = (media, body, headers) => response.writeHead(200, { "content-type": media, ...headers }).end(body);
    if (request.method === "POST") {
      const asked = await json(request);
      const payload = pathname === "/storage" ? this.#store(asked) : await this.#relay(asked);
      return send("application/json", JSON.stringify({ ok: true, payload }));
    }
    if (pathname === "/") return send("text/html", this.#page());
    if (pathname === "/host.js") return send(MEDIA[".js"], fs.readFileSync(`${import.meta.dirname}/chamber-page.mjs`));
    const [file, media] = [path.join(this.service.root, pathname), MEDIA[path.extname(pathname)]];
    if (!media || !fs.existsSync(file)) return response.writeHead(404).end();
    send(media, fs.readFileSync(file), { "content-security-policy": FRAME_POLICY });
  }

  #page() {
    const { title, entry, height } = this.service.section;
    return `<!doctype html><meta name="viewport" content="width=device-width" />
      <body style="margin: 8px"><p style="margin: 8px">${title}</p>
      <iframe title="${title}" sandbox="allow-scripts" data-entry="/${entry}" height="${height}"
        style="display: block; width: 100%; border: 0"></iframe>
      <script type="module" src="/host.js"></script>`;
  }

  #store({ op, key, value }) {
    if (op === "set") this.storage.set(key, value);
    return { storage: true, op, ...(op === "get" && { found: this.storage.has(key), value: this.storage.get(key) }) };
  }

  async #relay(asked) {
    const reads = Number(asked.method === "GET");
    this.#reads += reads;
    this.mostReads = Math.max(this.mostReads, this.#reads);
    try {
      return await this.intercept(asked, await this.service.request(asked.method, asked.path, asked.query));
    } finally {
      this.#reads -= reads;
    }
  }
}
