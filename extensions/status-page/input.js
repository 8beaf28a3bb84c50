// Types into one piece of work. One action sends one line or one key, and each gets a receipt.

/** The buttons for work on a terminal: the key's name on the server, its label, and its name if the label is a symbol. */
const TERMINAL_KEYS = [
  { key: "enter", label: "Enter" },
  { key: "ctrl-c", label: "Ctrl-C" },
  { key: "left", label: "←", name: "Left" },
  { key: "up", label: "↑", name: "Up" },
  { key: "down", label: "↓", name: "Down" },
  { key: "right", label: "→", name: "Right" },
];
const EMPTY_LINE_KEY = { key: "enter", label: "Empty line", name: "an empty line" };
const MAX_RECEIPTS = 3;

/** @typedef {{what: Part, outcome: "sending" | "sent" | "refused" | "uncertain", reason?: string}} Receipt */

/** Whether the server certainly did not pass an input on. @param {unknown} error */
const isRefusal = (error) => error instanceof ServerError && error.status < 500 && error.code !== "input-unconfirmed";

class InputBox {
  #field = createElement("input", { ...VERBATIM, "aria-label": "Input", enterkeyhint: "send" });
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

  /** @param {OpenWork} opened */
  render(opened) {
    const { work } = opened;
    const receipts = h("div.receipts", { role: "status" }, this.#receipts.filter(this.#isShown).map(renderReceipt));
    if (!work.takesInput) return this.#receipts.length > 0 && h("div.input", { key: "input" }, receipts);

    // What was typed at a password prompt stays hidden even if the prompt goes away.
    const secret = opened.screen?.latest?.secret || (this.#field.type === "password" && this.#field.value !== "");
    this.#field.type = secret ? "password" : "text";
    this.#field.placeholder = secret ? "Password (hidden)" : "Type a line";
    this.#field.onkeydown = (event) => {
      if (isEnter(event)) this.#sendLine(opened);
    };
    const keys = work.tty ? TERMINAL_KEYS : [EMPTY_LINE_KEY];
    return h(
      "div.input",
      { key: "input" },
      receipts,
      this.#triedEmptyLine && h("p.muted", {}, `The field is empty. To accept a default, use “${keys[0].label}”.`),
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
          work.tty ? "div.keys.terminal" : "div.keys",
          { role: "group", "aria-label": "Keys" },
          keys.map((key) => this.#renderKey(opened, key)),
        ),
      ),
    );
  }

  /** The last input is shown, and so are recent ones that went wrong. @param {Receipt} receipt */
  #isShown = (receipt) => receipt === this.#receipts.at(-1) || receipt.reason !== undefined;

  /** @param {OpenWork} opened @param {{key: string, label: string, name?: string}} button */
  #renderKey(opened, { key, label, name = label }) {
    const onclick = (/** @type {MouseEvent} */ { detail }) => {
      // The second half of a double click would answer the next question too.
      if (key === "enter" && detail > 1) return;
      const input = key === "enter" && !opened.work.tty ? { text: "\n" } : { keys: [key] };
      this.#send(opened, { what: name, outcome: "sending" }, async () => input);
    };
    const onkeydown = (/** @type {KeyboardEvent} */ event) => {
      if (event.repeat) event.preventDefault();
    };
    return h("button.button", { "aria-label": label.length === 1 && name, onclick, onkeydown }, label);
  }

  /** Empties the field at once and never sends an empty one, so a second press sends nothing. @param {OpenWork} opened */
  async #sendLine(opened) {
    const line = this.#field.value;
    if (!line) {
      this.#triedEmptyLine = this.#receipts.at(-1)?.outcome !== "sending";
      this.onChange();
      return;
    }
    let secret = this.#field.type === "password";
    this.#field.value = "";
    /** @type {Receipt} */
    const receipt = { what: "a line", outcome: "sending" };
    await this.#send(opened, receipt, async () => {
      // A password prompt may have come since the screen was last read. If that is unknown, the line stays hidden.
      if (opened.work.tty && !secret) {
        const screen = await this.connection.read(opened.work, "screen").catch(() => undefined);
        secret = screen?.secret ?? true;
      }
      receipt.what = secret ? "a hidden line" : h("code", {}, line);
      return { text: `${line}\n` };
    });
    if (receipt.outcome === "refused" && !secret && !this.#field.value) this.#field.value = line;
  }

  /**
   * Nothing is ever sent twice: after an error, the person decides.
   * @param {OpenWork} opened @param {Receipt} receipt @param {() => Promise<{text?: string, keys?: string[]}>} prepare
   */
  #send(opened, receipt, prepare) {
    this.#triedEmptyLine = false;
    this.#receipts = [...this.#receipts, receipt].slice(-MAX_RECEIPTS);
    this.onChange();
    this.#queue = this.#queue.then(async () => {
      try {
        await this.connection.type(opened.work, await prepare());
        receipt.outcome = "sent";
      } catch (error) {
        receipt.outcome = isRefusal(error) ? "refused" : "uncertain";
        receipt.reason = errorMessage(error);
      }
      opened.refresh();
      this.onChange();
    });
    return this.#queue;
  }
}

/** @param {Receipt} receipt */
function renderReceipt({ what, outcome, reason }) {
  switch (outcome) {
    case "sending":
      return h("p.muted", {}, "Sending ", what, "…");
    case "sent":
      return h("p.muted", {}, "Sent ", what);
    case "refused":
      return h("p.failure", {}, "Did not send ", what, `. ${reason}`);
    case "uncertain":
      return h("p.note", { title: reason }, "It is not known whether ", what, " arrived. Check the output first.");
  }
}
