// Assembles a release around the binary under test, as `scripts/release` does around the ones that it builds.
import { execFile, execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after } from "node:test";
import { BINARY } from "./harness.mjs";

export const ROOT = path.resolve(import.meta.dirname, "../../..");
export const VERSION = JSON.parse(fs.readFileSync(`${ROOT}/package.json`, "utf8")).version;
export const TARGET = `${os.machine()}-unknown-linux-musl`;
export const ARCHIVE = `backroom-${TARGET}.tar.gz`;

const folders = [];
after(() => {
  for (const folder of folders) fs.rmSync(folder, { recursive: true, force: true });
});

/** A new folder, with a space in its name. It is deleted when the file's tests are over. */
export function scratch() {
  folders.push(fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "scratch "))));
  return folders.at(-1);
}

/** `programs` maps each target to its program. Gives the release's folder. */
export function assemble(programs, env = {}) {
  const out = scratch();
  const pairs = Object.entries(programs).map(([target, program]) => `${target}=${program}`);
  execFileSync(`${ROOT}/packaging/assemble`, [out, BINARY, ...pairs], { env: { PATH: "/usr/bin:/bin", ...env } });
  return out;
}

/** Without its debugging information, the binary is quick to pack. */
export function assembleReal(env) {
  const program = `${scratch()}/backroom`;
  execFileSync("strip", ["-o", program, BINARY]);
  return assemble({ [TARGET]: program }, env);
}

/** Writes a shell script, and gives its path. */
export function script(file, body) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  return file;
}

/** Runs a program without blocking, so that a server in this process can answer it. */
export const execute = ([program, ...words], env, input = "") =>
  new Promise((resolve) => {
    const done = (error, stdout, stderr) => resolve({ code: error ? error.code : 0, stdout, stderr });
    execFile(program, words, { env, cwd: env.HOME }, done)
      .stdin.on("error", () => {})
      .end(input);
  });
