// Sessions whose agent has plans or subagents: a row for each in the list, and a card that the row opens.

/**
 * The sessions that have something to show besides their work. Those in which a subagent runs come first.
 * @param {Overview} overview @param {Filters} filters
 */
function listedSessions({ sessions }, filters) {
  const isBusy = (/** @type {SessionSummary} */ { subagents }) => Number(subagents.some(({ stoppable }) => stoppable));
  return Object.entries(sessions)
    .filter(([, session]) => (session.live && hasPlans(session)) || session.subagentCount > 0)
    .filter(([id, session]) => filters.allowSession(id, session))
    .toSorted(([, a], [, b]) => isBusy(b) - isBusy(a));
}

/** Each with its root session and the id of that. @param {Overview} overview */
const allSubagents = ({ sessions }) =>
  Object.entries(sessions).flatMap(([root, session]) =>
    session.subagents.map((subagent) => ({ root, session, subagent })),
  );

/** @param {Overview} overview */
const waitingSubagents = (overview) => allSubagents(overview).filter(({ subagent }) => subagent.waitingForInput);

/** @param {SessionSummary} session */
function describeSession({ todo, goal, subagents, subagentCount }) {
  const tasks = todo.flatMap((phase) => phase.tasks).filter(({ status }) => status !== "cancelled");
  const done = tasks.filter(({ status }) => status === "completed").length;
  const waiting = subagents.filter(({ waitingForInput }) => waitingForInput).length;
  const failed = subagents.filter(({ state }) => state === "failed").length;
  const summary = joinKnown([
    tasks.length > 0 && `${done} of ${pluralize(tasks.length, "task")}`,
    subagentCount > 0 && pluralize(subagentCount, "subagent"),
    waiting > 0 && `${waiting} waiting for input`,
    failed > 0 && `${failed} failed`,
    goal?.armed && "timer armed",
    tasks.find(({ status }) => status === "in_progress")?.content,
  ]);
  return summary || "Waits to be woken";
}

/** @param {Overview} overview @param {Filters} filters @param {string} openId */
function renderSessionRows(overview, filters, openId) {
  const nameOf = projectNamer(overview);
  /** The subagents that the text has found. @param {SessionSummary} session */
  const found = (session) =>
    session.subagents.filter((subagent) => filters.values.text.trim() && filters.allowSubagent(session, subagent));
  const rows = listedSessions(overview, filters).map(([id, session]) =>
    h(
      "div.row",
      { key: id, "data-state": "session" },
      h(
        "button.row-main",
        linkAttributes(id, openId),
        h("span.dot", {}),
        h("span.row-title", {}, h("span.name", {}, session.title || id)),
        h("span.row-facts", {}, `${nameOf(session.project)} · ${describeSession(session)}`),
        h("span.row-facts", {}, joinKnown(found(session).map(({ name }) => name))),
      ),
    ),
  );
  return rows.length > 0 && h("section", { key: "sessions", "aria-label": "Agents" }, h("h2", {}, "Agents"), rows);
}

/** @param {Context} context @param {Overview} overview @param {string} id */
function renderSessionCard(context, overview, id) {
  const session = overview.sessions[id];
  const sorted = Object.values(groupByState(overview.work)).flat();
  /** @param {Subagent} subagent */
  const workOf = (subagent) => sorted.filter(({ sessionID }) => sessionID === subagent.sessionID).slice(0, MORE_ROWS);
  return h(
    "section.card",
    { key: id },
    h("hgroup", {}, h("h2", {}, session.title || id), h("p.muted", {}, session.directory)),
    hasPlans(session) && renderPlans(context, id, session),
    renderSubagents(context, id, session, {
      render: (subagent) => workOf(subagent).map((work) => renderLinkedRow(work, context.now)),
      mustShow: (subagent) => workOf(subagent).some(({ failed }) => failed),
    }),
  );
}
