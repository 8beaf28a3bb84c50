//! What lasts: the state directory, its database, and the records of the servers that share it.

mod agent_files;
mod cache;
mod database;
mod endings;
mod journal;
mod messages;
mod record;
mod run;
mod schema;
mod session_write;
mod sessions;
mod work;
mod write;
mod writer;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use agent_files::AgentFile;
pub use database::{Error, Store};
pub use endings::{EndingCounts, EndingsQuery};
pub use journal::JournalPage;
pub use messages::{CutPoint, MessageQuery};
pub use record::{
    AgentName, Checkpoint, InboxEntry, Instruction, Instructions, ResumeToken, RunSnapshots, SessionRecord,
    SubagentLink,
};
pub use run::{Health, Run, RunRecord, SUBAGENT_SOCKET_EXTENSION, ServerName};
pub use schema::inspect;
pub use session_write::SessionWrite;
pub use sessions::{Claim, Direction, SessionKey, SessionQuery, StoredSession};

use crate::log::LogDir;
use crate::opencode::ShellId;
use crate::process::keeper::protocol::Home;
use crate::util::{create_private_dir, private_file};

/// The layout of the state directory.
#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// Creates the folders, for their owner alone.
    pub fn create(&self) -> io::Result<()> {
        for folder in [self.0.clone(), self.run(), self.logs(), self.keepers()] {
            create_private_dir(&folder)?;
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        }
        Ok(())
    }

    /// Takes the start-up lock, unless another server has it. Dropping the file releases it.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let file = private_file().open(self.0.join("start.lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn log(&self, id: &ShellId) -> LogDir {
        LogDir::new(self.logs().join(&**id))
    }

    /// How a command was started, with its environment. It is beside the log, and so is removed with the record.
    pub fn invocation(&self, id: &ShellId) -> PathBuf {
        self.logs().join(&**id).join("invocation.json")
    }

    pub fn keepers(&self) -> PathBuf {
        self.0.join("keepers")
    }

    pub fn keeper(&self, id: &ShellId) -> Home {
        Home(self.keepers().join(&**id))
    }

    pub fn companions(&self) -> PathBuf {
        self.0.join("companion")
    }

    fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    fn database(&self) -> PathBuf {
        self.0.join("backroom.db")
    }
}
