//! The layout of the state directory.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::run_dir::RunDir;
use crate::log::LogDir;
use crate::opencode::ShellId;
use crate::process::keeper::protocol::Home;
use crate::util::{create_private_dir, private_file};

/// All that backroom keeps in the directory is named so, or is one of its programs. A `*` stands for any text. The
/// folders by which a state directory is known come last.
const ENTRIES: [&str; 17] = [
    "backroom.db*",
    "backroom-claude-mark.sh",
    "background-port",
    "before-setup.json",
    "companion",
    "connected",
    "logs",
    "mail",
    "reverted",
    "scripted",
    "snapshots",
    "start.lock",
    "tmp",
    "upstream-*.lock",
    "watching.lock",
    "keepers",
    "run",
];

#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// Creates the folders, for their owner alone.
    pub fn create(&self) -> io::Result<()> {
        for folder in [self.0.clone(), self.run().0, self.logs(), self.keepers()] {
            create_private_dir(&folder)?;
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        }
        Ok(())
    }

    /// Whether backroom has ever used this directory.
    pub fn exists(&self) -> bool {
        self.run().0.is_dir() && self.keepers().is_dir()
    }

    pub fn has_database(&self) -> bool {
        self.database().exists()
    }

    /// Deletes what backroom keeps here, and then the directory, unless the person has files of their own in it.
    pub fn purge(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.0)?.collect::<io::Result<Vec<_>>>()?;
        for pattern in ENTRIES {
            let fits = |name: &str| match pattern.split_once('*') {
                Some((start, end)) => name.starts_with(start) && name.ends_with(end),
                None => name == pattern,
            };
            for entry in entries.iter().filter(|entry| entry.file_name().to_str().is_some_and(fits)) {
                let remove = if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
                remove(entry.path())?;
            }
        }
        let _ = fs::remove_dir(&self.0);
        Ok(())
    }

    /// Deletes the link for OpenChamber and the copy of the program.
    pub fn remove_programs(&self) -> io::Result<()> {
        let programs = [self.openchamber_link(), self.program_copy()];
        programs.iter().filter(|program| program.symlink_metadata().is_ok()).try_for_each(fs::remove_file)?;
        let _ = fs::remove_dir(self.0.join("bin"));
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

    /// Removes the files of dead servers, unless a server is starting and does that itself.
    pub fn remove_dead_servers(&self) {
        if let Ok(Some(_starting_alone)) = self.try_lock() {
            self.run().remove_files_of_dead_servers();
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

    /// Holds the port that the last background server had.
    pub fn background_port(&self) -> PathBuf {
        self.0.join("background-port")
    }

    /// After a crash of its own, OpenChamber ends a server only if "opencode" is in its command line.
    pub fn openchamber_link(&self) -> PathBuf {
        self.0.join("bin/opencode-backroom")
    }

    /// What `setup` and `connect` record in place of a program that lies in a cache.
    pub fn program_copy(&self) -> PathBuf {
        self.0.join("bin/backroom-copy")
    }

    /// Holds what OpenChamber's setting was before `setup`.
    pub fn before_setup(&self) -> PathBuf {
        self.0.join("before-setup.json")
    }

    pub fn companions(&self) -> PathBuf {
        self.0.join("companion")
    }

    /// Has a record for each agent that `backroom connect` has connected.
    pub fn connected(&self) -> PathBuf {
        self.0.join("connected")
    }

    /// Has what the links of connected agents have yet to fetch.
    pub fn mail(&self) -> PathBuf {
        self.0.join("mail")
    }

    /// The server that locks this file is the one that watches the connected agents.
    pub fn watching_lock(&self) -> PathBuf {
        self.0.join("watching.lock")
    }

    pub fn run(&self) -> RunDir {
        RunDir(self.0.join("run"))
    }

    /// The copies that were kept of a damaged database, oldest first.
    pub fn damaged_databases(&self) -> Vec<PathBuf> {
        let is_copy =
            |name: &str| name.strip_prefix("backroom.db.damaged-").is_some_and(|time| !time.contains('-'));
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let copies = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_copy));
        let mut copies: Vec<_> = copies.map(|entry| entry.path()).collect();
        copies.sort();
        copies
    }

    pub(super) fn database(&self) -> PathBuf {
        self.0.join("backroom.db")
    }
}
