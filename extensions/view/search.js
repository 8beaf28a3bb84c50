// Searches a whole log on the server, and steps through its matching lines. The text is literal, in any case.

const SEARCH_DELAY = 250;
/** The least pause before a log that has grown is counted again. */
const RECOUNT_PAUSE = 1000;
/** The pause is also this many times as long as the count took. */
const RECOUNT_REST = 10;

class LogSearch {
  field = createSearchField("Search the log", () => this.#onInput());
  /** @type {LogMatch | undefined} */
  #match;
  #status = "";
  #error = "";
  /** Counts the searches that were begun, so that the answer to an outdated one is dropped. */
  #generation = 0;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  /** The size of the log when it was last searched. It is unknown while a search is on its way. @type {number | undefined} */
  #searchedSize;

  /**
   * @param {Backend} backend
   * @param {() => Work} currentWork
   * @param {LogView} log
   * @param {(offset: number) => void} goTo Shows the match that the person has asked for.
   * @param {() => void} onChange
   */
  constructor(backend, currentWork, log, goTo, onChange) {
    this.backend = backend;
    this.currentWork = currentWork;
    this.log = log;
    this.goTo = goTo;
    this.onChange = onChange;
    this.poller = new Poller(
      () => this.#recount(),
      () => {},
    );
    this.field.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.isComposing) this.#step(event.shiftKey ? "backward" : "forward");
    });
  }

  /** @param {string} text */
  searchFor(text) {
    if (text === this.field.value) return;
    this.field.value = text;
    this.#match = undefined;
    this.#step("forward");
  }

  close() {
    this.#cancel();
    this.poller.stop();
  }

  render() {
    /** @param {string} label @param {"forward" | "backward"} direction */
    const stepButton = (label, direction) =>
      h(
        "button.button.quiet.square",
        { "aria-label": label, title: label, onclick: () => this.#step(direction) },
        icon(direction === "forward" ? "down" : "up"),
      );
    return h(
      "div.field",
      { key: "search" },
      icon("search"),
      this.field,
      h("span.muted.matches", { role: "status" }, this.#status),
      this.field.value && [stepButton("Previous match", "backward"), stepButton("Next match", "forward")],
    );
  }

  renderFailure() {
    return this.#error && h("p.failure", { key: "search failure", role: "alert" }, `The search failed. ${this.#error}`);
  }

  #cancel() {
    clearTimeout(this.#timer);
    this.#generation++;
    this.#searchedSize = undefined;
  }

  #onInput() {
    this.#cancel();
    this.#match = undefined;
    this.#timer = setTimeout(() => this.#step("forward"), this.field.value ? SEARCH_DELAY : 0);
  }

  /** Goes to the next match in a direction, and round to the other end if there is none. */
  async #step(/** @type {"forward" | "backward"} */ direction) {
    const ends = [direction === "forward" ? 0 : LOG_END];
    this.#error = "";
    if (!this.#match) this.#status = this.field.value && "Searching…";
    this.onChange();
    const cursors = this.#match ? [this.#match.offset + (direction === "forward" ? 1 : 0), ...ends] : ends;
    if ((await this.#search(direction, cursors)) && this.#match) this.goTo(this.#match.offset);
    this.onChange();
  }

  /** Searches again from the current match if the log has grown or the last search failed. The reader is not moved. */
  async #recount() {
    const isOutdated = this.#searchedSize !== undefined && (this.#searchedSize < this.log.size || this.#error);
    if (!this.field.value || !isOutdated) return RECOUNT_PAUSE;
    const start = performance.now();
    await this.#search("forward", [this.#match?.offset ?? 0]);
    this.onChange();
    return Math.min(Math.max(RECOUNT_PAUSE, RECOUNT_REST * (performance.now() - start)), LONGEST_RETRY_PAUSE);
  }

  /**
   * Takes the first match that any of the cursors leads to. Returns false if it failed, or another search has begun.
   * @param {string} direction @param {number[]} cursors
   */
  async #search(direction, cursors) {
    this.#cancel();
    const [generation, text, size] = [this.#generation, this.field.value, this.log.size];
    /** @type {SearchPage | undefined} */
    let page;
    let failure = "";
    try {
      for (const cursor of text ? cursors : []) page ??= await this.#find(text, direction, cursor, generation);
    } catch (error) {
      failure = errorMessage(error);
    }
    if (generation !== this.#generation) return false;
    this.#searchedSize = size;
    this.#error = failure;
    this.#status = text && !failure ? describeMatches(page?.total) : "";
    if (failure) return false;
    // Marking the same match again would lose the reader's selection.
    if (page && page.matches[0].offset === this.#match?.offset) return true;
    this.#match = page?.matches[0];
    const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
    this.log.highlight(this.#match && { pattern, current: this.#match });
    return true;
  }

  /**
   * The page with the first match from `cursor`, if there is one. The server gives each request only so much time.
   * @param {string} pattern @param {string} direction @param {number} cursor @param {number} generation
   */
  async #find(pattern, direction, cursor, generation) {
    const query = { pattern, direction, cursor, literal: true, ignoreCase: true, limit: 1, count: true };
    while (generation === this.#generation) {
      const page = await this.backend.read(this.currentWork(), "search", query);
      if (page.matches.length > 0) return page;
      if (page.done) break;
      query.cursor = page.cursor;
    }
    return undefined;
  }
}

/** @param {SearchPage["total"]} total */
function describeMatches(total) {
  if (!total) return "No matches";
  const { before, count, exact } = total;
  // The count stopped at a limit, before it reached this match.
  if (before >= count) return `${formatCount(count + 1)}+ matches`;
  return `${formatCount(before + 1)} of ${formatCount(count)}${exact ? "" : "+"}`;
}
