// The Work Status section: the plans and the work of the session that OpenChamber has on screen.

const SECTION_LOG_BYTES = 32 << 10;
const STATE_DIR_KEY = "stateDir";
/** The host's limits on a value in a query, and on a height. */
const MAX_STATE_DIR_CHARS = 2000;
const MAX_HEIGHT = 10_000;

/** One session as seen from one state directory. A change of either makes a new one, so no late answer is shown. */
class SessionView {
  /** @type {string | undefined} */
  #wanted;
  /** @type {OpenWork | undefined} */
  opened;

  /** @param {Host} host @param {string} session @param {string} stateDir @param {() => void} onChange */
  constructor(host, session, stateDir, onChange) {
    const where = { session, stateDir };
    this.session = session;
    this.stateDir = stateDir;
    this.onChange = onChange;
    /** @type {Backend} */
    this.backend = {
      output: ({ id }, cursor, limit) => host.service("GET", "/output", { ...where, id, cursor, limit }),
      journal: (session, after, limit) =>
        host.service("GET", "/events", { stateDir, session, after_seq: after, limit }),
      stop: ({ id }) => host.service("POST", "/stop", { ...where, id }),
      fireGoal: () => host.service("POST", "/goal/fire", where),
    };
    /** @type {Feed<Snapshot>} */
    this.feed = new Feed(() => host.service("GET", "/status", where), onChange);
    this.actions = new Actions(onChange, this.feed.poller.wake);
  }

  close() {
    this.feed.poller.stop();
    this.opened?.close();
  }

  /** @returns {Part} */
  render() {
    const { feed, backend, actions } = this;
    const snapshot = feed.latest;
    if (!snapshot) return feed.notice() || h("p.muted", {}, "Loading…");
    const context = { now: feed.now, backend, actions };
    const wanted = snapshot.work.find(({ id }) => id === this.#wanted);
    this.opened = OpenWork.showing(
      this.opened,
      wanted,
      (work) => new OpenWork(backend, work, SECTION_LOG_BYTES, this.onChange),
    );
    const rows = snapshot.work.map((work) => this.#renderWork(context, work));
    return [
      feed.notice(),
      hasPlans(snapshot) && renderPlans(context, this.session, snapshot),
      rows.length > 0 ? h("ul.works", { key: "works" }, rows) : h("p.muted", {}, "No background work."),
    ];
  }

  /** @param {Context} context @param {Work} work */
  #renderWork(context, work) {
    const opened = this.opened?.work.id === work.id ? this.opened : undefined;
    const toggle = () => {
      this.#wanted = opened ? undefined : work.id;
      this.onChange();
      document.getElementById(work.id)?.focus();
    };
    const onkeydown = (/** @type {KeyboardEvent} */ { key }) => {
      if (key === "Escape" && opened) toggle();
    };
    return h(
      "li",
      { key: work.id, onkeydown },
      renderRow(work, context.now, { "aria-expanded": String(Boolean(opened)), onclick: toggle }),
      opened &&
        h(
          "div.opened",
          {},
          opened.log.render(),
          renderStop(context, work),
          renderFacts(work, context.now),
          opened.journal.render(),
        ),
    );
  }
}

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
    new ResizeObserver(() => {
      const height = Math.min(Math.ceil(document.body.getBoundingClientRect().height), MAX_HEIGHT);
      // A host that will not resize the frame lets it scroll.
      this.#host.request("resize", { height }).catch(() => {});
    }).observe(document.body);
    setInterval(() => document.hidden || this.#draw(), 1000);
    this.#draw();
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

  /** Points the view at the session and the state directory that are wanted now. */
  #updateView() {
    const [session, stateDir] = [this.#session, this.#stateDir];
    if (this.#view?.session !== session || this.#view?.stateDir !== stateDir) {
      this.#view?.close();
      const known = session && stateDir !== undefined;
      this.#view = known ? new SessionView(this.#host, session, stateDir, () => this.#draw()) : undefined;
    }
    this.#draw();
  }

  #draw() {
    const view = this.#view;
    const waiting = this.#stateDir === undefined ? "Loading…" : "No session is open.";
    const main = h(view?.feed.poller.error ? "main.stale" : "main", {}, view?.render() ?? h("p.muted", {}, waiting));
    draw(document.body, main, this.#renderSettings());
    view?.opened?.log.restoreScroll();
  }

  #renderSettings() {
    const look = { key: "form", label: "State directory", action: "Save", placeholder: "~/.local/share/backroom" };
    const failure = this.#actions.failure("settings");
    return h(
      "details.settings",
      { open: Boolean(failure) },
      h("summary", {}, "Settings"),
      h("p.muted", {}, "The state directory of backroom. Leave it empty for the usual one."),
      lineForm({ ...look, value: this.#stateDir }, ({ value }) =>
        this.#actions.perform("settings", () => this.#saveSetting(value.trim())),
      ),
      failure,
    );
  }
}

new Section().start();
