// On request, raises a browser notification when work fails or starts to wait for input.

const NOTIFY_KEY = "backroom-notify";
const NOTIFY_PAUSE = 2000;
/** The most failures that one look at the server can find. */
const NOTIFY_FAILURES = 20;
/** When more than this happens at once, one notification gives the count. */
const MAX_NOTIFICATIONS = 3;

/** It reads the server for itself, because the list is filtered and slows down in a hidden tab. */
class Notifier {
  /** @type {Poller | undefined} */
  #poller;
  /** The server's time at the first look. @type {number | undefined} */
  #since;
  /** What needed attention at the last look, as the state and the id of each. @type {Set<string> | undefined} */
  #known;

  /** @param {Connection} connection */
  constructor(connection) {
    this.connection = connection;
    if (globalThis.Notification?.permission === "granted" && localStorage.getItem(NOTIFY_KEY)) this.#start();
  }

  /** @param {Actions} actions */
  renderButton(actions) {
    const attributes = {
      "aria-pressed": String(Boolean(this.#poller)),
      title: "Notify me when work fails or waits for input",
      onclick: () => actions.perform("notify", () => this.#toggle()),
    };
    return h("button.button", attributes, icon("bell"), "Notify");
  }

  async #toggle() {
    if (this.#poller) {
      this.#poller.stop();
      this.#poller = undefined;
      localStorage.removeItem(NOTIFY_KEY);
      return;
    }
    if (!isSecureContext || !globalThis.Notification) {
      throw new Error("This browser allows no notifications here. Most allow them only on localhost or over HTTPS.");
    }
    if ((await Notification.requestPermission()) !== "granted") {
      throw new Error("The browser blocks notifications from this page. Allow them in its site settings.");
    }
    await this.#look();
    localStorage.setItem(NOTIFY_KEY, "on");
    this.#start();
  }

  #start() {
    const step = async () => {
      this.#notify(await this.#look());
      return NOTIFY_PAUSE;
    };
    this.#poller = new Poller(step, () => {}, NOTIFY_PAUSE);
  }

  /** What has come to need attention since the last look. The first look finds nothing. */
  async #look() {
    const overview = await this.connection.overview({ ended: 0, failed: NOTIFY_FAILURES });
    const keyOf = (/** @type {Alert} */ { state, id, name }) => `${state} ${id} ${name}`;
    this.#since ??= overview.generatedAt;
    const since = this.#since;
    // An old failure comes back into the list when a newer one is removed.
    const work = overview.work.filter((item) => item.waitingForInput || (item.endedAt ?? 0) > since);
    const alerts = [
      ...work.map((item) => ({ state: describeState(item), name: titleOf(item), id: item.id })),
      ...waitingSubagents(overview).map(({ root, subagent }) => ({
        state: "Waiting for input",
        name: subagent.name,
        id: root,
      })),
    ];
    const known = this.#known;
    this.#known = new Set(alerts.map(keyOf));
    return known ? alerts.filter((alert) => !known.has(keyOf(alert))) : [];
  }

  /** @param {Alert[]} alerts */
  #notify(alerts) {
    if (alerts.length > MAX_NOTIFICATIONS) {
      showNotification(`${alerts.length} pieces of work need attention`, alerts.map(({ name }) => name).join(", "), "");
      return;
    }
    for (const { state, name, id } of alerts) showNotification(state, name, id);
  }
}

/** @typedef {{state: string, name: string, id: string}} Alert `id` is that of the work or the session to open. */

/** A click on it opens the work. Tabs that raise the same tag share one notification. */
function showNotification(/** @type {string} */ title, /** @type {string} */ body, /** @type {string} */ id) {
  const notification = new Notification(title, { body, tag: `${title} ${id}` });
  notification.onclick = () => {
    location.assign(`#/${id}`);
    focus();
    notification.close();
  };
}
