//! Fork and move. Neither touches the project's files or ends any work.

use std::time::Duration;

use super::agents::Agents;
use super::error::Error;
use super::handle::{AgentPhase, SessionHandle};
use super::import::Importer;
use super::machine::{Action, Change, Edit};
use super::registry::Sessions;
use crate::agent::{self, Checkpoint, ResumeToken};
use crate::json::Raw;
use crate::opencode::{
    Boundary, Folder, Fork, Location, MessageId, Project, SessionEvent, SessionId, SessionInfo,
};
use crate::store::{CutPoint, Instruction, SessionRecord, SessionWrite, Store};
use crate::util::{blocking, now_millis};

/// How long a move waits for the session's idle agent to end.
const AGENT_EXIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Branches {
    sessions: Sessions,
    importer: Importer,
    agents: Agents,
    store: Store,
}

impl Branches {
    pub(super) fn new(sessions: Sessions, importer: Importer, agents: Agents, store: Store) -> Self {
        Self { sessions, importer, agents, store }
    }

    /// A new session with the history before `before`, or all of it.
    pub async fn fork(
        &self,
        original: &SessionHandle,
        before: Option<MessageId>,
    ) -> Result<SessionInfo, Error> {
        original.catch_up().await?;
        let (source, instructions) = original
            .query(|conversation| (conversation.record().clone(), conversation.instructions().clone()))
            .await?;
        let before = before.or_else(|| source.info.revert.clone().map(|revert| revert.message));
        let (boundary, checkpoint) = match before.clone() {
            Some(message) => {
                let checkpoint = self.checkpoint_before(original, &message).await?;
                (Boundary::Before { message }, checkpoint)
            }
            None => {
                let message =
                    self.store.messages.last_id(original.id()).await?.ok_or(Error::NothingToFork)?;
                (Boundary::Through { message }, None)
            }
        };
        // The new file must not be taken for one that the person made in the agent's own terminal.
        let _no_scan = self.importer.pause_scans().await;
        let resume = self.copy_conversation(&source, checkpoint, &source.info.location).await?;
        let SessionInfo { title, agent, model, location, project, metadata, .. } = source.info.clone();
        let info = SessionInfo {
            title: title.map(|title| format!("{title} (fork)")),
            agent,
            model,
            metadata,
            fork: Some(Fork { session: original.id().clone(), boundary: boundary.clone() }),
            ..SessionInfo::new(SessionId::mint(), location, project, now_millis())
        };
        let record = SessionRecord {
            agent: source.agent,
            resume,
            ..SessionRecord::new(info.clone(), source.real_directory)
        };
        let mut writes = vec![SessionWrite::CopyMessages {
            from: original.id().clone(),
            before,
            open: source.open_message,
        }];
        writes.extend(self.importer.file_registration(&record));
        for (key, Instruction { value, .. }) in instructions {
            writes.push(SessionWrite::Instruction {
                key,
                body: Some(Raw::new(&Instruction { value, told: false })),
            });
        }
        self.sessions
            .add(record, writes, Some(SessionEvent::Forked { parent: original.id().clone(), boundary }))
            .await?;
        Ok(info)
    }

    /// An agent resumes a conversation in the directory where it began, so the session gets a copy in the new one.
    pub async fn move_to(&self, session: &SessionHandle, folder: Folder) -> Result<(), Error> {
        let Folder { location, real: real_directory } = folder;
        if session.location() == location {
            return Ok(());
        }
        if session.status().busy {
            return Err(Error::Busy(session.id().clone()));
        }
        let project = Project::find(&location).await?.id;
        session.act(Action::Evict).await?;
        if matches!(session.status().agent, AgentPhase::Live { .. }) {
            return Err(Error::HasAgentWork);
        }
        let stopped = session.wait_until(|status| status.agent != AgentPhase::Stopping);
        let _ = tokio::time::timeout(AGENT_EXIT_TIMEOUT, stopped).await;
        session.catch_up().await?;
        let record = session.query(|conversation| conversation.record().clone()).await?;
        let _no_scan = self.importer.pause_scans().await;
        let resume = self.copy_conversation(&record, None, &location).await?;
        session.change(Change::Edit(Edit::Move { location, real_directory, project, resume })).await
    }

    pub(super) async fn copy_conversation(
        &self,
        record: &SessionRecord,
        before: Option<Checkpoint>,
        location: &Location,
    ) -> Result<Option<ResumeToken>, Error> {
        let (Some(name), Some(resume)) = (&record.agent, record.resume.clone()) else { return Ok(None) };
        let driver = self.agents.named(name)?;
        let fork = agent::Fork {
            resume,
            before,
            directory: location.directory.clone(),
            model: record.info.model.clone(),
        };
        let copy = driver
            .fork(fork)
            .await
            .map_err(|source| Error::Failed { action: "copy the conversation", source })?;
        let Some(files) = driver.session_files() else { return Ok(copy) };
        Ok(blocking(move || copy.map(|copy| files.mark_read(&copy))).await)
    }

    /// `None` if the agent's context has nothing at or after this message.
    pub(super) async fn checkpoint_before(
        &self,
        session: &SessionHandle,
        message: &MessageId,
    ) -> Result<Option<Checkpoint>, Error> {
        match self.store.messages.cut_point(session.id(), message).await? {
            CutPoint::At(checkpoint) => Ok(Some(checkpoint)),
            CutPoint::End => Ok(None),
            CutPoint::InsideTurn => Err(Error::InsideTurn),
            CutPoint::UnknownMessage => Err(Error::UnknownMessage(session.id().clone(), message.clone())),
        }
    }
}
