// The changes that a person has asked for, by name: which are under way, and why one failed.

class Actions {
  /** @type {Set<string>} */
  #pending = new Set();
  #failure = { name: "", reason: "" };

  /** @param {() => void} onChange @param {() => void} onDone */
  constructor(onChange, onDone) {
    this.onChange = onChange;
    this.onDone = onDone;
  }

  /** @param {string} name */
  isPending = (name) => this.#pending.has(name);

  /** @param {string} name */
  failure = (name) => this.#failure.name === name && h("p.failure", { key: name, role: "alert" }, this.#failure.reason);

  /** @param {string} name @param {() => Promise<unknown>} change */
  async perform(name, change) {
    if (this.isPending(name)) return;
    this.#pending.add(name);
    this.#failure = { name: "", reason: "" };
    this.onChange();
    try {
      await change();
    } catch (error) {
      this.#failure = { name, reason: errorMessage(error) };
    }
    this.#pending.delete(name);
    this.onChange();
    this.onDone();
  }

  /**
   * A button that performs a change.
   * @param {string} name
   * @param {{label: string, pending: string, danger?: boolean, title?: string}} options
   * @param {() => Promise<unknown>} change
   */
  button(name, { label, pending, danger, title }, change) {
    const busy = this.isPending(name);
    // A button with the `disabled` attribute would lose the keyboard's focus.
    const attributes = { key: name, title, "aria-disabled": busy && "true", onclick: () => this.perform(name, change) };
    return h(danger ? "button.button.danger" : "button.button", attributes, busy ? pending : label);
  }
}
