//! What a resume token holds: an agent's session file, and how much of it history shows.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::json::{Object, Raw};
use crate::store::ResumeToken;

/// Stored sessions have these names.
#[skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileCursor<Extra = Object> {
    pub file: String,
    /// The file is known to have held a message. Until then its path is only where we expect it.
    pub written: bool,
    /// How much of the file history shows. `None` while our own agent writes it.
    pub read_bytes: Option<u64>,
    /// What only this kind of agent needs.
    #[serde(flatten)]
    pub extra: Extra,
}

impl<Extra: Default + Serialize + DeserializeOwned> FileCursor<Extra> {
    pub fn in_use(file: &Path, written: bool) -> Self {
        Self { file: file.to_string_lossy().into_owned(), written, read_bytes: None, extra: Extra::default() }
    }

    pub fn unread(file: &str) -> Self {
        Self { read_bytes: Some(0), ..Self::in_use(Path::new(file), true) }
    }

    pub fn decode(token: &ResumeToken) -> Option<Self> {
        token.0.decode().ok()
    }

    pub fn token(&self) -> ResumeToken {
        ResumeToken(Raw::new(self))
    }

    /// What is lost if the file cannot be found, for people. One that was never written is no loss.
    pub fn loss(&self) -> Option<String> {
        self.written.then(|| format!("its session file {} is gone", self.file))
    }
}
