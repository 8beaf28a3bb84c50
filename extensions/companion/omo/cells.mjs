// JavaScript cells run in a worker thread, so what they start is a child of the agent, just as an MCP server is.
// A variable in that thread's environment lets the server tell the two apart.
import { syncBuiltinESMExports } from "node:module";
import threads from "node:worker_threads";

const MARKED = Symbol.for("backroom.marksCells");

export function markCellWorkers() {
  if (MARKED in threads.Worker) return;
  threads.Worker = class extends threads.Worker {
    static [MARKED] = true;

    /** @param {string | URL} file @param {import("node:worker_threads").WorkerOptions} [options] */
    constructor(file, options) {
      const runsCells = options?.workerData?.parallelPoolWidth !== undefined && !options.env;
      super(file, runsCells ? { ...options, env: { ...process.env, BACKROOM_CELL: "1" } } : options);
    }
  };
  syncBuiltinESMExports();
}
