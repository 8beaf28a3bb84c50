// The status page: the work of all sessions in a list, and beside it the piece that the address names.

const PAGE_LOG_BYTES = 256 << 10;
const RECONNECT_PAUSE = 1000;
/** However fast work changes, the stream has the list read again no more often than this. */
const REFRESH_PAUSE = 200;
/** How long a browser is given to save a download. */
const DOWNLOAD_TIMEOUT = 60_000;

/** @typedef {{title: string, directory: string, session?: string, plans?: Plans, work: Work[]}} Group */

/**
 * One group for each session, and one for each directory's work that has none. Those with running work are first.
 * @param {Overview} overview
 */
function groupsOf({ work, sessions }) {
  /** @type {Map<string, Group>} */
  const groups = new Map();
  /** @param {string | undefined} session @param {string} directory */
  const groupOf = (session, directory) => {
    const plans = session ? sessions[session] : undefined;
    const title = plans?.title || session || "No session";
    const key = session ?? directory;
    const group = groups.get(key) ?? { title, directory: plans?.directory ?? directory, session, plans, work: [] };
    groups.set(key, group);
    return group;
  };
  for (const item of work.filter(isRunning)) groupOf(item.sessionID, item.directory).work.push(item);
  for (const [id, plans] of Object.entries(sessions)) if (plans.live && hasPlans(plans)) groupOf(id, "");
  for (const item of work.filter((item) => !isRunning(item))) groupOf(item.sessionID, item.directory).work.push(item);
  return groups;
}

class StatusPage {
  #server = new Connection();
  #redraw = () => this.#draw();
  #feed = new Feed(this.#server.overview, this.#redraw);
  #actions = new Actions(this.#redraw, this.#feed.poller.wake);
  /** @type {OpenWork | undefined} */
  #opened;

  start() {
    new Poller(
      () => this.#listen(),
      () => {},
    );
    addEventListener("hashchange", () => this.#navigate());
    addEventListener("resize", this.#redraw);
    addEventListener("keydown", ({ key, target }) => {
      if (key === "Escape" && !(target instanceof HTMLInputElement)) location.hash = "";
    });
    setInterval(() => document.hidden || this.#draw(), 1000);
    this.#draw();
  }

  /** Follows the stream until it breaks. A hidden tab lets go of it, as a browser has six connections for a host. */
  async #listen() {
    if (document.hidden) return Infinity;
    try {
      for await (const { type, run, revision } of this.#server.signals()) {
        // A new server may be a new version, with a new page.
        if (type === "hello" && run !== this.#server.run) location.reload();
        if (document.hidden) break;
        if (this.#feed.poller.error || revision > (this.#feed.latest?.revision ?? -1)) {
          this.#feed.poller.wake();
          await new Promise((resolve) => setTimeout(resolve, REFRESH_PAUSE));
        }
      }
    } finally {
      // The list finds out at once whether the server is gone.
      if (!this.#feed.poller.error) this.#feed.poller.wake();
    }
    return RECONNECT_PAUSE;
  }

  /** On a narrow screen the list and the log replace each other, so the focus must follow. */
  #navigate() {
    const left = this.#opened?.work.id;
    this.#draw();
    document.getElementById(location.hash ? "heading" : (left ?? ""))?.focus();
  }

  #draw() {
    const overview = this.#feed.latest;
    const context = { now: this.#feed.now, backend: this.#server, actions: this.#actions };
    const wanted = location.hash.replace(/^#\/?/, "");
    this.#opened = OpenWork.showing(
      this.#opened,
      overview?.work.find(({ id }) => id === wanted),
      (work) => new OpenWork(this.#server, work, PAGE_LOG_BYTES, this.#redraw),
    );
    const running = overview?.work.filter(isRunning) ?? [];
    const waiting = running.filter((work) => work.waitingForInput).length;
    const summary = `${running.length} running${waiting > 0 ? `, ${waiting} waiting for input` : ""}`;
    const stale = Boolean(this.#feed.poller.error);
    document.title = overview ? `${stale ? "Stale" : summary} · backroom` : "backroom";
    draw(
      document.body,
      h("header", {}, h("h1", {}, "backroom"), overview && h("p.muted", {}, summary)),
      this.#feed.notice(),
      h(
        stale ? "main.stale" : "main",
        { "data-shows": wanted ? "work" : "list" },
        h("nav", { "aria-label": "Work" }, overview && this.#renderList(context, overview)),
        overview && (this.#opened ? this.#renderWork(context, this.#opened) : this.#renderBlank(wanted)),
      ),
    );
    this.#opened?.log.restoreScroll();
  }

  /** @param {Context} context @param {Overview} overview */
  #renderList(context, overview) {
    const row = (/** @type {Work} */ work) =>
      renderRow(work, context.now, {
        "aria-current": work.id === this.#opened?.work.id && "true",
        onclick: () => location.assign(`#/${work.id}`),
      });
    const groups = [...groupsOf(overview)].map(([key, { title, directory, session, plans, work }]) =>
      h(
        "section",
        { key },
        h("h2", {}, title, h("span.muted", {}, directory)),
        session && plans && hasPlans(plans) && renderPlans(context, session, plans),
        work.map(row),
      ),
    );
    const endings = overview.work.filter((work) => !isRunning(work)).length;
    return [
      groups,
      groups.length === 0 && h("p.muted", {}, "No work yet. Try: backroom run -- sleep 60"),
      endings >= LISTED_ENDINGS && h("p.muted", {}, `Only the ${LISTED_ENDINGS} newest endings are listed.`),
    ];
  }

  /** @param {string} wanted */
  #renderBlank(wanted) {
    const words = wanted ? "That work is not in the list." : "Choose a piece of work to see its output.";
    return h("article.blank", { key: "blank" }, h("p.muted", {}, words), wanted && this.#renderBack());
  }

  #renderBack() {
    return h("a.button.back", { href: "#" }, "‹ All work");
  }

  /** @param {Context} context @param {OpenWork} opened */
  #renderWork(context, { work, log, journal }) {
    const { actions, now } = context;
    const [download, input] = [`download ${work.id}`, `input ${work.id}`];
    const look = { key: "input", label: "Input", action: "Send", busy: actions.isPending(input) };
    return h(
      "article",
      { key: work.id },
      h(
        "div.heading",
        {},
        this.#renderBack(),
        h("div.title", {}, h("h2.command", { id: "heading", tabindex: -1 }, work.command), renderState(work, now)),
        actions.button(download, ["Download log", "Reading…"], () => this.#download(work)),
      ),
      actions.failure(download),
      renderStop(context, work),
      h(
        "details.more",
        { key: "more" },
        h("summary", {}, "Details and events"),
        h("div", {}, renderFacts(work, now), journal.render()),
      ),
      log.render(),
      actions.failure(input),
      work.takesInput &&
        lineForm({ ...look, placeholder: "Type a line of input" }, (field) =>
          actions.perform(input, () => this.#type(work, field)),
        ),
    );
  }

  /** @param {Work} work @param {HTMLInputElement} field */
  async #type(work, field) {
    const line = field.value;
    await this.#server.type(work, `${line}\n`);
    // More may have been typed meanwhile.
    if (field.value.startsWith(line)) field.value = field.value.slice(line.length);
    this.#opened?.log.poller.wake();
  }

  /** @param {Work} work */
  async #download(work) {
    const href = URL.createObjectURL(await this.#server.wholeLog(work));
    Object.assign(document.createElement("a"), { href, download: `${work.id}.log` }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_TIMEOUT);
  }
}

new StatusPage().start();
