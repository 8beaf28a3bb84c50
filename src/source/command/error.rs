//! Why a command was not started, restarted or given a grace period.

use std::io;

use super::MAX_GRACE_MILLIS;
use crate::opencode::ShellId;
use crate::process::keeper::protocol::KeeperTooOld;
use crate::util::folder::Unresponsive;
use crate::work::InvalidName;
use crate::{board, store};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("command: it is empty")]
    Empty,
    #[error("command: it holds a NUL character")]
    Nul,
    #[error("cwd: {0} is not a directory")]
    NoDirectory(String),
    #[error("cwd: {0}")]
    Folder(#[from] Unresponsive),
    #[error("filter: {0}")]
    Filter(#[from] regex::Error),
    #[error("name: {0}")]
    Name(#[from] InvalidName),
    #[error("grace: it may be {} s at most", MAX_GRACE_MILLIS / 1000)]
    GraceTooLong,
    #[error("The name {name} is taken in this directory by {holder}, which is still running")]
    NameTaken { name: String, holder: ShellId },
    #[error("The command did not start: {0}")]
    Launch(io::Error),
    #[error("{0} cannot be given a grace period: it is not a command that backroom runs")]
    NoGrace(ShellId),
    #[error("{id} was not stopped: {error}")]
    KeeperTooOld { id: ShellId, error: KeeperTooOld },
    #[error(
        "{0} cannot be restarted: it is not a background command of backroom's own, or it was started by a \
         version that kept no record of how"
    )]
    NotRestartable(ShellId),
    #[error("{id} cannot be restarted: the record of how it was started cannot be read: {error}")]
    InvocationLost { id: ShellId, error: io::Error },
    #[error("The restart was called off")]
    NotDue,
    #[error("restart: only a command with a name can have a restart policy")]
    PolicyWithoutName,
    #[error("{0} is being restarted already")]
    Restarting(ShellId),
    #[error(transparent)]
    Board(#[from] board::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}
