// The list of all work: by state, and within a state by project. It owns the filters and what is folded.

/** How many rows of each state are shown at first. */
const PAGE_ROWS = { waiting: 100, running: 100, failed: 20, ended: 30 };
const STATE_LABELS = { waiting: "Waiting", running: "Running", failed: "Failed", ended: "Ended" };

/**
 * The shortest ending of each path that tells it from the others, such as `shop`, or `a/web` beside `b/web`.
 * @param {string[]} paths
 */
function shortNames(paths) {
  const distinct = [...new Set(paths)];
  const names = new Map();
  for (const path of distinct) {
    const parts = path.split("/");
    let name = parts.pop() || path;
    while (parts.length > 0 && distinct.some((other) => other !== path && other.endsWith(`/${name}`))) {
      name = `${parts.pop()}/${name}`;
    }
    names.set(path, name);
  }
  return names;
}

class WorkList {
  field = createSearchField("Filter by command, name or port", () => this.#onFilter());
  /** The one state that is shown, if any. @type {State | undefined} */
  #onlyState;
  #limits = { ...PAGE_ROWS };
  /** The keys of the groups that are folded. @type {Set<string>} */
  #folded = new Set();

  /** @param {() => void} onChange @param {() => void} reload Has the overview read again, with a new `query`. */
  constructor(onChange, reload) {
    this.onChange = onChange;
    this.reload = reload;
    this.field.id = "filter";
  }

  /** The endings to ask the server for. */
  get query() {
    return { ended: this.#limits.ended, failed: this.#limits.failed, filter: this.field.value };
  }

  get isFiltered() {
    return Boolean(this.#onlyState || this.field.value.trim());
  }

  /** The work that the filters let through, whether or not its row is drawn. @param {Overview} overview */
  matching(overview) {
    return this.#matchingText(overview).filter((work) => this.#shows(stateOf(work)));
  }

  /** @param {Overview} overview @param {number} now @param {string} openId */
  render(overview, now, openId) {
    const groups = groupByState(this.#matchingText(overview));
    const totals = {
      waiting: groups.waiting.length,
      running: groups.running.length,
      failed: overview.endings.failed,
      ended: overview.endings.other,
    };
    const projectNames = shortNames(Object.values(overview.projects));
    /** @param {State} state */
    const renderState = (state) => {
      const shown = groups[state].slice(0, this.#limits[state]);
      if (shown.length === 0 || !this.#shows(state)) return undefined;
      const projects = Map.groupBy(shown, ({ directory }) => overview.projects[directory] ?? directory);
      const rows = (/** @type {Work[]} */ works) =>
        works.map((work) => renderRow(work, now, linkAttributes(work.id, openId)));
      return h(
        "section",
        { key: state, "aria-label": STATE_LABELS[state] },
        h("h2", {}, state === "waiting" ? "Waiting for input" : STATE_LABELS[state]),
        [...projects].map(([root, works]) => this.#renderGroup(state, root, projectNames.get(root), rows(works))),
        renderMore(state, { shown: shown.length, total: totals[state] }, () => this.#showMore(state)),
      );
    };
    const sections = [
      renderState("waiting"),
      renderState("running"),
      !this.isFiltered && renderSessionRows(overview, openId),
      renderState("failed"),
      renderState("ended"),
    ];
    return [
      h(
        "div.filters",
        {},
        h(
          "div.counts",
          { role: "group", "aria-label": "Filter by state" },
          STATES.map((state) => this.#renderCount(state, totals[state])),
        ),
        h("div.field", {}, icon("search"), this.field),
      ),
      h("div.list", { "data-focus-fallback": "filter" }, sections.some(Boolean) ? sections : this.#renderEmpty()),
    ];
  }

  /** @param {State} state */
  #shows(state) {
    return this.#onlyState === undefined || this.#onlyState === state;
  }

  /** The server matches endings in the same way. @param {Overview} overview */
  #matchingText({ work }) {
    const words = this.field.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length === 0) return work;
    return work.filter(({ id, command, directory, name, description, ports = [] }) => {
      const text = [id, command, directory, name, description, ...ports.map((port) => `:${port}`)].join(" ");
      return words.every((word) => text.toLowerCase().includes(word));
    });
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
    const pressed = this.#onlyState === state;
    const onclick = () => {
      this.#onlyState = pressed ? undefined : state;
      this.onChange();
    };
    const attributes = { "data-state": count > 0 ? state : "none", "aria-pressed": String(pressed), onclick };
    return h("button", attributes, h("strong", {}, formatCount(count)), " ", STATE_LABELS[state]);
  }

  /** @param {State} state @param {string} root @param {string | undefined} name @param {Part[]} rows */
  #renderGroup(state, root, name, rows) {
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
      h("span.name", {}, name ?? root),
      " ",
      h("span.muted", {}, formatCount(rows.length)),
    );
    return h("div.group", { key }, h("h3", {}, toggle), !folded && rows);
  }

  #renderEmpty() {
    if (!this.isFiltered) return h("p.empty", {}, "No work yet. Try ", h("code", {}, "backroom run -- sleep 60"));
    const onclick = () => {
      this.#onlyState = undefined;
      this.field.value = "";
      this.#onFilter();
    };
    return h("div.empty", {}, h("p", {}, "No work matches."), h("button.button", { onclick }, "Clear the filters"));
  }
}

/** The attributes of a row that opens a piece of work or a session. @param {string} id @param {string} openId */
function linkAttributes(id, openId) {
  return { id, "aria-current": id === openId && "true", onclick: () => location.assign(`#/${id}`) };
}
