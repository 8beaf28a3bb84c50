//! Where a piece of work came from.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::ProcessIdentity;
use crate::opencode::ShellId;

/// It is stored under the name of its variant, so a new variant needs no migration and none may be renamed.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Origin {
    /// backroom runs it. `keeper` is the command whose keeper holds it: the work itself, unless it is a leftover.
    Command { keeper: ShellId, options: CommandOptions },
    /// An agent runs it, and it ends with that agent. `identity` is that of its first process, once
    /// that is known, so that a later server can end what a crash left.
    Agent { identity: Option<ProcessIdentity> },
    /// A command of an agent or of the upstream has left it running. `identity` is that of its first process.
    Leftover { identity: ProcessIdentity },
    /// An agent in the person's own terminal has started it. `identity` is that of its first process.
    Watched { identity: ProcessIdentity, watched: Watched },
    /// Another program runs it and reports it.
    Reported,
    /// It is a shell of the upstream OpenCode.
    Upstream,
}

/// What is known of work that an agent in the person's own terminal has started. Clients get these fields as they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Watched {
    /// The name of the agent's program.
    pub agent: String,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub agent_gone: bool,
    /// Only an inherited mark ties some of its processes to the agent. They may be a tmux server that the person now
    /// uses, so a stop of many leaves this work running.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub stop_by_id_only: bool,
}

/// What only a command that backroom runs can have.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CommandOptions {
    /// A name that a person gave it, which serves wherever its id does.
    pub name: Option<String>,
    /// It is on a terminal of its keeper's.
    #[serde(skip_serializing_if = "Not::not")]
    pub tty: bool,
    /// It outlives the server.
    #[serde(skip_serializing_if = "Not::not")]
    pub keep: bool,
    /// How it was started is on file.
    #[serde(skip_serializing_if = "Not::not")]
    pub restartable: bool,
    /// The time between SIGTERM and SIGKILL, if it is not the usual one.
    pub grace_millis: Option<u64>,
}
