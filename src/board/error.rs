//! Why the board did not do what it was asked.

use std::io;

use super::MAX_RUNNING;
use crate::opencode::ShellId;
use crate::store;
use crate::work::{NoteRefusal, StopError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Shell command not found: {0}")]
    Unknown(ShellId),
    /// `server` names the other server for a person.
    #[error("{id} runs in {server}")]
    Elsewhere { id: ShellId, server: String },
    #[error("{0} runs on, but this server has left it to another")]
    Left(ShellId),
    #[error("{0} is still running. Stop it first")]
    StillRunning(ShellId),
    #[error("At most {MAX_RUNNING} pieces of work may run at once")]
    Full,
    #[error(transparent)]
    Stop(#[from] StopError),
    #[error("Nothing was sent to {id}: {reason}")]
    Input { id: ShellId, reason: InputError },
    #[error("{0} did not take the input in time. It may still arrive")]
    InputUnconfirmed(ShellId),
    #[error(transparent)]
    Note(#[from] NoteRefusal),
    #[error("The log of {id} cannot be read: {error}")]
    UnreadableLog { id: ShellId, error: io::Error },
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// Why a piece of work took no input.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InputError {
    #[error("it has ended")]
    Ended,
    #[error("it has no input")]
    NoInput,
    #[error("what runs it does not answer")]
    Stalled,
    #[error("it takes at most {0} bytes at once")]
    TooLarge(usize),
    /// The work has not read what it was sent before, so the same input may fit later. In the keeper's words.
    #[error("{0}")]
    Full(String),
    /// In the words of the keeper or the agent that runs the work.
    #[error("{0}")]
    Refused(String),
}
