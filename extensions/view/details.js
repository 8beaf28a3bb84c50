// The facts of one piece of work, and its Stop button.

/** @param {Artifact} artifact */
function describeArtifact({ path, mimeType, sizeBytes }) {
  const known = [mimeType, sizeBytes !== undefined && formatBytes(sizeBytes)].filter(Boolean);
  return known.length > 0 ? `${path} (${known.join(", ")})` : path;
}

/** @param {Work} work @param {number} now */
function renderFacts(work, now) {
  const deadline = isRunning(work) ? work.deadlineAt : undefined;
  /** @type {Record<string, Part>} */
  const facts = {
    Command: h("code", {}, work.command),
    Kind: joinKnown([describeKind(work.kind), work.tty && "on a terminal", work.keep && "outlives the server"]),
    Agent: describeAgent(work),
    Description: work.description !== work.command && work.description,
    Language: work.language,
    Filter: work.filter,
    Matches: work.matchCount?.toString(),
    Deadline: deadline !== undefined && (deadline > now ? `in ${formatDuration(deadline - now)}` : "passed"),
    Packages: work.packages?.join(", "),
    Artifacts: work.artifacts?.map(describeArtifact).join("\n"),
    Ports: Boolean(work.ports?.length) && work.ports?.map(renderPort),
    Directory: work.directory,
    Started: new Date(work.startedAt).toLocaleString(),
    "Last output": work.lastOutputAt !== undefined && `${formatDuration(now - work.lastOutputAt)} ago`,
    Process: isRunning(work) && work.pid?.toString(),
    Server: work.server,
    Id: work.id,
  };
  const pairs = Object.entries(facts).map(
    ([name, value]) => value && h("div", { key: name }, h("dt", {}, name), h("dd", {}, value)),
  );
  return h("dl.facts", { key: "facts" }, pairs);
}

/** @param {Context} context @param {Work} work */
function renderStopButton({ backend, actions }, work) {
  if (!canStop(work)) return undefined;
  const options = {
    label: "Stop",
    pending: "Stopping…",
    danger: true,
    title: "Ends it. The log is kept.",
    underWay: work.stopping,
  };
  return actions.button(`stop ${work.id}`, options, () => backend.stop(work));
}

/**
 * What a person should know before a stop, and why one failed.
 * @param {Context} context @param {Work} work
 */
function renderStopNotes({ actions }, work) {
  if (!isRunning(work) && !canStop(work)) return undefined;
  let warning = "";
  if (!canStop(work)) {
    warning = "This cannot be stopped from here.";
  } else if (work.kind === "eval" && !work.queued) {
    warning = `If you stop it, the cell's variables ${work.language === "js" ? "will" : "may"} be lost.`;
  }
  return [warning && h("p.muted", { key: "stop warning" }, warning), actions.failure(`stop ${work.id}`)];
}
