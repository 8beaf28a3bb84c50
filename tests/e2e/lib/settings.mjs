// Writes the agents' own files in a `Server`'s home.
import { spawn } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { createInterface } from "node:readline";

/** `content` is a text, or a value to write as JSON. */
export function put(s, file, content) {
  fs.mkdirSync(path.dirname(`${s.home}/${file}`), { recursive: true });
  fs.writeFileSync(`${s.home}/${file}`, typeof content === "string" ? content : JSON.stringify(content));
}

export const changeSettings = (s, file, changes) =>
  put(s, file, { ...JSON.parse(fs.readFileSync(`${s.home}/${file}`, "utf8")), ...changes });

/** Replaces text in Codex's settings. */
export const configureCodex = (s, from, to) =>
  put(s, ".codex/config.toml", fs.readFileSync(`${s.home}/.codex/config.toml`, "utf8").replace(from, to));

/** Gives Codex hooks. It runs only those whose hash, which it computes itself, is in its settings. */
export async function trustCodexHooks(s, hooks) {
  put(s, ".codex/hooks.json", { hooks });
  const codex = spawn(`${s.home}/bin/codex`, ["app-server"], { env: s.env, stdio: ["pipe", "pipe", "ignore"] });
  const send = (id, method, params) => codex.stdin.write(`${JSON.stringify({ id, method, params })}\n`);
  send(1, "initialize", { clientInfo: { name: "test", version: "1" } });
  for await (const line of createInterface({ input: codex.stdout })) {
    const { id, result } = JSON.parse(line);
    if (id === 1) send(2, "hooks/list", { cwds: [s.directory] });
    if (id !== 2) continue;
    for (const { key, currentHash } of result.data[0].hooks)
      configureCodex(s, /$/, `[hooks.state."${key}"]\ntrusted_hash = "${currentHash}"\n`);
    codex.stdin.end();
  }
}
