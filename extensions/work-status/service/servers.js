// Finds the live backroom servers by their run records, and asks them. Their tokens go to loopback only.
const fs = require("node:fs/promises");
const http = require("node:http");
const net = require("node:net");
const os = require("node:os");
const path = require("node:path");

const MAX_SERVERS = 16;
const MAX_RECORD_BYTES = 64 << 10;
/** OpenChamber passes on nothing larger. */
const MAX_ANSWER_BYTES = 8_000_000;
/** The loopback addresses to try for a host in a record. `localhost` is not resolved, since it could lead anywhere. */
const LOOPBACK_FOR = new Map([
  ["0.0.0.0", ["127.0.0.1"]],
  ["[::]", ["::1"]],
  ["[::1]", ["::1"]],
  ["localhost", ["127.0.0.1", "::1"]],
]);

/** @typedef {{host: string, port: number, token: string, started: string, version: string, background: boolean}} Server */
/** @typedef {{server: Server, status: number, body: string}} Answer */

/** An error that the section shows as it is. */
class HttpError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string | null} setting */
function stateDirectory(setting) {
  if (!setting) {
    const data = process.env.XDG_DATA_HOME ?? "";
    return path.join(path.isAbsolute(data) ? data : path.join(os.homedir(), ".local/share"), "backroom");
  }
  const directory = setting.replace(/^~(?=\/|$)/, () => os.homedir());
  if (!path.isAbsolute(directory)) throw new HttpError(400, "The state directory must start with / or ~/");
  return directory;
}

/**
 * The addresses of a record's server. A record that is dead, damaged or not on loopback has none.
 * @param {string} file
 * @returns {Promise<Server[]>}
 */
async function readRecord(file) {
  try {
    const found = await fs.stat(file);
    if (!found.isFile() || found.size > MAX_RECORD_BYTES) return [];
    const { pid, url, token, started, version, background } = JSON.parse(await fs.readFile(file, "utf8"));
    const { protocol, hostname, port } = new URL(url);
    if (protocol !== "http:" || !(pid > 0) || !/^[\w-]+$/.test(token)) return [];
    process.kill(pid, 0);
    const hosts = net.isIPv4(hostname) && hostname.startsWith("127.") ? [hostname] : LOOPBACK_FOR.get(hostname);
    const server = { port: Number(port || 80), token, started: String(started), version, background };
    return (hosts ?? []).map((host) => ({ host, ...server }));
  } catch {
    return [];
  }
}

/**
 * Newest first.
 * @param {string} state
 */
async function findServers(state) {
  const run = path.join(state, "run");
  const names = (await fs.readdir(run).catch(() => [])).filter((name) => /^\d+\.json$/.test(name));
  const servers = (await Promise.all(names.map((name) => readRecord(path.join(run, name))))).flat();
  return servers.sort((a, b) => b.started.localeCompare(a.started)).slice(0, MAX_SERVERS);
}

/**
 * @param {Server} server
 * @param {string} method
 * @param {string} route Beneath `/backroom/work-status/`.
 * @param {number} timeout In milliseconds.
 * @returns {Promise<Answer>}
 */
async function ask(server, method, route, timeout) {
  const { host, port, token } = server;
  const headers = { authorization: `Bearer ${token}` };
  const options = { host, port, method, headers, path: `/backroom/work-status/${route}`, agent: false };
  /** @type {http.IncomingMessage} */
  const response = await new Promise((resolve, reject) => {
    const signal = AbortSignal.timeout(timeout);
    const fail = (/** @type {Error} */ error) =>
      reject(signal.aborted ? new HttpError(504, `backroom did not answer within ${timeout / 1000} s`) : error);
    http
      .request({ ...options, signal }, resolve)
      .on("error", fail)
      .end();
  });
  const chunks = [];
  let size = 0;
  for await (const chunk of response) {
    size += chunk.length;
    if (size > MAX_ANSWER_BYTES) throw new HttpError(502, `backroom's answer has more than ${MAX_ANSWER_BYTES} bytes`);
    chunks.push(chunk);
  }
  return { server, status: response.statusCode ?? 502, body: Buffer.concat(chunks).toString() };
}

/**
 * Asks every server at once. An answer that is `best` wins as soon as it comes. Failing that, it is the newest
 * server's that is `good`, then one that succeeded, and then a refusal.
 * @param {string} state
 * @param {string} route
 * @param {number} timeout
 * @param {{best?: (body: any) => boolean, good?: (body: any) => boolean}} [preferences]
 * @returns {Promise<Answer>}
 */
async function askAll(state, route, timeout, { best = () => true, good = best } = {}) {
  const asked = (await findServers(state)).map((server) => ask(server, "GET", route, timeout));
  /** @param {Answer} answer @param {(body: any) => boolean} test */
  const meets = (answer, test) => {
    try {
      return answer.status === 200 && test(JSON.parse(answer.body));
    } catch {
      return false;
    }
  };
  const winner = asked.map(async (answer) => (meets(await answer, best) ? answer : Promise.reject()));
  return Promise.any(winner).catch(async () => {
    const settled = await Promise.allSettled(asked);
    const answers = settled.flatMap((one) => (one.status === "fulfilled" ? [one.value] : []));
    // A 401 is a dead record, whose pid and port have both been taken since.
    const chosen =
      answers.find((answer) => meets(answer, good)) ??
      answers.find((answer) => meets(answer, () => true)) ??
      answers.find(({ status }) => status >= 400 && status !== 401);
    if (chosen) return chosen;
    const reasons = settled.map((one) => one.status === "rejected" && one.reason);
    throw (
      reasons.find((reason) => reason instanceof HttpError) ??
      new HttpError(503, `No backroom server is running on loopback with the state directory ${state}`)
    );
  });
}

module.exports = { HttpError, ask, askAll, findServers, stateDirectory };
