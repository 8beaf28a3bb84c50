// The row of one piece of work.

/** Further ports are in the details. */
const MAX_ROW_PORTS = 2;
/** A row mentions the last output only once it is this old. */
const QUIET_AFTER = 60_000;

/** What to call a piece of work where there is room for one name. @param {Work} work */
const titleOf = (work) => work.name ?? work.command;

/** @param {Work} work @param {number} now */
function describeTimes(work, now) {
  const { startedAt, endedAt, lastOutputAt, restartAt } = work;
  if (restartAt !== undefined) return `starts again in ${formatDuration(restartAt - now)}`;
  if (endedAt !== undefined) return `${formatDuration(now - endedAt)} ago · ran ${formatDuration(endedAt - startedAt)}`;
  const quietFor = now - (lastOutputAt ?? now);
  return joinKnown([
    formatDuration(now - startedAt),
    quietFor > QUIET_AFTER && `quiet for ${formatDuration(quietFor)}`,
  ]);
}

/** @param {Work} work */
const describeRestarts = ({ restarts = 0 }) => restarts > 0 && pluralize(restarts, "restart");

/** @param {Work} work */
function describeUsage({ cpuPercent, memoryBytes }) {
  return joinKnown([
    cpuPercent !== undefined && `${Math.round(cpuPercent)}% CPU`,
    memoryBytes !== undefined && formatBytes(memoryBytes),
  ]);
}

/**
 * Links to a port on the machine that the view came from, which is the machine that runs the work.
 * @param {number} port
 */
function renderPort(port) {
  // A server that listens on `localhost` may have either loopback address, and only the name reaches both.
  const isRemote = location.protocol.startsWith("http") && !["127.0.0.1", "[::1]"].includes(location.hostname);
  const href = `http://${isRemote ? location.hostname : "localhost"}:${Number(port)}/`;
  const attributes = { key: port, href, target: "_blank", rel: "noreferrer", "aria-label": `Open port ${port}` };
  return h("a.port", attributes, h("span", {}, `:${port}`));
}

/**
 * A row is a button, with links beside it.
 * @param {Work} work
 * @param {number} now
 * @param {VNode["attributes"]} attributes Those of the button.
 */
function renderRow(work, now, attributes) {
  const facts =
    !work.serverSilent &&
    joinKnown([describeTimes(work, now), describeRestarts(work), !work.waitingForInput && describeUsage(work)]);
  return h(
    "div.row",
    { key: work.id, "data-state": colourOf(work) },
    h(
      "button.row-main",
      { title: work.command, ...attributes },
      h("span.dot", {}),
      h(
        "span.row-title",
        {},
        work.name && h("span.name", {}, work.name),
        h("span.command", {}, work.command),
        work.kind !== "command" && h("span.tag", {}, work.kind),
        work.agent && h("span.tag", {}, describeAgent(work)),
      ),
      h("span.row-facts", {}, h("span.state", {}, describeState(work)), facts && ` · ${facts}`),
    ),
    work.ports?.slice(0, MAX_ROW_PORTS).map(renderPort),
  );
}
