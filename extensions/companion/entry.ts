// The file that the agent loads. It is TypeScript so that the agent's own loader takes it: only there does pi's
// package resolve, and only pi may be asked for it.

import type { Omo, Pi } from "./hosts.js";
import companion from "./index.mjs";

// @ts-expect-error The package is not installed beside this file.
export default (host: Omo | Pi) => companion(host, () => import("@earendil-works/pi-coding-agent"));
