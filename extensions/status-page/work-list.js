// The list of all work: by state, and within a state by project. It owns the filters and what is folded.

/** How many rows of each state are shown at first. */
const PAGE_ROWS = { waiting: 100, running: 100, failed: 20, ended: 30 };
const STATE_LABELS = { waiting: "Waiting", running: "Running", failed: "Failed", ended: "Ended" };

class WorkList {
  filters = new Filters(() => this.#onFilter());
  #limits = { ...PAGE_ROWS };
  /** The keys of the groups that are folded. @type {Set<string>} */
  #folded = new Set();

  /**
   * @param {StopAll} stopAll
   * @param {() => void} onChange
   * @param {() => void} reload Has the overview read again, with a new `query`.
   */
  constructor(stopAll, onChange, reload) {
    this.stopAll = stopAll;
    this.onChange = onChange;
    this.reload = reload;
  }

  /** The endings to ask the server for. */
  get query() {
    const { text, project } = this.filters.values;
    return { ended: this.#limits.ended, failed: this.#limits.failed, filter: text, project };
  }

  /** @param {Overview} overview @param {number} now @param {string} openId The id of the row to mark. */
  render(overview, now, openId) {
    const { filters } = this;
    const groups = groupByState(overview.work.filter((work) => filters.allowWork(overview, work)));
    const totals = {
      waiting: groups.waiting.length,
      running: groups.running.length,
      failed: overview.endings.failed,
      ended: overview.endings.other,
    };
    const nameOf = projectNamer(overview);
    /** @param {State} state */
    const renderState = (state) => {
      const shown = groups[state].slice(0, this.#limits[state]);
      if (shown.length === 0 || !filters.allowState(state)) return undefined;
      const projects = [...Map.groupBy(shown, (work) => projectOf(overview, work))].map(([root, works]) => {
        const hasEnded = state === "failed" || state === "ended";
        const count = hasEnded
          ? countEndings(overview, root, state)
          : groups[state].filter((work) => projectOf(overview, work) === root).length;
        const stop = !hasEnded && this.stopAll.renderProjectButton(overview, root);
        const rows = works.map((work) => renderRow(work, now, linkAttributes(work.id, openId)));
        return this.#renderGroup(state, { root, name: nameOf(root), count }, stop, rows);
      });
      return h(
        "section",
        { key: state, "aria-label": STATE_LABELS[state] },
        h("h2", {}, state === "waiting" ? "Waiting for input" : STATE_LABELS[state]),
        projects,
        renderMore(state, shown, totals[state], () => this.#showMore(state)),
      );
    };
    const sections = [
      renderState("waiting"),
      renderState("running"),
      renderSessionRows(overview, filters, openId),
      renderState("failed"),
      renderState("ended"),
    ];
    return [
      h(
        "div.filters",
        { "data-focus-fallback": "filter" },
        h(
          "div.counts",
          { role: "group", "aria-label": "Filter by state" },
          STATES.map((state) => this.#renderCount(state, totals[state])),
        ),
        h("div.field", {}, icon("search"), filters.field),
        this.#renderChosenProject(nameOf),
      ),
      h("div.list", { "data-focus-fallback": "filter" }, sections.some(Boolean) ? sections : this.#renderEmpty()),
    ];
  }

  #onFilter() {
    this.#limits = { ...PAGE_ROWS };
    this.#folded.clear();
    this.reload();
    this.onChange();
  }

  /** @param {State} state */
  #showMore(state) {
    this.#limits[state] += MORE_ROWS;
    this.reload();
    this.onChange();
  }

  /** @param {State} state @param {number} count */
  #renderCount(state, count) {
    const attributes = {
      "data-state": count > 0 ? state : "none",
      "aria-pressed": String(this.filters.values.state === state),
      onclick: () => this.filters.toggle("state", state),
    };
    return h("button", attributes, h("strong", {}, formatCount(count)), " ", STATE_LABELS[state]);
  }

  /** @param {(root: string) => string} nameOf */
  #renderChosenProject(nameOf) {
    const { project } = this.filters.values;
    if (!project) return undefined;
    return h(
      "p.chosen-project",
      {},
      h("span", { title: project }, "Only ", h("span.name", {}, nameOf(project))),
      h("button.button.quiet", { onclick: () => this.filters.change({ project: "" }) }, "All projects"),
    );
  }

  /** @param {State} state @param {{root: string, name: string, count: number}} project @param {Part} stop @param {Part[]} rows */
  #renderGroup(state, { root, name, count }, stop, rows) {
    const key = `${state} ${root}`;
    const folded = this.#folded.has(key);
    const onclick = () => {
      if (folded) this.#folded.delete(key);
      else this.#folded.add(key);
      this.onChange();
    };
    const toggle = h(
      "button.disclosure",
      { title: root, "aria-expanded": String(!folded), onclick },
      h("span.name", {}, name),
      " ",
      h("span.muted", {}, formatCount(count)),
    );
    const only = {
      title: "Only this project",
      "aria-label": `Only this project: ${name}`,
      "aria-pressed": String(this.filters.values.project === root),
      onclick: onFirstClick(() => this.filters.toggle("project", root)),
    };
    const heading = h("div.project", {}, h("h3", {}, toggle), stop, h("button.button.quiet", only, "Only"));
    return h("div.group", { key }, heading, !folded && rows);
  }

  #renderEmpty() {
    if (!this.filters.areSet) return h("p.empty", {}, "No work yet. Try ", h("code", {}, "backroom run -- sleep 60"));
    const onclick = () => this.filters.change({ text: "", state: "", project: "" });
    return h("div.empty", {}, h("p", {}, "No work matches."), h("button.button", { onclick }, "Clear the filters"));
  }
}

/** The attributes of a row that opens a piece of work or a session. @param {string} id @param {string} openId */
function linkAttributes(id, openId) {
  return { id, "aria-current": id === openId && "true", onclick: () => location.assign(`#/${id}`) };
}

/** A row outside the list, which opens the work. @param {Work} work @param {number} now */
const renderLinkedRow = (work, now) => renderRow(work, now, { onclick: () => location.assign(`#/${work.id}`) });
