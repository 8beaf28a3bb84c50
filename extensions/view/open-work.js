// The one piece of work that is open, with its log, search, screen and events. It stays open if the list drops it.

class OpenWork {
  /** The work and its log have been discarded. */
  isRemoved = false;
  #listed = true;
  #prefersLog = false;
  #lookup;

  /** @param {Backend} backend @param {Work} work @param {() => void} onChange */
  constructor(backend, work, onChange) {
    const currentWork = () => this.work;
    /** @type {Work} */
    this.work = work;
    this.onChange = onChange;
    this.log = new LogView(backend, currentWork, onChange);
    this.search = new LogSearch(backend, currentWork, this.log, (offset) => this.#showMatch(offset), onChange);
    this.journal = new JournalView(backend, currentWork, onChange);
    this.screen = work.tty ? new ScreenView(backend, currentWork) : undefined;
    this.#lookup = new Poller(() => this.#lookUp(backend), onChange);
  }

  /** Takes the work's state from a list. If the list does not have it, the server is asked. @param {Work[]} list */
  update(list) {
    const listed = list.find(({ id }) => id === this.work.id);
    if (listed) this.#setWork(listed);
    else if (this.#listed) this.#lookup.wake();
    this.#listed = Boolean(listed);
  }

  close() {
    this.search.close();
    this.screen?.close();
    for (const poller of [this.#lookup, this.log.poller, this.journal.poller]) poller.stop();
  }

  /** Reads everything again without waiting for the next poll. */
  refresh() {
    for (const part of [this.log, this.search, this.journal, this.screen]) part?.poller.wake();
    this.#lookup.wake();
  }

  /** Goes to where the result of an input will be: the screen, or else the end of the log. */
  showLatest() {
    this.log.goTo(LOG_END);
    this.#choose(false);
  }

  renderOutput() {
    const hasScreen = this.screen && isRunning(this.work);
    /** @param {string} label @param {boolean} isLog */
    const tab = (label, isLog) => {
      const onclick = () => this.#choose(isLog);
      return h("button", { "aria-pressed": String(this.#prefersLog === isLog), onclick }, label);
    };
    return h(
      "div.output",
      { key: "output" },
      h(
        "div.output-tools",
        {},
        hasScreen && h("div.tabs", {}, tab("Screen", false), tab("Log", true)),
        this.search.render(),
      ),
      this.search.renderFailure(),
      this.#lookup.error && h("p.failure", { key: "lookup" }, this.#lookup.error),
      this.#showsScreen() ? this.screen?.render() : this.log.render(),
    );
  }

  /** @param {number} now */
  renderDetails(now) {
    const attributes = { role: "group", "aria-label": "Details", tabindex: 0 };
    return h(
      "details.details",
      { key: "details" },
      h("summary.disclosure", {}, "Details and events"),
      h("div.scrolls", attributes, renderFacts(this.work, now), this.journal.render()),
    );
  }

  afterDraw() {
    if (this.#showsScreen()) {
      this.log.hide();
      this.screen?.revealCursor();
    } else {
      this.log.restoreScroll();
    }
  }

  /** @param {boolean} prefersLog */
  #choose(prefersLog) {
    this.#prefersLog = prefersLog;
    this.screen?.poller.wake();
    this.onChange();
  }

  /** @param {Backend} backend */
  async #lookUp(backend) {
    if (this.#listed) return Infinity;
    try {
      this.#setWork(await backend.find(this.work.id));
    } catch (error) {
      this.isRemoved = error instanceof ServerError && error.code === "unknown-work";
      throw error;
    }
    return isRunning(this.work) ? BUSY_PAUSE : IDLE_PAUSE;
  }

  #showsScreen() {
    return this.screen && isRunning(this.work) && !this.#prefersLog;
  }

  /** @param {Work} work */
  #setWork(work) {
    // An answer that was under way can be older than the ending that is already known.
    if (isRunning(work) && !isRunning(this.work)) return;
    const hasEnded = work.status !== this.work.status;
    this.work = work;
    if (!hasEnded) return;
    this.log.poller.wake();
    this.journal.poller.wake();
  }

  /** @param {number} offset */
  #showMatch(offset) {
    this.#prefersLog = true;
    this.log.goTo(offset);
  }
}
