// The Work Status section: the plans and the work of the session that OpenChamber has on screen.

const STATE_DIR_KEY = "stateDir";
/** The host's limits on a value in a query, and on a height. */
const MAX_STATE_DIR_CHARS = 2000;
const MAX_HEIGHT = 10_000;

class Section {
  #host = new Host();
  #actions = new Actions(
    () => this.#draw(),
    () => this.#updateView(),
  );
  /** @type {string | undefined} */
  #session;
  /** Unknown until the host's storage has answered. Empty means the usual one. @type {string | undefined} */
  #stateDir;
  /** @type {SessionView | undefined} */
  #view;
  /** @type {SetupView | undefined} */
  #setup;

  start() {
    this.#host.connect({
      onTheme: ({ mode, tokens }) => {
        const { style } = document.documentElement;
        style.cssText = "";
        style.colorScheme = mode;
        for (const [name, value] of Object.entries(tokens)) style.setProperty(`--${name}`, value);
      },
      onSession: (session) => {
        this.#session = session;
        if (this.#stateDir === undefined) this.#actions.perform("settings", () => this.#loadSetting());
        this.#updateView();
      },
    });
    new ResizeObserver(() => this.#fitFrame()).observe(document.body);
    listenToKeys({
      searchField: () => this.#view?.opened?.search.field,
      close: () => {
        if (this.#view?.opened) this.#view.toggle(this.#view.opened.work);
      },
    });
    // The sandbox lets no link open, so the host opens it.
    addEventListener("click", (event) => {
      const link = event.target instanceof Element && event.target.closest("a");
      if (!link) return;
      event.preventDefault();
      this.#actions.perform("link", () => this.#host.request("open-url", { url: link.href }));
    });
    redrawEverySecond(() => this.#draw());
    this.#draw();
  }

  /** Asks the host for a frame as tall as the content. A host that refuses lets the frame scroll. */
  async #fitFrame() {
    const height = Math.min(Math.ceil(document.body.getBoundingClientRect().height), MAX_HEIGHT);
    await this.#host.request("resize", { height }).catch(() => {});
  }

  /** Focuses a row, and scrolls it into view with all that it has opened. @param {string} id */
  async #reveal(id) {
    this.#draw();
    document.getElementById(id)?.focus({ preventScroll: true });
    await this.#fitFrame();
    document.getElementById(id)?.closest(".item")?.scrollIntoView({ block: "nearest" });
  }

  async #loadSetting() {
    let stored;
    try {
      stored = await this.#host.request("storage", { op: "get", key: STATE_DIR_KEY });
    } finally {
      this.#stateDir = typeof stored?.value === "string" ? stored.value : "";
    }
  }

  /** @param {string} value */
  async #saveSetting(value) {
    if (value.length > MAX_STATE_DIR_CHARS) throw new Error(`A path may have ${MAX_STATE_DIR_CHARS} characters`);
    await this.#host.request("storage", { op: "set", key: STATE_DIR_KEY, value });
    this.#stateDir = value;
  }

  /** Replaces the views if the session or the state directory has changed. */
  #updateView() {
    const session = this.#session;
    const stateDir = this.#stateDir;
    if (stateDir !== undefined && this.#setup?.stateDir !== stateDir) {
      this.#setup?.close();
      const listener = { onChange: () => this.#draw(), onReady: () => this.#view?.feed.poller.wake() };
      this.#setup = new SetupView(this.#host, stateDir, listener);
    }
    if (this.#view?.source.session !== session || this.#view?.source.stateDir !== stateDir) {
      this.#view?.close();
      this.#view = undefined;
      if (session && stateDir !== undefined) {
        const listener = { onChange: () => this.#draw(), reveal: (/** @type {string} */ id) => this.#reveal(id) };
        this.#view = new SessionView(this.#host, { session, stateDir }, listener);
      }
    }
    this.#draw();
  }

  #draw() {
    const view = this.#view;
    const placeholder = h("p.empty", {}, this.#stateDir === undefined ? "Loading…" : "No session is open.");
    const main = h(view?.feed.isStale ? "main.stale" : "main", {}, view?.render() ?? placeholder);
    const awaitsServer = this.#setup?.hasNextStep && !view?.feed.latest;
    const footer = h("footer", {}, this.#renderSettings());
    draw(document.body, this.#actions.failure("link"), this.#setup?.render(), !awaitsServer && main, footer);
    view?.opened?.afterDraw();
  }

  #renderSettings() {
    const failure = this.#actions.failure("settings");
    const save = () => {
      const value = document.querySelector("footer")?.querySelector("input")?.value ?? "";
      this.#actions.perform("settings", () => this.#saveSetting(value.trim()));
    };
    const field = h("input", {
      ...VERBATIM,
      "aria-label": "State directory",
      placeholder: "~/.local/share/backroom",
      value: this.#stateDir,
      // A sandboxed frame may not submit a form.
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        if (isEnter(event)) save();
      },
    });
    return h(
      "details.settings",
      { open: Boolean(failure) },
      h("summary.disclosure", {}, "Settings"),
      h("p.muted", {}, "The state directory of backroom. Leave it empty for the usual one."),
      h("div.line", {}, h("div.field", {}, field), h("button.button", { onclick: save }, "Save")),
      failure,
      this.#setup?.renderSetting(),
    );
  }
}

new Section().start();
