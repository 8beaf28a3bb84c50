// The events of one piece of work, from its session's journal.

/** A page of the largest entries still fits in an answer that OpenChamber passes on. */
const JOURNAL_PAGE = 100;
const JOURNAL_PAUSE = 2000;
const MAX_SHOWN_ENTRIES = 50;
const MAX_ENTRY_CHARS = 300;

class JournalView {
  /** @type {{seq: number, time: number, text: string, shortened: boolean}[]} */
  #lines = [];
  #after = 0;
  #omitted = 0;
  #dropped = false;

  /**
   * @param {Backend} backend
   * @param {() => Work} currentWork
   * @param {() => void} onChange
   */
  constructor(backend, currentWork, onChange) {
    this.backend = backend;
    this.currentWork = currentWork;
    this.poller = new Poller(() => this.#read(), onChange);
  }

  render() {
    const lines = this.#lines.map(({ seq, time, text, shortened }) =>
      h(
        "li",
        { key: seq },
        h("time", {}, formatTime(time)),
        h("span", {}, shortened && h("span.note", {}, "Shortened: "), text),
      ),
    );
    return h(
      "div.journal",
      { key: "journal" },
      this.poller.error && h("p.failure", {}, `The events are stale. ${this.poller.error}`),
      this.#dropped && h("p.note", {}, "The oldest events were dropped."),
      this.#omitted > 0 && h("p.note", {}, `${this.#omitted} earlier events are not shown.`),
      lines.length > 0 && h("ol", { "aria-label": "Events" }, lines),
    );
  }

  async #read() {
    const { sessionID, id } = this.currentWork();
    const ended = !isRunning(this.currentWork());
    if (!sessionID) return Infinity;
    const page = await this.backend.journal(sessionID, this.#after, JOURNAL_PAGE).catch((error) => {
      // Work may name a session that the server does not know.
      if (!(error instanceof ServerError && error.status === 404)) throw error;
    });
    if (!page) return Infinity;
    this.#after = page.next;
    this.#dropped ||= page.dropped > 0;
    for (const entry of page.events.filter((entry) => entry.id === id)) this.#add(entry);
    if (page.events.length === JOURNAL_PAGE) return 0;
    return ended ? Infinity : JOURNAL_PAUSE;
  }

  /** @param {JournalEntry} entry */
  #add(entry) {
    // What was dropped before the work started was not about it.
    if (entry.kind === "started") this.#dropped = false;
    const text = describeEntry(entry);
    const shortened = entry.shortened === true || text.length > MAX_ENTRY_CHARS;
    this.#lines.push({ seq: entry.seq, time: entry.time, text: text.slice(0, MAX_ENTRY_CHARS), shortened });
    this.#omitted += this.#lines.splice(0, this.#lines.length - MAX_SHOWN_ENTRIES).length;
  }
}

/** @param {JournalEntry} entry */
function describeEntry({ seq, time, kind, id, shortened, ...fields }) {
  switch (kind) {
    case "started":
      return "Started";
    case "stopping":
      return "A stop began";
    case "stop-refused":
      return `A stop was refused: ${fields.reason}`;
    case "stop-failed":
      return `A stop failed: ${fields.reason}`;
    case "ended":
      return describeEnding(fields);
    default: {
      const plain = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value));
      return [kind, ...Object.entries(fields).map(([name, value]) => `${name}: ${plain(value)}`)].join(" · ");
    }
  }
}
