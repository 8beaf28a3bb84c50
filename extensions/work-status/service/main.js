// The extension's service. The section has no network, so OpenChamber runs this to relay its requests.
const { createHash, timingSafeEqual } = require("node:crypto");
const http = require("node:http");
const { HttpError, ask, askAll, stateDirectory } = require("./servers.js");
const { Setup } = require("./setup.js");

// A read and a change together stay under the 20 s after which OpenChamber restarts the service.
const READ_TIMEOUT = 4000;
const CHANGE_TIMEOUT = 14_000;
const SEARCH_TIMEOUT = 14_000;

const { OPENCHAMBER_SERVICE_PORT: PORT, OPENCHAMBER_SERVICE_TOKEN: TOKEN } = process.env;

/** @typedef {{status: number, body: string}} Reply */

/** One request's query. Every value that it returns is safe in a URL. */
class Query {
  /** @param {URLSearchParams} values */
  constructor(values) {
    this.values = values;
    this.state = stateDirectory(values.get("stateDir"));
  }

  get session() {
    return this.id("session", "ses_");
  }

  /** @param {string} name @param {string} prefix */
  id(name, prefix) {
    const id = this.values.get(name) ?? "";
    if (id.startsWith(prefix) && /^[\w-]{1,128}$/.test(id)) return id;
    throw new HttpError(400, `${name}: expected an id made of "${prefix}" and then letters, digits, "-" or "_"`);
  }

  /** @param {string[]} names */
  only(...names) {
    return new URLSearchParams([...this.values].filter(([name]) => names.includes(name)));
  }
}

/** @param {Snapshot} snapshot @param {string} [id] */
const hasRunningWork = ({ work }, id) => work.some((item) => item.status === "running" && (!id || item.id === id));

/**
 * The snapshot of the server whose agent holds the session, or else of one that runs work for it.
 * @param {Query} query
 */
function snapshot(query) {
  const route = `${query.session}?${query.only("ended", "failed")}`;
  return askAll(query.state, route, READ_TIMEOUT, { best: (body) => body.live, good: hasRunningWork });
}

/**
 * Sends a change to the one server that gave `found`.
 * @param {import("./servers.js").Answer} found
 * @param {string} route
 */
const change = (found, route) => (found.status === 200 ? ask(found.server, "POST", route, CHANGE_TIMEOUT) : found);

/**
 * Reads one piece of work. Logs are in the state directory, so any server can. Only a screen needs the work's own.
 * @param {string} route
 * @param {string[]} parameters
 * @returns {(query: Query) => Promise<Reply>}
 */
function readWork(route, ...parameters) {
  return (query) => {
    const path = `${query.session}/work/${query.id("id", "sh_")}${route}?${query.only(...parameters)}`;
    return askAll(query.state, path, route === "/search" ? SEARCH_TIMEOUT : READ_TIMEOUT);
  };
}

const setup = new Setup();
const DONE = { status: 204, body: "" };

/** @type {Record<string, (query: Query) => Promise<Reply>>} */
const ROUTES = {
  "GET /status": snapshot,
  "GET /work": readWork(""),
  "GET /output": readWork("/output", "cursor", "limit"),
  "GET /tail": readWork("/tail", "before", "limit"),
  "GET /search": readWork("/search", "pattern", "literal", "ignoreCase", "cursor", "direction", "limit", "count"),
  "GET /screen": readWork("/screen"),
  "GET /events": (query) =>
    askAll(query.state, `${query.session}/events?${query.only("after_seq", "limit")}`, READ_TIMEOUT),
  "POST /stop": async (query) => {
    const id = query.id("id", "sh_");
    const owner = await askAll(query.state, query.session, READ_TIMEOUT, { best: (body) => hasRunningWork(body, id) });
    return change(owner, `${query.session}/work/${id}/stop`);
  },
  "POST /subagent/stop": async (query) => {
    const id = query.id("id", "ses_");
    return change(await snapshot(query), `${query.session}/subagents/${id}/stop`);
  },
  "POST /goal/fire": async (query) => change(await snapshot(query), `${query.session}/goal/fire`),
  "GET /setup": async ({ state }) => ({ status: 200, body: JSON.stringify(await setup.describe(state)) }),
  "POST /setup": async ({ values }) => {
    setup.begin(values.get("replace") ?? "");
    return DONE;
  },
  "POST /setup/undo": () => setup.goBack().then(() => DONE),
};

/** @param {string} text */
const digest = (text) => createHash("sha256").update(text).digest();

/**
 * @param {http.IncomingMessage} request
 * @returns {Promise<Reply>}
 */
async function answer({ method, url = "", headers }) {
  if (!timingSafeEqual(digest(headers.authorization ?? ""), digest(`Bearer ${TOKEN}`))) {
    throw new HttpError(401, "Authentication required");
  }
  const { pathname, searchParams } = new URL(url, "http://service");
  const name = `${method} ${pathname}`;
  if (name === "GET /health") return { status: 200, body: "{}" };
  if (!Object.hasOwn(ROUTES, name)) throw new HttpError(404, `The service has no route ${name}`);
  return ROUTES[name](new Query(searchParams));
}

if (!PORT || !TOKEN) {
  console.error("OpenChamber starts this service, with OPENCHAMBER_SERVICE_PORT and OPENCHAMBER_SERVICE_TOKEN");
  process.exit(2);
}

http
  .createServer(async (request, response) => {
    // Every request gets an answer: OpenChamber takes a dropped connection for a failed service.
    const { status, body } = await answer(request).catch((error) => ({
      status: error instanceof HttpError ? error.status : 502,
      body: JSON.stringify({ message: error.message }),
    }));
    response.writeHead(status, { "content-type": "application/json" }).end(body);
  })
  .listen(Number(PORT), "127.0.0.1");
