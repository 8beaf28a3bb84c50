// The keys that both views understand.

const ROW_STEPS = new Map([
  ["ArrowDown", 1],
  ["ArrowUp", -1],
]);

/** Whether an Enter is a person's own press: neither a held key nor the end of composing a character. */
const isEnter = (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && !event.repeat && !event.isComposing;

/**
 * Handles the arrows, `/` and Escape.
 * @param {{searchField: () => HTMLInputElement | undefined, close: () => void}} view
 */
function listenToKeys(view) {
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.defaultPrevented || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!(target instanceof Element) || target.closest("dialog")) return;
    const step = ROW_STEPS.get(key);
    if (key === "Escape") {
      view.close();
    } else if (key === "/" && !target.matches("input")) {
      event.preventDefault();
      view.searchField()?.focus();
      view.searchField()?.select();
    } else if (step && !target.matches("input:not(#filter), .log, .screen, .scrolls") && focusRow(step)) {
      event.preventDefault();
    }
  });
}

/**
 * Moves the focus from the row that has it, or else from the open row. Returns whether there was a row to move to.
 * @param {number} step
 */
function focusRow(step) {
  const rows = [...document.querySelectorAll(".row-main")].filter((row) => row.checkVisibility());
  let index = rows.findIndex((row) => row.parentElement?.contains(document.activeElement));
  if (index < 0 && document.activeElement?.id !== "filter") {
    index = rows.findIndex((row) => row.matches('[aria-current], [aria-expanded="true"]'));
  }
  const next = rows[index < 0 ? 0 : index + step];
  if (!(next instanceof HTMLElement)) return false;
  next.focus();
  return true;
}

/**
 * A search field. Escape clears its text, and has its usual meaning once the field is empty.
 * @param {string} label
 * @param {(text: string) => void} onText
 */
function createSearchField(label, onText) {
  const field = createElement("input", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    maxlength: 500,
    ...VERBATIM,
  });
  field.addEventListener("input", () => onText(field.value));
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.isComposing || !field.value) return;
    event.preventDefault();
    field.value = "";
    onText("");
  });
  return field;
}
