// Draws sketches into the document, keeping the nodes that are there, and with them focus and selection.
// The scripts of a view are classic scripts that share one scope, as OpenChamber loads no modules.

/** @type {WeakMap<Node, {key: string, attributes: VNode["attributes"]}>} */
const drawn = new WeakMap();

/**
 * @param {string} selector A tag and its classes, as in `p.note.warning`.
 * @param {VNode["attributes"]} attributes `key` names it among its siblings. A function is an event handler.
 * @param {Part[]} children
 * @returns {VNode}
 */
function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, attributes: { class: classes.join(" ") || undefined, ...attributes }, children };
}

/** @param {HTMLElement} root @param {Part[]} parts */
function draw(root, ...parts) {
  const focused = document.hasFocus() && document.activeElement;
  drawChildren(root, parts);
  // An element that moves loses the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** @param {Part} part @returns {Exclude<Part, Part[]>[]} */
const flatten = (part) => (Array.isArray(part) ? part.flatMap(flatten) : [part]);

/** @param {HTMLElement} parent @param {Part[]} parts */
function drawChildren(parent, parts) {
  const reusable = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.key, node]));
  const nodes = flatten(parts).flatMap((part, place) => {
    if (!part) return [];
    if (part instanceof HTMLElement) return [part];
    const key = typeof part === "string" ? `${place}` : `${part.tag} ${part.attributes.key ?? place}`;
    const old = reusable.get(key);
    reusable.delete(key);
    return [typeof part === "string" ? drawText(old, key, part) : drawElement(old, key, part)];
  });
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {ChildNode | undefined} old @param {string} key @param {string} text @returns {ChildNode} */
function drawText(old, key, text) {
  const node = old ?? document.createTextNode("");
  if (node.nodeValue !== text) node.nodeValue = text;
  drawn.set(node, { key, attributes: {} });
  return node;
}

/** @param {ChildNode | undefined} old @param {string} key @param {VNode} sketch */
function drawElement(old, key, { tag, attributes, children }) {
  const element = old instanceof HTMLElement ? old : document.createElement(tag);
  const before = drawn.get(element)?.attributes ?? {};
  // Only what the sketch has changed is set, so that a `details` stays as its reader left it.
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) Reflect.set(element, name, value);
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  drawn.set(element, { key, attributes });
  drawChildren(element, children);
  return element;
}

/**
 * A form of one line of text and a button.
 * @param {{key: string, label: string, action: string, value?: string, placeholder?: string, busy?: boolean}} look
 * @param {(input: HTMLInputElement) => void} submit
 */
function lineForm({ key, label, action, value, placeholder = label, busy }, submit) {
  // A sandboxed frame may not submit a real form.
  const send = (/** @type {Event} */ { target }) => {
    const input = target instanceof Element && target.parentElement?.querySelector("input");
    if (input) submit(input);
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key === "Enter" && !event.isComposing) send(event);
  };
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false", enterkeyhint: "send" };
  return h(
    "div.line-form",
    { key },
    h("input", { "aria-label": label, value, placeholder, onkeydown, ...plain }),
    h("button.button", { onclick: send, "aria-disabled": busy && "true" }, action),
  );
}
