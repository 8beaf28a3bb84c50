//! The `run/` folder, which says which servers there are. A server is alive for as long as it holds its lock there.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::json;
use crate::process::Process;

/// Names one run of one server, which a pid does not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ServerName(pub(super) String);

impl ServerName {
    /// The pid, and a hash of the boot and the start time.
    pub(super) fn of(process: Process) -> Self {
        let mut hasher = DefaultHasher::new();
        process.identity().to_string().hash(&mut hasher);
        Self(format!("{}-{:08x}", process.pid, hasher.finish() as u32))
    }

    /// The server's process, if it is alive and can be seen from here.
    pub fn process(&self) -> Option<Process> {
        let process = Process::of(self.0.split_once('-')?.0.parse().ok()?)?;
        (process.is_alive() && Self::of(process) == *self).then_some(process)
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
    /// A subcommand started it, and it makes way for the next `serve`.
    #[serde(default)]
    pub background: bool,
    /// It runs in front of an OpenCode.
    #[serde(default)]
    pub fronts: bool,
}

/// An agent's socket for its subagents is `run/<server>.<number>.<this>`.
pub const SUBAGENT_SOCKET_EXTENSION: &str = "sub";

pub struct RunDir(pub(super) PathBuf);

impl RunDir {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The servers that are alive, newest first.
    pub fn servers(&self) -> Vec<RunRecord> {
        let mut records: Vec<RunRecord> = self
            .files("json")
            .filter_map(|(path, _)| json::decode(&fs::read(path).ok()?).ok())
            .filter(|record: &RunRecord| self.is_alive(&record.name))
            .collect();
        records.sort_by(|a, b| b.started.cmp(&a.started));
        records
    }

    /// The servers that have a lock file, dead or alive.
    pub fn server_names(&self) -> HashSet<ServerName> {
        self.files("lock").map(|(_, name)| ServerName(name)).collect()
    }

    pub fn is_alive(&self, server: &ServerName) -> bool {
        match File::open(self.file(server, "lock")) {
            Ok(lock) => matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)),
            // A server that has shut down has no lock file, but neither has one whose `run/` was just deleted.
            Err(_) => server.process().is_some(),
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
        self.file(server, "sock")
    }

    /// Call it under the start-up lock.
    pub(super) fn remove_files_of_dead_servers(&self) {
        let live = self.servers();
        let records =
            self.files("json").filter(|(_, pid)| live.iter().all(|live| live.pid.to_string() != *pid));
        let of_agents = self
            .files(SUBAGENT_SOCKET_EXTENSION)
            .filter_map(|(path, stem)| Some((path, stem.rsplit_once('.')?.0.to_owned())));
        let others = of_agents.chain(self.files("sock")).chain(self.files("lock"));
        for (path, _) in records.chain(others.filter(|(_, name)| !self.is_alive(&ServerName(name.clone())))) {
            let _ = fs::remove_file(path);
        }
    }

    /// The files with this extension, each with its name before the extension.
    fn files(&self, extension: &str) -> impl Iterator<Item = (PathBuf, String)> {
        fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(move |entry| {
            let stem = entry.file_name().to_str()?.strip_suffix(extension)?.strip_suffix('.')?.to_owned();
            Some((entry.path(), stem))
        })
    }

    pub(super) fn file(&self, server: &ServerName, extension: &str) -> PathBuf {
        self.0.join(format!("{}.{extension}", server.0))
    }
}
