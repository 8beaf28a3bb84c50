//! The `run/` folder. A server is alive for as long as it holds its lock there.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::StateDir;
use crate::json;
use crate::process::{Process, own_pid};
use crate::util::{private_file, write_atomically};

/// The `RunRecord::level` of this version.
const LEVEL: u32 = 1;

/// Names one run of one server, which a pid does not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ServerName(pub(super) String);

impl ServerName {
    /// The pid, and a hash of the boot and the start time.
    fn of(process: Process) -> Self {
        let mut hasher = DefaultHasher::new();
        process.identity().hash(&mut hasher);
        Self(format!("{}-{:08x}", process.pid, hasher.finish() as u32))
    }

    fn has_living_process(&self) -> bool {
        let process = self.0.split_once('-').and_then(|(pid, _)| Process::of(pid.parse().ok()?));
        process.is_some_and(|process| process.is_alive() && Self::of(process) == *self)
    }
}

/// `run/<pid>.json`: how extensions and the command line find a server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub pid: i32,
    pub version: String,
    pub url: String,
    pub started: String,
    pub token: String,
    pub name: ServerName,
    /// Rises when the work routes gain options, since an older server would ignore them without a word.
    #[serde(default)]
    pub level: u32,
    /// A subcommand started it, and it makes way for the next `serve`.
    #[serde(default)]
    pub background: bool,
}

impl RunRecord {
    pub fn is_outdated(&self) -> bool {
        self.level < LEVEL
    }
}

/// An agent's socket for its subagents is `run/<server>.<number>.<this>`.
pub const SUBAGENT_SOCKET_EXTENSION: &str = "sub";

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
        state.remove_run_files_of_dead_servers();
        let lock = take_lock(&state.run_file(&name, "lock"))?;
        Ok(Self { state: state.clone(), name, lock, announced: None })
    }

    pub fn announce(&mut self, url: &str, token: &str, background: bool) -> io::Result<()> {
        let record = RunRecord {
            pid: own_pid(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            url: url.to_owned(),
            started: format!("{:.3}", jiff::Timestamp::now()),
            token: token.to_owned(),
            name: self.name.clone(),
            level: LEVEL,
            background,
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
        match fs::DirBuilder::new().mode(0o700).create(self.state.run()) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let lock_file = self.state.run_file(&self.name, "lock");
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
        self.state.run().join(format!("{}.json", own_pid()))
    }

    fn files(&self) -> [PathBuf; 3] {
        [self.record_file(), self.state.socket(&self.name), self.state.run_file(&self.name, "lock")]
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

impl StateDir {
    /// The servers that are alive, newest first.
    pub fn servers(&self) -> Vec<RunRecord> {
        let mut records: Vec<RunRecord> = self
            .run_files("json")
            .filter_map(|(path, _)| json::decode(&fs::read(path).ok()?).ok())
            .filter(|record: &RunRecord| self.is_alive(&record.name))
            .collect();
        records.sort_by(|a, b| b.started.cmp(&a.started));
        records
    }

    /// The servers that have a lock file, dead or alive.
    pub fn server_names(&self) -> HashSet<ServerName> {
        self.run_files("lock").map(|(_, name)| ServerName(name)).collect()
    }

    pub fn is_alive(&self, server: &ServerName) -> bool {
        match File::open(self.run_file(server, "lock")) {
            Ok(lock) => matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)),
            // A server that has shut down has no lock file, but neither has one whose `run/` was just deleted.
            Err(_) => server.has_living_process(),
        }
    }

    /// Removes the files of dead servers, unless a server is starting and does that itself.
    pub fn remove_dead_servers(&self) {
        if let Ok(Some(_starting_alone)) = self.try_lock() {
            self.remove_run_files_of_dead_servers();
        }
    }

    /// How to name a server to a person.
    pub fn describe(&self, server: &ServerName) -> String {
        match self.servers().into_iter().find(|record| record.name == *server) {
            Some(record) => format!("the backroom server at {}", record.url),
            None => "another backroom server".to_owned(),
        }
    }

    /// The Unix socket on which a server needs no password.
    pub fn socket(&self, server: &ServerName) -> PathBuf {
        self.run_file(server, "sock")
    }

    fn remove_run_files_of_dead_servers(&self) {
        let live = self.servers();
        let records =
            self.run_files("json").filter(|(_, pid)| live.iter().all(|live| live.pid.to_string() != *pid));
        let of_agents = self
            .run_files(SUBAGENT_SOCKET_EXTENSION)
            .filter_map(|(path, stem)| Some((path, stem.rsplit_once('.')?.0.to_owned())));
        let others = of_agents.chain(self.run_files("sock")).chain(self.run_files("lock"));
        for (path, _) in records.chain(others.filter(|(_, name)| !self.is_alive(&ServerName(name.clone())))) {
            let _ = fs::remove_file(path);
        }
    }

    /// The files with this extension, each with its name before the extension.
    fn run_files(&self, extension: &str) -> impl Iterator<Item = (PathBuf, String)> {
        fs::read_dir(self.run()).into_iter().flatten().flatten().filter_map(move |entry| {
            let stem = entry.file_name().to_str()?.strip_suffix(extension)?.strip_suffix('.')?.to_owned();
            Some((entry.path(), stem))
        })
    }

    fn run_file(&self, server: &ServerName, extension: &str) -> PathBuf {
        self.run().join(format!("{}.{extension}", server.0))
    }
}
