// Passes keys and pastes to a program on a terminal. The page shows none of them: only the program echoes.

/** The keys that a phone lacks, or that are quicker than opening its keyboard. `name` spells out a symbol. */
const TOUCH_KEYS = [
  { key: "escape", label: "Esc" },
  { key: "tab", label: "Tab" },
  { key: "ctrl-c", label: "^C", name: "Ctrl-C" },
  { key: "ctrl-d", label: "^D", name: "Ctrl-D" },
  { key: "backspace", label: "⌫", name: "Backspace" },
  { key: "left", label: "←", name: "Left" },
  { key: "up", label: "↑", name: "Up" },
  { key: "down", label: "↓", name: "Down" },
  { key: "right", label: "→", name: "Right" },
  { key: "space", label: "Space" },
  { key: "enter", label: "Enter" },
];
/** The most keys that the server takes at once. */
const MAX_BATCH_KEYS = 1000;

class TerminalInput {
  #isTouch = matchMedia("(pointer: coarse)").matches;
  /**
   * It is always empty. A phone opens its keyboard only for a field, and in a password field that keyboard sends each
   * key at once, and neither suggests nor learns what is typed.
   */
  #field = createElement("input", {
    ...VERBATIM,
    class: "keyboard",
    type: this.#isTouch ? "password" : "text",
    placeholder: this.#isTouch ? "Tap to type" : "Type here or on the screen",
    "aria-label": "Terminal input",
    "aria-describedby": "keyboard-help",
  });
  /** What is still to be sent, in order. @type {TypedInput[]} */
  #queue = [];
  #isSending = false;
  /** The Ctrl button was pressed, and applies to the next key. */
  #holdsControl = false;
  /** Why input was last lost. It is shown until a line has been entered, which may have lacked that input. */
  #failure = "";

  /** @param {Connection} connection @param {OpenWork} opened @param {ScreenView} screen @param {() => void} onChange */
  constructor(connection, opened, screen, onChange) {
    this.connection = connection;
    this.opened = opened;
    this.screen = screen;
    this.onChange = onChange;
    for (const element of /** @type {HTMLElement[]} */ ([this.#field, screen.element])) {
      element.addEventListener("keydown", (event) => this.#onKey(event));
      element.addEventListener("paste", (event) => this.#onPaste(event));
    }
    screen.element.addEventListener("click", () => {
      if (!getSelection()?.toString()) this.focus();
    });
    this.#field.addEventListener("focus", () => opened.showLatest());
    this.#field.addEventListener("compositionend", () => this.#takeText());
    this.#field.addEventListener("input", (event) => {
      if (!(event instanceof InputEvent && event.isComposing)) this.#takeText();
    });
  }

  focus() {
    this.#field.focus();
  }

  forgetOutage() {
    this.#failure = "";
  }

  render() {
    if (!this.opened.work.takesInput) return undefined;
    const toggleControl = () => {
      this.#holdsControl = !this.#holdsControl;
      this.focus();
      this.onChange();
    };
    const key = (/** @type {string} */ label) => h("kbd", {}, label);
    return h(
      "div.input",
      { key: "input" },
      this.#failure && h("p.failure", { role: "alert" }, this.#failure),
      h(
        "div.line",
        {},
        h("div.field", {}, this.#field),
        h(
          "p.muted",
          { id: "keyboard-help", tabindex: -1 },
          h("span.when-typing", {}, "Keys go to the program. ", key("Ctrl-]"), " leaves"),
          h("span.unless-typing", {}, key("Enter"), " starts typing"),
        ),
      ),
      h(
        "div.keys",
        // A button that took the focus would close the phone's keyboard.
        { role: "group", "aria-label": "Keys", onmousedown: (/** @type {Event} */ event) => event.preventDefault() },
        h("button.button", { "aria-pressed": String(this.#holdsControl), onclick: toggleControl }, "Ctrl"),
        TOUCH_KEYS.map((button) => this.#renderKey(button)),
      ),
    );
  }

  /** @param {{key: string, label: string, name?: string}} button */
  #renderKey({ key, label, name }) {
    const onclick = (/** @type {MouseEvent} */ event) => {
      // The second half of a double click would answer the next question too.
      if (key === "enter" && isRepeatedClick(event)) return;
      this.opened.showLatest();
      this.#press(key);
    };
    return h("button.button", { "aria-label": name, onclick }, label);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (isLeaveKey(event)) {
      event.preventDefault();
      // Tab goes on from there, and not back into the terminal.
      document.getElementById("keyboard-help")?.focus();
      return;
    }
    const name = keyName(event);
    if (!name) return;
    event.preventDefault();
    // The Enter that began the typing may still be held.
    if (name !== "enter" || !event.repeat) this.#press(name);
  }

  /** @param {ClipboardEvent} event */
  #onPaste(event) {
    event.preventDefault();
    // An escape in the text could end the paste early, and have the rest taken as keys.
    const text = event.clipboardData?.getData("text/plain").replaceAll("\x1b", "");
    if (text) this.#send({ text: this.screen.latest?.bracketedPaste ? `\x1b[200~${text}\x1b[201~` : text });
  }

  /** Takes what has come into the field with no key of its own, as from a phone's keyboard or an input method. */
  #takeText() {
    const text = this.#field.value.toWellFormed();
    this.#field.value = "";
    for (const character of text) this.#press(character);
  }

  /** @param {string} key */
  #press(key) {
    const name = (this.#holdsControl && controlKey(key)) || key;
    if (this.#holdsControl) {
      this.#holdsControl = false;
      this.onChange();
    }
    // Characters that wait for a slow link travel together. Any other key arrives by itself.
    const waiting = this.#queue.at(-1)?.keys;
    if (waiting && waiting.length < MAX_BATCH_KEYS && [waiting[0], name].every(isOneCharacter)) waiting.push(name);
    else this.#send({ keys: [name] });
  }

  /** Nothing is ever sent twice, and what waits behind a failure is dropped. @param {TypedInput} input */
  async #send(input) {
    this.#queue.push(input);
    if (this.#isSending) return;
    this.#isSending = true;
    try {
      for (let next = this.#queue.shift(); next; next = this.#queue.shift()) {
        this.screen.poller.wake();
        await this.connection.type(this.opened.work, next);
        this.screen.poller.wake();
        if (next.keys?.[0] === "enter") this.#failure = "";
      }
    } catch (error) {
      this.#queue = [];
      this.#failure = `Some input ${isRefusal(error) ? "was not sent" : "may not have arrived"}. ${errorMessage(error)}`;
      this.onChange();
    }
    this.#isSending = false;
  }
}
