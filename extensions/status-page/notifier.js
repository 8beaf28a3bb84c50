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

  /** The work that has come to need attention since the last look. The first look finds none. */
  async #look() {
    const { work, generatedAt } = await this.connection.overview({ ended: 0, failed: NOTIFY_FAILURES });
    const keyOf = (/** @type {Work} */ item) => `${stateOf(item)} ${item.id}`;
    this.#since ??= generatedAt;
    const since = this.#since;
    // An old failure comes back into the list when a newer one is removed.
    const urgent = work.filter((item) => item.waitingForInput || (item.endedAt ?? 0) > since);
    const known = this.#known;
    this.#known = new Set(urgent.map(keyOf));
    return known ? urgent.filter((item) => !known.has(keyOf(item))) : [];
  }

  /** @param {Work[]} works */
  #notify(works) {
    if (works.length > MAX_NOTIFICATIONS) {
      showNotification(`${works.length} pieces of work need attention`, works.map(titleOf).join(", "), "");
      return;
    }
    for (const work of works) showNotification(describeState(work), titleOf(work), work.id);
  }
}

/** A click on it opens the work. Tabs that raise the same tag share one notification. */
function showNotification(/** @type {string} */ title, /** @type {string} */ body, /** @type {string} */ id) {
  const notification = new Notification(title, { body, tag: `${title} ${id}` });
  notification.onclick = () => {
    location.assign(`#/${id}`);
    focus();
    notification.close();
  };
}
