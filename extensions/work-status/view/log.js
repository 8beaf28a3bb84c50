// The newest part of one piece of work's output, followed as it grows.

const LOG_PAUSE = 400;
const QUIET_LOG_PAUSE = 1500;
/** After this many empty pages in a row, a log is quiet. */
const QUIET_PAGES = 25;
/** A reader this close to the end, in pixels, is following. */
const FOLLOW_SLACK = 2;
const DROPPED_LINE = "\n[backroom: some output was dropped here]\n";

class LogView {
  /** The reader is at the end, and new output keeps them there. */
  following = true;
  #element = document.createElement("pre");
  /** @type {number | undefined} */
  #cursor;
  #length = 0;
  #emptyPages = 0;
  #scrollTop = 0;
  #shortened = false;
  #dropped = false;
  #complete = false;

  /**
   * @param {Backend} backend
   * @param {Work} work Its owner keeps this up to date.
   * @param {number} limit About how many bytes to show.
   * @param {() => void} onChange
   */
  constructor(backend, work, limit, onChange) {
    this.backend = backend;
    this.work = work;
    this.limit = limit;
    this.onChange = onChange;
    this.poller = new Poller(() => this.#read(), onChange);
    Object.assign(this.#element, { className: "log", tabIndex: 0, role: "log", ariaLabel: "Output", ariaLive: "off" });
    this.#element.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.#element;
      const [followed, atEnd] = [this.following, scrollHeight - scrollTop - clientHeight < FOLLOW_SLACK];
      // Output that has just come also puts the end out of reach, but moves nothing upwards.
      this.following = atEnd || (followed && scrollTop >= this.#scrollTop);
      this.#scrollTop = scrollTop;
      if (this.following !== followed) onChange();
    });
  }

  /** The marks stand outside the log, where scrolling cannot hide them. */
  render() {
    const empty = this.#cursor !== undefined && this.#length === 0;
    this.#element.dataset.empty = empty ? (this.#complete ? "No output" : "No output yet") : "";
    const follow = () => {
      this.following = true;
      this.onChange();
    };
    return h(
      "div.output",
      { key: "output" },
      this.poller.error && h("p.failure", {}, `The output is stale. ${this.poller.error}`),
      this.#dropped && h("p.mark", {}, "Some output was dropped, and is not in the log."),
      this.#shortened && h("p.mark", {}, "Shortened: earlier output is not shown."),
      this.#element,
      !this.following && h("button.button.follow", { onclick: follow }, "Follow"),
    );
  }

  /** Call it after drawing: an element that moves forgets how far it was scrolled. */
  restoreScroll() {
    if (this.following) this.#element.scrollTop = this.#element.scrollHeight;
    else if (this.#element.scrollTop === 0) this.#element.scrollTop = this.#scrollTop;
  }

  async #read() {
    // Work ends after its last output, so the state must be read first.
    const ended = !isRunning(this.work);
    this.#cursor ??= this.#skipToTail(0, (await this.backend.output(this.work, 0, 0)).size);
    const page = await this.backend.output(this.work, this.#cursor, this.limit);
    this.#dropped ||= page.truncated;
    this.#append(page.truncated && this.#length > 0 && page.output ? DROPPED_LINE + page.output : page.output);
    this.#cursor = this.#skipToTail(page.cursor, page.size);
    this.#emptyPages = page.output ? 0 : this.#emptyPages + 1;
    if (ended && page.output && page.cursor < page.size) return 0;
    this.#complete = ended;
    if (ended) return Infinity;
    return this.#emptyPages < QUIET_PAGES ? LOG_PAUSE : QUIET_LOG_PAUSE;
  }

  /**
   * Where to read next. What would be trimmed at once is not fetched.
   * @param {number} cursor @param {number} size
   */
  #skipToTail(cursor, size) {
    if (size - cursor <= this.limit) return cursor;
    this.#element.replaceChildren();
    this.#length = 0;
    this.#shortened = true;
    return size - this.limit;
  }

  /** @param {string} text */
  #append(text) {
    if (!text) return;
    this.#element.append(text);
    this.#length += text.length;
    for (let first = this.#element.firstChild; first instanceof Text; first = this.#element.firstChild) {
      if (this.#length - first.length < this.limit) break;
      this.#length -= first.length;
      this.#shortened = true;
      first.remove();
    }
  }
}
