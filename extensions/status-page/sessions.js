// Sessions whose agent has plans or subagents: a row for each in the list, and a card that the row opens.

/** The sessions that have something to show besides their work. @param {Overview} overview */
const listedSessions = ({ sessions }) =>
  Object.entries(sessions).filter(([, session]) => (session.live && hasPlans(session)) || session.subagentCount > 0);

/** The subagents that wait for an answer, each with the id of its root session. @param {Overview} overview */
const waitingSubagents = ({ sessions }) =>
  Object.entries(sessions).flatMap(([root, { subagents }]) =>
    subagents.filter(({ waitingForInput }) => waitingForInput).map((subagent) => ({ root, subagent })),
  );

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

/** @param {Overview} overview @param {string} openId */
function renderSessionRows(overview, openId) {
  const rows = listedSessions(overview).map(([id, session]) =>
    h(
      "div.row",
      { key: id, "data-state": "session" },
      h(
        "button.row-main",
        linkAttributes(id, openId),
        h("span.dot", {}),
        h("span.row-title", {}, h("span.name", {}, session.title || id)),
        h("span.row-facts", {}, describeSession(session)),
      ),
    ),
  );
  return rows.length > 0 && h("section", { key: "sessions", "aria-label": "Agents" }, h("h2", {}, "Agents"), rows);
}

/** @param {Context} context @param {Overview} overview @param {string} id */
function renderSessionCard(context, overview, id) {
  const session = overview.sessions[id];
  const sorted = Object.values(groupByState(overview.work)).flat();
  /** @param {string} owner */
  const renderWorkOf = (owner) =>
    sorted
      .filter(({ sessionID }) => sessionID === owner)
      .slice(0, MORE_ROWS)
      .map((work) => renderRow(work, context.now, { onclick: () => location.assign(`#/${work.id}`) }));
  return h(
    "section.card",
    { key: id },
    h("hgroup", {}, h("h2", {}, session.title || id), h("p.muted", {}, session.directory)),
    hasPlans(session) && renderPlans(context, id, session),
    renderSubagents(context, id, session, ({ sessionID }) => renderWorkOf(sessionID)),
  );
}
