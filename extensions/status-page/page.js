// The status page: the work of all servers in a list, and beside it the work or the session that the address names.

const RECONNECT_PAUSE = 1000;
/** However fast work changes, the stream has the list read again no more often than this. */
const REFRESH_PAUSE = 300;

/** The parts of an address such as `#/<id>?find=TEXT`. */
function readAddress() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { id: path, find: new URLSearchParams(query.join("?")).get("find") ?? "" };
}

/** Changes the address without adding to the history. That also removes a spent ticket. @param {Filters} filters @param {string} hash */
function replaceAddress(filters, hash) {
  const address = Object.assign(new URL(document.URL), { search: String(filters), hash });
  if (address.search !== location.search || address.hash !== location.hash) history.replaceState(null, "", address);
}

/** @param {OpenWork} opened */
function hashOf({ work, search }) {
  const find = search.field.value.toWellFormed();
  return find ? `#/${work.id}?find=${encodeURIComponent(find)}` : `#/${work.id}`;
}

class StatusPage {
  #connection = new Connection();
  #redraw = () => this.#draw();
  #reload = () => this.#feed.poller.wake();
  #actions = new Actions(this.#redraw, this.#reload);
  #stopAll = new StopAll(this.#connection, this.#actions);
  #list = new WorkList(this.#stopAll, this.#redraw, this.#reload);
  /** @type {Feed<Overview>} */
  #feed = new Feed(
    () => this.#connection.overview(this.#list.query),
    this.#redraw,
    () => this.#recover(),
  );
  #notifier = new Notifier(this.#connection, this.#redraw);
  /** The input of each piece of work that was opened, so that a half-typed answer stays. @type {Map<string, LineInput>} */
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
      searchField: () => this.#pane?.opened.search.field ?? this.#list.filters.field,
      close: () => {
        if (readAddress().id) location.hash = "";
      },
    });
    addEventListener("keydown", (event) => {
      if (!isEnter(event) || !(event.target instanceof Element)) return;
      if (!event.target.matches("#heading, #keyboard-help")) return;
      event.preventDefault();
      this.#pane?.focusInput();
    });
    // What a frozen tab shows is marked as stale at once.
    document.addEventListener("visibilitychange", this.#redraw);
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

  /** Drops the errors that an outage has caused. */
  #recover() {
    this.#actions.forgetOutage();
    this.#pane?.recover();
    this.#lookup?.wake();
    this.#notifier.wake();
  }

  /** Opens what the address names. @param {Overview} overview */
  #navigate({ work }) {
    const { id, find } = readAddress();
    this.#hash = location.hash;
    if (id === this.#pane?.opened.work.id && !this.#pane.opened.isRemoved) {
      this.#pane.opened.search.searchFor(find);
      return;
    }
    this.#pane?.close();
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
    const input = this.#inputs.get(work.id) ?? new LineInput(this.#connection, this.#redraw);
    this.#inputs.set(work.id, input);
    this.#pane = new WorkPane(this.#connection, work, input, this.#redraw);
    this.#pane.opened.search.searchFor(find);
  }

  #draw() {
    const overview = this.#feed.latest;
    const shownBefore = this.#hash;
    if (overview && (location.hash !== this.#hash || this.#pane?.opened.isRemoved)) this.#navigate(overview);
    const navigated = shownBefore !== undefined && shownBefore !== this.#hash;
    const previousRow = document.querySelector("nav [aria-current]");
    replaceAddress(this.#list.filters, this.#pane ? hashOf(this.#pane.opened) : location.hash);
    if (this.#pane) this.#hash = location.hash;

    const { id } = readAddress();
    const openRow = this.#pane?.runs.newestId(this.#pane.opened.work) ?? id;
    const stale = this.#feed.isStale;
    document.title = overview ? `${stale ? "Stale" : summarize(overview)} · backroom` : "backroom";
    draw(
      document.body,
      this.#renderHeader(overview),
      h(
        "div.notices",
        {},
        this.#feed.notice(),
        this.#notifier.renderFailure(),
        overview && this.#stopAll.renderFailure(overview),
      ),
      h(
        stale ? "main.stale" : "main",
        { "data-shows": id ? "pane" : "list" },
        h("nav", { "aria-label": "Work" }, overview && this.#list.render(overview, this.#feed.now, openRow)),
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
      overview && !this.#feed.isStale && this.#stopAll.renderButton(overview, this.#list.filters),
      this.#notifier.renderButton(),
    );
  }

  /** @param {Overview} overview @param {string} id */
  #renderPane(overview, id) {
    const context = {
      now: this.#feed.now,
      isStale: this.#feed.isStale,
      backend: this.#connection,
      actions: this.#actions,
    };
    if (this.#pane) return this.#pane.render(context, overview);
    const sessions = id ? [id] : listedSessions(overview, this.#list.filters).map(([session]) => session);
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

/** The tab's title. What needs a person comes first, since a tab shows little of it. @param {Overview} overview */
function summarize(overview) {
  const running = overview.work.filter((work) => isRunning(work) && !work.serverSilent);
  const waiting = running.filter((work) => work.waitingForInput).length + waitingSubagents(overview).length;
  const { failures } = overview;
  const counts = [
    waiting > 0 && `${waiting} waiting`,
    failures > 0 && `${failures} failed`,
    `${running.length} running`,
  ];
  return counts.filter(Boolean).join(", ");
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
