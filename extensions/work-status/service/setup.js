// Installs backroom and makes OpenChamber start it. Nothing is put inside the extension, so removing that breaks nothing.
const { existsSync } = require("node:fs");
const fs = require("node:fs/promises");
const os = require("node:os");
const path = require("node:path");
const { OWN_PLACE, findPrograms, run } = require("./programs.js");
const { ROOT, VERSION, findRelease, installRelease } = require("./release.js");
const { HttpError, findServers } = require("./servers.js");

const SETUP_TIMEOUT = 10_000;
/** A copy that OpenChamber has installed is `extensions/backroom` in its data folder. One used in place can be anywhere. */
const IS_INSTALLED = ROOT.endsWith("/extensions/backroom") && existsSync(path.join(ROOT, "../../settings.json"));
const DATA_FOLDER = IS_INSTALLED ? path.resolve(ROOT, "../..") : path.join(os.homedir(), ".config/openchamber");

/** @param {string} version */
const isOlder = (version) => version.localeCompare(VERSION, "en", { numeric: true }) < 0;

/** @param {string} program @param {string} flag */
const runSetup = (program, flag) =>
  run([program, "setup", flag], { env: { OPENCHAMBER_DATA_DIR: DATA_FOLDER }, timeout: SETUP_TIMEOUT });

/** What OpenChamber is set to start: a backroom, another program, or neither. `setup` names a file that is damaged. */
async function readChoice() {
  const settings = await fs
    .readFile(path.join(DATA_FOLDER, "settings.json"))
    .then((bytes) => JSON.parse(new TextDecoder().decode(bytes)))
    .catch(() => undefined);
  const binary = String(settings?.opencodeBinary ?? "");
  return /^\/(.*\/)?(opencode-)?backroom$/.test(binary) ? { selected: binary } : { other: binary || undefined };
}

/** The one owner of an installation that is under way, and of how the last one ended. */
class Setup {
  /** @type {Pick<SetupState, "progress" | "failure" | "outlook" | "wentBack">} */
  #attempt = {};

  /** @param {string} state The state directory. @returns {Promise<SetupState>} */
  async describe(state) {
    // This is read first, so that an attempt never counts as over beside facts from before its end.
    const attempt = { ...this.#attempt };
    const { selected, other } = await readChoice();
    const [programs, servers, release] = await Promise.all([findPrograms(selected), findServers(state), findRelease()]);
    const inUse = programs.find((program) => program.path === selected);
    const serving = servers.filter((server) => !server.background);
    const suitable = programs.find(({ version }) => !isOlder(version));
    const isOurs = inUse && (await fs.realpath(inUse.path)) === (await fs.realpath(OWN_PLACE).catch(() => ""));
    const isWanted = inUse ? isOurs && isOlder(inUse.version) : serving.length === 0;
    return {
      ...attempt,
      offer: isWanted
        ? { version: VERSION, place: suitable?.path ?? OWN_PLACE, isInstalled: Boolean(suitable), release, other }
        : undefined,
      isSelected: Boolean(inUse),
      needsRestart: Boolean(inUse) && serving.every(({ version }) => version !== inUse?.version),
    };
  }

  /** Returns at once. @param {string} agreed The other program that the person has agreed to replace, if any. */
  begin(agreed) {
    if (this.#attempt.progress) return;
    this.#attempt = { progress: "Starting" };
    this.#install(agreed).then(
      (outlook) => (this.#attempt = { outlook }),
      (error) => (this.#attempt = { failure: error.message }),
    );
  }

  async goBack() {
    if (this.#attempt.progress) throw new HttpError(409, "An installation is under way");
    const { selected } = await readChoice();
    const [program] = await findPrograms(selected);
    if (!selected || !program) throw new HttpError(409, "OpenChamber does not start backroom");
    await runSetup(program.path, "--undo");
    if ((await readChoice()).selected === selected) {
      throw new HttpError(409, "`backroom setup` did not make this setting. Change the OpenCode binary in Settings");
    }
    this.#attempt = { wentBack: true };
  }

  /** @param {string} agreed @returns {Promise<SetupOutlook>} */
  async #install(agreed) {
    const ensureAgreed = async () => {
      const { selected, other } = await readChoice();
      if (other && other !== agreed) throw new Error(`OpenChamber now starts ${other}. That was left alone.`);
      return selected;
    };
    let program = (await findPrograms(await ensureAgreed())).find(({ version }) => !isOlder(version))?.path;
    if (!program) {
      const release = await findRelease();
      if (!release) throw new Error("This extension is no git clone, so it knows of no release.");
      await installRelease(release, (step) => (this.#attempt.progress = step));
      program = OWN_PLACE;
    }
    this.#attempt.progress = "Setting OpenChamber to start backroom";
    await ensureAgreed();
    return JSON.parse(await runSetup(program, "--json"));
  }
}

module.exports = { Setup };
