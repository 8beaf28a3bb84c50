// Stops several pieces of work and subagents, after asking. Only those that the question named are stopped.

/** The most that the server stops in one request. */
const STOP_BATCH = 100;

class StopAll {
  dialog = createElement("dialog", { "aria-labelledby": "stop-all-title" });
  /** The stops that failed the last time. @type {FailedStop[]} */
  #failures = [];

  /** @param {Connection} connection @param {Actions} actions */
  constructor(connection, actions) {
    this.connection = connection;
    this.actions = actions;
  }

  /** The button for all that the filters let through. @param {Overview} overview @param {Filters} filters */
  renderButton(overview, filters) {
    const plan = planStop(overview, {
      hasWork: (work) => filters.allowState(stateOf(work)) && filters.allowWork(overview, work),
      hasSubagent: (session, subagent) => filters.allowSubagent(session, subagent),
    });
    if (this.actions.isPending("stop all")) return h("button.button.danger", { "aria-disabled": "true" }, "Stopping…");
    if (plan.targets.length === 0) return undefined;
    const onclick = (/** @type {MouseEvent} */ click) => this.#ask(overview, plan, "hidden by the filters", click);
    const label = filters.areSet ? `Stop these ${formatCount(plan.targets.length)}` : "Stop all";
    return h("button.button.danger", { onclick }, label);
  }

  /** The button for all of one project, whatever the filters. @param {Overview} overview @param {string} root */
  renderProjectButton(overview, root) {
    const onclick = (/** @type {MouseEvent} */ click) => {
      const plan = planStop(overview, {
        hasWork: (work) => projectOf(overview, work) === root,
        hasSubagent: ({ project }) => project === root,
      });
      this.#ask(overview, plan, "in other projects", click);
    };
    const attributes = {
      title: "Stop this project",
      "aria-label": `Stop this project: ${projectNamer(overview)(root)}`,
      "aria-disabled": this.actions.isPending("stop all") && "true",
      onclick,
    };
    return h("button.button.quiet.danger", attributes, "Stop");
  }

  /** Says what did not stop, for as long as that runs. @param {Overview} overview */
  renderFailure(overview) {
    const running = new Set([
      ...overview.work.filter(isRunning).map(({ id }) => id),
      ...allSubagents(overview).flatMap(({ subagent }) => (subagent.stoppable ? [subagent.sessionID] : [])),
    ]);
    const left = this.#failures.filter(({ id }) => running.has(id));
    const text = `${formatCount(left.length)} did not stop. ${left[0]?.message}`;
    return [this.actions.failure("stop all"), left.length > 0 && h("p.failure", { role: "alert" }, text)];
  }

  /** @param {Overview} overview @param {StopPlan} plan @param {string} whyOutside @param {MouseEvent} click */
  #ask(overview, plan, whyOutside, click) {
    if (this.actions.isPending("stop all") || isRepeatedClick(click)) return;
    const { targets, spared, outside } = plan;
    const confirm = onFirstClick(() => {
      this.dialog.close();
      this.actions.perform("stop all", () => this.#stop(plan));
    });
    const nameOf = projectNamer(overview);
    const byProject = [...Map.groupBy(targets, ({ project }) => project)];
    const projects = byProject.map(([root, own]) => [
      h("h3", { title: root }, nameOf(root), " ", h("span.muted", {}, countTargets(own))),
      h(
        "ul",
        {},
        own.map(({ name, isSubagent }) => (isSubagent ? h("li", {}, `Subagent: ${name}`) : h("li.command", {}, name))),
      ),
    ]);
    const left = [
      ...spared.map(({ name, reason }) => h("li", {}, h("span.command", {}, name), h("span.muted", {}, `: ${reason}`))),
      outside > 0 && h("li.muted", {}, `${formatCount(outside)} ${whyOutside}`),
    ];
    const summary = byProject.map(([root, own]) => `${nameOf(root)} (${formatCount(own.length)})`);
    const cancel = onFirstClick(() => this.dialog.close());
    draw(
      this.dialog,
      h(
        "h2",
        { id: "stop-all-title" },
        targets.length > 0 ? `Stop ${countTargets(targets)}?` : "Nothing can be stopped",
      ),
      targets.length > 0 && h("p", {}, `In ${summary.join(", ")}. The logs are kept.`),
      h(
        "div.targets.scrolls",
        { role: "group", "aria-label": "What is stopped", tabindex: 0 },
        left.some(Boolean) && h("div.left", {}, h("h3", {}, "Left running"), h("ul", {}, left)),
        projects,
      ),
      h(
        "div.buttons",
        {},
        h("button.button", { autofocus: true, onclick: cancel }, "Cancel"),
        targets.length > 0 && h("button.button.danger", { onclick: confirm }, `Stop ${formatCount(targets.length)}`),
      ),
    );
    this.dialog.className = "";
    this.dialog.showModal();
    // A late second click must not confirm.
    if (document.elementFromPoint(click.clientX, click.clientY)?.matches(".danger")) this.dialog.className = "mirrored";
  }

  /** @param {StopPlan} plan */
  async #stop({ works, subagents }) {
    this.#failures = [];
    for (let start = 0; start < subagents.length; start += STOP_BATCH) {
      this.#failures.push(...(await this.connection.stopSeveral([], subagents.slice(start, start + STOP_BATCH))));
    }
    for (let start = 0; start < works.length; start += STOP_BATCH) {
      this.#failures.push(...(await this.connection.stopSeveral(works.slice(start, start + STOP_BATCH), [])));
    }
  }
}

/** Such as "2 pieces of work and 1 subagent". @param {StopPlan["targets"]} targets */
function countTargets(targets) {
  const subagents = targets.filter(({ isSubagent }) => isSubagent).length;
  const works = targets.length - subagents;
  const counts = [
    works && pluralize(works, "piece of work", "pieces of work"),
    subagents && pluralize(subagents, "subagent"),
  ];
  return counts.filter(Boolean).join(" and ");
}
