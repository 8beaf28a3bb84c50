// The other runs of the open work's service, and the way from an old run to the newest.

const MAX_LISTED_RUNS = 50;

class RunList {
  /** Newest first. @type {Work[]} */
  #runs = [];
  /** The successor that the work had when the runs were asked for. @type {string | undefined} */
  #replacedBy;

  /** @param {Connection} connection @param {Work} work @param {() => void} onChange */
  constructor(connection, work, onChange) {
    this.#replacedBy = work.replacedBy;
    this.poller = new Poller(async () => {
      if (work.name) this.#runs = (await connection.runs(work)).toReversed();
      // A newer run may come at any time, and only the newest is told of that.
      return work.name && this.#replacedBy ? IDLE_PAUSE : Infinity;
    }, onChange);
  }

  /** The run that has the row in the list. @param {Work} work */
  newestId({ id, replacedBy }) {
    return replacedBy ? (this.#runs.findLast((run) => !run.replacedBy && run.id !== id)?.id ?? replacedBy) : id;
  }

  /** @param {Work} work @param {number} now */
  render(work, now) {
    if (work.replacedBy !== this.#replacedBy) {
      this.#replacedBy = work.replacedBy;
      this.poller.wake();
    }
    const earlier = this.#runs.filter(({ startedAt, replacedBy }) => replacedBy && startedAt < work.startedAt);
    const rows = earlier.slice(0, MAX_LISTED_RUNS).map((run) => renderLinkedRow(run, now));
    const newest = h("a.button", { href: `#/${this.newestId(work)}` }, "Go to the newest");
    return [
      work.replacedBy && h("p.notice.successor", { key: "successor" }, "It has been started again since.", newest),
      earlier.length > 0 &&
        h(
          "details.details",
          { key: "runs" },
          h("summary.disclosure", {}, pluralize(earlier.length, "earlier run")),
          h("div.runs", {}, rows),
        ),
    ];
  }
}
