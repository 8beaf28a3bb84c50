// How the page talks to the server that sent it.

/** Longer than the 10 s that a stop may take with the usual grace period. */
const REQUEST_TIMEOUT = 15_000;
/** Two heartbeats, and some slack. */
const STREAM_TIMEOUT = 25_000;
const DOWNLOAD_PAGE_BYTES = 1 << 20;
const DROPPED_LINE = "\n[backroom: some output was dropped here]\n";
const MAX_SIGNAL_CHARS = 4096;
/** Where the key is kept in the browser's storage. */
const PASS_KEY = "backroom";
const NOT_AUTHORIZED =
  "This page has lost its access. Run backroom open for a new link, or reload and give the password.";

/** @typedef {{type: "hello" | "changed" | "heartbeat", revision: number, run?: string}} Signal */

const notAuthorized = () => new ServerError(401, JSON.stringify({ message: NOT_AUTHORIZED }));

/** Whether the server certainly did not pass an input on. @param {unknown} error */
const isRefusal = (error) => error instanceof ServerError && error.status < 500 && error.code !== "input-unconfirmed";

/** Where the routes that need the work's own server are. Ours relays them to another. @param {Work} work */
const ownerPath = ({ id, server }) => (server ? `page/relay/${id}` : `work/${id}`);

/** @param {Work[]} works */
const stopDeadline = (works) =>
  AbortSignal.timeout(REQUEST_TIMEOUT + Math.max(0, ...works.map(({ graceMillis = 0 }) => graceMillis)));

/** @implements {Backend} */
class Connection {
  /** The run of the server that sent the page. */
  run = document.documentElement.dataset.run;
  /** Empty when the browser holds the password instead. */
  #key = this.#claimKey();
  #unauthorized = false;

  /** A link's key comes with the page once, and is then kept for reloads and other tabs. */
  #claimKey() {
    const { key = "", issuer } = document.documentElement.dataset;
    // A link that is opened in another tab signs this one in again.
    addEventListener("storage", (event) => {
      if (event.key === PASS_KEY && this.#key) location.reload();
    });
    try {
      if (key) localStorage.setItem(PASS_KEY, JSON.stringify({ issuer, key }));
      const kept = JSON.parse(localStorage.getItem(PASS_KEY) ?? "{}");
      return kept.issuer === issuer ? String(kept.key) : "";
    } catch {
      return key;
    }
  }

  /** @param {{ended: number, failed: number, filter?: string, project?: string}} query @returns {Promise<Overview>} */
  overview = (query) => this.#get("page/overview", query);

  /** It also takes a name, or a part of an id. @type {Backend["find"]} */
  find = async (id) => {
    // In a URL these would lead to another route.
    if (id === "." || id === "..") throw new ServerError(404, JSON.stringify({ message: `No work is named ${id}` }));
    return (await this.#get(`work/${encodeURIComponent(id)}`)).item;
  };

  /** Any server can read any log and any screen. @type {Backend["read"]} */
  read = (work, route, query) => this.#get(`work/${work.id}/${route}`, query);

  /** @type {NonNullable<Backend["nextScreen"]>} */
  nextScreen = (work, after, signal) =>
    this.#get(`work/${work.id}/screen`, { after }, AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT)]));

  /** All runs of its service, oldest first. @param {Work} work @returns {Promise<Work[]>} */
  runs = (work) => this.#get(`work/${work.id}/runs`, { all: true });

  /** @type {Backend["journal"]} */
  journal = (session, after, limit) => this.#get(`work-status/${session}/events`, { after_seq: after, limit });

  /** @type {Backend["stop"]} */
  stop = (work) => this.#send(`${ownerPath(work)}/stop`, {}, stopDeadline([work]));

  /** @param {Work[]} works @param {Subagent[]} subagents @returns {Promise<FailedStop[]>} */
  async stopSeveral(works, subagents) {
    const stops = { ids: works.map(({ id }) => id), subagents: subagents.map(({ sessionID }) => sessionID) };
    return (await this.#send("page/stop", stops, stopDeadline(works))).json();
  }

  /** @param {Work} work @returns {Promise<Work>} The new work. */
  restart = async (work) => (await this.#send(`${ownerPath(work)}/restart`, {}, stopDeadline([work]))).json();

  /** @param {Work} work @param {TypedInput} input */
  type = (work, input) => this.#send(`${ownerPath(work)}/input`, input);

  /** @type {Backend["stopSubagent"]} */
  stopSubagent = async (_, subagent) => {
    const [failure] = await this.stopSeveral([], [subagent]);
    if (failure) throw new Error(failure.message);
  };

  /** @type {Backend["fireGoal"]} */
  fireGoal = (session) => this.#send(`page/sessions/${session}/goal/fire`, {});

  /**
   * All that the log holds now, however fast it grows meanwhile.
   * @param {Work} work
   */
  async wholeLog(work) {
    const parts = [];
    for (let cursor = 0, end = Infinity; cursor < end; ) {
      const page = await this.read(work, "output", { cursor, limit: DOWNLOAD_PAGE_BYTES });
      parts.push(new Blob([page.truncated ? DROPPED_LINE : "", page.output]));
      end = page.output ? Math.min(end, page.size) : 0;
      cursor = page.cursor;
    }
    return new Blob(parts, { type: "text/plain;charset=utf-8" });
  }

  /**
   * The stream's signals, until it ends or falls silent.
   * @returns {AsyncGenerator<Signal>}
   */
  async *signals() {
    const controller = new AbortController();
    const watch = () => setTimeout(() => controller.abort(), STREAM_TIMEOUT);
    let watchdog = watch();
    try {
      const { body } = await this.#send("page/changes", undefined, controller.signal);
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      for (let pending = ""; reader && pending.length < MAX_SIGNAL_CHARS; ) {
        const { done, value } = await reader.read();
        if (done) return;
        clearTimeout(watchdog);
        watchdog = watch();
        const events = (pending + value).split("\n\n");
        pending = events.pop() ?? "";
        for (const event of events) yield JSON.parse(event.replace(/^data:/, ""));
      }
    } finally {
      clearTimeout(watchdog);
      controller.abort();
    }
  }

  /** @param {string} route @param {QueryValues} query @param {AbortSignal} [signal] */
  async #get(route, query = {}, signal) {
    const search = new URLSearchParams(Object.entries(query).map(([name, value]) => [name, String(value)]));
    return (await this.#send(`${route}?${search}`, undefined, signal)).json();
  }

  /** @param {string} route @param {object} [body] With one, it is a POST. */
  async #send(route, body, signal = AbortSignal.timeout(REQUEST_TIMEOUT)) {
    // Each further try would have the browser ask for the password again.
    if (this.#unauthorized) throw notAuthorized();
    const response = await fetch(`${location.origin}${location.pathname}${route}`, {
      signal,
      cache: "no-store",
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      credentials: this.#key ? "omit" : "same-origin",
      headers: { "content-type": "application/json", ...(this.#key && { authorization: `Bearer ${this.#key}` }) },
    }).catch(() => {
      throw new Error("The server does not answer. If it has ended, run backroom open.");
    });
    this.#unauthorized ||= response.status === 401;
    if (this.#unauthorized) throw notAuthorized();
    if (!response.ok) throw new ServerError(response.status, await response.text());
    return response;
  }
}
