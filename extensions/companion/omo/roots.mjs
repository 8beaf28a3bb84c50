// Finds a terminal session's process, for versions of senpi that do not give its pid.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";

const PS_TIMEOUT_MS = 2000;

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
  const leaders = process.platform === "linux" ? leadersInProc(process.pid) : leadersByPs(process.pid);
  return leaders.sort((a, b) => a.start - b.start || a.pid - b.pid).map(({ pid }) => pid);
}

/**
 * For macOS, which has no /proc. A state that has an "s" is that of a session's leader.
 * @param {number} parentPid
 */
export function leadersByPs(parentPid) {
  const columns = ["pid=", "ppid=", "stat=", "tty=", "lstart="].flatMap((column) => ["-o", column]);
  const options = /** @type {const} */ ({ encoding: "utf8", env: { LC_ALL: "C" }, timeout: PS_TIMEOUT_MS });
  const lines = attempt(() => execFileSync("/bin/ps", ["-A", ...columns], options))?.split("\n") ?? [];
  return lines.flatMap((line) => {
    const [pid, parent, state, terminal, ...started] = line.trim().split(/ +/);
    const leads = Number(parent) === parentPid && /^[^Z].*s/.test(state) && !terminal.startsWith("?");
    return leads ? [{ pid: Number(pid), start: Date.parse(started.join(" ")) }] : [];
  });
}

/** @param {number} parentPid */
export function leadersInProc(parentPid) {
  const pids = attempt(() => readdirSync("/proc"))?.map(Number) ?? [];
  return pids.filter(Boolean).flatMap((pid) => {
    const stat = attempt(() => readFileSync(`/proc/${pid}/stat`, "latin1")) ?? "";
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    const [state, parent, , session, terminal] = fields;
    const leads = state !== "Z" && Number(parent) === parentPid && Number(session) === pid && terminal !== "0";
    return leads ? [{ pid, start: Number(fields[19]) }] : [];
  });
}

/** @template T @param {() => T} read */
function attempt(read) {
  try {
    return read();
  } catch {
    return undefined;
  }
}
