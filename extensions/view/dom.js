// Draws descriptions of elements into the document. It reuses the nodes that are there, so focus and selection stay.
// The scripts of a view are classic scripts that share one scope, because OpenChamber loads no modules.

const SVG_TAGS = new Set(["svg", "path"]);
/** The attributes of a field whose text must reach the server exactly as it was typed. */
const VERBATIM = { autocomplete: "off", autocapitalize: "off", autocorrect: "off", spellcheck: "false" };
/** Outlines on a grid of 16 by 16. */
const ICONS = {
  up: "M3.5 10 8 5.5l4.5 4.5",
  down: "M3.5 6 8 10.5 12.5 6",
  back: "M10 3 5 8l5 5",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9Zm3.3 7.8L14 14",
  download: "M8 2v8M4.5 7 8 10.5 11.5 7M2.5 13.5h11",
  bell: "M8 2a4 4 0 0 0-4 4v3l-1.5 2.5h11L12 9V6a4 4 0 0 0-4-4ZM6.5 14h3",
  silentBell: "M8 2a4 4 0 0 0-4 4v3l-1.5 2.5h11L12 9V6a4 4 0 0 0-4-4ZM6.5 14h3M2 2l12 12",
};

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

/** @param {keyof typeof ICONS} name */
const icon = (name) => h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

/**
 * Makes an element for its caller to keep. `draw` places such an element, and never changes its content.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {VNode["attributes"]} attributes
 */
function createElement(tag, attributes) {
  const element = document.createElement(tag);
  setAttributes(element, {}, attributes);
  return element;
}

/**
 * If the focused element is removed, the focus goes to the element that took its id, or else to the one that the
 * nearest `data-focus-fallback` around it names.
 * @param {HTMLElement} root @param {Part[]} parts
 */
function draw(root, ...parts) {
  const focused = document.hasFocus() ? document.activeElement : null;
  const fallback = focused?.closest("[data-focus-fallback]")?.getAttribute("data-focus-fallback") ?? "";
  drawChildren(root, parts);
  if (!(focused instanceof HTMLElement) || focused === document.activeElement) return;
  const successor = document.getElementById(focused.id) ?? document.getElementById(fallback);
  (focused.isConnected ? focused : successor)?.focus({ preventScroll: true });
}

/** @param {Part} part @returns {Exclude<Part, Part[]>[]} */
const flatten = (part) => (Array.isArray(part) ? part.flatMap(flatten) : [part]);

/** @param {Element} parent @param {Part[]} parts */
function drawChildren(parent, parts) {
  const reusable = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.key, node]));
  const nodes = flatten(parts).flatMap((part, index) => {
    if (!part) return [];
    if (part instanceof HTMLElement) return [part];
    const key = typeof part === "string" ? `${index}` : `${part.tag} ${part.attributes.key ?? index}`;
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

/** @param {ChildNode | undefined} old @param {string} key @param {VNode} node @returns {ChildNode} */
function drawElement(old, key, { tag, attributes, children }) {
  const namespace = SVG_TAGS.has(tag) ? "http://www.w3.org/2000/svg" : "http://www.w3.org/1999/xhtml";
  const element = old instanceof Element ? old : document.createElementNS(namespace, tag);
  setAttributes(element, drawn.get(element)?.attributes ?? {}, attributes);
  drawn.set(element, { key, attributes });
  drawChildren(element, children);
  return element;
}

/**
 * Sets only what has changed, so that a `details` stays as its reader left it.
 * @param {Element} element @param {VNode["attributes"]} before @param {VNode["attributes"]} after
 */
function setAttributes(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (name === "key" || value === before[name]) continue;
    // The page's security policy refuses a `style` attribute, but not the property.
    if (name.startsWith("on") || name === "style") Reflect.set(element, name, value);
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
}

/** Redraws once a second while the view is visible, so that its times advance. @param {() => void} redraw */
function redrawEverySecond(redraw) {
  setInterval(() => {
    if (!document.hidden) redraw();
  }, 1000);
}
