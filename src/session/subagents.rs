//! What clients ask of subagents. Each request goes to the root session, which owns their tree.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::error::Error;
use super::handle::{AgentPhase, SessionHandle, Status};
use super::machine::{Action, KnownSubagents};
use super::registry::Sessions;
use crate::agent::{self, Request};
use crate::board::Board;
use crate::opencode::SessionId;
use crate::store::{Store, SubagentLink, SubagentRecord};
use crate::work::{Note, Role, Stopper, Work};

/// How long a stop waits for subagents to end.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// The same after the agent has refused, which it also does for a subagent that is just ending.
const REFUSED_STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long before the subagents their background work is stopped. That is enough to find its processes, and too
/// little for a model to answer.
const BACKGROUND_HEAD_START: Duration = Duration::from_millis(250);
/// How often a stop goes over a branch, in which subagents and work may have started meanwhile.
const MAX_STOP_ROUNDS: usize = 8;

#[derive(Clone)]
pub struct Subagents {
    sessions: Sessions,
    board: Board,
    store: Store,
}

impl Subagents {
    pub(super) fn new(sessions: Sessions, board: Board, store: Store) -> Self {
        Self { sessions, board, store }
    }

    /// The root sessions that have subagents, and whose agents run in this server.
    pub fn live_roots(&self) -> Vec<SessionId> {
        self.live_trees().filter(|(_, tree)| tree.iter().len() > 0).map(|(root, _)| root).collect()
    }

    /// The subagents of all agents that run in this server.
    pub fn of_live_agents(&self) -> Vec<Arc<SubagentRecord>> {
        self.live_trees().flat_map(|(_, tree)| Vec::from_iter(tree.iter().cloned())).collect()
    }

    /// The subagents that these sessions have started, each root's oldest first. No task is asked: an open session
    /// publishes its tree, and any other has stored it.
    pub async fn started_by(&self, parents: &[SessionId]) -> Result<Vec<Arc<SubagentRecord>>, Error> {
        let mut all = Vec::new();
        let mut open = Vec::new();
        for root in self.sessions.all_open() {
            all.extend(root.status().subagents.iter().cloned());
            open.push(root.id().clone());
        }
        let wanted: HashSet<_> = parents.iter().collect();
        all.retain(|known| wanted.contains(&known.parent));
        all.extend(self.store.subagents.started_by(parents, &open).await?.into_iter().map(Arc::new));
        Ok(all)
    }

    /// Keeps a client's note, which was sent to `parent`, until the subagent has really stopped.
    pub async fn hold_note(&self, parent: &SessionId, child: SessionId, note: Note) -> Result<(), Error> {
        let record = self.store.sessions.get(&child).await?;
        let record = record.filter(|record| record.info.parent.as_ref() == Some(parent));
        let root = record.and_then(|record| self.sessions.get_open(&record.subagent?.root));
        let root = root.ok_or_else(|| Error::NoSuchSubagent(child.clone()))?;
        root.act(Action::HoldSubagentNote { child, note }).await
    }

    pub(super) async fn send(&self, link: &SubagentLink, text: String) -> Result<(), Error> {
        let root = self.sessions.get_open(&link.root).ok_or(Error::ParentNotRunning)?;
        match root.call_agent(Request::SendToSubagent { id: link.id.clone(), text }).await {
            Err(agent::Error::Gone) => Err(Error::ParentNotRunning),
            result => Ok(result?),
        }
    }

    /// Returns when the subagent, those beneath it and all their work are gone, also if the subagent itself had
    /// ended. Only then is the stop put in history and told to a model. The caller must not give up half-way.
    pub async fn stop(&self, child: &SessionId, link: &SubagentLink) -> Result<(), Error> {
        let root = self.sessions.open(&link.root).await?;
        let work = self.work_in_branch(&root, child).await?;
        root.act(Action::BeginSubagentStop { child: child.clone(), has_work: !work.is_empty() }).await?;
        let stopped = self.stop_branch(&root, child, work).await;
        root.act(Action::EndSubagentStop { child: child.clone(), is_complete: stopped.is_ok() }).await?;
        root.drain().await;
        stopped
    }

    fn live_trees(&self) -> impl Iterator<Item = (SessionId, KnownSubagents)> {
        self.sessions.all_open().into_iter().filter_map(|session| {
            let Status { agent, subagents, .. } = session.status();
            matches!(agent, AgentPhase::Live { .. }).then(|| (session.id().clone(), subagents))
        })
    }

    /// Subagents go before their work, since one whose command ended first would take its next step. Some agents even
    /// continue a finished subagent for that, so the agent is asked about those too.
    async fn stop_branch(
        &self,
        root: &SessionHandle,
        top: &SessionId,
        mut work: Vec<Arc<Work>>,
    ) -> Result<(), Error> {
        // The exception is background work, whose descendants an agent may leave running when it cancels a subagent.
        let known = root.status().subagents;
        let goes_first = |work: &&Arc<Work>| {
            let is_owner_active = work.session.as_ref().is_some_and(|owner| known.is_active(owner));
            is_owner_active && work.role != Role::Foreground && work.unstoppable.is_none()
        };
        let early: Vec<_> = work.iter().filter(goes_first).cloned().collect();
        let _ = timeout(BACKGROUND_HEAD_START, self.stop_work(&early)).await;
        for _ in 0..MAX_STOP_ROUNDS {
            let owners: Vec<_> = work.iter().filter_map(|work| work.session.as_ref()).collect();
            let busy = root.status().subagents.busy_in_branch(top, &owners);
            if busy.is_empty() && work.is_empty() {
                return Ok(());
            }
            work.iter().for_each(|work| self.board.mark_owner_stopping(&work.id));
            stop_subagents(root, &busy).await?;
            self.stop_work(&work).await?;
            work = self.work_in_branch(root, top).await?;
        }
        Err(Error::SubagentStillRunning(top.clone()))
    }

    async fn work_in_branch(&self, root: &SessionHandle, top: &SessionId) -> Result<Vec<Arc<Work>>, Error> {
        // The sessions of the newest subagents may still be on their way.
        root.drain().await;
        let lineage = self.store.sessions.lineage(top).await?;
        Ok(self.board.running(|work| work.session.as_ref().is_some_and(|id| lineage.contains(id))))
    }

    async fn stop_work(&self, work: &[Arc<Work>]) -> Result<(), Error> {
        let stops = join_all(work.iter().map(|work| self.board.stop(&work.id, Stopper::User))).await;
        Ok(stops.into_iter().collect::<Result<(), _>>()?)
    }
}

/// Asks the agent to stop each of them, and waits until it reports that none is at work.
async fn stop_subagents(root: &SessionHandle, subagents: &[Arc<SubagentRecord>]) -> Result<(), Error> {
    let ask = |subagent: &Arc<SubagentRecord>| root.call_agent(Request::StopSubagent(subagent.id.clone()));
    let answers = join_all(subagents.iter().map(ask)).await;
    let first_active =
        |status: &Status| subagents.iter().position(|one| status.subagents.is_active(&one.session));
    let patience = if answers.iter().all(Result::is_err) { REFUSED_STOP_TIMEOUT } else { STOP_TIMEOUT };
    let _ = timeout(patience, root.wait_until(|status| first_active(status).is_none())).await;
    match first_active(&root.status()) {
        None => Ok(()),
        Some(place) => {
            answers[place].clone()?;
            Err(Error::SubagentStillRunning(subagents[place].session.clone()))
        }
    }
}
