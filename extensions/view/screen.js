// The current screen of work that runs on a terminal.

const SCREEN_PAUSE = 400;

class ScreenView {
  /** @type {TerminalScreen | undefined} */
  latest;
  /** @type {{screen: Element, top: number} | undefined} */
  #revealed;

  /** @param {Backend} backend @param {() => Work} currentWork @param {() => void} onChange */
  constructor(backend, currentWork, onChange) {
    this.poller = new Poller(async () => {
      if (!isRunning(currentWork())) return Infinity;
      try {
        this.latest = await backend.read(currentWork(), "screen");
      } catch (error) {
        // The list is about to report the ending.
        if (!(error instanceof ServerError && error.code === "ended")) throw error;
      }
      return SCREEN_PAUSE;
    }, onChange);
  }

  render() {
    const attributes = { key: "screen", role: "group", "aria-label": "Screen", tabindex: 0 };
    // Lines of a prompt may wrap in a narrow view. A full-screen program's layout would break, so it scrolls.
    const text = this.latest && h(this.latest.fullScreen ? "div.grid" : "div", {}, renderScreenText(this.latest));
    return [
      this.poller.error && h("p.failure", { key: "stale screen" }, `The screen is stale. ${this.poller.error}`),
      h("div.screen", attributes, text),
    ];
  }

  /** Call it after drawing. It scrolls to the cursor when that has moved, and otherwise leaves the reader alone. */
  revealCursor() {
    const cursor = document.querySelector(".screen .cursor");
    const screen = cursor?.closest(".screen");
    if (!(cursor instanceof HTMLElement) || !screen) return;
    if (screen === this.#revealed?.screen && cursor.offsetTop === this.#revealed.top) return;
    this.#revealed = { screen, top: cursor.offsetTop };
    screen.scrollTop = cursor.offsetTop + 2 * cursor.offsetHeight - screen.clientHeight;
  }
}

/** @param {TerminalScreen} screen @returns {Part} */
function renderScreenText({ text, cursor }) {
  if (!cursor.visible) return text;
  // The server leaves out trailing blanks, and the cursor may be among them.
  const rows = text.split("\n");
  while (rows.length <= cursor.row) rows.push("");
  const cells = [...rows[cursor.row]];
  while (cells.length <= cursor.column) cells.push(" ");
  return [
    [...rows.slice(0, cursor.row), cells.slice(0, cursor.column).join("")].join("\n"),
    h("span.cursor", {}, cells[cursor.column]),
    [cells.slice(cursor.column + 1).join(""), ...rows.slice(cursor.row + 1)].join("\n"),
  ];
}
