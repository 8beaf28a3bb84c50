//! This server's own files in `run/`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{RunRecord, ServerName, StateDir};
use crate::json;
use crate::process::{Process, own_pid};
use crate::util::{private_file, write_atomically};

/// This server's files in `run/`. Dropping it removes them.
pub struct Run {
    state: StateDir,
    pub name: ServerName,
    lock: File,
    announced: Option<Announced>,
}

struct Announced {
    record: RunRecord,
    /// The database file that the server has open.
    database: Option<FileId>,
}

/// A device and an inode.
type FileId = (u64, u64);

/// What has become of a server's files.
#[derive(Debug, PartialEq)]
pub enum Health {
    Intact,
    /// Subcommands and extensions cannot find the server.
    RunFilesMissing,
    /// What the server writes is lost when it exits.
    DatabaseGone,
}

impl Run {
    /// Takes a lock of our own. Call it under the start-up lock.
    pub fn begin(state: &StateDir) -> io::Result<Self> {
        let process =
            Process::of(own_pid()).ok_or_else(|| io::Error::other("processes cannot be inspected"))?;
        let name = ServerName::of(process);
        state.run().remove_files_of_dead_servers();
        let lock = take_lock(&state.run().file(&name, "lock"))?;
        Ok(Self { state: state.clone(), name, lock, announced: None })
    }

    pub fn announce(&mut self, url: &str, token: &str, background: bool, fronts: bool) -> io::Result<()> {
        let record = RunRecord {
            pid: own_pid(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            url: url.to_owned(),
            started: format!("{:.3}", jiff::Timestamp::now()),
            token: token.to_owned(),
            name: self.name.clone(),
            background,
            fronts,
        };
        self.announced = Some(Announced { record, database: file_id(&self.state.database()).ok() });
        self.write_record()
    }

    pub fn health(&self) -> Health {
        let expected = self.announced.as_ref().and_then(|announced| announced.database);
        let database_is_gone = match file_id(&self.state.database()) {
            Ok(found) => expected.is_some_and(|expected| expected != found),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if database_is_gone {
            Health::DatabaseGone
        } else if self.files().iter().any(|file| matches!(file.try_exists(), Ok(false))) {
            Health::RunFilesMissing
        } else {
            Health::Intact
        }
    }

    /// Makes the folder, the lock and the record again. The socket is the caller's to bind.
    pub fn restore(&mut self) -> io::Result<()> {
        // Its parent is not made, since the whole state directory may be in the middle of being deleted.
        match fs::DirBuilder::new().mode(0o700).create(self.state.run().path()) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let lock_file = self.state.run().file(&self.name, "lock");
        if !lock_file.exists() {
            self.lock = take_lock(&lock_file)?;
        }
        self.write_record()
    }

    fn write_record(&self) -> io::Result<()> {
        match &self.announced {
            Some(announced) => {
                write_atomically(&self.record_file(), json::line(&announced.record).as_bytes())
            }
            None => Ok(()),
        }
    }

    fn record_file(&self) -> PathBuf {
        self.state.run().path().join(format!("{}.json", own_pid()))
    }

    fn files(&self) -> [PathBuf; 3] {
        [self.record_file(), self.state.run().socket(&self.name), self.state.run().file(&self.name, "lock")]
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        for file in self.files() {
            let _ = fs::remove_file(file);
        }
    }
}

/// The file gets its name only once it is locked, so nobody can take its server for dead.
fn take_lock(path: &Path) -> io::Result<File> {
    let unnamed = path.with_extension("new");
    let file = private_file().open(&unnamed)?;
    file.try_lock()?;
    fs::rename(unnamed, path)?;
    Ok(file)
}

fn file_id(path: &Path) -> io::Result<FileId> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}
