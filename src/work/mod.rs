//! Pieces of background work, and the ledger that decides when each has ended. There is no I/O and no clock here.

mod change;
mod details;
mod identity;
mod ledger;
mod name;
mod notes;
mod origin;
mod service;
pub mod todo;
pub mod wording;

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use change::Change;
pub use details::{Artifact, Details, Evaluation, Kind, Matching, Products, Specifics};
pub use identity::ProcessIdentity;
pub use ledger::{Effect, Input, KILL_TIMEOUT, Ledger, NotStopped, StopError, Stopper};
pub use name::{InvalidName, check_name};
pub use notes::{Note, NoteRefusal};
pub use origin::{CommandOptions, Origin, Watched};
pub use service::{RestartPolicy, RunRefusal, Series, SeriesEnd, Service, representative};

use crate::json::RawObject;
use crate::opencode::{Location, SessionId, ShellId, ShellStatus};
use crate::util::Millis;

/// One piece of work. It is stored in this form.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub id: ShellId,
    pub origin: Origin,
    pub command: String,
    pub cwd: String,
    /// The program that interprets `command`.
    pub shell: String,
    pub location: Location,
    /// `location` with symlinks resolved: what the work is listed under.
    pub real_directory: String,
    pub session: Option<SessionId>,
    /// What its creator attached.
    #[serde(default, skip_serializing_if = "RawObject::is_empty")]
    pub metadata: RawObject,
    pub started_at: Millis,
    pub pid: Option<i32>,
    /// Why it cannot be stopped, if it cannot.
    pub unstoppable: Option<String>,
    #[serde(default)]
    pub role: Role,
    pub details: Details,
    #[serde(default, skip_serializing_if = "Service::is_empty")]
    pub service: Service,
    pub ending: Option<Ending>,
}

impl Work {
    /// Running work with no session. `real_directory` is `location` with symlinks resolved.
    pub fn new(
        id: ShellId,
        origin: Origin,
        kind: Kind,
        command: String,
        location: Location,
        real_directory: String,
        started_at: Millis,
    ) -> Self {
        Self {
            id,
            origin,
            command,
            cwd: location.directory.clone(),
            shell: String::new(),
            location,
            real_directory,
            session: None,
            metadata: RawObject::default(),
            started_at,
            pid: None,
            unstoppable: None,
            role: Role::default(),
            details: Details::new(kind),
            service: Service::default(),
            ending: None,
        }
    }

    /// The command whose keeper holds the work, if backroom runs it.
    pub fn keeper(&self) -> Option<&ShellId> {
        match &self.origin {
            Origin::Command { keeper, .. } => Some(keeper),
            _ => None,
        }
    }

    /// Work that backroom does not run has none of them set.
    pub fn options(&self) -> &CommandOptions {
        static NONE: LazyLock<CommandOptions> = LazyLock::new(CommandOptions::default);
        if let Origin::Command { options, .. } = &self.origin { options } else { &NONE }
    }

    pub fn watched(&self) -> Option<&Watched> {
        if let Origin::Watched { watched, .. } = &self.origin { Some(watched) } else { None }
    }

    pub fn kind(&self) -> Kind {
        self.details.kind()
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.ending.as_ref().map(|ending| &ending.outcome)
    }

    pub fn status(&self) -> ShellStatus {
        match self.outcome() {
            None => ShellStatus::Running,
            Some(Outcome::Exit(_) | Outcome::Signal(_) | Outcome::Lost) => ShellStatus::Exited,
            Some(Outcome::Timeout) => ShellStatus::Timeout,
            Some(Outcome::User | Outcome::Agent | Outcome::AgentExit | Outcome::Shutdown) => {
                ShellStatus::Killed
            }
        }
    }

    pub fn exit(&self) -> Option<i32> {
        match self.outcome()? {
            Outcome::Exit(code) => Some(*code),
            _ => None,
        }
    }

    pub fn signal(&self) -> Option<String> {
        match self.outcome()? {
            Outcome::Signal(name) => Some(name.clone()),
            _ => None,
        }
    }
}

/// What the work is to its session's agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The agent learns of its ending by itself, or never asked for it.
    #[default]
    Background,
    /// We run it for the agent, so we wake the agent when it ends.
    Delegated,
    /// A tool call is waiting for it.
    Foreground,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub at: Millis,
    pub outcome: Outcome,
    /// Bytes at the end of its output that could not be written.
    pub discarded: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Exit(i32),
    /// A signal that we did not send, by name.
    Signal(String),
    Timeout,
    User,
    Agent,
    AgentExit,
    Shutdown,
    /// It is gone and we did not see how.
    Lost,
}

impl Outcome {
    /// Work has failed unless it exited with 0, was stopped, or was interrupted as by Ctrl-C.
    pub fn is_failure(&self) -> bool {
        /// What a shell, and many a program, exits with after SIGINT.
        const INTERRUPTED: i32 = 130;
        match self {
            Self::Exit(code) => !matches!(*code, 0 | INTERRUPTED),
            Self::Signal(name) => name != "SIGINT",
            Self::Timeout | Self::Lost => true,
            Self::User | Self::Agent | Self::AgentExit | Self::Shutdown => false,
        }
    }

    /// The name that the API uses.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Exit(_) => "exit",
            Self::Signal(_) => "signal",
            Self::Timeout => "timeout",
            Self::User => "user",
            Self::Agent => "agent",
            Self::AgentExit => "agent-exit",
            Self::Shutdown => "shutdown",
            Self::Lost => "lost",
        }
    }
}

/// Completes a sentence that starts with the work: "It …".
impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exit(code) => write!(f, "exited with code {code}"),
            Self::Signal(name) => write!(f, "was ended by {name}"),
            Self::Timeout => f.write_str("ran past its deadline"),
            Self::User => f.write_str("was stopped by the user"),
            Self::Agent => f.write_str("was stopped by the agent"),
            Self::AgentExit => f.write_str("ended with the agent's process"),
            Self::Shutdown => f.write_str("ended with the server"),
            Self::Lost => f.write_str("is gone, and how it ended was not seen"),
        }
    }
}
