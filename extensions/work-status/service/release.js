// The release that matches this extension. It is published by the repository that the extension was cloned from.
const path = require("node:path");
const { run } = require("./programs.js");

const ROOT = path.resolve(__dirname, "../../..");
/** @type {string} */
const VERSION = require(path.join(ROOT, "package.json")).version;
const INSTALL_TIMEOUT = 600_000;

/**
 * The folder of the release's files, for a git remote. A remote that is reached over ssh has its releases on https.
 * @param {string} remote
 */
function releaseUrl(remote) {
  const address = remote.includes("://") ? remote : remote.replace(/^([^/:]+):\/?/, "ssh://$1/");
  if (!/^(https?|ssh):\/\//.test(address) || !URL.canParse(address)) return undefined;
  const { protocol, origin, hostname, pathname } = new URL(address);
  const site = protocol === "ssh:" ? `https://${hostname}` : origin;
  return `${site}${pathname.replace(/(\.git)?\/*$/, "")}/releases/download/v${VERSION}`;
}

/** An extension that came as a folder or a ZIP has none. */
async function findRelease() {
  const command = ["git", "config", "--file", path.join(ROOT, ".git/config"), "remote.origin.url"];
  return releaseUrl(await run(command).catch(() => ""));
}

/** @param {string} release @param {(step: string) => void} onLine */
function installRelease(release, onLine) {
  const options = { env: { BACKROOM_RELEASE_URL: release }, timeout: INSTALL_TIMEOUT, onLine };
  return run(["/bin/sh", path.join(ROOT, "packaging/install.sh")], options);
}

module.exports = { ROOT, VERSION, findRelease, installRelease, releaseUrl };
