// What a session's agent has planned, and what will wake it: its todo list, goal timer and wake sources.

const TASK_LABELS = new Map([
  ["pending", "To do"],
  ["in_progress", "In progress"],
  ["completed", "Done"],
  ["cancelled", "Cancelled"],
]);

/** @param {Plans} plans */
const hasPlans = ({ todo, goal, wakeSources }) => todo.length > 0 || goal?.armed || wakeSources.length > 0;

/** @param {Context} context @param {string} session @param {Plans} plans */
function renderPlans(context, session, { todo, goal, wakeSources }) {
  const firstWith = (/** @type {string} */ wanted) =>
    todo.find(({ tasks }) => tasks.some(({ status }) => status === wanted));
  const current = firstWith("in_progress") ?? firstWith("pending");
  return h(
    "div.plans",
    { key: "plans" },
    todo.map((phase) => renderPhase(phase, phase === current)),
    goal?.armed && renderGoal(context, session, goal),
    context.actions.failure(`fire ${session}`),
    wakeSources.map((source) => renderWakeSource(context, source)),
  );
}

/** @param {Phase} phase @param {boolean} current */
function renderPhase({ name, tasks }, current) {
  const total = tasks.filter(({ status }) => status !== "cancelled").length;
  const done = tasks.filter(({ status }) => status === "completed").length;
  const lines = tasks.map(({ content, status }) => {
    const label = TASK_LABELS.get(status) ?? status;
    const box = h("span.box", { role: "img", "aria-label": label, title: label });
    return h("li", { "data-status": status }, box, h("span", {}, content));
  });
  return h(
    "details.phase",
    { open: current },
    h(
      "summary.disclosure",
      {},
      h("span.name", {}, name),
      h("progress", { value: done, max: total || 1, "aria-hidden": "true" }),
      h("span.muted", {}, `${done} of ${total}`),
    ),
    h("ul", {}, lines),
  );
}

/** @param {Context} context @param {string} session @param {Goal} goal */
function renderGoal({ now, backend, actions }, session, { dueAtMs, wakeSources = {} }) {
  let when = "is armed";
  if (dueAtMs !== undefined) when = dueAtMs > now ? `fires in ${formatDuration(dueAtMs - now)}` : "is due";
  const awaited = Object.entries(wakeSources)
    .filter(([, count]) => count > 0)
    .map(([source, count]) => `${source} (${count})`);
  return h(
    "div.wake-source",
    { key: "goal" },
    h(
      "p",
      {},
      h("span.name", {}, "Goal timer"),
      " ",
      h("span.phrase", {}, when),
      awaited.length > 0 && h("span.muted", {}, `Waits for ${awaited.join(", ")}`),
    ),
    actions.button(`fire ${session}`, { label: "Fire now", pending: "Firing…" }, () => backend.fireGoal(session)),
  );
}

/** @param {Context} context @param {WakeSource} wakeSource */
function renderWakeSource({ now }, { source, activeCount, items }) {
  const lines = items.map(({ id, description, startedAtMs }) =>
    h("span.muted", {}, description ?? id, startedAtMs !== undefined && ` · ${formatDuration(now - startedAtMs)}`),
  );
  const unnamed = activeCount - items.length;
  return h(
    "div.wake-source",
    { key: `source ${source}` },
    h(
      "p",
      {},
      h("span.name", {}, source),
      " ",
      h("span.phrase", {}, "will wake the agent"),
      lines,
      unnamed > 0 && h("span.muted", {}, `${unnamed} ${items.length > 0 ? "more" : "active"}`),
    ),
  );
}
