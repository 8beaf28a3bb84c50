//! Stopping the upstream's subagents. A client's note to the parent is held until the child is really interrupted.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Api, Error, Sessions, Synthetic};
use crate::json;
use crate::opencode::SessionId;
use crate::util::lock;

const HOLD_TIME: Duration = Duration::from_secs(30);
const MAX_HELD_NOTES: usize = 1024;
const MAX_NOTE_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum NoteError {
    #[error("Nothing was stopped. {0} is not a subagent of this session")]
    NotASubagent(SessionId),
    #[error("Nothing is left to stop: {0} is not running")]
    NotRunning(SessionId),
    #[error("More than {MAX_HELD_NOTES} stop notes are waiting for their stop")]
    TooMany,
    #[error("A stop note may have {MAX_NOTE_BYTES} bytes")]
    TooLarge,
    #[error(transparent)]
    Upstream(#[from] Error),
}

/// The notes that wait, by the id of the child.
#[derive(Default)]
struct HeldNotes(HashMap<SessionId, HeldNote>);

struct HeldNote {
    parent: SessionId,
    note: Synthetic,
    expires: Instant,
}

impl HeldNotes {
    fn unexpired(&mut self) -> &mut HashMap<SessionId, HeldNote> {
        let now = Instant::now();
        self.0.retain(|_, held| held.expires > now);
        &mut self.0
    }
}

pub struct SubagentStops {
    api: Api,
    sessions: Arc<Sessions>,
    notes: Mutex<HeldNotes>,
}

impl SubagentStops {
    pub(super) fn new(api: Api, sessions: Arc<Sessions>) -> Self {
        Self { api, sessions, notes: Mutex::default() }
    }

    pub async fn hold_note(
        &self,
        parent: &SessionId,
        child: SessionId,
        note: Synthetic,
    ) -> Result<(), NoteError> {
        if json::encode(&note).len() > MAX_NOTE_BYTES {
            return Err(NoteError::TooLarge);
        }
        if child == *parent || !self.sessions.lineage(parent).await?.contains(&child) {
            return Err(NoteError::NotASubagent(child));
        }
        if !self.api.running_sessions().await?.contains(&child) {
            return Err(NoteError::NotRunning(child));
        }
        let mut notes = lock(&self.notes);
        let notes = notes.unexpired();
        if notes.len() >= MAX_HELD_NOTES && !notes.contains_key(&child) {
            return Err(NoteError::TooMany);
        }
        notes.insert(child, HeldNote { parent: parent.clone(), note, expires: Instant::now() + HOLD_TIME });
        Ok(())
    }

    pub fn holds_note_for(&self, child: &SessionId) -> bool {
        lock(&self.notes).unexpired().contains_key(child)
    }

    /// Interrupts a session and, if that ended a turn, delivers the note that was held for it. Returns whether it
    /// did end one, or `None` if the session is unknown.
    pub async fn interrupt(&self, session: &SessionId, resume: bool) -> Result<Option<bool>, Error> {
        let held = lock(&self.notes).unexpired().remove(session);
        let interrupted = self.api.interrupt(session, resume).await?;
        if interrupted == Some(true)
            && let Some(HeldNote { parent, note, .. }) = held
            && let Err(error) = self.api.tell(&parent, &note).await
        {
            tracing::warn!("the agent of {parent} did not get a note: {error}");
        }
        Ok(interrupted)
    }
}
