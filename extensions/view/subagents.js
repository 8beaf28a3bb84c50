// A session's subagents, each with its work and a Stop: the tree of those that run, then the failed, then the finished.

/** For each state of a subagent: its label, and the state of work whose colour it takes. */
const SUBAGENT_STATES = new Map([
  ["pending", ["Pending", "ended"]],
  ["running", ["Running", "running"]],
  ["paused", ["Paused", "ended"]],
  ["completed", ["Finished", "ended"]],
  ["failed", ["Failed", "failed"]],
  ["cancelled", ["Stopped", "ended"]],
]);
/** Deeper subagents are drawn at this depth, so that a narrow view keeps room for their names. */
const MAX_SUBAGENT_DEPTH = 3;

/** @param {Subagent} subagent */
const isSubagentAtWork = ({ state }) => state === "pending" || state === "running";

/** @param {Subagent} subagent @returns {State} */
function stateOfSubagent(subagent) {
  if (subagent.waitingForInput) return "waiting";
  if (subagent.stoppable) return "running";
  return subagent.state === "failed" ? "failed" : "ended";
}

/**
 * The subagents in the order of their tree, each with its depth. One whose parent is not listed is at the top.
 * @param {Subagent[]} subagents
 */
function inTreeOrder(subagents) {
  const ids = new Set(subagents.map(({ sessionID }) => sessionID));
  /** @type {Map<Subagent, number>} */
  const depths = new Map();
  /** @param {Subagent} subagent @param {number} depth */
  const visit = (subagent, depth) => {
    if (depths.has(subagent)) return;
    depths.set(subagent, depth);
    for (const child of subagents) if (child.parentID === subagent.sessionID) visit(child, depth + 1);
  };
  for (const subagent of subagents) if (!ids.has(subagent.parentID)) visit(subagent, 0);
  // Those that are left are in a cycle of parents.
  for (const subagent of subagents) visit(subagent, 0);
  return [...depths];
}

/**
 * Whether it is drawn among the running ones while the pointer or the focus is there. It then stays when it ends, so
 * that the Stop of the next does not take its place.
 * @param {Subagent} subagent
 */
const isHeldInPlace = ({ sessionID }) =>
  Boolean(document.getElementById(sessionID)?.closest(".subagents.running")?.matches(":hover, :focus-within"));

/**
 * @param {Context} context
 * @param {string} session The session at the root of the tree.
 * @param {SubagentList & {live: boolean}} list
 * @param {{render: (subagent: Subagent) => Part, mustShow: (subagent: Subagent) => boolean}} work Draws a subagent's
 *   work, and says whether that keeps a finished subagent out of the fold.
 */
function renderSubagents(context, session, { subagents, subagentCount, live }, work) {
  if (subagents.length === 0) return undefined;
  const tree = {
    session,
    names: new Map(subagents.map(({ sessionID, name }) => [sessionID, name])),
    isCurrent: live && !context.isStale,
  };
  const { running, shown, folded } = Object.groupBy(subagents, (subagent) => {
    if (subagent.stoppable || subagent.state === "paused" || isHeldInPlace(subagent)) return "running";
    return subagent.state === "failed" || work.mustShow(subagent) ? "shown" : "folded";
  });
  /** @param {string} selector @param {string} label @param {Subagent[]} members */
  const renderList = (selector, label, members) => {
    const items = inTreeOrder(members).map(([subagent, depth]) =>
      h(
        "li",
        { key: subagent.sessionID, "aria-level": depth + 1, "data-depth": Math.min(depth, MAX_SUBAGENT_DEPTH) },
        renderSubagent(context, tree, subagent),
        h("div.subagent-work", {}, work.render(subagent)),
      ),
    );
    return h(selector, { "aria-label": label }, items);
  };
  const listed = `${subagents.length} of ${pluralize(subagentCount, "subagent")}`;
  return h(
    "div.subagent-lists",
    { key: "subagents" },
    running && renderList("ul.subagents.running", "Subagents", running),
    shown && renderList("ul.subagents", "Ended subagents", shown),
    folded &&
      h(
        "details",
        {},
        h("summary.disclosure", {}, pluralize(folded.length, "finished subagent")),
        renderList("ul.subagents", "Finished subagents", folded),
      ),
    subagentCount > subagents.length && h("p.more.muted", {}, listed),
  );
}

/** Its label, and the state whose colour it takes. @param {Subagent} subagent @param {boolean} isCurrent */
function describeSubagent(subagent, isCurrent) {
  if (isSubagentAtWork(subagent) && !isCurrent) return ["Was running", "unknown"];
  if (subagent.waitingForInput) return ["Waiting for input", "waiting"];
  return SUBAGENT_STATES.get(subagent.state) ?? [subagent.state, "ended"];
}

/**
 * @param {Context} context
 * @param {{session: string, names: Map<string, string>, isCurrent: boolean}} tree
 * @param {Subagent} subagent
 */
function renderSubagent({ now, backend, actions }, { session, names, isCurrent }, subagent) {
  const { sessionID, name, kind, state, startedAt, endedAt, cost, activity, reason, waitsFor = [] } = subagent;
  const [label, colour] = describeSubagent(subagent, isCurrent);
  const until = state === "running" ? now : endedAt;
  const facts = joinKnown([
    until !== undefined && formatDuration(until - startedAt),
    Boolean(cost) && `$${cost?.toFixed(cost < 0.1 ? 3 : 2)}`,
    kind,
  ]);
  const action = `stop ${sessionID}`;
  const title = `Ends ${name}, the subagents beneath it and their work.`;
  const stop = { label: "Stop", pending: "Stopping…", danger: true, title };
  const awaited = waitsFor.map((id) => names.get(id) ?? id).join(", ");
  return h(
    "div.subagent",
    { id: sessionID, tabindex: -1, "data-state": colour, "data-focus-fallback": sessionID },
    h("span.dot", {}),
    h(
      "div",
      {},
      h("p.name", {}, name),
      h("p.row-facts", {}, h("span.state", {}, label), facts && ` · ${facts}`),
      activity && h("p.row-facts", { title: activity }, activity),
      reason && h("p.row-facts", { title: reason }, reason),
      subagent.waitingForInput && h("p.muted", {}, "Answer it in the conversation."),
      awaited && h("p.muted", {}, `Waits for ${awaited}`),
      subagent.stoppable && actions.failure(action),
    ),
    subagent.stoppable && actions.button(action, stop, () => backend.stopSubagent(session, subagent)),
  );
}
