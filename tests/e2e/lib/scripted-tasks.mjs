// The scripted OmO's subagents: their store, their processes, and its snapshots of them.
// A task's fields are those of a record, and these:
//   run: a background command of its own | host: true for a task host | parent: the task that started it
//   said: messages for its transcript
import { spawn } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

const MAX_SNAPSHOT = 256;

function readJson(file) {
  try {
    return JSON.parse(fs.readFileSync(file, "utf8"));
  } catch {
    return undefined;
  }
}

function findStore() {
  const user = path.join(process.env.XDG_CONFIG_HOME ?? path.join(os.homedir(), ".config"), "omo/omo.json");
  const settings = readJson(".omo/omo.json") ?? readJson(user);
  return path.resolve(settings?.task.state_dir ?? ".omo/senpi-task");
}

/** With `isOld` it is OmO 4.19, which sends no snapshots and kills the subagent processes that it finds at its start. */
export function scriptedTasks({ sessionId, event, companion, isOld }) {
  const store = findStore();
  const folder = path.join(store, "tasks");
  const stored = (fs.existsSync(folder) ? fs.readdirSync(folder) : []).flatMap(
    (name) => readJson(path.join(folder, name)) ?? [],
  );
  const tasks = stored.filter((task) => task.root_session_id === sessionId);
  const processes = new Map();
  const find = (id) => tasks.find((task) => task.task_id === id);
  const snapshot = () => ({ tasks: tasks.filter((task) => task.depth === 1).slice(0, MAX_SNAPSHOT) });
  const sessionFolder = (id) => path.join(store, "children", id, "sessions", id);

  if (isOld)
    for (const { pid, status } of stored) {
      const isSubagent = () => fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("scripted-subagent");
      if (status === "running" && fs.existsSync(`/proc/${pid}`) && isSubagent()) process.kill(pid);
    }

  function save(task) {
    fs.mkdirSync(folder, { recursive: true });
    fs.writeFileSync(path.join(folder, `${task.task_id}.json`), JSON.stringify(task));
  }

  function publish() {
    if (!isOld) event("omo.task.updated", snapshot());
  }

  function transcribe(file, id, messages) {
    fs.mkdirSync(path.dirname(file), { recursive: true });
    const header = fs.existsSync(file) ? [] : [{ type: "session", version: 3, id, cwd: process.cwd() }];
    const entries = [...header, ...messages.map((message) => ({ type: "message", message }))];
    fs.appendFileSync(file, entries.map((entry) => `${JSON.stringify(entry)}\n`).join(""));
  }

  function launch(task, directory, run, host) {
    const where = host
      ? ["--internal-rpc-host-supervisor", "--socket", `${os.homedir()}/.omo/agent/rpc/shards/p-0123456789abcdef.sock`]
      : companion
        ? ["--companion", companion]
        : [];
    const script = path.join(import.meta.dirname, "scripted-subagent.mjs");
    const child = spawn(process.execPath, [script, "--id", `child-${task.task_id}`, "--run", run ?? "", ...where], {
      env: { ...process.env, SENPI_CODING_AGENT_SESSION_DIR: `${directory}/` },
      detached: host,
      stdio: "ignore",
    });
    processes.set(task.task_id, child);
    task.pid = child.pid;
  }

  function add({ run, host, parent, said, ...fields }) {
    const id = `st_${tasks.length + 1}`;
    const task = {
      task_id: id,
      status: "running",
      residency_state: "resident",
      execution_mode: run || host ? "process" : "in-process",
      root_session_id: sessionId,
      parent_session_id: parent ? `child-${parent}` : sessionId,
      child_session_id: isOld ? undefined : `child-${id}`,
      depth: parent ? 2 : 1,
      host_pid: process.pid,
      ...fields,
    };
    const directory = host ? path.join(os.homedir(), "host-sessions") : sessionFolder(id);
    const file = path.join(directory, `now_child-${id}.jsonl`);
    if (host) task.host_session = { session_path: file };
    if (said || host) transcribe(file, `child-${id}`, said ?? []);
    if (run || host) launch(task, directory, run, host);
    tasks.push(task);
    save(task);
    return task;
  }

  function update({ task_id, said, ...fields }) {
    if (said) transcribe(path.join(sessionFolder(task_id), `now_child-${task_id}.jsonl`), `child-${task_id}`, said);
    save(Object.assign(find(task_id), fields));
    publish();
  }

  function cancel({ task_id }) {
    if (find(task_id)?.status !== "running") return { kind: "noop" };
    processes.get(task_id)?.kill();
    update({ task_id, status: "cancelled", residency_state: "disposed" });
    return { kind: "cancelled" };
  }

  const send = ({ to }) => ({ kind: find(to)?.status === "running" ? "steered" : "not_continuable" });

  return {
    add,
    update,
    publish,
    tools: { task_cancel: cancel, task_send: send },
    requests: isOld ? {} : { "omo.task.cancel": cancel, "omo.task.send": send, "omo.task.list": snapshot },
  };
}
