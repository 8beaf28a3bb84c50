// The changes that a person has asked for, by name: which are under way, and why one failed.

/** By the second half of a double click, another control may have come under the pointer. @param {MouseEvent} click */
const isRepeatedClick = (click) => click.detail > 1;

/** A click handler for a control that starts or destroys something. @param {() => void} act */
const onFirstClick = (act) => (/** @type {MouseEvent} */ click) => {
  if (!isRepeatedClick(click)) act();
};

class Actions {
  /** @type {Set<string>} */
  #pending = new Set();
  /** @type {{name: string, error: unknown} | undefined} */
  #failure;

  /** @param {() => void} onChange @param {() => void} onDone */
  constructor(onChange, onDone) {
    this.onChange = onChange;
    this.onDone = onDone;
  }

  /** @param {string} name */
  isPending = (name) => this.#pending.has(name);

  /** @param {string} name */
  failure = (name) =>
    this.#failure?.name === name && h("p.failure", { key: name, role: "alert" }, errorMessage(this.#failure.error));

  /** Call it when the servers answer again. */
  forgetOutage() {
    if (isOutage(this.#failure?.error)) this.#failure = undefined;
  }

  /** @param {string} name @param {() => Promise<unknown>} change */
  async perform(name, change) {
    if (this.isPending(name)) return;
    this.#pending.add(name);
    this.#failure = undefined;
    this.onChange();
    try {
      await change();
    } catch (error) {
      this.#failure = { name, error };
    }
    this.#pending.delete(name);
    this.onChange();
    this.onDone();
  }

  /**
   * A button that performs a change. `underWay` says that the server is making it already.
   * @param {string} name
   * @param {{label: string, pending: string, danger?: boolean, title?: string, underWay?: boolean}} options
   * @param {() => Promise<unknown>} change
   */
  button(name, { label, pending, danger, title, underWay }, change) {
    const busy = underWay || this.isPending(name);
    const onclick = onFirstClick(() => busy || this.perform(name, change));
    // A button with the `disabled` attribute would lose the keyboard's focus.
    const attributes = { key: name, title, "aria-disabled": busy && "true", onclick };
    return h(danger ? "button.button.danger" : "button.button", attributes, busy ? pending : label);
  }
}
