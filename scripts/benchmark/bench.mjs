// A server under measurement, and the instruments. Nothing here decodes frames strictly: that would be what is timed.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { BASIC, BINARY, makeHome, OPENCODE, until } from "../../tests/e2e/lib/harness.mjs";

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** The results of calling `take` so many times, one after the other. */
export async function repeat(times, take) {
  const results = [];
  for (let index = 0; index < times; index++) results.push(await take(index));
  return results;
}

/**
 * Takes the measurements in turn, so that a change in the machine's load affects them all.
 * @param {number} times
 * @param {(() => Promise<number>)[]} measurements
 * @returns {Promise<number[][]>} The samples of each.
 */
export async function inTurn(times, ...measurements) {
  const rounds = await repeat(times, () => repeat(measurements.length, (index) => measurements[index]()));
  return measurements.map((_, index) => rounds.map((round) => round[index]));
}

export async function timed(action) {
  const start = performance.now();
  await action();
  return performance.now() - start;
}

/** A field of a file in /proc, in MiB. */
export const mebibytes = (pid, file, field) =>
  Number(new RegExp(`^${field}:\\s+(\\d+)`, "m").exec(fs.readFileSync(`/proc/${pid}/${file}`, "utf8"))[1]) / 1024;

export const sum = (values) => values.reduce((a, b) => a + b, 0);

/** The CPU time that these processes use during `action`, in milliseconds. */
export async function cpuDuring(pids, action) {
  const threads = (pid) => fs.readdirSync(`/proc/${pid}/task`).map((task) => `/proc/${pid}/task/${task}/schedstat`);
  const read = (times, pid) => {
    for (const thread of threads(pid))
      try {
        times.set(thread, parseInt(fs.readFileSync(thread, "utf8"), 10) / 1e6);
      } catch {
        // It has just ended.
      }
    return times;
  };
  const before = pids.reduce(read, new Map());
  const latest = new Map(before);
  // A thread's time goes with it, so the first process, the server, is read again and again.
  const sampling = setInterval(() => read(latest, pids[0]), 1000);
  await action().finally(() => clearInterval(sampling));
  return sum([...pids.reduce(read, latest)].map(([thread, time]) => time - (before.get(thread) ?? 0)));
}

export class Bench {
  /** @param {"backroom" | "opencode"} name */
  constructor(name, { args = ["--no-agent"], env = {} } = {}) {
    const place = makeHome("http://127.0.0.1:9/v1");
    Object.assign(this, {
      name,
      home: place.home,
      env: { ...place.env, ...env },
      args: name === "backroom" ? args : [],
    });
    this.agent = new http.Agent({ keepAlive: true });
  }

  async start() {
    const [binary, args] = [
      this.name === "backroom" ? BINARY : OPENCODE,
      this.args.map((arg) => arg.replace("$HOME", this.home)),
    ];
    const options = { cwd: `${this.home}/project`, env: this.env, stdio: ["ignore", "pipe", "ignore"] };
    this.child = spawn(binary, ["serve", "--port", "0", ...args], options);
    this.url = /http:\S+/.exec((await once(this.child.stdout, "data"))[0])[0];
    this.pid = this.child.pid;
    await this.get("/api/shell");
    return this;
  }

  /** Ends the server, and keeps its state for the next `start`. */
  async shutDown() {
    this.agent.destroy();
    this.child.kill();
    await once(this.child, "exit");
  }

  async stop() {
    await this.shutDown();
    fs.rmSync(this.home, { recursive: true, force: true, maxRetries: 5 });
  }

  async send(method, path, body) {
    const headers = { authorization: BASIC, "content-type": "application/json" };
    const request = http.request(this.url + path, { method, headers, agent: this.agent });
    const [response] = await once(request.end(body && JSON.stringify(body)), "response");
    const bytes = Buffer.concat(await response.toArray());
    if (response.statusCode >= 300) throw new Error(`${method} ${path}: ${bytes}`);
    return bytes;
  }

  get = (path) => this.send("GET", path);
  json = async (method, path, body) => JSON.parse(await this.send(method, path, body)).data;
  shell = async (command) => (await this.json("POST", "/api/shell", { command })).id;

  /** Opens an event stream. `arrival(text)` gives the epoch time at which the next chunk with that text comes. */
  async subscribe() {
    const request = http.get(`${this.url}/api/event`, { agent: false, headers: { authorization: BASIC } });
    const [response] = await once(
      request.on("error", () => {}),
      "response",
    );
    response.on("error", () => {}).resume();
    const arrival = (text) =>
      new Promise((arrived) => {
        const look = (chunk) => {
          if (!chunk.includes(text)) return;
          arrived(performance.timeOrigin + performance.now());
          response.off("data", look);
        };
        response.on("data", look);
      });
    return { arrival, response, close: () => request.destroy() };
  }

  /** Runs a command to its end, and gives its id. */
  async finish(command) {
    const id = await this.shell(command);
    await until("the command", async () => (await this.json("GET", `/api/shell/${id}`)).status !== "running", 600000);
    return id;
  }

  /** The server's CPU time for one request, in milliseconds, after a warm-up. */
  async cpuFor(path, requests = 1000) {
    await repeat(200, () => this.get(path));
    return (await cpuDuring([this.pid], () => repeat(requests, () => this.get(path)))) / requests;
  }
}

/** Runs `use` on a fresh server. */
export async function using(name, use, options) {
  const bench = await new Bench(name, options).start();
  try {
    return await use(bench);
  } finally {
    await bench.stop();
  }
}
