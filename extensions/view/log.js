// Shows a whole log through a bounded window. It follows the end until the reader scrolls away, and from then on it
// loads only what the reader is about to reach, so the text holds still however fast the log grows.

const LOG_PAUSE = 400;
const QUIET_LOG_PAUSE = 1500;
/** After this many empty pages in a row, a log is quiet. */
const QUIET_PAGES = 25;
/** A reader this close to the end, in pixels, is at the end. */
const FOLLOW_SLACK = 2;
/** The offset that stands for the end of a log, however long it is. */
const LOG_END = Number.MAX_SAFE_INTEGER;

class LogView {
  #text = new LogText();
  #slider = createElement("input", { type: "range", "aria-label": "Position in the log" });
  /** The reader is at the end, and new output keeps them there. */
  #following = true;
  /** The offset to show next, if it is not next to the loaded text. @type {number | undefined} */
  #target = LOG_END;
  /** The range of the log that the server has, as of the last read. */
  #keptFrom = 0;
  #size = 0;
  /** The work had ended before the last read, so `#size` is final. */
  #complete = false;
  #missedOutput = false;
  #emptyPages = 0;
  #scrollTop = 0;
  #hidden = false;

  /** @param {Backend} backend @param {() => Work} currentWork @param {() => void} onChange */
  constructor(backend, currentWork, onChange) {
    this.backend = backend;
    this.currentWork = currentWork;
    this.onChange = onChange;
    this.poller = new Poller(() => this.#step(), onChange);
    this.#text.element.addEventListener("scroll", () => this.#onScroll());
    this.#text.element.addEventListener("keydown", (event) => {
      if (event.key !== "Home" && event.key !== "End") return;
      event.preventDefault();
      this.goTo(event.key === "Home" ? 0 : LOG_END);
    });
    this.#slider.addEventListener("input", () => {
      this.goTo(Math.round(this.#keptFrom + ((this.#size - this.#keptFrom) * this.#slider.valueAsNumber) / 100));
    });
  }

  /** The size of the log, as of the last read. */
  get size() {
    return this.#size;
  }

  /** @param {number} offset */
  goTo(offset) {
    this.#following = offset === LOG_END;
    this.#target = offset;
    this.poller.wake();
  }

  /** Marks the matches of a search. @param {LogHighlight | undefined} highlight */
  highlight(highlight) {
    this.#text.highlight(highlight);
  }

  /** The notes stand outside the log, where scrolling cannot hide them. */
  render() {
    const { element, start, end } = this.#text;
    let placeholder = this.#complete ? "No output" : "No output yet";
    if (this.#target !== undefined || start < end) placeholder = "";
    element.dataset.placeholder = placeholder;
    let note = this.#missedOutput ? "Some output was dropped, and is not in the log." : "";
    if (this.#keptFrom > 0) note = `The first ${formatBytes(this.#keptFrom)} of this log were dropped.`;
    return [
      this.poller.error && h("p.failure", { key: "stale log" }, `The output is stale. ${this.poller.error}`),
      note && h("p.note", { key: "dropped" }, note),
      h("div.log-frame", { key: "log", "data-focus-fallback": "log" }, element, this.#renderNavigation()),
    ];
  }

  /** Call it after drawing: the log may have been resized, or put back into the document at its top. */
  restoreScroll() {
    const { element } = this.#text;
    if (element.clientHeight === 0) return;
    if (element.scrollTop === 0 && this.#hidden) element.scrollTop = this.#scrollTop;
    this.#hidden = false;
    this.#updateFollowing();
    if (this.#following) this.#scrollToEnd();
  }

  /** Call it when the log is not drawn. An element that leaves the document forgets how far it was scrolled. */
  hide() {
    this.#hidden = true;
  }

  #renderNavigation() {
    if (this.#following) return undefined;
    const isLong = this.#size - this.#keptFrom > LOG_PAGE_BYTES;
    return h(
      "div.log-navigation",
      {},
      isLong && h("button.button.quiet", { onclick: () => this.goTo(0) }, "Start"),
      isLong && this.#slider,
      h("button.button.quiet", { onclick: () => this.goTo(LOG_END) }, this.#complete ? "End" : "Follow"),
    );
  }

  #distanceToEnd() {
    const { scrollTop, scrollHeight, clientHeight } = this.#text.element;
    return scrollHeight - scrollTop - clientHeight;
  }

  #scrollToEnd() {
    const { element } = this.#text;
    if (this.#distanceToEnd() >= FOLLOW_SLACK) element.scrollTop = element.scrollHeight;
    this.#scrollTop = element.scrollTop;
  }

  #onScroll() {
    const followed = this.#following;
    this.#updateFollowing();
    this.#updateSlider();
    if (this.#needsEarlier() || (!this.#following && this.#needsLater() && this.#text.end < this.#size)) {
      this.poller.wake();
    }
    if (this.#following !== followed) this.onChange();
  }

  /** Finds out whether the reader has scrolled away from the end, or back to it. */
  #updateFollowing() {
    const { scrollTop, clientHeight } = this.#text.element;
    if (clientHeight === 0 || scrollTop === this.#scrollTop) return;
    const atEnd = this.#distanceToEnd() < FOLLOW_SLACK;
    if (this.#target === undefined && scrollTop < this.#scrollTop && !atEnd) this.#following = false;
    if (this.#target === undefined && atEnd && this.#text.end >= this.#size) this.#following = true;
    this.#scrollTop = scrollTop;
  }

  #updateSlider() {
    if (this.#following || this.#target !== undefined || this.#slider.matches(":active")) return;
    const share = (this.#text.topOffset - this.#keptFrom) / Math.max(this.#size - this.#keptFrom, 1);
    this.#slider.valueAsNumber = Math.round(100 * share);
  }

  #needsEarlier() {
    const { element, start, isFull } = this.#text;
    // If a full window is near both of its ends at once, loading at one would only drop text at the other.
    return element.scrollTop < element.clientHeight && start > this.#keptFrom && !(isFull && this.#needsLater());
  }

  #needsLater() {
    return this.#following || this.#distanceToEnd() < this.#text.element.clientHeight;
  }

  /** Loads what is needed most, and gives the pause before the next step. */
  async #step() {
    // Work ends after its last output, so the state must be read first.
    const ended = !isRunning(this.currentWork());
    const before = { size: this.#size, start: this.#text.start, end: this.#text.end };
    if (this.#target !== undefined) await this.#loadAround(this.#target);
    else if (this.#needsEarlier()) await this.#loadEarlier();
    else if (this.#needsLater()) await this.#loadLater();
    else await this.#readBefore(LOG_END, 0);
    this.#complete = ended;
    this.#emptyPages = this.#size > before.size ? 0 : this.#emptyPages + 1;
    this.#updateSlider();

    const isBehind = this.#needsLater() && this.#text.end < this.#size;
    // A live log that is followed gets its pause even when it is behind, because it may never be caught up with.
    const needsMore = this.#needsEarlier() || (isBehind && (ended || !this.#following));
    if (needsMore && (this.#text.start !== before.start || this.#text.end !== before.end)) return 0;
    if (ended && !needsMore) return Infinity;
    return this.#emptyPages < QUIET_PAGES ? LOG_PAUSE : QUIET_LOG_PAUSE;
  }

  /** @param {number} before @param {number} limit */
  async #readBefore(before, limit = LOG_PAGE_BYTES) {
    const page = await this.backend.read(this.currentWork(), "tail", { before, limit });
    this.#keptFrom = page.keptFrom;
    this.#size = page.size;
    return page;
  }

  /** @param {number} cursor */
  async #readFrom(cursor) {
    const page = await this.backend.read(this.currentWork(), "output", { cursor, limit: LOG_PAGE_BYTES });
    const start = page.cursor - byteLength(page.output);
    this.#size = page.size;
    if (page.truncated && start > cursor) this.#keptFrom = start;
    this.#missedOutput ||= page.truncated;
    return { start, text: page.output };
  }

  /** @param {number} target */
  async #loadAround(target) {
    if (target < this.#text.start || target >= this.#text.end) {
      const before = await this.#readBefore(target);
      const after = await this.#readFrom(before.cursor);
      if (this.#target !== target) return;
      this.#text.replace(before.start, before.output);
      this.#text.append(after.start, after.text);
    }
    this.#target = undefined;
    if (this.#following) this.#scrollToEnd();
    else this.#text.scrollTo(target);
    this.#scrollTop = this.#text.element.scrollTop;
  }

  async #loadEarlier() {
    const page = await this.#readBefore(this.#text.start);
    // The server may have dropped that part meanwhile.
    if (page.cursor !== this.#text.start || !page.output) return;
    this.#updateFollowing();
    this.#text.prepend(page.start, page.output);
    this.#scrollTop = this.#text.element.scrollTop;
  }

  async #loadLater() {
    const { start, text } = await this.#readFrom(this.#text.end);
    this.#updateFollowing();
    if (this.#following && this.#target === undefined && this.#size - start > LOG_PAGE_BYTES) {
      // What would scroll past at once is not fetched.
      const last = await this.#readBefore(LOG_END);
      this.#updateFollowing();
      if (this.#following) this.#text.replace(last.start, last.output);
    } else if (this.#needsLater()) {
      this.#text.append(start, text);
    }
    if (this.#following) this.#scrollToEnd();
    this.#scrollTop = this.#text.element.scrollTop;
  }
}
