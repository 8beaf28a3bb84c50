//! What our resume tokens and checkpoints hold. Stored sessions have these names.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::agent::codex::client::Thread;
use crate::agent::{Checkpoint, Error, ResumeToken};
use crate::json;

#[skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resume {
    pub thread: String,
    /// The thread's newest session file.
    pub file: String,
    /// The thread has had a turn. Codex stores it only from then on.
    pub written: bool,
    /// How much of the file history shows. `None` while our own Codex writes it.
    pub read_bytes: Option<u64>,
    /// The same for what the file inherits from earlier files. `None` once history shows all of that.
    pub read_inherited_bytes: Option<u64>,
    /// Codex keeps a permission mode's sandbox over a restart, so the person's own must then be restored.
    #[serde(default)]
    pub used_permission_mode: bool,
}

impl Resume {
    pub fn in_use(thread: &Thread) -> Self {
        Self { thread: thread.id.clone(), file: thread.path.clone().unwrap_or_default(), ..Self::default() }
    }

    pub fn unread(thread: &str, file: &str) -> Self {
        Self {
            thread: thread.to_owned(),
            file: file.to_owned(),
            written: true,
            read_bytes: Some(0),
            read_inherited_bytes: Some(0),
            used_permission_mode: false,
        }
    }

    /// The token for a thread that continues or copies this one.
    pub fn continued_in(&self, thread: &Thread) -> Self {
        Self { written: true, used_permission_mode: self.used_permission_mode, ..Self::in_use(thread) }
    }

    pub fn decode(token: &ResumeToken) -> Option<Self> {
        token.0.decode().ok()
    }

    pub fn token(&self) -> ResumeToken {
        ResumeToken(json::Raw::new(self))
    }
}

/// Codex cuts a thread only between turns.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cut {
    before_turn: String,
}

pub fn checkpoint_before(turn: &str) -> Checkpoint {
    Checkpoint(json::Raw::new(&Cut { before_turn: turn.to_owned() }))
}

pub fn turn_of(checkpoint: &Checkpoint) -> Result<String, Error> {
    let cut: Cut = checkpoint.0.decode().map_err(|error| Error::Malformed(error.to_string()))?;
    Ok(cut.before_turn)
}
