// Runs in the test host's page: OpenChamber's side of the wire protocol, for one sandboxed status section.
const ENVELOPE = { channel: "openchamber.sdk", v: 1 };
const HEIGHTS = [24, 480];

const isText = (value, least, most) => typeof value === "string" && value.length >= least && value.length <= most;
const isPath = (path) =>
  isText(path, 1, 2000) && path.startsWith("/") && !/\\|:\/\/|(^|\/)\.\.?(\/|$)/.test(path.split("?")[0]);

const VALID = {
  resize: ({ height }) => Number.isInteger(height) && height >= 0 && height <= 10000,
  "open-url": ({ url }) => isText(url, 1, 2000) && /^https?:/.test(url),
  storage: ({ op, key, value }) => isText(key, 1, 128) && (op === "get" || (op === "set" && value !== undefined)),
  "service-request": ({ method, path, query = {}, body = "" }) =>
    ["GET", "POST", "PUT", "PATCH", "DELETE"].includes(method) &&
    isPath(path) &&
    isText(body, 0, 64000) &&
    Object.entries(query).every(([key, value]) => isText(key, 1, 128) && isText(value, 0, 2000)),
};

const COLOURS = {
  background: ["#fcfcfa", "#171615"],
  elevated: ["#ffffff", "#211f1d"],
  mutedSurface: ["#f1f0ec", "#22201e"],
  subtle: ["#ebeae5", "#2a2825"],
  hover: ["#efeee9", "#272522"],
  active: ["#e5e4de", "#302d2a"],
  selection: ["#e2e8f4", "#2b3343"],
  foreground: ["#24221f", "#dedad3"],
  muted: ["#68645c", "#9a958c"],
  elevatedForeground: ["#24221f", "#dedad3"],
  selectionForeground: ["#24221f", "#dedad3"],
  primaryForeground: ["#ffffff", "#171615"],
  border: ["#dddbd4", "#383531"],
  focus: ["#b4581b", "#e9a06a"],
  primary: ["#b4581b", "#e9a06a"],
  success: ["#3d8b40", "#6bb36e"],
  warning: ["#c08a12", "#d9ab45"],
  error: ["#c8403a", "#e06c66"],
  info: ["#2f6fb7", "#6fa5e0"],
  primaryText: ["#9c4a14", "#f0b184"],
  successText: ["#2c7030", "#86c889"],
  warningText: ["#855c00", "#e6bf66"],
  errorText: ["#b02f2a", "#f08c87"],
  infoText: ["#255c9b", "#8fbaea"],
};

function themeOf(mode) {
  const colours = Object.entries(COLOURS).map(([name, pair]) => [name, pair[mode === "dark" ? 1 : 0]]);
  const shape = { font: "system-ui, sans-serif", mono: "ui-monospace, monospace", radius: "6px" };
  return { mode, tokens: { ...Object.fromEntries(colours), ...shape } };
}

const frame = document.querySelector("iframe");
const state = { mode: "light", session: new URLSearchParams(location.search).get("session") };
const post = (message) => frame.contentWindow.postMessage({ ...ENVELOPE, ...message }, "*");

function pushState() {
  const theme = themeOf(state.mode);
  const { background, foreground, font } = theme.tokens;
  Object.assign(document.documentElement.style, { background, color: foreground, colorScheme: state.mode });
  document.body.style.font = `600 12px ${font}`;
  const parts = {
    directory: null,
    session: state.session && { id: state.session, title: "Test", busy: false },
    connection: { connected: false, account: "" },
    settings: {},
    item: null,
  };
  post({ type: "ready", payload: { theme, locale: "en", surface: "status", ...parts } });
  for (const [type, value] of Object.entries(parts)) post({ type, payload: { [type]: value } });
}

async function carryOut(type, payload) {
  if (type === "resize") frame.height = Math.min(Math.max(payload.height, HEIGHTS[0]), HEIGHTS[1]);
  else if (type === "open-url") window.chamber.openedUrls.push(payload.url);
  else return (await fetch(`/${type}`, { method: "POST", body: JSON.stringify(payload) })).json();
  return { ok: true };
}

window.chamber = {
  /** The messages that got no answer, because they were invalid or unknown. */
  dropped: [],
  openedUrls: [],
  set(change) {
    Object.assign(state, change);
    pushState();
  },
};

addEventListener("message", async ({ source, data }) => {
  if (source !== frame.contentWindow) return;
  const { channel, v, type, id, payload } = data ?? {};
  const enveloped = channel === ENVELOPE.channel && v === ENVELOPE.v;
  if (enveloped && type === "hello" && id === undefined && payload === undefined) return pushState();
  if (!enveloped || !isText(id, 1, Infinity) || !VALID[type]?.(payload ?? {})) return window.chamber.dropped.push(data);
  post({ type: "result", id, ...(await carryOut(type, payload)) });
});
frame.addEventListener("load", pushState);
frame.src = frame.dataset.entry;
