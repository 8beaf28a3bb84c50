// Git repositories for tests.
import { execSync } from "node:child_process";

export const COMMIT = "git add .; git -c user.name=test -c user.email=test commit -qm change";

/** Makes a folder a repository on the branch `main`, with all its files in one commit. */
export const commitAll = (directory, env) => execSync(`git init -qb main; ${COMMIT}`, { cwd: directory, env });
