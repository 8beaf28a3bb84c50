//! Stop notes that a client has sent, held until the stop that they announce really begins.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::json::RawObject;
use crate::opencode::{MessageId, ShellId};

const HOLD_TIME: Duration = Duration::from_secs(30);
/// How many pieces of work may have a note held at once.
const MAX_HELD_NOTES: usize = 1024;
/// How large a note's description and metadata may be together.
const MAX_NOTE_BYTES: usize = 64 << 10;

/// What history keeps of a client's note. Its text is ours, because the client's may name other work.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Note {
    /// The id that the client was answered with. Of several shells, only the first has it.
    pub id: Option<MessageId>,
    pub description: Option<String>,
    pub metadata: RawObject,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoteRefusal {
    #[error("Nothing was stopped. {}", .0.iter().map(|(id, why)| format!("{id} {why}.")).collect::<Vec<_>>().join(" "))]
    Unfit(Vec<(ShellId, String)>),
    #[error("Nothing is left to stop: the note names no work that is still running")]
    AllEnded,
    #[error("More than {MAX_HELD_NOTES} stop notes are waiting for their stop")]
    TooMany,
    #[error("A stop note's description and metadata may have {MAX_NOTE_BYTES} bytes")]
    TooLarge,
}

#[derive(Default)]
pub struct HeldNotes(HashMap<ShellId, (Note, Instant)>);

impl HeldNotes {
    pub fn hold(&mut self, ids: Vec<ShellId>, mut note: Note, now: Instant) -> Result<(), NoteRefusal> {
        self.0.retain(|_, (_, expiry)| *expiry > now);
        if self.0.len() + ids.iter().filter(|id| !self.0.contains_key(id)).count() > MAX_HELD_NOTES {
            return Err(NoteRefusal::TooMany);
        }
        if crate::json::encode(&(&note.description, &note.metadata)).len() > MAX_NOTE_BYTES {
            return Err(NoteRefusal::TooLarge);
        }
        for id in ids {
            self.0.insert(id, (note.clone(), now + HOLD_TIME));
            note.id = None;
        }
        Ok(())
    }

    pub fn take(&mut self, id: &ShellId, now: Instant) -> Option<Note> {
        self.0.remove(id).filter(|(_, expiry)| *expiry > now).map(|(note, _)| note)
    }
}
