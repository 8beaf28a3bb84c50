// Stops several pieces of work, after asking. Only those that the question named are stopped.

/** The most that the server stops in one request. */
const STOP_BATCH = 100;
const MAX_NAMED_STOPS = 6;

class StopAll {
  dialog = createElement("dialog", { "aria-labelledby": "stop-all-title" });

  /** @param {Connection} connection @param {Actions} actions */
  constructor(connection, actions) {
    this.connection = connection;
    this.actions = actions;
  }

  /** @param {Work[]} works What the filters let through. @param {boolean} isFiltered */
  renderButton(works, isFiltered) {
    const stoppable = works.filter((work) => work.stoppable);
    if (this.actions.isPending("stop all")) return h("button.button.danger", { "aria-disabled": "true" }, "Stopping…");
    if (stoppable.length === 0) return undefined;
    const label = isFiltered ? `Stop these ${formatCount(stoppable.length)}` : "Stop all";
    return h("button.button.danger", { onclick: () => this.#ask(stoppable) }, label);
  }

  /** @param {Work[]} works */
  #ask(works) {
    const confirm = () => {
      this.dialog.close();
      this.actions.perform("stop all", () => this.#stop(works));
    };
    const unnamed = works.length - MAX_NAMED_STOPS;
    draw(
      this.dialog,
      h("h2", { id: "stop-all-title" }, `Stop ${pluralize(works.length, "piece of work", "pieces of work")}?`),
      h(
        "ul",
        {},
        works.slice(0, MAX_NAMED_STOPS).map((work) => h("li.command", {}, titleOf(work))),
        unnamed > 0 && h("li.muted", {}, `and ${formatCount(unnamed)} more`),
      ),
      h("p.muted", {}, "Their logs are kept."),
      h(
        "div.buttons",
        {},
        h("button.button", { onclick: () => this.dialog.close() }, "Cancel"),
        h("button.button.danger", { onclick: confirm }, `Stop ${formatCount(works.length)}`),
      ),
    );
    this.dialog.showModal();
  }

  /** @param {Work[]} works */
  async #stop(works) {
    const failures = [];
    for (let start = 0; start < works.length; start += STOP_BATCH) {
      failures.push(...(await this.connection.stopSeveral(works.slice(start, start + STOP_BATCH))));
    }
    if (failures.length === 0) return;
    throw new Error(`${failures.length} of ${works.length} did not stop. ${failures[0].message}`);
  }
}
