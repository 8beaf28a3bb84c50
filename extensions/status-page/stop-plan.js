// Works out what a stop of many would end, and what it would leave running.

/**
 * @typedef {object} StopScope What a person has chosen.
 * @property {(work: Work) => boolean} hasWork
 * @property {(session: SessionSummary, subagent: Subagent) => boolean} hasSubagent
 *
 * @typedef {object} StopPlan
 * @property {{project: string, name: string, isSubagent: boolean}[]} targets All that ends.
 * @property {Work[]} works The work to ask for. That of a subagent ends with the subagent.
 * @property {Subagent[]} subagents The subagents to ask for. Those beneath them end with them.
 * @property {{name: string, reason: string}[]} spared What was chosen and cannot be stopped in this way.
 * @property {number} outside How much runs that was not chosen.
 */

/** Why a stop of many leaves this work running, if it does. @param {Work} work */
function whySpared(work) {
  if (work.serverSilent) return "its server does not answer";
  if (work.stopByIdOnly) return "it may hold work of your own, so only its own Stop ends it";
  return canStop(work) ? undefined : "it cannot be stopped from here";
}

/** @param {Overview} overview @param {StopScope} scope @returns {StopPlan} */
function planStop(overview, scope) {
  /** @type {StopPlan} */
  const plan = { targets: [], works: [], subagents: [], spared: [], outside: 0 };
  /** The sessions of the subagents that end, chosen or not. @type {Set<string | undefined>} */
  const ending = new Set();
  for (const session of Object.values(overview.sessions)) {
    for (const [subagent] of inTreeOrder(session.subagents)) {
      const { sessionID, parentID, name } = subagent;
      const isAtWork = session.live && isSubagentAtWork(subagent);
      const isChosen = isAtWork && !ending.has(parentID) && scope.hasSubagent(session, subagent);
      if (isChosen) plan.subagents.push(subagent);
      if (isChosen || ending.has(parentID)) ending.add(sessionID);
      if (!isAtWork) continue;
      if (ending.has(sessionID)) plan.targets.push({ project: session.project, name, isSubagent: true });
      else plan.outside++;
    }
  }
  for (const work of overview.work.filter((work) => isRunning(work) || canStop(work))) {
    const [name, reason] = [titleOf(work), whySpared(work)];
    if (!ending.has(work.sessionID) && !scope.hasWork(work)) {
      plan.outside++;
    } else if (reason) {
      plan.spared.push({ name, reason });
    } else {
      plan.targets.push({ project: projectOf(overview, work), name, isSubagent: false });
      if (!ending.has(work.sessionID)) plan.works.push(work);
    }
  }
  return plan;
}
