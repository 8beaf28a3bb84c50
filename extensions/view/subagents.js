// The tree of a session's subagents, each with its work and a Stop.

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
 * @param {Context} context
 * @param {string} session The session at the root of the tree.
 * @param {Partial<SubagentList>} list
 * @param {(subagent: Subagent) => Part} renderWork
 */
function renderSubagents(context, session, { subagents, subagentCount }, renderWork) {
  if (subagents.length === 0) return undefined;
  const names = new Map(subagents.map(({ sessionID, name }) => [sessionID, name]));
  const items = inTreeOrder(subagents).map(([subagent, depth]) =>
    h(
      "li",
      { key: subagent.sessionID, "aria-level": depth + 1, "data-depth": Math.min(depth, MAX_SUBAGENT_DEPTH) },
      renderSubagent(context, session, subagent, names),
      h("div.subagent-work", {}, renderWork(subagent)),
    ),
  );
  const shown = `${subagents.length} of ${pluralize(subagentCount, "subagent")}`;
  const cut = subagentCount > subagents.length && h("li.more.muted", { key: "more" }, shown);
  return h("ul.subagents", { key: "subagents", "aria-label": "Subagents" }, items, cut);
}

/** @param {Context} context @param {string} session @param {Subagent} subagent @param {Map<string, string>} names */
function renderSubagent({ now, backend, actions }, session, subagent, names) {
  const { sessionID, name, kind, state, startedAt, endedAt, cost, activity, reason, waitsFor = [] } = subagent;
  const [label, colour] = subagent.waitingForInput
    ? ["Waiting for input", "waiting"]
    : (SUBAGENT_STATES.get(state) ?? [state, "ended"]);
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
      actions.failure(action),
    ),
    subagent.stoppable && actions.button(action, stop, () => backend.stopSubagent(session, subagent)),
  );
}
