// On request, raises a browser notification when work fails or starts to wait for input, and when contact is lost.

const NOTIFY_KEY = "backroom-notify";
/** Keeps the time of the last look through a reload, so that a failure in between is not missed. */
const LAST_LOOK_KEY = "backroom-last-look";
const NOTIFY_PAUSE = 2000;
/** The most failures that one look at the server can find. */
const NOTIFY_FAILURES = 20;
/** When more than this happens at once, one notification gives the count. */
const MAX_NOTIFICATIONS = 3;
/** Contact is lost once this many looks in a row have failed. A change of servers takes fewer. */
const FAILED_LOOKS = 3;

/** @typedef {{state: string, name: string, id: string}} Alert `id` is that of the work or the session to open. */

/** It reads the server for itself, because the list is filtered and slows down in a hidden tab. */
class Notifier {
  /** @type {Poller | undefined} */
  #poller;
  /** Failures before this time of the server's are not reported. @type {number | undefined} */
  #since;
  /** What needed attention at the last look, as the state and the id of each. @type {Set<string> | undefined} */
  #known;
  /** The person has asked for notifications, whether or not they can be given. */
  #isWanted = false;
  /** The browser has thrown at a notification, as those of phones do. */
  #wasRefused = false;

  /** @param {Connection} connection @param {() => void} onChange */
  constructor(connection, onChange) {
    this.connection = connection;
    this.onChange = onChange;
    if (globalThis.Notification?.permission !== "granted" || !localStorage.getItem(NOTIFY_KEY)) return;
    this.#since = Number(sessionStorage.getItem(LAST_LOOK_KEY)) || undefined;
    this.#start();
  }

  renderButton() {
    const isBroken = this.#isWanted && Boolean(this.#obstacle() || this.#poller?.error);
    const attributes = {
      "aria-pressed": String(this.#isWanted),
      title: "Notify me when work fails or waits for input",
      onclick: () => this.#toggle(),
    };
    if (isBroken) return h("button.button.broken", attributes, icon("silentBell"), "Cannot notify");
    return h("button.button", attributes, icon("bell"), "Notify");
  }

  renderFailure() {
    const obstacle = this.#isWanted && this.#obstacle();
    return obstacle && h("p.failure", { key: "notify", role: "alert" }, obstacle);
  }

  /** Looks again now, if it looks at all. */
  wake() {
    this.#poller?.wake();
  }

  /** Why the browser shows no notifications, if it does not. */
  #obstacle() {
    if (!isSecureContext || !globalThis.Notification || this.#wasRefused) {
      return "This browser allows no notifications here. Most allow them only on localhost or over HTTPS, and not on a phone.";
    }
    if (Notification.permission === "granted") return "";
    return "The browser blocks notifications from this page. Allow them in its site settings.";
  }

  async #toggle() {
    if (this.#isWanted) {
      this.#poller?.stop();
      this.#isWanted = false;
      this.#poller = this.#since = this.#known = undefined;
      localStorage.removeItem(NOTIFY_KEY);
    } else {
      await globalThis.Notification?.requestPermission();
      // If this look fails, the next is the first.
      await this.#look().catch(() => {});
      localStorage.setItem(NOTIFY_KEY, "on");
      this.#start();
    }
    this.onChange();
  }

  #start() {
    const step = async () => {
      this.#notify(await this.#look());
      return NOTIFY_PAUSE;
    };
    const afterStep = () => {
      if (this.#poller?.failures !== FAILED_LOOKS) return;
      this.#show("backroom has lost contact", `Failures go unreported until it is back. ${this.#poller.error}`, "");
    };
    this.#isWanted = true;
    this.#poller ??= new Poller(step, afterStep, NOTIFY_PAUSE);
  }

  /** What has come to need attention since the last look. What already waits at the first look is left out. */
  async #look() {
    const overview = await this.connection.overview({ ended: 0, failed: NOTIFY_FAILURES });
    sessionStorage.setItem(LAST_LOOK_KEY, String(overview.generatedAt));
    this.#since ??= overview.generatedAt;
    const since = this.#since;
    const nameOf = projectNamer(overview);
    /** @param {Work} work */
    const alertOf = (work) => ({
      state: describeState(work),
      name: `${nameOf(projectOf(overview, work))}: ${titleOf(work)}`,
      id: work.id,
    });
    const waiting = [
      ...overview.work.filter((work) => work.waitingForInput).map(alertOf),
      ...waitingSubagents(overview).map(({ root, session, subagent }) => ({
        state: "Waiting for input",
        name: `${nameOf(session.project)}: ${subagent.name}`,
        id: root,
      })),
    ];
    // An old failure comes back into the list when a newer one is removed.
    const alerts = [...overview.work.filter(({ endedAt = 0 }) => endedAt > since).map(alertOf), ...waiting];
    const keyOf = (/** @type {Alert} */ { state, id, name }) => `${state} ${id} ${name}`;
    const known = this.#known ?? new Set(waiting.map(keyOf));
    this.#known = new Set(alerts.map(keyOf));
    return alerts.filter((alert) => !known.has(keyOf(alert)));
  }

  /** @param {Alert[]} alerts */
  #notify(alerts) {
    if (alerts.length > MAX_NOTIFICATIONS) {
      this.#show(`${alerts.length} pieces of work need attention`, alerts.map(({ name }) => name).join(", "), "");
      return;
    }
    for (const { state, name, id } of alerts) this.#show(state, name, id);
  }

  /**
   * A click on it opens the work. Tabs that raise the same tag share one notification.
   * @param {string} title @param {string} body @param {string} id
   */
  #show(title, body, id) {
    try {
      const notification = new Notification(title, { body, tag: `${title} ${id}` });
      notification.onclick = () => {
        location.assign(`#/${id}`);
        focus();
        notification.close();
      };
    } catch {
      this.#wasRefused = true;
    }
  }
}
