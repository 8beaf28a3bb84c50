// The status page: the work of all servers in a list, and beside it the work or the session that the address names.

const RECONNECT_PAUSE = 1000;
/** However fast work changes, the stream has the list read again no more often than this. */
const REFRESH_PAUSE = 300;

/** The parts of an address such as `#/<id>?find=TEXT`. */
function readAddress() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { id: path, find: new URLSearchParams(query.join("?")).get("find") ?? "" };
}

/** Changes the address without adding to the history. @param {string} id @param {string} find */
function replaceAddress(id, find) {
  const hash = find ? `#/${id}?find=${encodeURIComponent(find.toWellFormed())}` : `#/${id}`;
  if (hash !== location.hash) history.replaceState(null, "", new URL(hash, document.URL));
}

class StatusPage {
  #connection = new Connection();
  #redraw = () => this.#draw();
  #list = new WorkList(this.#redraw, () => this.#feed.poller.wake());
  /** @type {Feed<Overview>} */
  #feed = new Feed(() => this.#connection.overview(this.#list.query), this.#redraw);
  #actions = new Actions(this.#redraw, this.#feed.poller.wake);
  #notifier = new Notifier(this.#connection);
  #stopAll = new StopAll(this.#connection, this.#actions);
  /** The input of each piece of work that was opened, so that a half-typed answer stays. @type {Map<string, InputBox>} */
  #inputs = new Map();
  /** The address that is shown. It is unknown until the first overview has come. @type {string | undefined} */
  #hash;
  /** @type {WorkPane | undefined} */
  #pane;
  /** Looks for work that the address names and the list does not have. @type {Poller | undefined} */
  #lookup;

  start() {
    new Poller(
      () => this.#followChanges(),
      () => {},
    );
    addEventListener("hashchange", this.#redraw);
    addEventListener("resize", this.#redraw);
    listenToKeys({
      searchField: () => this.#pane?.opened.search.field ?? this.#list.field,
      close: () => {
        if (readAddress().id) location.hash = "";
      },
    });
    redrawEverySecond(this.#redraw);
    this.#draw();
  }

  /** Follows the stream until it breaks. A hidden tab closes it, because a browser has six connections for a host. */
  async #followChanges() {
    if (document.hidden) return Infinity;
    try {
      for await (const { type, run, revision } of this.#connection.signals()) {
        // A new server may be a new version, with a new page.
        if (type === "hello" && run !== this.#connection.run) location.reload();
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

  /** Opens what the address names. @param {Overview} overview */
  #navigate({ work }) {
    const { id, find } = readAddress();
    this.#hash = location.hash;
    if (id === this.#pane?.opened.work.id) {
      this.#pane.opened.search.searchFor(find);
      return;
    }
    this.#pane?.opened.close();
    this.#pane = undefined;
    this.#lookup?.stop();
    this.#lookup = undefined;
    for (const kept of this.#inputs.keys()) {
      if (!work.some((item) => item.id === kept && isRunning(item))) this.#inputs.delete(kept);
    }
    const listed = work.find((item) => item.id === id);
    if (listed) this.#open(listed, find);
    else if (id && !id.startsWith("ses_")) this.#lookUp(id, find);
  }

  /** @param {string} id @param {string} find */
  #lookUp(id, find) {
    const lookup = new Poller(async () => {
      const work = await this.#connection.find(id);
      if (lookup !== this.#lookup) return Infinity;
      lookup.stop();
      this.#open(work, find);
      this.#draw();
      return Infinity;
    }, this.#redraw);
    this.#lookup = lookup;
  }

  /** @param {Work} work @param {string} find */
  #open(work, find) {
    const input = this.#inputs.get(work.id) ?? new InputBox(this.#connection, this.#redraw);
    this.#inputs.set(work.id, input);
    this.#pane = new WorkPane(this.#connection, work, input, this.#redraw);
    this.#pane.opened.search.searchFor(find);
  }

  #draw() {
    const overview = this.#feed.latest;
    const shownBefore = this.#hash;
    if (overview && location.hash !== this.#hash) this.#navigate(overview);
    const navigated = shownBefore !== undefined && shownBefore !== this.#hash;
    const previousRow = document.querySelector("nav [aria-current]");
    if (this.#pane) {
      replaceAddress(this.#pane.opened.work.id, this.#pane.opened.search.field.value);
      this.#hash = location.hash;
    }

    const { id } = readAddress();
    const stale = Boolean(this.#feed.poller.error);
    document.title = overview ? `${stale ? "Stale" : describeRunning(overview)} · backroom` : "backroom";
    draw(
      document.body,
      this.#renderHeader(overview),
      h("div.notices", {}, this.#feed.notice(), this.#actions.failure("notify"), this.#actions.failure("stop all")),
      h(
        stale ? "main.stale" : "main",
        { "data-shows": id ? "pane" : "list" },
        h("nav", { "aria-label": "Work" }, overview && this.#list.render(overview, this.#feed.now, id)),
        overview && this.#renderPane(overview, id),
      ),
      this.#stopAll.dialog,
    );
    this.#pane?.opened.afterDraw();
    // On a narrow screen the list and the pane replace each other, so the focus must follow.
    if (navigated) document.getElementById(id ? "heading" : (previousRow?.id ?? ""))?.focus();
  }

  /** @param {Overview | undefined} overview */
  #renderHeader(overview) {
    return h(
      "header",
      { "data-focus-fallback": "filter" },
      h("h1", {}, "backroom"),
      this.#notifier.renderButton(this.#actions),
      overview && this.#stopAll.renderButton(this.#list.matching(overview), this.#list.isFiltered),
    );
  }

  /** @param {Overview} overview @param {string} id */
  #renderPane(overview, id) {
    const context = { now: this.#feed.now, backend: this.#connection, actions: this.#actions };
    if (this.#pane) return this.#pane.render(context, overview);
    const sessions = id ? [id] : listedSessions(overview).map(([session]) => session);
    const cards = sessions
      .filter((session) => Object.hasOwn(overview.sessions, session))
      .map((session) => renderSessionCard(context, overview, session));
    let placeholder = renderWelcome();
    if (this.#lookup) placeholder = h("p.empty", {}, this.#lookup.error || "Loading…");
    else if (id) placeholder = h("p.empty", {}, "That session's agent is not running here.");
    const attributes = { key: "sessions", id: "heading", tabindex: -1 };
    return h("article.sessions", attributes, id && renderBackLink(), cards.length > 0 ? cards : placeholder);
  }
}

/** @param {Overview} overview */
function describeRunning(overview) {
  const running = overview.work.filter(isRunning);
  const waiting = running.filter((item) => item.waitingForInput).length + waitingSubagents(overview).length;
  return `${running.length} running${waiting > 0 ? `, ${waiting} waiting for input` : ""}`;
}

function renderWelcome() {
  const key = (/** @type {string} */ label) => h("kbd", {}, label);
  return h(
    "div.empty",
    {},
    h("p", {}, "Choose a piece of work to see its output."),
    h(
      "p.shortcuts",
      {},
      h("span", {}, key("↑"), key("↓"), " move"),
      h("span", {}, key("Enter"), " open"),
      h("span", {}, key("/"), " search"),
      h("span", {}, key("Esc"), " close"),
    ),
  );
}

// The page's scripts are joined in the order of their names, so it starts once all of them have run.
addEventListener("DOMContentLoaded", () => new StatusPage().start());
