// The whole benchmark. It prints Markdown tables.
// Linux only, and it needs tmux, script, rg, pueue, honcho and Chromium on PATH.
// Usage: BACKROOM_BIN=PROGRAM node scripts/benchmark/index.mjs [PATTERN]
// The pattern picks the rows whose name, or whose table's name, matches it.
import * as agents from "./agents.mjs";
import * as commandLine from "./command-line.mjs";
import * as connect from "./connect.mjs";
import * as growth from "./growth.mjs";
import * as logs from "./logs.mjs";
import * as opencode from "./opencode.mjs";
import * as proxy from "./proxy.mjs";
import { printTable } from "./report.mjs";
import * as services from "./services.mjs";
import * as stalls from "./stalls.mjs";
import * as terminal from "./terminal.mjs";
import * as watching from "./watching.mjs";

const wanted = new RegExp(process.argv[2] ?? "", "i");
for (const { tables } of [
  opencode,
  stalls,
  commandLine,
  services,
  terminal,
  logs,
  watching,
  connect,
  agents,
  proxy,
  growth,
]) {
  for (const table of tables) await printTable(table, wanted);
}
process.exit();
