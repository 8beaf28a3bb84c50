//! Coding agents behind one interface.
//!
//! A [`Driver`] knows one protocol. It starts an agent and returns a [`Connection`], which takes [`Request`]s and
//! gives [`AgentEvent`]s. Nothing outside an agent's folder knows how that agent speaks, or how its work is
//! found. `shared` holds what every driver needs.
//!
//! A [`Watcher`] knows an agent that the person starts in their own terminal.

pub mod claude;
pub mod codex;
mod event;
mod gemini;
mod kinds;
#[cfg(test)]
pub mod memory;
mod opencode;
pub mod pi;
mod request;
mod session_files;
pub mod shared;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use event::*;
pub use kinds::*;
pub use request::*;
use serde::{Deserialize, Serialize};
pub use session_files::*;
pub use shared::connection::{Capabilities, Connection, Started};
pub use shared::watch::{Watcher, Watching};

use crate::opencode::catalog::{Command, Model, Skill};
use crate::opencode::{Location, ModelRef, SessionId, Tokens};
use crate::source::Lister;
pub use crate::store::{AgentName, Checkpoint, ResumeToken};
use crate::util::folder::Unresponsive;

/// A program of an unknown name is taken for the first kind.
const KINDS: &[AgentKind] = &[pi::KIND, claude::KIND, codex::KIND];

/// The agents that `backroom connect` knows.
pub fn watchers() -> Vec<Arc<dyn Watcher>> {
    use pi::watch::PiWatcher;
    vec![
        Arc::new(claude::watch::ClaudeWatcher),
        Arc::new(codex::watch::CodexWatcher::default()),
        Arc::new(opencode::watch::OpenCodeWatcher),
        Arc::new(PiWatcher::Pi),
        Arc::new(gemini::watch::GeminiWatcher),
        Arc::new(PiWatcher::Senpi),
        Arc::new(PiWatcher::Omo),
    ]
}

/// What to tell a person who has no agent.
pub const HOW_TO_INSTALL: &str = "Install omo, senpi, pi (npm install -g @earendil-works/pi-coding-agent), claude or codex, \
    or name one with --agent or BACKROOM_AGENT";

#[async_trait]
pub trait Driver: Send + Sync {
    fn program(&self) -> &shared::process::Program;

    /// Starts an agent for a session, and waits until it is ready.
    async fn start(&self, start: Start) -> Result<Connection, Error>;

    /// Asks what the agent offers in a directory. This must leave no session behind.
    async fn catalog(&self, directory: &str) -> Result<Catalogs, Error>;

    /// Copies a conversation. Returns `None` if the copy would be empty. The original and its work are not touched.
    async fn fork(&self, _fork: Fork) -> Result<Option<ResumeToken>, Error> {
        Err(Error::Refused(format!("{} cannot copy a conversation", self.program().name.program)))
    }

    /// Makes one model call with no tools, which leaves no trace in any session.
    async fn generate(&self, _generate: Generate) -> Result<Generated, Error> {
        Err(Error::Refused(format!("{} cannot generate a text", self.program().name.program)))
    }

    /// Tries the agent for `backroom doctor`. Each finding has a subject of one word.
    async fn diagnose(&self, directory: &str) -> Vec<(&'static str, Finding)> {
        let name = &self.program().name.program;
        let finding = match self.catalog(directory).await {
            Ok(offered) => {
                Finding::Fine(format!("{name} starts; models: {}", offered.in_directory.models.len()))
            }
            Err(error) => Finding::fault(error, "Run it in a terminal to see why."),
        };
        vec![("agent", finding)]
    }

    /// `None` if the agent keeps no sessions in files that we can read.
    fn session_files(&self) -> Option<Arc<dyn SessionFiles>> {
        None
    }
}

pub struct Start {
    pub session: SessionId,
    pub location: Location,
    /// `None` for a new conversation.
    pub resume: Option<ResumeToken>,
    /// The session's model, which also comes with each prompt. It is for an agent that cannot switch once it runs.
    pub model: Option<ModelRef>,
    /// Lists the work that the agent starts.
    pub lister: Lister,
}

pub struct Fork {
    pub resume: ResumeToken,
    /// Where the copy ends. `None` copies everything.
    pub before: Option<Checkpoint>,
    /// The directory of the copy. It differs from the original's when a session is moved.
    pub directory: String,
    pub model: Option<ModelRef>,
}

pub struct Generate {
    pub directory: String,
    pub prompt: String,
    /// `None` means the agent's default.
    pub model: Option<ModelRef>,
    /// The conversation that the model should see first.
    pub context: Option<ResumeToken>,
}

#[derive(Debug, Default)]
pub struct Generated {
    pub text: String,
    pub tokens: Tokens,
    /// In US dollars. It is zero if the agent gives no cost.
    pub cost: f64,
}

/// What an agent offers.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    /// The agent's default comes first, since clients fall back to the first.
    pub models: Vec<Model>,
    pub commands: Vec<Command>,
    pub skills: Vec<Skill>,
    /// The modes besides the default one, such as a plan mode.
    #[serde(default)]
    pub modes: Vec<Mode>,
    /// The folder in which the agent keeps its sessions. A relative one is beneath each project.
    pub sessions_root: Option<PathBuf>,
}

pub struct Catalogs {
    pub in_directory: Catalog,
    /// The same without what only that directory has.
    pub anywhere: Catalog,
}

/// A way of working that the person can choose. Clients show it as one of OpenCode's agents.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Mode {
    pub id: String,
    pub name: String,
    pub description: String,
}

impl Mode {
    pub fn new(id: &str, name: &str, description: &str) -> Self {
        Self { id: id.to_owned(), name: name.to_owned(), description: description.to_owned() }
    }
}

/// One line of `backroom doctor`.
pub enum Finding {
    Fine(String),
    /// Nothing is broken, but the person may have meant otherwise.
    Note(String),
    Fault {
        what: String,
        fix: String,
    },
}

impl Finding {
    pub fn fault(what: impl std::fmt::Display, fix: &str) -> Self {
        Self::Fault { what: format!("{what:#}"), fix: fix.to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("The agent `{command}` did not start: {reason}")]
    DidNotStart { command: String, reason: String },
    /// The agent or its driver would not do it. The text says why, for people.
    #[error("{0}")]
    Refused(String),
    #[error("that prompt is no longer in its context")]
    NotInContext,
    #[error("the agent did not answer within {} s", .0.as_secs())]
    Timeout(Duration),
    /// A connection that gives this error also gives `AgentEvent::Exited`.
    #[error("the agent has ended")]
    Gone,
    #[error("This session is open in {0}'s own terminal. Close it there first, or fork it")]
    OpenElsewhere(&'static str),
    #[error("too many requests are waiting for the agent")]
    Overloaded,
    #[error("the agent's answer has an unexpected shape: {0}")]
    Malformed(String),
    #[error(transparent)]
    Unresponsive(#[from] Unresponsive),
}
