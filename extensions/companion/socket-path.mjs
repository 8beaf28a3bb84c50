import { openSync } from "node:fs";
import path from "node:path";

/** The longest path that fits in a socket address on every platform. */
const MAX_SOCKET_PATH = 103;

/** On Linux, a socket whose path is too long is reached through a descriptor of its folder. @param {string} socket */
export function reachablePath(socket) {
  const fits = Buffer.byteLength(socket) <= MAX_SOCKET_PATH || process.platform !== "linux";
  return fits ? socket : `/proc/self/fd/${openSync(path.dirname(socket), "r")}/${path.basename(socket)}`;
}
