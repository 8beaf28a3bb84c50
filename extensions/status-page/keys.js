// What a terminal calls the keys of the browser's keyboard.

const KEY_NAMES = new Map([
  ["Enter", "enter"],
  ["Tab", "tab"],
  ["Escape", "escape"],
  ["Backspace", "backspace"],
  ["Delete", "delete"],
  ["Insert", "insert"],
  ["PageUp", "page-up"],
  ["PageDown", "page-down"],
]);

/** @param {string} text */
const isOneCharacter = (text) => [...text].length === 1;

/** Ctrl-], as in `backroom attach`. Few layouts have a key for "]", so the one in its place counts too. */
const isLeaveKey = (/** @type {KeyboardEvent} */ { ctrlKey, altKey, key, code }) =>
  ctrlKey && !altKey && (key === "]" || code === "BracketRight");

/** The key that a character is while Ctrl is held, if it is one. @param {string} character */
function controlKey(character) {
  if (character === " ") return "ctrl-@";
  return /^[a-z@[\\\]^_]$/i.test(character) ? `ctrl-${character.toLowerCase()}` : undefined;
}

/**
 * The server's name for a key, or nothing if the key is the browser's or is a part of composing a character.
 * @param {KeyboardEvent} event
 */
function keyName(event) {
  const { key, code, ctrlKey, altKey, shiftKey } = event;
  if (event.metaKey || event.isComposing) return undefined;
  const cursorKey = /^(?:Arrow(\w+)|(Home|End))$/.exec(key);
  if (cursorKey) {
    const modifier = (ctrlKey && "ctrl-") || (altKey && "alt-") || (shiftKey && "shift-") || "";
    return modifier + (cursorKey[1] ?? cursorKey[2]).toLowerCase();
  }
  if (/^F([1-9]|1[0-2])$/.test(key)) return key.toLowerCase();
  if (shiftKey && key === "Tab") return "shift-tab";
  if (altKey && key === "Backspace") return "alt-\x7f";
  // With Shift or Ctrl, Insert pastes or copies.
  if (!isOneCharacter(key)) return key === "Insert" && (shiftKey || ctrlKey) ? undefined : KEY_NAMES.get(key);
  // Windows reports AltGr as Ctrl and Alt.
  if (ctrlKey && !altKey) {
    // In a layout with other letters, Ctrl goes with the Latin letter of the same key.
    const name = controlKey(key) ?? (/\p{L}/u.test(key) ? controlKey(code.replace(/^Key/, "")) : undefined);
    const copies = name === "ctrl-c" && Boolean(getSelection()?.toString());
    return copies || name === "ctrl-v" || (shiftKey && /\p{L}/u.test(key)) ? undefined : name;
  }
  // On a Mac, Alt types characters such as "@".
  return altKey && !ctrlKey && /^[a-z0-9.]$/i.test(key) ? `alt-${key}` : key;
}
