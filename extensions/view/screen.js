// The current screen of work that runs on a terminal, with its colours and its cursor.

/** The pause between reads of a screen whose changes are not awaited. */
const SCREEN_PAUSE = 400;
/** The pause before the next change is awaited, which bounds what a flood of output costs. A key ends it. */
const FRAME_PAUSE = 25;
const CUBE_LEVELS = [0, 95, 135, 175, 215, 255];
const SPAN_CLASSES = /** @type {const} */ (["bold", "dim", "italic", "underline", "wide", "cursor"]);

/** It draws itself, so that a key's echo does not wait for the rest of the view. */
class ScreenView {
  element = createElement("div", { class: "screen", role: "group", "aria-label": "Screen", tabindex: 0 });
  /** @type {TerminalScreen | undefined} */
  latest;
  #closed = new AbortController();
  /** Where the cursor was, and how high the view, when it was last scrolled to. */
  #revealed = "";

  /** @param {Backend} backend @param {() => Work} currentWork */
  constructor(backend, currentWork) {
    this.backend = backend;
    this.poller = new Poller(
      () => this.#read(currentWork()),
      () => this.#draw(),
    );
  }

  close() {
    this.poller.stop();
    this.#closed.abort();
  }

  render() {
    const { error } = this.poller;
    return [error && h("p.failure", { key: "stale screen" }, `The screen is stale. ${error}`), this.element];
  }

  /** Call it after drawing. It scrolls to the cursor when that has moved, and otherwise leaves the reader alone. */
  revealCursor() {
    const { element } = this;
    const cursor = element.querySelector(".cursor");
    if (!(cursor instanceof HTMLElement)) return;
    const { offsetTop, offsetLeft, offsetHeight } = cursor;
    const place = `${offsetTop} ${offsetLeft} ${element.clientHeight}`;
    if (place === this.#revealed) return;
    this.#revealed = place;
    const margin = 2 * offsetHeight;
    element.scrollTo(offsetLeft + margin - element.clientWidth, offsetTop + margin - element.clientHeight);
  }

  /** @param {Work} work */
  async #read(work) {
    if (!isRunning(work)) return Infinity;
    // Awaiting a change takes one of the browser's six connections, so only the window that has the focus does it.
    const nextScreen = document.hasFocus() && this.element.isConnected ? this.backend.nextScreen : undefined;
    const revision = this.poller.error ? undefined : this.latest?.revision;
    try {
      this.latest = await (nextScreen && revision !== undefined
        ? nextScreen(work, revision, this.#closed.signal)
        : this.backend.read(work, "screen"));
    } catch (error) {
      // The list is about to report the ending.
      if (error instanceof ServerError && error.code === "ended") return SCREEN_PAUSE;
      throw error;
    }
    return nextScreen && this.latest.revision !== undefined ? FRAME_PAUSE : SCREEN_PAUSE;
  }

  #draw() {
    if (!this.latest) return;
    const lines = this.latest.lines.map((spans) => h("div.screen-line", {}, spans.map(renderSpan)));
    // Lines of a prompt may wrap in a narrow view. A full-screen program's layout would break, so it scrolls.
    draw(this.element, h(this.latest.fullScreen ? "div.grid" : "div", {}, lines));
    this.revealCursor();
  }
}

/** @param {Span} span */
function renderSpan(span) {
  const colours = [
    span.foreground !== undefined && `--ink: ${cssColour(span.foreground)}`,
    span.background !== undefined && `--paper: ${cssColour(span.background)}`,
  ];
  const selector = ["span", ...SPAN_CLASSES.filter((name) => span[name])].join(".");
  const attributes = {
    style: colours.filter(Boolean).join(";"),
    "data-inverse": span.inverse,
    "data-filled": span.inverse || span.background !== undefined,
  };
  return h(selector, attributes, span.text);
}

/** An xterm has 16 named colours, then a cube of 216, and then 24 greys. @param {Colour} colour @returns {string} */
function cssColour(colour) {
  if (Array.isArray(colour)) return `rgb(${colour.join(" ")})`;
  if (colour < 16) return `var(--colour-${colour})`;
  if (colour < 232) return cssColour([36, 6, 1].map((unit) => CUBE_LEVELS[Math.floor((colour - 16) / unit) % 6]));
  return cssColour(Array(3).fill(8 + 10 * (colour - 232)));
}
