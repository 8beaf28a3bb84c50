// What the list is narrowed to: a text, a state and a project. They are kept in the address, so a reload keeps them.

/** A shorter word could be the end of an id by chance. */
const MIN_ID_SUFFIX_CHARS = 6;

/** @typedef {{text: string, state: string, project: string}} FilterValues An empty one lets everything through. */

class Filters {
  field = createSearchField("Filter by command, name or port", (text) => this.change({ text }));
  /** @type {FilterValues} */
  values;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
    const query = new URLSearchParams(location.search);
    const state = STATES.find((state) => state === query.get("state")) ?? "";
    this.values = { text: query.get("text") ?? "", state, project: query.get("project") ?? "" };
    this.field.id = "filter";
    this.field.value = this.values.text;
  }

  get areSet() {
    return Object.values(this.values).some((value) => value.trim());
  }

  /** @param {Partial<FilterValues>} values */
  change(values) {
    this.values = { ...this.values, ...values };
    if (this.field.value !== this.values.text) this.field.value = this.values.text;
    this.onChange();
  }

  /** Sets a filter, or clears it if it has that value. @param {"state" | "project"} name @param {string} value */
  toggle(name, value) {
    this.change({ [name]: this.values[name] === value ? "" : value });
  }

  /** The query of the page's address. */
  toString() {
    return new URLSearchParams(Object.entries(this.values).filter(([, value]) => value)).toString();
  }

  /** @param {string} state */
  allowState(state) {
    return !this.values.state || this.values.state === state;
  }

  /** Whatever its state. The server matches endings in the same way. @param {Overview} overview @param {Work} work */
  allowWork(overview, work) {
    const { id, command, directory, name, description, ports = [] } = work;
    const texts = [command, directory, name, description, ...ports.map((port) => `:${port}`)];
    return this.#allow(projectOf(overview, work), id, texts);
  }

  /** @param {SessionSummary} session @param {Subagent} subagent */
  allowSubagent({ project, title, directory }, subagent) {
    const { sessionID, name, kind } = subagent;
    return (
      this.allowState(stateOfSubagent(subagent)) && this.#allow(project, sessionID, [name, kind, title, directory])
    );
  }

  /** @param {string} id @param {SessionSummary} session */
  allowSession(id, session) {
    if (session.subagents.some((subagent) => this.allowSubagent(session, subagent))) return true;
    return !this.values.state && this.#allow(session.project, id, [session.title, session.directory]);
  }

  /** @param {string} project @param {string} id @param {(string | undefined)[]} texts */
  #allow(project, id, texts) {
    if (this.values.project && project !== this.values.project) return false;
    const text = texts.join(" ").toLowerCase();
    const words = this.values.text.toLowerCase().split(/\s+/);
    return words.every((word) => text.includes(word) || standsForId(word, id.toLowerCase()));
  }
}

/** An id is random, so only its start or its end means it. @param {string} word @param {string} id */
const standsForId = (word, id) =>
  (word.includes("_") && id.startsWith(word)) || (word.length >= MIN_ID_SUFFIX_CHARS && id.endsWith(word));
