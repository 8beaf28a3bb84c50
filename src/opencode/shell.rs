//! The Shell API's values.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::ShellId;
use crate::json::RawObject;
use crate::util::Millis;

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShellInfo {
    pub id: ShellId,
    pub status: ShellStatus,
    pub command: String,
    pub cwd: String,
    pub shell: String,
    pub file: String,
    pub pid: Option<i32>,
    pub exit: Option<i32>,
    pub signal: Option<String>,
    pub metadata: RawObject,
    pub time: ShellTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ShellStatus {
    Running,
    Exited,
    Timeout,
    Killed,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShellTime {
    pub started: Millis,
    pub completed: Option<Millis>,
}

/// A page of output. `cursor` is the next offset to ask for, and `size` counts all bytes so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutputPage {
    pub output: String,
    pub cursor: u64,
    pub size: u64,
    /// Some of what was asked for is gone.
    pub truncated: bool,
}
