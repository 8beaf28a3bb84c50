//! Fork and revert. Neither touches the project's files, and neither ends any work.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::{Session, Sessions};
use crate::agent::pi::wire::State;
use crate::agent::pi::{Agent, Command, Purpose, files};
use crate::opencode::{ApiError, Boundary, Fork, MessageId, Revert, SessionEvent, SessionId, SessionInfo};
use crate::store::{Anchor, SessionRecord};
use crate::util::now_millis;

/// Where the agent's context is to be cut.
struct Cut {
    /// The entry of the first prompt to go.
    entry: String,
    last_entry: String,
}

#[derive(Deserialize)]
struct Replaced {
    #[serde(default)]
    cancelled: bool,
}

impl Sessions {
    /// A new session with the history before `before`, or all of it.
    pub async fn fork(
        &self,
        original: Arc<Session>,
        before: Option<MessageId>,
    ) -> Result<SessionInfo, ApiError> {
        original.catch_up().await;
        let (store, source) = (&self.0.store, original.read(|transcript| transcript.record().clone()));
        let before = before.or(source.info.revert.as_ref().map(|revert| revert.message.clone()));
        let (boundary, cut) = match &before {
            Some(id) => (Boundary::Before { message: id.clone() }, original.cut_at(id).await?),
            None => {
                let last = store
                    .last_message(&original.id)
                    .await?
                    .ok_or_else(|| ApiError::refused("There is nothing to fork yet"))?;
                (Boundary::Through { message: last }, None)
            }
        };
        // The new file must not be taken for one that the person made in a terminal.
        let _no_scan = self.0.scanning.lock().await;
        let agent_file = match source.agent_file.as_deref().filter(|file| Path::new(file).exists()) {
            Some(file) => self.copy_context(&original, file, cut).await?,
            None => None,
        };
        let SessionInfo { title, agent, model, location, .. } = source.info;
        let fork = Fork { session: original.id.clone(), boundary: boundary.clone() };
        let fresh = SessionInfo::new(SessionId::mint(), location, now_millis());
        let info = SessionInfo {
            title: title.map(|title| format!("{title} (fork)")),
            agent,
            model,
            fork: Some(fork),
            ..fresh
        };
        let mut record = SessionRecord {
            agent_file,
            instructions: source.instructions,
            ..SessionRecord::new(info.clone())
        };
        record.instructions.values_mut().for_each(|instruction| instruction.told = false);
        record.agent_file.iter().for_each(|file| store.register_file(file, &info.id));
        store.copy_messages(&original.id, &info.id, before, source.open_message);
        let session = self.add(record, false).await?;
        session.mark_file_read();
        session.edit(|transcript| {
            transcript.emit(SessionEvent::Forked { parent: original.id.clone(), boundary })
        });
        Ok(info)
    }

    /// The agent's own `fork` kills its background work, so a second process does it. That one gets a copy:
    /// given the original, it would add entries of its own, and restart the session's persistent monitors.
    async fn copy_context(
        &self,
        original: &Session,
        file: &str,
        cut: Option<Cut>,
    ) -> Result<Option<String>, ApiError> {
        let (file, state) = (PathBuf::from(file), self.0.store.state.path().to_owned());
        let folder = file.parent().unwrap_or(&file).to_owned();
        let copying = tokio::task::spawn_blocking(move || {
            let scratch = tempfile::tempdir_in(state)?;
            let copy = scratch.path().join("session.jsonl");
            std::fs::copy(file, &copy).map(|_| (scratch, copy))
        });
        let copied = copying.await.map_err(ApiError::internal)?;
        let (_scratch, copy) =
            copied.map_err(|error| ApiError::refused(format!("The session was not copied: {error}")))?;
        let starting = self
            .launcher()?
            .start(&original.location.directory, Purpose::Fork { copy: &copy, folder: &folder });
        let (agent, feed) = starting.await.map_err(ApiError::refused)?;
        feed.ignore();
        let command = cut.as_ref().map_or(Command::Clone, |cut| Command::Fork { entry_id: &cut.entry });
        let failed =
            |why: &dyn std::fmt::Display| ApiError::refused(format!("The agent did not fork: {why}"));
        if agent.call::<Replaced>(command).await.map_err(|error| failed(&error))?.cancelled {
            return Err(failed(&"an extension cancelled it"));
        }
        Ok(agent.call::<State>(Command::GetState).await.map_err(|error| failed(&error))?.session_file)
    }
}

impl Session {
    /// Marks where history will be cut. Until the next prompt or a commit, it can be taken back.
    pub async fn stage_revert(&self, message: MessageId) -> Result<Revert, ApiError> {
        self.cut_at(&message).await?;
        self.ensure_idle()?;
        let revert = Revert { message };
        self.edit(|transcript| transcript.emit(SessionEvent::RevertStaged { revert: revert.clone() }));
        Ok(revert)
    }

    pub fn clear_revert(&self) -> Result<(), ApiError> {
        self.ensure_idle()?;
        if self.staged().is_some() {
            self.edit(|transcript| transcript.emit(SessionEvent::RevertCleared {}));
        }
        Ok(())
    }

    pub async fn commit_revert(self: &Arc<Self>) -> Result<(), ApiError> {
        let _no_prompts = match self.staged() {
            Some(_) => self.dispatching.lock().await,
            None => return Ok(()),
        };
        let Some(to) = self.staged() else { return Ok(()) };
        self.ensure_idle()?;
        let agent = self.ensure_agent().await?;
        if let Some(cut) = self.cut_at(&to).await? {
            rewind(&agent, &cut)
                .await
                .map_err(|why| ApiError::refused(format!("The agent did not go back: {why}")))?;
        }
        self.shared.store.delete_messages_from(&self.id, &to);
        self.edit(|transcript| {
            transcript.forget_told_instructions();
            transcript.emit(SessionEvent::RevertCommitted { to });
        });
        Ok(())
    }

    fn staged(&self) -> Option<MessageId> {
        self.read(|transcript| Some(transcript.record().info.revert.as_ref()?.message.clone()))
    }

    fn ensure_idle(&self) -> Result<(), ApiError> {
        if *self.running.borrow() { Err(ApiError::busy(&self.id)) } else { Ok(()) }
    }

    /// `None` if the agent's context has nothing at or after this message.
    async fn cut_at(&self, message: &MessageId) -> Result<Option<Cut>, ApiError> {
        let timestamp = match self.shared.store.anchor(&self.id, message).await? {
            Anchor::Unknown => return Err(ApiError::no_message(&self.id, message)),
            Anchor::InsideTurn => {
                return Err(ApiError::refused("The agent can only go back to just before a prompt"));
            }
            Anchor::End => return Ok(None),
            Anchor::Prompt(timestamp) => timestamp,
        };
        let file = self.read(|transcript| transcript.record().agent_file.clone()).unwrap_or_default();
        let located = tokio::task::spawn_blocking(move || files::locate_prompt(&file, timestamp))
            .await
            .map_err(ApiError::internal)?;
        let located = located.map_err(|error| {
            ApiError::refused(format!("The agent's session file cannot be read: {error}"))
        })?;
        let (entry, last_entry) =
            located.ok_or_else(|| ApiError::refused("That prompt is no longer in the agent's context"))?;
        Ok(Some(Cut { entry, last_entry }))
    }
}

/// Moves the agent's place in its own tree, and checks that it has moved: a slash command reports no failure.
async fn rewind(agent: &Agent, cut: &Cut) -> Result<(), String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Place {
        leaf_id: Option<String>,
    }
    let place = async || {
        agent
            .call::<Place>(Command::GetEntries { since: &cut.last_entry })
            .await
            .map_err(|error| error.to_string())
    };
    let before = place().await?.leaf_id;
    agent.rewind(&cut.entry).await.map_err(|error| error.to_string())?;
    if place().await?.leaf_id == before { Err("an extension cancelled it".to_owned()) } else { Ok(()) }
}
