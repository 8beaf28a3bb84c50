// Runs other programs for the service, and finds the backroom that is installed.
const { execFile } = require("node:child_process");
const os = require("node:os");
const path = require("node:path");
const readline = require("node:readline");

const QUICK_TIMEOUT = 3000;
const MAX_OUTPUT_BYTES = 1 << 20;
/** Where `install.sh` puts the program. */
const OWN_PLACE = path.join(os.homedir(), ".local/bin/backroom");

/**
 * Gives a program's output, or fails with what it said.
 * @param {string[]} command
 * @param {{env?: Record<string, string>, timeout?: number, onLine?: (line: string) => void}} [options]
 * @returns {Promise<string>}
 */
function run([program, ...words], { env, timeout = QUICK_TIMEOUT, onLine } = {}) {
  const inherited = Object.entries(process.env).filter(([name]) => !/^(OPENCHAMBER_SERVICE|ELECTRON)_/.test(name));
  const options = { env: { ...Object.fromEntries(inherited), ...env }, timeout, maxBuffer: MAX_OUTPUT_BYTES };
  return new Promise((resolve, reject) => {
    const child = execFile(program, words, options, (error, stdout, stderr) => {
      if (!error) resolve(stdout.trim());
      else if (error.killed) reject(new Error(`${program} did not finish within ${timeout / 1000} s. Try again.`));
      else reject(new Error(stderr.trim() || error.message));
    });
    child.stdin?.end();
    if (onLine && child.stdout) readline.createInterface(child.stdout).on("line", onLine);
  });
}

/**
 * The backroom programs that run, in the order of preference.
 * @param {string | undefined} selected The one that OpenChamber starts.
 * @returns {Promise<{path: string, version: string}[]>}
 */
async function findPrograms(selected) {
  const folders = [...(process.env.PATH ?? "").split(":"), path.join(os.homedir(), ".cargo/bin")];
  const others = folders.filter(path.isAbsolute).map((folder) => path.join(folder, "backroom"));
  const places = new Set([selected ?? OWN_PLACE, OWN_PLACE, ...others]);
  const found = [...places].map(async (place) => {
    const [, version] = /^backroom (\S+)$/.exec(await run([place, "version"]).catch(() => "")) ?? [];
    return version ? [{ path: place, version }] : [];
  });
  return (await Promise.all(found)).flat();
}

module.exports = { OWN_PLACE, findPrograms, run };
