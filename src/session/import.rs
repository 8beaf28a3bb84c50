//! Sessions that a person began or continued in the agent's own terminal.
//!
//! Their files are replayed through the same transcript as live events, so they read like any other session.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::transcript::{Transcript, title_from};
use super::{Session, Sessions};
use crate::agent::pi::files;
use crate::agent::pi::wire::{Entry, EntryBody, Event, Message};
use crate::opencode::{
    ApiError, Author, Delivery, InboxMessage, Location, MessageId, ModelRef, Payload, SessionId, SessionInfo,
};
use crate::store::{AgentFile, SessionRecord};
use crate::util::lock;

/// The least time between two looks at the agent's folder.
const SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// With more new sessions than this, clients learn of them from the list and not from frames.
const MAX_ANNOUNCED: usize = 50;
/// How much of a file is in memory at once, besides one long entry.
const BATCH_BYTES: u64 = 1 << 20;

impl Sessions {
    /// Looks for new session files in the background. A list never waits for it.
    pub fn discover(&self, location: Location) {
        if self.0.launcher.is_none()
            || lock(&self.0.scanned_at).is_some_and(|at| at.elapsed() < SCAN_INTERVAL)
        {
            return;
        }
        *lock(&self.0.scanned_at) = Some(Instant::now());
        let sessions = self.clone();
        tokio::spawn(async move {
            let root = sessions.catalog(&location, false).await.sessions_root;
            if let (Some(root), Ok(_alone)) = (root, sessions.0.scanning.try_lock())
                && let Err(error) = sessions.scan(root).await
            {
                tracing::warn!("could not look for the agent's own sessions: {error}");
            }
        });
    }

    /// Brings a session's history up to date with its file, if something else has written to that.
    pub async fn refresh(&self, record: &SessionRecord) {
        let size =
            record.agent_file.as_ref().and_then(|file| std::fs::metadata(file).ok()).map(|file| file.len());
        if record.file_bytes.is_some_and(|read| size > Some(read))
            && let Ok(session) = self.open(&record.info.id).await
        {
            // A half-done import would be picked up later, but there is no reason to stop it.
            let _ = tokio::spawn(async move { session.catch_up().await }).await;
        }
    }

    async fn scan(&self, root: std::path::PathBuf) -> Result<(), ApiError> {
        let store = &self.0.store;
        let listed =
            tokio::task::spawn_blocking(move || files::list(&root)).await.map_err(ApiError::internal)?;
        let changed = store.changed_files(listed).await?;
        let announce = changed.iter().filter(|(_, session)| session.is_none()).count() <= MAX_ANNOUNCED;
        for (file, session) in changed {
            match session {
                Some(id) => self.note_activity(&id, &file).await?,
                None => self.adopt_file(file, announce).await?,
            }
        }
        Ok(())
    }

    /// Moves a session up the list when someone has continued it elsewhere.
    async fn note_activity(&self, id: &SessionId, file: &AgentFile) -> Result<(), ApiError> {
        let behind = |record: SessionRecord| {
            record.file_bytes.is_some_and(|read| read < file.bytes)
                && record.info.time.updated < file.modified
        };
        if self.0.store.session(id).await?.is_some_and(behind)
            && let Ok(session) = self.open(id).await
        {
            session.edit(|transcript| transcript.record_mut().info.time.updated = file.modified);
        }
        Ok(())
    }

    /// A file that cannot be read costs only its own session.
    async fn adopt_file(
        &self,
        AgentFile { path, modified, .. }: AgentFile,
        announce: bool,
    ) -> Result<(), ApiError> {
        let summarized = tokio::task::spawn_blocking(move || (files::summarize(&path), path)).await;
        let (summary, path) = match summarized.map_err(ApiError::internal)? {
            (Ok(summary), path) => (summary, path),
            (Err(error), path) => {
                tracing::debug!("skipped the session file {path}: {error}");
                return Ok(());
            }
        };
        // The id follows from the file, so that servers which find it at the same time agree.
        let id = SessionId::derived(&[&summary.id, &path]);
        self.0.store.register_file(&path, &id);
        let mut info =
            SessionInfo::new(id, Location { directory: summary.cwd }, summary.created.unwrap_or(modified));
        (info.title, info.time.updated) = (summary.title.as_deref().and_then(title_from), modified);
        let record =
            SessionRecord { agent_file: Some(path), file_bytes: Some(0), ..SessionRecord::new(info) };
        self.add(record, announce).await.map(drop)
    }
}

impl Session {
    /// Imports what others have added to the agent's file. While our agent runs, the file is its own.
    pub(super) async fn catch_up(self: &Arc<Self>) {
        let _no_agent_starts = self.starting.lock().await;
        if self.agent().is_none() && self.read(|transcript| transcript.record().task.is_none()) {
            self.import(false).await;
        }
    }

    /// `live`: the file's writer is still at work, and clients get frames.
    pub(super) async fn import(&self, live: bool) {
        let known = self.read(|transcript| {
            Some((transcript.record().agent_file.clone()?, transcript.record().file_bytes))
        });
        let (path, from) = match known {
            Some((path, Some(from))) => (path, from),
            _ => return self.mark_file_read(),
        };
        let (sender, mut batches) = mpsc::channel(1);
        let reader = tokio::task::spawn_blocking(move || {
            let (mut batch, mut sent_to) = (Vec::new(), from);
            let end = files::read_branch(&path, from, |entry, offset| {
                batch.push(entry);
                offset - sent_to < BATCH_BYTES || {
                    sent_to = offset;
                    sender.blocking_send((std::mem::take(&mut batch), offset)).is_ok()
                }
            });
            end.map(|end| drop(sender.blocking_send((batch, end))))
        });
        while let Some((entries, end)) = batches.recv().await {
            self.edit(|transcript| {
                entries.into_iter().for_each(|entry| transcript.replay(entry));
                transcript.record_mut().file_bytes = Some(end);
                transcript.outbox.frames.retain(|_| live);
            });
            self.shared.store.flush().await;
        }
        if let Ok(Err(error)) = reader.await
            && error.kind() != std::io::ErrorKind::NotFound
        {
            tracing::warn!(session = %self.id, "could not read the agent's file: {error}");
        }
        if !live {
            self.edit(|transcript| {
                transcript.end_replayed_run();
                transcript.outbox.frames.clear();
            });
        }
    }

    /// Our agent has ended, and all that it wrote to its file came to us as events.
    pub(super) fn mark_file_read(&self) {
        self.edit(|transcript| {
            if transcript.record().file_bytes.is_some() {
                return;
            }
            let size = transcript
                .record()
                .agent_file
                .as_ref()
                .map(|file| std::fs::metadata(file).map_or(0, |file| file.len()));
            transcript.record_mut().file_bytes = size;
        });
    }
}

impl Transcript {
    /// Plays an entry as the events that it once was. Notices in it start and end no work.
    fn replay(&mut self, entry: Entry) {
        if matches!(&entry.body, EntryBody::Message { message: Message::User { .. } })
            && self.record().task.is_none()
        {
            self.end_replayed_run();
        }
        self.now =
            entry.timestamp.as_deref().and_then(files::millis).or(self.replayed_at).unwrap_or(self.now);
        self.replayed_at = Some(self.now);
        match entry.body {
            EntryBody::Message { message: Message::User { content, timestamp } } => {
                let (id, text) = (MessageId::mint(), content.text());
                if !self.is_note(&text) {
                    let payload = Payload { text, files: content.images(), ..Payload::default() };
                    self.enqueue(
                        id.clone(),
                        InboxMessage { author: Author::User, payload, delivery: Delivery::Steer },
                    );
                    self.deliver(id, timestamp);
                }
                self.begin_run();
            }
            EntryBody::Message { message: Message::ToolResult { tool_call_id, result } } => {
                self.hear(&Event::ToolExecutionEnd {
                    tool_call_id,
                    tool_name: String::new(),
                    result,
                    is_error: false,
                });
            }
            EntryBody::Message { message } => self.hear(&Event::MessageEnd { message }),
            EntryBody::Compaction { summary } => {
                self.end_step();
                self.start_compaction(false);
                self.end_compaction(Ok(summary));
            }
            EntryBody::ModelChange { provider, model_id } => {
                self.record_mut().info.model = Some(ModelRef { id: model_id, provider, variant: None });
            }
            EntryBody::SessionInfo { name } => self.hear(&Event::SessionInfoChanged { name }),
            body => self.hear(&Event::EntryAppended { entry: Entry { body, ..entry } }),
        }
    }

    /// Closes the turn at the time of its last entry.
    pub(super) fn end_replayed_run(&mut self) {
        if let Some(at) = self.replayed_at.take() {
            self.now = at;
            self.end_step();
            self.end_run();
        }
    }
}
