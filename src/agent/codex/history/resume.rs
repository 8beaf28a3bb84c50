//! What our resume tokens and checkpoints hold. Stored sessions have these names.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::agent::codex::client::Thread;
use crate::agent::shared::file_cursor::FileCursor;
use crate::agent::{Checkpoint, Error};
use crate::json;

/// Its file is the thread's newest.
pub type Resume = FileCursor<ThreadCursor>;

#[skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadCursor {
    pub thread: String,
    /// How much history shows of what the file inherits from earlier files. `None` once history shows all of that.
    pub read_inherited_bytes: Option<u64>,
    /// Codex keeps a permission mode's sandbox over a restart, so the person's own must then be restored.
    #[serde(default)]
    pub used_permission_mode: bool,
}

impl Resume {
    pub fn of_thread(thread: &Thread) -> Self {
        let extra = ThreadCursor { thread: thread.id.clone(), ..ThreadCursor::default() };
        Self { file: thread.path.clone().unwrap_or_default(), written: false, read_bytes: None, extra }
    }

    pub fn unread_thread(thread: &str, file: &str) -> Self {
        let extra = ThreadCursor {
            thread: thread.to_owned(),
            read_inherited_bytes: Some(0),
            used_permission_mode: false,
        };
        Self { extra, ..Self::unread(file) }
    }

    /// The cursor for a thread that continues or copies this one.
    pub fn continued_in(&self, thread: &Thread) -> Self {
        let mut next = Self { written: true, ..Self::of_thread(thread) };
        next.extra.used_permission_mode = self.extra.used_permission_mode;
        next
    }
}

/// Codex cuts a thread only between turns.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cut {
    /// `None` for a prompt that joined a running turn.
    before_turn: Option<String>,
}

pub fn checkpoint_before(turn: &str) -> Checkpoint {
    Checkpoint(json::Raw::new(&Cut { before_turn: Some(turn.to_owned()) }))
}

/// Without it, a cut before such a prompt would be taken for one before the next turn, and the model would keep it.
pub fn checkpoint_inside_turn() -> Checkpoint {
    Checkpoint(json::Raw::new(&Cut { before_turn: None }))
}

pub fn turn_of(checkpoint: &Checkpoint) -> Result<String, Error> {
    let cut: Cut = checkpoint.0.decode().map_err(|error| Error::Malformed(error.to_string()))?;
    cut.before_turn
        .ok_or_else(|| Error::Refused("Codex can only go back to the first prompt of a turn".to_owned()))
}
