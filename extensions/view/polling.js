// Polls the server, and keeps track of how old its last answer is.

const BUSY_PAUSE = 1500;
const IDLE_PAUSE = 5000;
const HIDDEN_PAUSE = 15_000;
const FIRST_RETRY_PAUSE = 1000;
const LONGEST_RETRY_PAUSE = 15_000;
/** An older answer is stale even if no request has failed, as when a tab was frozen. */
const STALE_AFTER = 20_000;

/** The server's answer to a request that it would not carry out. */
class ServerError extends Error {
  /** @param {number} status @param {string} body */
  constructor(status, body) {
    super(`The server answered ${status}`);
    this.status = status;
    try {
      const { message, code } = JSON.parse(body);
      this.message = message ?? this.message;
      this.code = code;
    } catch {
      // Then the status is all that is known.
    }
  }
}

/** Whether a request failed because a server did not answer. @param {unknown} error */
const isOutage = (error) => !(error instanceof ServerError) || error.status >= 502;

/** Runs a step repeatedly, never two at once, and more slowly while it fails or the view is hidden. */
class Poller {
  /** Why the last step failed, if it did. */
  error = "";
  /** How many steps in a row have failed. */
  failures = 0;
  #stopped = false;
  #woken = false;
  #endPause = () => {};

  /**
   * @param {() => Promise<number>} step Gives the pause before the next, in milliseconds. `Infinity` is for ever.
   * @param {() => void} onChange
   * @param {number} hiddenPause The shortest pause while the view is hidden.
   */
  constructor(step, onChange, hiddenPause = HIDDEN_PAUSE) {
    this.hiddenPause = hiddenPause;
    queueMicrotask(() => this.#run(step, onChange));
  }

  /** Takes the next step now, or as soon as this one is over. */
  wake = () => {
    this.#woken = true;
    this.#endPause();
  };

  stop() {
    this.#stopped = true;
    this.#endPause();
  }

  /** @param {() => Promise<number>} step @param {() => void} onChange */
  async #run(step, onChange) {
    const onVisibility = () => {
      if (!document.hidden) this.wake();
    };
    document.addEventListener("visibilitychange", onVisibility);
    while (!this.#stopped) {
      this.#woken = false;
      const pause = await this.#attempt(step);
      if (this.#stopped) break;
      onChange();
      if (!this.#woken) await this.#sleep(document.hidden ? Math.max(pause, this.hiddenPause) : pause);
    }
    document.removeEventListener("visibilitychange", onVisibility);
  }

  /** @param {() => Promise<number>} step */
  async #attempt(step) {
    try {
      const pause = await step();
      this.error = "";
      this.failures = 0;
      return pause;
    } catch (error) {
      this.error = errorMessage(error);
      return Math.min(FIRST_RETRY_PAUSE * 2 ** this.failures++, LONGEST_RETRY_PAUSE);
    }
  }

  /** @param {number} pause @returns {Promise<void>} */
  #sleep(pause) {
    return new Promise((resolve) => {
      const timer = pause === Infinity ? undefined : setTimeout(resolve, pause);
      this.#endPause = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}

/**
 * Polls a list of work, and keeps the newest answer through errors.
 * @template {{generatedAt: number, work: Work[]}} T
 */
class Feed {
  /** @type {T | undefined} */
  #latest;
  /** By the wall clock, since no other runs while a device sleeps. */
  #receivedAt = 0;

  /**
   * @param {() => Promise<T>} read
   * @param {() => void} onChange
   * @param {() => void} onRecovery Is called when all servers answer again.
   */
  constructor(read, onChange, onRecovery) {
    const hasSilentServer = () => this.#latest?.work.some((work) => work.serverSilent);
    /** @type {Poller} */
    this.poller = new Poller(async () => {
      const wasCutOff = this.poller.error || hasSilentServer();
      this.#latest = await read();
      this.#receivedAt = Date.now();
      if (wasCutOff && !hasSilentServer()) onRecovery();
      return this.#latest.work.some(isRunning) ? BUSY_PAUSE : IDLE_PAUSE;
    }, onChange);
  }

  get isStale() {
    return Boolean(this.poller.error || (this.#latest && Date.now() - this.#receivedAt > STALE_AFTER));
  }

  /** The newest answer. Once it is stale, none of its work is known to run. @returns {T | undefined} */
  get latest() {
    if (!this.#latest || !this.isStale) return this.#latest;
    const work = this.#latest.work.map((work) => (isRunning(work) ? { ...work, serverSilent: true } : work));
    return { ...this.#latest, work };
  }

  /** The server's time, which a phone's clock may not agree with. It stands still while the view is stale. */
  get now() {
    return (this.#latest?.generatedAt ?? 0) + (this.isStale ? 0 : Date.now() - this.#receivedAt);
  }

  /** Says what went wrong, and how old the view is. */
  notice() {
    const since = this.#latest && h("strong", {}, `Stale since ${formatTime(this.#latest.generatedAt)}. `);
    const reason = this.poller.error || "Waiting for the server.";
    return this.isStale && h("p.notice", { key: "notice", role: "alert" }, since, reason);
  }
}
