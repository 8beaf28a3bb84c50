//! A process's name in a stored record.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Names one process, and matches no process of another boot. It is stored as `boot/pid/start`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ProcessIdentity {
    pub boot: String,
    pub pid: i32,
    /// When it started, in the platform's own unit.
    pub start: u64,
}

impl fmt::Display for ProcessIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.boot, self.pid, self.start)
    }
}

impl From<ProcessIdentity> for String {
    fn from(identity: ProcessIdentity) -> Self {
        identity.to_string()
    }
}

impl TryFrom<String> for ProcessIdentity {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if let [boot, pid, start] = text.split('/').collect::<Vec<_>>()[..]
            && let (Ok(pid), Ok(start)) = (pid.parse(), start.parse())
        {
            return Ok(Self { boot: boot.to_owned(), pid, start });
        }
        Err(format!("{text:?} is not a process's identity"))
    }
}
