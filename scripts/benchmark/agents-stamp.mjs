// Runs an agent, and replaces each word of a scripted model's `SLOW` with the monotonic time at which it is passed on.
// Usage: node agents-stamp.mjs PROGRAM [ARGUMENT...]
import { spawn } from "node:child_process";
import fs from "node:fs";
import { createInterface } from "node:readline";

const [program, ...args] = process.argv.slice(2);
const agent = spawn(program, args, { stdio: ["inherit", "pipe", "inherit"] });
for await (const line of createInterface({ input: agent.stdout })) {
  fs.writeFileSync(1, `${line.replace('"more "', () => `"${process.hrtime.bigint()}"`)}\n`);
}
