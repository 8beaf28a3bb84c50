// Searches a whole log on the server, and steps through its matching lines. The text is literal, in any case.

const SEARCH_DELAY = 250;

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

  /**
   * @param {Backend} backend
   * @param {() => Work} currentWork
   * @param {(highlight: LogHighlight | undefined) => void} onResult
   * @param {() => void} onChange
   */
  constructor(backend, currentWork, onResult, onChange) {
    this.backend = backend;
    this.currentWork = currentWork;
    this.onResult = onResult;
    this.onChange = onChange;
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

  cancel() {
    clearTimeout(this.#timer);
    this.#generation++;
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

  #onInput() {
    this.cancel();
    this.#match = undefined;
    this.#timer = setTimeout(() => this.#step("forward"), this.field.value ? SEARCH_DELAY : 0);
  }

  /** Goes to the next match in a direction, and round to the other end if there is none. */
  async #step(/** @type {"forward" | "backward"} */ direction) {
    this.cancel();
    const generation = this.#generation;
    const text = this.field.value;
    this.#error = "";
    if (!this.#match) this.#status = text && "Searching…";
    this.onChange();
    /** @type {SearchPage | undefined} */
    let page;
    let failure = "";
    try {
      if (this.#match) page = await this.#find(text, direction, this.#match.offset + (direction === "forward" ? 1 : 0));
      if (text && !page) page = await this.#find(text, direction, direction === "forward" ? 0 : LOG_END);
    } catch (error) {
      failure = errorMessage(error);
    }
    if (generation !== this.#generation) return;
    this.#error = failure;
    this.#match = page?.matches[0];
    this.#status = text && !failure ? describeMatches(page?.total) : "";
    const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
    this.onResult(this.#match && { pattern, current: this.#match });
    this.onChange();
  }

  /**
   * The page with the first match from `cursor`, if there is one. The server gives each request only so much time.
   * @param {string} pattern @param {string} direction @param {number} cursor
   */
  async #find(pattern, direction, cursor) {
    const generation = this.#generation;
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
