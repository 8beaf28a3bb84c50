// The frame's side of OpenChamber's wire protocol.

const ENVELOPE = { channel: "openchamber.sdk", v: 1 };
/** The host never answers an invalid message, and gives the service 20 s to answer a valid one. */
const HOST_TIMEOUT = 22_000;

/** @typedef {{mode: string, tokens: Record<string, string>}} Theme */

class Host {
  /** @type {Map<string, (result: {ok: boolean, payload?: unknown, error?: string}) => void>} */
  #waiting = new Map();
  #count = 0;
  /** @type {Promise<unknown>} */
  #lastRead = Promise.resolve();

  /**
   * Starts the handshake. The listener is called with the host's state, and again at every change.
   * @param {{onTheme: (theme: Theme) => void, onSession: (id: string | undefined) => void}} listener
   */
  connect({ onTheme, onSession }) {
    addEventListener("message", ({ source, data }) => {
      if (source !== parent || data?.channel !== ENVELOPE.channel || data.v !== ENVELOPE.v) return;
      if (data.type === "result") this.#waiting.get(data.id)?.(data);
      if (data.type === "ready") onTheme(data.payload.theme);
      if (data.type === "ready" || data.type === "session") onSession(data.payload.session?.id);
    });
    parent.postMessage({ ...ENVELOPE, type: "hello" }, "*");
  }

  /** @param {string} type @param {object} payload @returns {Promise<any>} */
  request(type, payload) {
    const id = String(++this.#count);
    return new Promise((resolve, reject) => {
      const giveUp = () => this.#waiting.get(id)?.({ ok: false, error: "OpenChamber did not answer" });
      const timer = setTimeout(giveUp, HOST_TIMEOUT);
      this.#waiting.set(id, ({ ok, payload, error }) => {
        clearTimeout(timer);
        this.#waiting.delete(id);
        if (ok) resolve(payload);
        else reject(new Error(error));
      });
      parent.postMessage({ ...ENVELOPE, type, id, payload }, "*");
    });
  }

  /**
   * Asks our service. Reads go one at a time, and a change waits for none of them.
   * @param {"GET" | "POST"} method
   * @param {string} path
   * @param {QueryValues} values
   * @returns {Promise<any>}
   */
  service(method, path, values) {
    // A number would make the whole message invalid.
    const query = Object.fromEntries(Object.entries(values).map(([name, value]) => [name, String(value)]));
    const send = async () => {
      const { status, body } = await this.request("service-request", { method, path, query });
      if (status >= 300) throw new ServerError(status, body);
      return body ? JSON.parse(body) : undefined;
    };
    if (method === "POST") return send();
    this.#lastRead = this.#lastRead.then(send, send);
    return this.#lastRead;
  }
}
