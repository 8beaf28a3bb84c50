// Finds a terminal session's process on Linux, for versions of senpi that do not give its pid.
import { readdirSync, readFileSync } from "node:fs";

/**
 * Each running session is one child of ours that leads a session on a terminal of its own, and they start in order.
 * If the counts differ, one is starting or ending, and it is better not to know than to guess.
 * @param {string} id
 * @param {string[]} runningIds In the order in which they started.
 * @returns {number | undefined}
 */
export function findRoot(id, runningIds) {
  const leaders = terminalLeaders();
  return leaders.length === runningIds.length ? leaders[runningIds.indexOf(id)] : undefined;
}

function terminalLeaders() {
  const pids = attempt(() => readdirSync("/proc"))?.map(Number) ?? [];
  const leaders = pids.filter(Boolean).flatMap((pid) => {
    const stat = attempt(() => readFileSync(`/proc/${pid}/stat`, "latin1")) ?? "";
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    const [state, parent, , session, terminal] = fields;
    const leads = state !== "Z" && Number(parent) === process.pid && Number(session) === pid && terminal !== "0";
    return leads ? [{ pid, start: Number(fields[19]) }] : [];
  });
  return leaders.sort((a, b) => a.start - b.start || a.pid - b.pid).map(({ pid }) => pid);
}

/** @template T @param {() => T} read */
function attempt(read) {
  try {
    return read();
  } catch {
    return undefined;
  }
}
