//! What a command's keeper and a server say to each other, as JSON lines, and the keeper's files.
//!
//! A keeper may outlive the server that started it, so fields may be added here but never changed.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::json;
use crate::opencode::ShellId;
use crate::process::{Part, Process, Reach};
use crate::util::Millis;
use crate::work::{Ending, Outcome};

pub const VERSION: u32 = 1;
/// How much input a command may leave unread.
pub const MAX_UNREAD_INPUT: usize = 1 << 20;
/// The longest line in either direction. The system's limit on a command and its environment is lower.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// The first line that a keeper reads.
#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub id: ShellId,
    pub program: String,
    pub arguments: Vec<String>,
    pub cwd: PathBuf,
    /// The command's whole environment.
    pub environment: Vec<(String, String)>,
    pub timeout_millis: Option<u64>,
    pub takes_input: bool,
    pub home: Home,
    /// The folder that holds a log for each piece of work.
    pub logs: PathBuf,
    pub log_bytes: u64,
    pub orphan_seconds: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Stop {
        id: ShellId,
        outcome: Outcome,
    },
    /// `close` ends the input after this text.
    Input {
        text: String,
        close: bool,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Report {
    /// Sent when a server attaches, and at each change.
    Status(Status),
    /// The command could not be started.
    Failed(String),
    /// Answers `Request::Input`.
    Input(Result<(), String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub boot: String,
    pub keeper: Process,
    pub root: Process,
    /// The command, and then what it left behind.
    pub rows: Vec<Row>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub id: ShellId,
    pub pid: i32,
    pub started_at: Millis,
    pub part: Part,
    pub leftover: Option<Leftover>,
    pub ending: Option<Ending>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Leftover {
    pub command: String,
    /// It has left the command's process session.
    pub daemon: bool,
}

impl Status {
    pub fn reach(&self, row: &Row) -> Reach {
        Reach { root: self.root, keeper: Some(self.keeper), part: row.part }
    }

    pub fn is_finished(&self) -> bool {
        self.rows.iter().all(|row| row.ending.is_some())
    }
}

/// A keeper's folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Home(pub PathBuf);

impl Home {
    pub fn socket(&self) -> PathBuf {
        self.0.join("socket")
    }

    pub fn status_file(&self) -> PathBuf {
        self.0.join("status.json")
    }

    pub fn read_status(&self) -> io::Result<Status> {
        json::decode(&std::fs::read(self.status_file())?).map_err(io::Error::other)
    }
}
