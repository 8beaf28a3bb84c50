// The open piece of work on the page: its heading, controls, chart, output and input.

/** How long a browser is given to save a download. */
const DOWNLOAD_TIMEOUT = 60_000;
const MAX_FILE_NAME_CHARS = 60;

/** A file name made of the work's name or command, such as `npm-run-build.log`. @param {Work} work */
function downloadName(work) {
  const words = titleOf(work).match(/[\p{L}\p{N}_]+/gu) ?? [work.id];
  return `${[...words.join("-")].slice(0, MAX_FILE_NAME_CHARS).join("")}.log`;
}

const renderBackLink = () => h("a.button.quiet.back", { href: "#", "aria-label": "All work" }, icon("back"), "All");

class WorkPane {
  #chart = new UsageChart();

  /** @param {Connection} connection @param {Work} work @param {LineInput} lineInput @param {() => void} onChange */
  constructor(connection, work, lineInput, onChange) {
    this.connection = connection;
    this.lineInput = lineInput;
    this.opened = new OpenWork(connection, work, onChange);
    this.runs = new RunList(connection, work, onChange);
    const { screen } = this.opened;
    this.terminal = screen && new TerminalInput(connection, this.opened, screen, onChange);
  }

  close() {
    this.opened.close();
    this.runs.poller.stop();
  }

  focusInput() {
    (this.terminal ?? this.lineInput).focus();
  }

  /** Call it when the servers answer again. */
  recover() {
    this.opened.refresh();
    this.terminal?.forgetOutage();
  }

  /** @param {Context} context @param {Overview} overview */
  render(context, overview) {
    const { opened } = this;
    opened.update(overview.work);
    const { work } = opened;
    const { actions, now } = context;
    this.#chart.record(work, overview.generatedAt);
    const isMeasured = isRunning(work) && !work.serverSilent;
    const facts = joinKnown([
      !work.serverSilent && describeTimes(work, now),
      projectNamer(overview)(projectOf(overview, work)),
      describeAgent(work),
      overview.sessions[work.sessionID ?? ""]?.title,
    ]);
    return h(
      "article.work",
      { key: work.id, "data-state": colourOf(work), "data-focus-fallback": "heading" },
      h(
        "div.heading",
        {},
        renderBackLink(),
        h(
          "h2",
          { id: "heading", tabindex: -1 },
          work.name && h("span.name", {}, work.name),
          h("code", { title: work.command }, work.command),
        ),
        this.#renderButtons(context, work),
      ),
      h(
        "div.summary",
        {},
        h(
          "p.status",
          {},
          h("span.badge", {}, h("span.dot", {}), describeState(work)),
          work.ports?.slice(0, MAX_ROW_PORTS).map(renderPort),
          h("span.muted", { key: "facts" }, facts),
        ),
        isMeasured && this.#chart.render(),
      ),
      renderStopNotes(context, work),
      !work.replacedBy && actions.failure(`restart ${work.id}`),
      work.restartError && h("p.failure", { key: "restart" }, `It could not be started again. ${work.restartError}`),
      actions.failure(`download ${work.id}`),
      this.runs.render(work, now),
      opened.renderDetails(now),
      opened.renderOutput(),
      this.terminal ? this.terminal.render() : this.lineInput.render(opened),
    );
  }

  /**
   * They are aligned at their end, and Stop is the first. So when Stop goes, no other takes its place.
   * @param {Context} context @param {Work} work
   */
  #renderButtons(context, work) {
    const { actions } = context;
    const download = {
      key: "download",
      title: "Download log",
      "aria-label": "Download log",
      "aria-disabled": actions.isPending(`download ${work.id}`) && "true",
      onclick: () => actions.perform(`download ${work.id}`, () => this.#download(work)),
    };
    const restart = { label: "Restart", pending: "Restarting…" };
    return h(
      "div.buttons",
      {},
      renderStopButton(context, work),
      work.restartable && !work.replacedBy && actions.button(`restart ${work.id}`, restart, () => this.#restart(work)),
      h("button.button.square", download, icon("download")),
    );
  }

  /** @param {Work} work */
  async #restart(work) {
    const { id } = await this.connection.restart(work);
    // The person may have gone on to other work meanwhile.
    if (readAddress().id === work.id) location.assign(`#/${id}`);
  }

  /** @param {Work} work */
  async #download(work) {
    const href = URL.createObjectURL(await this.connection.wholeLog(work));
    createElement("a", { href, download: downloadName(work) }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_TIMEOUT);
  }
}
