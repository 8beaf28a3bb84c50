// The plans, subagents and work of one session.

/** How many rows of each state are shown at first. */
const SECTION_ROWS = { waiting: 50, running: 50, failed: 10, ended: 20 };
const SECTION_NOUNS = { waiting: "waiting", running: "running", failed: "failures", ended: "other endings" };

/** One session in one state directory. A change of either makes a new view, so that no late answer is shown. */
// biome-ignore lint/correctness/noUnusedVariables: section.js shares this script's scope.
class SessionView {
  /** @type {OpenWork | undefined} */
  opened;
  /**
   * The open work as it was when it was opened. Its row is sorted by this, so that it keeps its place.
   * @type {Work | undefined}
   */
  #asOpened;
  #limits = { ...SECTION_ROWS };
  /** Whether the finished work is unfolded. At first it is if there is no other. @type {boolean | undefined} */
  #showsEnded;

  /**
   * @param {Host} host
   * @param {{session: string, stateDir: string}} source
   * @param {{onChange: () => void, reveal: (id: string) => void}} listener
   */
  constructor(host, source, listener) {
    this.source = source;
    this.listener = listener;
    /** @type {Backend} */
    this.backend = {
      find: (id) => host.service("GET", "/work", { ...source, id }),
      read: ({ id }, route, query) => host.service("GET", `/${route}`, { ...source, id, ...query }),
      journal: (session, after, limit) =>
        host.service("GET", "/events", { ...source, session, after_seq: after, limit }),
      stop: ({ id }) => host.service("POST", "/stop", { ...source, id }),
      stopSubagent: (_, { sessionID }) => host.service("POST", "/subagent/stop", { ...source, id: sessionID }),
      fireGoal: () => host.service("POST", "/goal/fire", source),
    };
    /** @type {Feed<Snapshot>} */
    this.feed = new Feed(
      () => host.service("GET", "/status", { ...source, ended: this.#limits.ended, failed: this.#limits.failed }),
      listener.onChange,
      () => {
        this.actions.forgetOutage();
        this.opened?.refresh();
      },
    );
    /** @type {Actions} */
    this.actions = new Actions(listener.onChange, this.feed.poller.wake);
  }

  close() {
    this.feed.poller.stop();
    this.opened?.close();
  }

  /** Opens the row of a piece of work, or closes it if it is open. @param {Work} work */
  toggle(work) {
    const wasOpen = this.opened?.work.id === work.id;
    // The row keeps the focus, so it must not go into the fold.
    if (wasOpen && stateOf(work) === "ended") this.#showsEnded = true;
    this.opened?.close();
    this.opened = wasOpen ? undefined : new OpenWork(this.backend, work, this.listener.onChange);
    this.#asOpened = this.opened?.work;
    this.listener.reveal(work.id);
  }

  /** @returns {Part} */
  render() {
    const { feed, backend, actions } = this;
    const snapshot = feed.latest;
    if (!snapshot) return feed.notice() || h("p.empty", {}, "Loading…");
    const context = { now: feed.now, isStale: feed.isStale, backend, actions };
    if (this.opened?.isRemoved) {
      this.opened.close();
      this.opened = this.#asOpened = undefined;
    }
    this.#showsEnded ??= snapshot.work.every((work) => stateOf(work) === "ended");
    this.opened?.update(snapshot.work);
    const others = snapshot.work.filter(({ id }) => id !== this.#asOpened?.id);
    const groups = groupByState(this.#asOpened ? [...others, this.#asOpened] : others);
    const { subagents } = snapshot;
    const subagentIds = new Set(subagents.map(({ sessionID }) => sessionID));

    /** @param {State} state */
    const shown = (state) =>
      groups[state].filter((work, index) => index < this.#limits[state] || work === this.#asOpened);
    /** @param {Work[]} works */
    const renderItems = (works) => works.map((work) => this.#renderItem(context, work));
    /** A subagent's work is beneath the subagent, unless it waits for input. @param {State} state */
    const renderState = (state) => [
      renderItems(shown(state).filter(({ sessionID = "" }) => state === "waiting" || !subagentIds.has(sessionID))),
      this.#renderMore(snapshot, state, shown(state)),
    ];
    const notWaiting = [...shown("running"), ...shown("failed"), ...shown("ended")];
    /** @param {Subagent} subagent */
    const workOf = (subagent) => notWaiting.filter(({ sessionID }) => sessionID === subagent.sessionID);
    const ended = renderState("ended");
    return [
      feed.notice(),
      renderState("waiting"),
      hasPlans(snapshot) && renderPlans(context, this.source.session, snapshot),
      renderState("running"),
      renderSubagents(context, this.source.session, snapshot, {
        render: (subagent) => renderItems(workOf(subagent)),
        mustShow: (subagent) => workOf(subagent).some((work) => work.failed || work === this.#asOpened),
      }),
      renderState("failed"),
      ended.flat().some(Boolean) && this.#renderFold(),
      this.#showsEnded && ended,
      snapshot.work.length === 0 && subagents.length === 0 && h("p.empty", {}, "No background work."),
    ];
  }

  #renderFold() {
    const onclick = () => {
      this.#showsEnded = !this.#showsEnded;
      this.listener.onChange();
    };
    return h("button.disclosure", { key: "fold", "aria-expanded": String(this.#showsEnded), onclick }, "Finished work");
  }

  /** @param {Snapshot} snapshot @param {State} state @param {Work[]} shown */
  #renderMore({ work, endings }, state, shown) {
    const listed = work.filter((item) => stateOf(item) === state).length;
    const stored = { waiting: listed, running: listed, failed: endings.failed, ended: endings.other }[state];
    // The open row may be placed under its former state, so the rows alone do not tell whether the list is cut.
    if (stored <= Math.min(listed, this.#limits[state])) return undefined;
    return renderMore(SECTION_NOUNS[state], shown, stored, () => {
      this.#limits[state] += MORE_ROWS;
      this.feed.poller.wake();
    });
  }

  /** @param {Context} context @param {Work} listed */
  #renderItem(context, listed) {
    const opened = this.opened?.work.id === listed.id ? this.opened : undefined;
    const work = opened?.work ?? listed;
    const attributes = { id: work.id, "aria-expanded": String(Boolean(opened)), onclick: () => this.toggle(work) };
    return h(
      "div.item",
      { key: work.id, "data-focus-fallback": work.id },
      renderRow(work, context.now, attributes),
      opened &&
        h(
          "div.opened",
          {},
          work.waitingForInput && renderHowToAnswer(work),
          opened.renderOutput(),
          renderStopNotes(context, work),
          h("div.opened-footer", { key: "footer" }, renderStopButton(context, work), opened.renderDetails(context.now)),
        ),
    );
  }
}

/** The section's token cannot type, so it names the ways that can. @param {Work} work */
function renderHowToAnswer({ id, tty }) {
  return h(
    "p.notice",
    { key: "answer" },
    "To answer, run ",
    h("code", {}, tty ? `backroom attach ${id}` : `backroom send ${id} TEXT`),
    ", or use the page that ",
    h("code", {}, "backroom open"),
    " shows.",
  );
}
