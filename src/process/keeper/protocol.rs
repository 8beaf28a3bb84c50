//! What a command's keeper and a server say to each other, as JSON lines, and the keeper's files.
//!
//! A keeper may outlive the server that started it, so fields may be added here but never changed.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::json;
use crate::opencode::ShellId;
pub use crate::process::streams::MAX_UNREAD_INPUT;
use crate::process::{Attributes, Evidence, Family, Part, Process, Signal, WindowSize, boot_id};
use crate::util::Millis;
use crate::work::{Ending, Outcome};

/// Version 2 added `Options`, `Row::needed_kill` and `Request::StopWithGrace`.
pub const VERSION: u32 = 2;
/// The longest line in either direction. The system's limit on a command and its environment is lower.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// The first line that a keeper reads.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    #[serde(flatten)]
    pub spec: Spec,
    #[serde(default)]
    pub options: Options,
    #[serde(default)]
    pub attributes: Attributes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// The command outlives every server: the keeper has no orphan time, and ignores a stop for a shutdown.
    pub keep: bool,
    /// The time between SIGTERM and SIGKILL for every kind of stop, in place of the usual ones.
    pub grace_millis: Option<u64>,
    /// Runs the command on a terminal of this size.
    pub tty: Option<WindowSize>,
}

/// What to run, and where the keeper's files go.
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
    /// A stop with its own time between SIGTERM and SIGKILL.
    StopWithGrace {
        id: ShellId,
        outcome: Outcome,
        grace_millis: u64,
    },
    /// `close` ends the input after this text. On a terminal, a newline is Enter and `close` is Ctrl-D.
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
    /// Names an attribute that the command cannot be given. It comes before the first status.
    Warning(String),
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
    #[serde(default)]
    pub options: Options,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub id: ShellId,
    pub pid: i32,
    pub started_at: Millis,
    pub part: Part,
    pub leftover: Option<Leftover>,
    pub ending: Option<Ending>,
    /// It was stopped, and did not end within the grace period.
    #[serde(default)]
    pub needed_kill: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Leftover {
    pub command: String,
    /// It has left the command's process session.
    pub daemon: bool,
}

/// A keeper would skip a request that it does not know, and never answer it.
#[derive(Debug, thiserror::Error)]
#[error("it was started by an earlier version of backroom, which does not support {0}")]
pub struct KeeperTooOld(&'static str);

impl Status {
    /// Whether this keeper knows the request.
    pub fn check(&self, request: &Request) -> Result<(), KeeperTooOld> {
        match request {
            Request::StopWithGrace { .. } if self.version < 2 => Err(KeeperTooOld("a grace period")),
            _ => Ok(()),
        }
    }

    /// Lets the keeper go on, in case it was suspended.
    pub fn resume_keeper(&self) {
        if self.boot == boot_id() {
            self.keeper.signal(Signal::CONT);
        }
    }

    pub fn family(&self, row: &Row) -> Family {
        Family::new(Evidence::kept(self.keeper, Some(self.root), row.part))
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

    /// It exists only if the command runs on a terminal.
    pub fn terminal_socket(&self) -> PathBuf {
        self.0.join("terminal")
    }

    pub fn status_file(&self) -> PathBuf {
        self.0.join("status.json")
    }

    pub fn read_status(&self) -> io::Result<Status> {
        json::decode(&std::fs::read(self.status_file())?).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_of_version_1_is_read_and_its_keeper_is_asked_nothing_new() {
        let id = ShellId::mint();
        let line = format!(
            r#"{{"version":1,"boot":"b","keeper":{{"pid":7,"start":1}},"root":{{"pid":8,"start":1}},
            "rows":[{{"id":"{id}","pid":8,"started_at":5,"part":"whole","leftover":null,"ending":null}}]}}"#
        );
        let status: Status = json::decode(line.as_bytes()).unwrap();
        assert_eq!(status.options, Options::default());
        assert!(status.check(&Request::Stop { id: id.clone(), outcome: Outcome::User }).is_ok());
        let refusal = status.check(&Request::StopWithGrace { id, outcome: Outcome::User, grace_millis: 1 });
        assert!(refusal.unwrap_err().to_string().contains("earlier version"));
    }
}
