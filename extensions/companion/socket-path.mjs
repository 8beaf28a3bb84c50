import { mkdtempSync, rmSync, symlinkSync } from "node:fs";
import path from "node:path";

/** The longest path that fits in a socket address on every platform. */
const MAX_SOCKET_PATH = 103;

/**
 * Calls `connect` with a path to the socket that is short enough. A longer one is reached through a link, which is
 * removed once the connection or request has been answered or has closed.
 * @template {import("node:events").EventEmitter} T
 * @param {string} socket
 * @param {(reachable: string) => T} connect
 */
export function withReachablePath(socket, connect) {
  if (Buffer.byteLength(socket) <= MAX_SOCKET_PATH) return connect(socket);
  // On macOS, the usual temporary folder has a long path itself.
  const folder = mkdtempSync("/tmp/backroom-");
  const link = path.join(folder, "socket");
  symlinkSync(socket, link);
  const connection = connect(link);
  const removeLink = () => rmSync(folder, { recursive: true, force: true });
  for (const event of ["connect", "response", "close"]) connection.once(event, removeLink);
  return connection;
}
