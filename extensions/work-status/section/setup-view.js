// The offer to install backroom, what became of it, and the way back.

const INSTALLING_PAUSE = 300;
const UNSETTLED_PAUSE = 2000;

// biome-ignore lint/correctness/noUnusedVariables: section.js shares this script's scope.
class SetupView {
  /** @type {SetupState | undefined} */
  #state;

  /** @param {Host} host @param {string} stateDir @param {{onChange: () => void, onReady: () => void}} listener */
  constructor(host, stateDir, { onChange, onReady }) {
    this.host = host;
    this.stateDir = stateDir;
    this.poller = new Poller(async () => {
      const wasShown = this.#isShown;
      this.#state = await host.service("GET", "/setup", { stateDir });
      if (wasShown && !this.#isShown) onReady();
      if (this.#state?.progress) return INSTALLING_PAUSE;
      return this.#isShown ? UNSETTLED_PAUSE : Infinity;
    }, onChange);
    this.actions = new Actions(onChange, this.poller.wake);
  }

  close() {
    this.poller.stop();
  }

  /** Whether it says what to do about there being no server. */
  get hasNextStep() {
    const { offer, progress, needsRestart } = this.#state ?? {};
    return Boolean(progress || needsRestart || offer?.isInstalled || offer?.release);
  }

  get #isShown() {
    return this.hasNextStep || Boolean(this.#state?.offer || this.#state?.wentBack);
  }

  /** @returns {Part} */
  render() {
    if (!this.#state || !this.#isShown) return undefined;
    const { offer, progress, failure, wentBack, needsRestart, outlook } = this.#state;
    const status = (/** @type {string} */ text) => h("p.name", { key: "status", role: "status" }, text);
    return h(
      "section.setup",
      { key: "setup", "aria-label": "Installation" },
      wentBack && status("OpenChamber's setting is as it was before. Restart OpenChamber."),
      offer && this.#renderOffer(offer, Boolean(progress)),
      progress && status(`${progress}…`),
      failure && h("p.failure", { key: "failure", role: "alert" }, failure),
      needsRestart && !progress && !offer && status("backroom is set up. Restart OpenChamber to use it."),
      outlook && renderOutlook(outlook),
      needsRestart && !progress && this.#renderWayBack(),
    );
  }

  /** For the section's settings. @returns {Part} */
  renderSetting() {
    return this.#state?.isSelected && !this.#state.needsRestart && this.#renderWayBack();
  }

  /** @param {SetupOffer} offer @param {boolean} underWay */
  #renderOffer({ version, place, isInstalled, release, other }, underWay) {
    const code = (/** @type {string} */ text) => h("code", {}, text);
    if (!isInstalled && !release) {
      return h("p", {}, `backroom ${version} was not found. Install it, and run `, code("backroom setup"), ".");
    }
    const [action, label] = isInstalled
      ? [["backroom is at ", code(place), ". This sets"], "Use backroom"]
      : [
          [`This installs backroom ${version} from `, code(release ?? ""), " as ", code(place), ", and sets"],
          "Install backroom",
        ];
    const replaced = other ? ["in place of ", code(other)] : "as its server";
    const begin = () => this.host.service("POST", "/setup", { replace: other ?? "" });
    return [
      h("p", {}, action, " OpenChamber to start it ", replaced, ". You can go back."),
      this.actions.button("begin", { label, pending: "Installing…", underWay }, begin),
      this.actions.failure("begin"),
    ];
  }

  #renderWayBack() {
    const labels = { label: "Go back to the earlier server", pending: "Going back…" };
    return [
      this.actions.button("undo", labels, () => this.host.service("POST", "/setup/undo", {})),
      this.actions.failure("undo"),
    ];
  }
}

/** @param {SetupOutlook} outlook */
function renderOutlook({ agents, warnings }) {
  return [
    agents.length > 0 && h("p", {}, `Agents found: ${agents.join(", ")}.`),
    warnings.map((warning) => h("p.notice", {}, warning)),
  ];
}
