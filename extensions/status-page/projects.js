// The projects of an overview. A project is known by its root, and is shown by a short name.

/** @param {Overview} overview @param {Work} work */
const projectOf = ({ projects }, { directory }) => projects[directory] ?? directory;

/**
 * Gives the shortest ending of a root that tells it from the others, such as `shop`, or `a/web` beside `b/web`.
 * @param {Overview} overview
 * @returns {(root: string) => string}
 */
function projectNamer({ projects, sessions }) {
  const roots = [...new Set([...Object.values(projects), ...Object.values(sessions).map(({ project }) => project)])];
  return (root) => {
    const parts = root.split("/");
    let name = parts.pop() || root;
    while (parts.length > 0 && roots.some((other) => other !== root && other.endsWith(`/${name}`))) {
      name = `${parts.pop()}/${name}`;
    }
    return name;
  };
}

/** How many endings of a state a project has, listed or not. @param {Overview} overview @param {string} root @param {"failed" | "ended"} state */
function countEndings({ endingsByDirectory, projects }, root, state) {
  return Object.entries(endingsByDirectory)
    .filter(([directory]) => projects[directory] === root)
    .reduce((sum, [, { failed, other }]) => sum + (state === "failed" ? failed : other), 0);
}
