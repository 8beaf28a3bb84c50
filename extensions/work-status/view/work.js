// One piece of work: its row, and what the row opens to.

/** @param {Work} work */
const isRunning = (work) => work.status === "running";

/**
 * Its state in words, and the tone in which to show it.
 * @param {Work} work
 * @returns {[words: string, tone: string]}
 */
function stateOf(work) {
  if (isRunning(work)) {
    if (work.waitingForInput) return ["Waiting for input", "waiting"];
    return work.queued ? ["Queued", "queued"] : ["Running", "running"];
  }
  if (work.status === "killed") return [describeEnding(work), "stopped"];
  return [describeEnding(work), work.exit === 0 ? "finished" : "failed"];
}

/**
 * Its times, and what it uses. Each of the two stays on one line where it can.
 * @param {Work} work @param {number} now
 */
function describeActivity(work, now) {
  const { startedAt, endedAt, lastOutputAt, cpuPercent, memoryBytes, ports = [] } = work;
  if (!isRunning(work)) {
    return endedAt === undefined
      ? []
      : [`ran ${formatDuration(endedAt - startedAt)} · ${formatDuration(now - endedAt)} ago`];
  }
  const times = [
    formatDuration(now - startedAt),
    lastOutputAt !== undefined && `output ${formatDuration(now - lastOutputAt)} ago`,
  ];
  const usage = [
    cpuPercent !== undefined && `${Math.round(cpuPercent)}% CPU`,
    memoryBytes !== undefined && formatBytes(memoryBytes),
    ...ports.map((port) => `port ${port}`),
  ];
  return [times, usage].map((signs) => signs.filter(Boolean).join(" · "));
}

/** @param {Work} work @param {number} now */
function renderState(work, now) {
  const [words, tone] = stateOf(work);
  const signs = describeActivity(work, now).map((sign) => sign && [" ", h("span", {}, sign)]);
  return h("span.signs", { "data-tone": tone }, h("span.state", {}, words), signs);
}

/** @param {Work} work @param {number} now @param {VNode["attributes"]} attributes */
function renderRow(work, now, attributes) {
  return h(
    "button.row",
    { key: work.id, id: work.id, "data-tone": stateOf(work)[1], ...attributes },
    h("span.dot", {}),
    h("span.command", {}, work.command),
    h("span.kind", {}, work.kind),
    renderState(work, now),
  );
}

/** @param {Artifact} artifact */
function describeArtifact({ path, mimeType, sizeBytes }) {
  const known = [mimeType, sizeBytes !== undefined && formatBytes(sizeBytes)].filter(Boolean);
  return known.length > 0 ? `${path} (${known.join(", ")})` : path;
}

/** @param {Work} work @param {number} now */
function renderFacts(work, now) {
  const deadline = isRunning(work) ? work.deadlineAt : undefined;
  const facts = {
    Command: work.command,
    Kind: describeKind(work.kind),
    Description: work.description !== work.command && work.description,
    Language: work.language,
    Filter: work.filter,
    Matches: work.matchCount?.toString(),
    Deadline: deadline !== undefined && (deadline > now ? `in ${formatDuration(deadline - now)}` : "passed"),
    Packages: work.packages?.join(", "),
    Artifacts: work.artifacts?.map(describeArtifact).join("\n"),
    Directory: work.directory,
    Process: isRunning(work) && work.pid?.toString(),
    Id: work.id,
  };
  const pairs = Object.entries(facts).map(
    ([name, value]) => value && h("div", { key: name }, h("dt", {}, name), h("dd", {}, value)),
  );
  return h("dl.facts", { key: "facts" }, pairs);
}

/** @param {Work} work */
function stopWarning({ kind, language, queued }) {
  if (kind !== "eval" || queued) return "The log is kept.";
  return `The cell's variables ${language === "js" ? "will" : "may"} be lost. The log is kept.`;
}

/** @param {Context} context @param {Work} work */
function renderStop({ backend, actions }, work) {
  if (!isRunning(work)) return undefined;
  const name = `stop ${work.id}`;
  return h(
    "div.stop",
    { key: "stop" },
    work.stoppable && actions.button(name, ["Stop", "Stopping…"], () => backend.stop(work), "button.button.danger"),
    h("p.muted", {}, work.stoppable ? stopWarning(work) : "This cannot be stopped from here."),
    actions.failure(name),
  );
}

/** The log and the journal of the one piece of work that is open. */
class OpenWork {
  /** @param {Backend} backend @param {Work} work @param {number} logBytes @param {() => void} onChange */
  constructor(backend, work, logBytes, onChange) {
    this.work = work;
    this.log = new LogView(backend, work, logBytes, onChange);
    this.journal = new JournalView(backend, work, onChange);
  }

  /** @param {Work} work */
  update(work) {
    const changed = work.status !== this.work.status;
    this.work = work;
    for (const view of [this.log, this.journal]) {
      view.work = work;
      if (changed) view.poller.wake();
    }
  }

  close() {
    this.log.poller.stop();
    this.journal.poller.stop();
  }

  /**
   * What should be open now that `work` is wanted: `opened` itself, another, or nothing.
   * @param {OpenWork | undefined} opened
   * @param {Work | undefined} work
   * @param {(work: Work) => OpenWork} open
   */
  static showing(opened, work, open) {
    if (work && opened?.work.id === work.id) {
      opened.update(work);
      return opened;
    }
    opened?.close();
    return work && open(work);
  }
}
