//! Stopping the upstream's subagents. A client's note to the parent is held until the child is really interrupted.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::body::Body;
use hyper::Method;
use serde::Deserialize;

use super::{Error, Synthetic, Upstream};
use crate::json;
use crate::opencode::SessionId;
use crate::util::lock;

const HOLD_TIME: Duration = Duration::from_secs(30);
const MAX_HELD_NOTES: usize = 1024;
const MAX_NOTE_BYTES: usize = 64 << 10;
/// The upstream answers an interrupt only when the child's tools have ended.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(60);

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
pub struct HeldNotes(HashMap<SessionId, HeldNote>);

struct HeldNote {
    parent: SessionId,
    note: Synthetic,
    expires: Instant,
}

#[derive(Deserialize)]
struct Interrupted {
    interrupted: bool,
}

impl HeldNotes {
    fn unexpired(&mut self) -> &mut HashMap<SessionId, HeldNote> {
        let now = Instant::now();
        self.0.retain(|_, held| held.expires > now);
        &mut self.0
    }
}

impl Upstream {
    pub async fn hold_subagent_note(
        &self,
        parent: &SessionId,
        child: SessionId,
        note: Synthetic,
    ) -> Result<(), NoteError> {
        if json::encode(&note).len() > MAX_NOTE_BYTES {
            return Err(NoteError::TooLarge);
        }
        if child == *parent || !self.lineage(parent).await?.contains(&child) {
            return Err(NoteError::NotASubagent(child));
        }
        if !self.running_sessions().await?.contains(&child) {
            return Err(NoteError::NotRunning(child));
        }
        let mut notes = lock(&self.0.subagent_notes);
        let notes = notes.unexpired();
        if notes.len() >= MAX_HELD_NOTES && !notes.contains_key(&child) {
            return Err(NoteError::TooMany);
        }
        notes.insert(child, HeldNote { parent: parent.clone(), note, expires: Instant::now() + HOLD_TIME });
        Ok(())
    }

    pub fn holds_note_for(&self, child: &SessionId) -> bool {
        lock(&self.0.subagent_notes).unexpired().contains_key(child)
    }

    /// Interrupts a session and, if that ended a turn, delivers the note that was held for it. Returns whether it
    /// did end one, or `None` if the session is unknown.
    pub async fn interrupt(&self, session: &SessionId, resume: bool) -> Result<Option<bool>, Error> {
        let held = lock(&self.0.subagent_notes).unexpired().remove(session);
        let target = format!("/api/session/{session}/interrupt?resume={resume}");
        let answer =
            self.call::<Interrupted>(Method::POST, &target, Body::empty(), INTERRUPT_TIMEOUT).await?;
        let interrupted = answer.map(|answer| answer.interrupted);
        if interrupted == Some(true)
            && let Some(HeldNote { parent, note, .. }) = held
            && let Err(error) = self.tell(&parent, &note).await
        {
            tracing::warn!("the agent of {parent} did not get a note: {error}");
        }
        Ok(interrupted)
    }
}
