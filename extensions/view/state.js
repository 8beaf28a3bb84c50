// Sorts work into four states, in the order in which it needs a person.

/** @typedef {"waiting" | "running" | "failed" | "ended"} State */

/** @type {State[]} */
const STATES = ["waiting", "running", "failed", "ended"];
/** How many rows "Show more" adds. */
const MORE_ROWS = 100;

/** @param {Work} work */
const isRunning = (work) => work.status === "running";

/** A stop also ends the pause before a restart. @param {Work} work */
const canStop = (work) => work.stoppable || work.restartAt !== undefined;

/** @param {Work} work @returns {State} */
function stateOf(work) {
  if (isRunning(work)) return work.waitingForInput ? "waiting" : "running";
  return work.failed ? "failed" : "ended";
}

/** @param {Work} work */
function describeState(work) {
  if (!isRunning(work)) return describeEnding(work) + (work.neededKill ? ", with SIGKILL" : "");
  if (work.serverSilent) return "Was running, but its server does not answer";
  if (work.stopping) return "Stopping";
  if (work.waitingForInput) return "Waiting for input";
  return work.queued ? "Queued" : "Running";
}

/** The state whose colour it takes. Work that is not known to run takes none. @param {Work} work */
const colourOf = (work) => (work.serverSilent ? "unknown" : stateOf(work));

/**
 * The work of each state. Running work is oldest first, so that a new command moves no row. Endings are newest first.
 * @param {Work[]} works
 * @returns {Record<State, Work[]>}
 */
function groupByState(works) {
  /** @type {Record<State, Work[]>} */
  const groups = { waiting: [], running: [], failed: [], ended: [] };
  const sorted = works.toSorted((a, b) => (b.endedAt ?? 0) - (a.endedAt ?? 0) || a.startedAt - b.startedAt);
  for (const work of sorted) groups[stateOf(work)].push(work);
  return groups;
}

/**
 * Says that a list is cut, and offers more of it.
 * @param {string} noun What the list holds, in the plural.
 * @param {Work[]} shown
 * @param {number} total
 * @param {() => void} showMore
 */
function renderMore(noun, shown, total, showMore) {
  if (shown.length >= total) return undefined;
  return h(
    "p.more",
    // When all is shown, the focus goes to where the new rows begin.
    { key: `more ${noun}`, "data-focus-fallback": shown.at(-1)?.id },
    h("span.muted", {}, `${formatCount(shown.length)} of ${formatCount(total)} ${noun}`),
    h("button.button.quiet", { onclick: showMore, "aria-label": `Show more ${noun}` }, "Show more"),
  );
}
