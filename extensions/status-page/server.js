// How the page talks to the server that sent it.

const LISTED_ENDINGS = 50;
/** Longer than the 10 s that a stop may take. */
const REQUEST_TIMEOUT = 15_000;
/** Two heartbeats, and some slack. */
const STREAM_TIMEOUT = 25_000;
const DOWNLOAD_PAGE_BYTES = 1 << 20;
const MAX_SIGNAL_CHARS = 4096;
const NOT_AUTHORIZED =
  "This page is no longer let in. Run backroom open for a new link, or reload and give the password.";

/** @typedef {{type: "hello" | "changed" | "heartbeat", revision: number, run?: string}} Signal */

/** @implements {Backend} */
class Connection {
  /** The run of the server that sent the page. */
  run = document.documentElement.dataset.run;
  /** Empty when the browser holds the password instead. */
  #key = this.#claimKey();
  #unauthorized = false;

  /** A link's key comes with the page once, and is then kept for reloads and other tabs. */
  #claimKey() {
    const { key = "" } = document.documentElement.dataset;
    // The address may hold a spent ticket.
    history.replaceState(null, "", new URL(`${location.pathname}${location.hash}`, document.URL));
    try {
      if (key) localStorage.setItem("backroom", JSON.stringify({ run: this.run, key }));
      const kept = JSON.parse(localStorage.getItem("backroom") ?? "{}");
      return kept.run === this.run ? String(kept.key) : "";
    } catch {
      return key;
    }
  }

  /** @returns {Promise<Overview>} */
  overview = () => this.#json(`page/overview?ended=${LISTED_ENDINGS}`);

  /** @type {Backend["output"]} */
  output = ({ id }, cursor, limit) => this.#json(`work/${id}/output?cursor=${cursor}&limit=${limit}`);

  /** @type {Backend["journal"]} */
  journal = (session, after, limit) => this.#json(`work-status/${session}/events?after_seq=${after}&limit=${limit}`);

  /** @type {Backend["stop"]} */
  stop = ({ id }) => this.#send(`work/${id}/stop`, {});

  /** @type {Backend["fireGoal"]} */
  fireGoal = (session) => this.#send(`work-status/${session}/goal/fire`, {});

  /** @param {Work} work @param {string} text */
  type = ({ id }, text) => this.#send(`work/${id}/input`, { text });

  /**
   * All that the log holds now, however fast it grows meanwhile.
   * @param {Work} work
   */
  async wholeLog(work) {
    const parts = [];
    for (let cursor = 0, end = Infinity; cursor < end; ) {
      const page = await this.output(work, cursor, DOWNLOAD_PAGE_BYTES);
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

  /** @param {string} route */
  async #json(route) {
    return (await this.#send(route)).json();
  }

  /** @param {string} route @param {object} [body] With one, it is a POST. */
  async #send(route, body, signal = AbortSignal.timeout(REQUEST_TIMEOUT)) {
    // Each further try would have the browser ask for the password again.
    if (this.#unauthorized) throw new Error(NOT_AUTHORIZED);
    const response = await fetch(`${location.origin}${location.pathname}${route}`, {
      signal,
      cache: "no-store",
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      credentials: this.#key ? "omit" : "same-origin",
      headers: { "content-type": "application/json", ...(this.#key && { authorization: `Bearer ${this.#key}` }) },
    }).catch(() => {
      throw new Error("The server does not answer. If it has moved to another port, run backroom open.");
    });
    this.#unauthorized ||= response.status === 401;
    if (this.#unauthorized) throw new Error(NOT_AUTHORIZED);
    if (!response.ok) throw new ServerError(response.status, await response.text());
    return response;
  }
}
