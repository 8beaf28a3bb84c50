//! Starts a session's agent: chooses which one, and keeps to the limit on running agents.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::agents::Agents;
use super::catalog::Catalogs;
use super::error::StartError;
use super::handle::{AgentPhase, OpenSessions, SessionHandle};
use super::machine::Action;
use crate::agent::{AgentName, Connection, Start};
use crate::board::Board;
use crate::source::Lister;
use crate::store::SessionRecord;

/// How long a new agent waits for an evicted one to be gone.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Launcher {
    agents: Agents,
    catalogs: Catalogs,
    open: OpenSessions,
    board: Board,
    limit: usize,
    /// One for each agent that may still start.
    permits: Arc<Semaphore>,
}

pub struct Launched {
    pub name: AgentName,
    pub connection: Connection,
    /// Drop it when the agent is gone.
    pub permit: OwnedSemaphorePermit,
}

impl Launcher {
    pub fn new(agents: Agents, catalogs: Catalogs, open: OpenSessions, board: Board, limit: usize) -> Self {
        let permits = Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)));
        Self { agents, catalogs, open, board, limit, permits }
    }

    /// A session that has no agent yet gets the one that offers its model.
    pub async fn launch(self, record: SessionRecord) -> Result<Launched, StartError> {
        let info = record.info;
        let driver = match &record.agent {
            Some(name) => self.agents.named(name)?.clone(),
            None => self.catalogs.agent_for(&info.location, info.model.as_ref()).await?,
        };
        let permit = self.take_permit().await?;
        let observer = self.open.get(&info.id).expect("a session is open while its agent starts").observer();
        let folder = info.location.resolve_or_assume().await;
        let lister = Lister::new(self.board, info.id.clone(), folder, observer);
        let start = Start {
            session: info.id,
            location: info.location,
            resume: record.resume,
            model: info.model,
            lister,
        };
        let connection = driver.start(start).await?;
        Ok(Launched { name: driver.program().name.clone(), connection, permit })
    }

    /// No agent starts after this.
    pub fn close(&self) {
        self.permits.close();
    }

    /// If every permit is taken, the agent that has been idle longest is ended.
    async fn take_permit(&self) -> Result<OwnedSemaphorePermit, StartError> {
        let full = StartError::TooManyAgents(self.limit);
        if self.permits.available_permits() == 0 && !self.evict_one().await {
            let is_live =
                |session: &&SessionHandle| matches!(session.status().agent, AgentPhase::Live { .. });
            // With every permit held by a live agent, none is about to come free.
            if self.open.all().iter().filter(is_live).count() >= self.limit {
                return Err(full);
            }
        }
        match tokio::time::timeout(PERMIT_TIMEOUT, self.permits.clone().acquire_owned()).await {
            Ok(Ok(permit)) => Ok(permit),
            Ok(Err(_)) => Err(StartError::ShuttingDown),
            Err(_) => Err(full),
        }
    }

    async fn evict_one(&self) -> bool {
        let idle_since = |session: SessionHandle| match session.status().agent {
            AgentPhase::Live { idle_since } => Some((idle_since?, session)),
            _ => None,
        };
        let mut idle: Vec<_> = self.open.all().into_iter().filter_map(idle_since).collect();
        idle.sort_by_key(|(since, _)| *since);
        for (_, session) in idle {
            // The session refuses if it has work, or has become busy.
            let _ = session.act(Action::Evict).await;
            if !matches!(session.status().agent, AgentPhase::Live { .. }) {
                return true;
            }
        }
        false
    }
}
