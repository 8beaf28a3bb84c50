// Lets a person answer what an extension asks while pi starts.
//
// pi reads its input only once every `session_start` handler has returned, so a handler that waits for a dialog would
// wait for ever. At the first dialog, pi is therefore told that the handlers are done, and prompts wait for them.

/** @param {import("../hosts.js").Pi} pi @param {import("../hosts.js").PiPackage} library */
export function allowQuestionsAtStart(pi, { ExtensionRunner }) {
  const runner = ExtensionRunner?.prototype;
  if (!runner) return;
  const { emit } = runner;
  const asked = new Promise((resolve) => pi.on("ui_prompt_start", () => resolve(undefined)));
  /** @type {Promise<unknown> | undefined} */
  let started;

  runner.emit = function (event) {
    const handled = emit.call(this, event);
    if (event.type !== "session_start") return handled;
    runner.emit = emit;
    started = handled;
    return Promise.race([handled, asked]);
  };
  pi.on("input", async () => void (await started));
}
