// What a pi that serves no session loads in place of the companion. Nobody is there to answer its extensions.

import type { Pi } from "./hosts.js";

export default (pi: Pi) =>
  pi.on("session_start", (_event, { ui }) => {
    const dismiss = async () => undefined;
    Object.assign(ui, { select: dismiss, input: dismiss, editor: dismiss, confirm: async () => false });
  });
