// Formats numbers, kinds and endings for people.

const KIND_LABELS = new Map([
  ["terminal", "terminal session"],
  ["eval", "eval cell"],
  ["reported", "reported work"],
]);
const AGENT_LABELS = new Map([
  ["claude", "Claude Code"],
  ["codex", "Codex"],
  ["gemini", "Gemini CLI"],
  ["omo", "OmO"],
  ["opencode", "OpenCode"],
]);
const CAUSE_LABELS = new Map([
  ["timeout", "Ran past its deadline"],
  ["user", "Stopped by the user"],
  ["agent", "Stopped by the agent"],
  ["agent-exit", "Ended with the agent"],
  ["shutdown", "Ended with the server"],
  ["lost", "Gone; its ending was not seen"],
]);
/** What a shell exits with after Ctrl-C. */
const INTERRUPTED_CODE = 130;

/** @param {number} millis */
function formatDuration(millis) {
  const seconds = Math.max(0, Math.floor(millis / 1000));
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  const padded = (/** @type {number} */ count) => String(count).padStart(2, "0");
  if (days) return `${days}d ${padded(hours % 24)}h`;
  if (hours) return `${hours}h ${padded(minutes % 60)}m`;
  return minutes ? `${minutes}m ${padded(seconds % 60)}s` : `${seconds}s`;
}

/** @param {number} bytes */
function formatBytes(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const count = bytes / 1024 ** power;
  return `${count.toFixed(power > 0 && count < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {number} millis */
const formatTime = (millis) => new Date(millis).toLocaleTimeString(undefined, { hourCycle: "h23" });

/** @param {number} count */
const formatCount = (count) => count.toLocaleString("en");

/** @param {number} count @param {string} one @param {string} several */
const pluralize = (count, one, several = `${one}s`) => `${formatCount(count)} ${count === 1 ? one : several}`;

/** Joins the parts that are known. @param {(string | false | undefined)[]} parts */
const joinKnown = (parts) => parts.filter(Boolean).join(" · ");

/** @param {string} kind */
const describeKind = (kind) => KIND_LABELS.get(kind) ?? kind;

/** @param {Work} work */
const describeAgent = ({ agent, agentGone }) =>
  agent && (AGENT_LABELS.get(agent) ?? agent) + (agentGone ? ", gone" : "");

/** @param {{cause?: unknown, exit?: unknown, signal?: unknown}} ending */
function describeEnding({ cause, exit, signal }) {
  if (signal === "SIGINT") return "Interrupted";
  if (exit === INTERRUPTED_CODE) return `Interrupted, with exit code ${exit}`;
  if (cause === "exit" && exit !== undefined) return exit === 0 ? "Finished" : `Failed with exit code ${exit}`;
  if (cause === "signal") return `Ended by ${signal ?? "a signal"}`;
  return CAUSE_LABELS.get(String(cause)) ?? (cause ? `Ended (${cause})` : "Ended");
}

/** @param {unknown} error */
const errorMessage = (error) => (error instanceof Error ? error.message : String(error));
