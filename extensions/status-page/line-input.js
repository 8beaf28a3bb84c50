// Types into work that has no screen. One action sends one line, and each gets a receipt that does not repeat it.

const MAX_RECEIPTS = 3;

/** @typedef {{what: string, outcome: "sending" | "sent" | "refused" | "uncertain", reason?: string}} Receipt */

class LineInput {
  #field = createElement("input", {
    ...VERBATIM,
    "aria-label": "Input",
    placeholder: "Type a line",
    enterkeyhint: "send",
  });
  /** @type {Receipt[]} */
  #receipts = [];
  /** Inputs go one at a time, so that they arrive in the order in which they were given. */
  #queue = Promise.resolve();
  #triedEmptyLine = false;

  /** @param {Connection} connection @param {() => void} onChange */
  constructor(connection, onChange) {
    this.connection = connection;
    this.onChange = onChange;
  }

  focus() {
    this.#field.focus();
  }

  /** @param {OpenWork} opened */
  render(opened) {
    const receipts = h("div.receipts", { role: "status" }, this.#receipts.map(renderReceipt));
    if (!opened.work.takesInput) return this.#receipts.length > 0 && h("div.input", { key: "input" }, receipts);

    this.#field.onkeydown = (event) => {
      if (isEnter(event)) this.#sendLine(opened);
    };
    const isHidden = this.#field.type === "password";
    const toggleHiding = () => {
      this.#field.type = isHidden ? "text" : "password";
      this.focus();
      this.onChange();
    };
    return h(
      "div.input",
      { key: "input" },
      receipts,
      this.#triedEmptyLine && h("p.muted", {}, "The field is empty. To accept a default, use “Empty line”."),
      h(
        "div.input-controls",
        {},
        h(
          "div.line",
          {},
          h("div.field", {}, this.#field),
          h("button.button.primary", { onclick: () => this.#sendLine(opened) }, "Send"),
        ),
        h(
          "div.buttons",
          {},
          h("button.button", { "aria-pressed": String(isHidden), onclick: toggleHiding }, "Hide text"),
          this.#renderButton("Empty line", () => this.#send(opened, "an empty line", { text: "\n" })),
          this.#renderButton("End input", () => this.#send(opened, "the end of the input", { close: true })),
        ),
      ),
    );
  }

  /** Neither a double click nor a held key answers the next question too. @param {string} label @param {() => void} send */
  #renderButton(label, send) {
    const onkeydown = (/** @type {KeyboardEvent} */ event) => {
      if (event.repeat) event.preventDefault();
    };
    return h("button.button", { onclick: onFirstClick(send), onkeydown }, label);
  }

  /** Empties the field at once and never sends an empty one, so a second press sends nothing. @param {OpenWork} opened */
  async #sendLine(opened) {
    const line = this.#field.value;
    if (!line) {
      this.#triedEmptyLine = this.#receipts.at(-1)?.outcome !== "sending";
      this.onChange();
      return;
    }
    const { type } = this.#field;
    this.#field.value = "";
    const { outcome } = await this.#send(opened, "a line", { text: `${line}\n` });
    if (outcome === "refused" && !this.#field.value && this.#field.type === type) this.#field.value = line;
  }

  /**
   * Nothing is ever sent twice: after an error, the person decides.
   * @param {OpenWork} opened @param {string} what @param {TypedInput} input
   */
  async #send(opened, what, input) {
    /** @type {Receipt} */
    const receipt = { what, outcome: "sending" };
    this.#triedEmptyLine = false;
    // The person has seen the outcomes that are known by now.
    this.#receipts = [...this.#receipts.filter(({ outcome }) => outcome === "sending"), receipt].slice(-MAX_RECEIPTS);
    this.onChange();
    this.#queue = this.#queue.then(async () => {
      try {
        await this.connection.type(opened.work, input);
        receipt.outcome = "sent";
      } catch (error) {
        receipt.outcome = isRefusal(error) ? "refused" : "uncertain";
        receipt.reason = errorMessage(error);
      }
      opened.showLatest();
    });
    await this.#queue;
    return receipt;
  }
}

/** @param {Receipt} receipt */
function renderReceipt({ what, outcome, reason }) {
  switch (outcome) {
    case "sending":
      return h("p.muted", {}, `Sending ${what}…`);
    case "sent":
      return h("p.muted", {}, `Sent ${what}`);
    case "refused":
      return h("p.failure", {}, `Did not send ${what}. ${reason}`);
    case "uncertain":
      return h("p.note", { title: reason }, `It is not known whether ${what} arrived. Check the output first.`);
  }
}
