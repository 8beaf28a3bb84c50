//! The `run/` folder. A server is alive for as long as it holds its lock there.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};

use super::StateDir;
use crate::json;
use crate::process::own_pid;
use crate::util::{private_file, write_atomically};

/// Names one run of one server, which a pid does not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ServerName(pub(super) String);

/// `run/<pid>.json`: how extensions and the command line find a server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub pid: i32,
    pub version: String,
    pub url: String,
    pub started: String,
    pub token: String,
    pub name: ServerName,
}

/// This server's files in `run/`. Dropping it removes them.
pub struct Run {
    state: StateDir,
    pub name: ServerName,
    _lock: File,
}

impl Run {
    /// Takes a lock of our own, and removes the files of dead servers. Call it under the start-up lock.
    pub fn begin(state: &StateDir) -> io::Result<Self> {
        let name = ServerName(format!("{}-{}", own_pid(), Alphanumeric.sample_string(&mut rand::rng(), 8)));
        let lock = private_file().open(state.run_file(&name, "lock"))?;
        lock.lock()?;
        let live = state.servers();
        for path in fs::read_dir(state.run())?.flatten().map(|entry| entry.path()) {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let dead = match path.extension().and_then(|extension| extension.to_str()) {
                Some("json") => !live.iter().any(|record| record.pid.to_string() == stem),
                Some("lock" | "sock") => !state.is_alive(&ServerName(stem)),
                _ => false,
            };
            if dead {
                let _ = fs::remove_file(path);
            }
        }
        Ok(Self { state: state.clone(), name, _lock: lock })
    }

    pub fn announce(&self, url: &str, token: &str) -> io::Result<()> {
        let record = RunRecord {
            pid: own_pid(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            url: url.to_owned(),
            started: format!("{:.3}", jiff::Timestamp::now()),
            token: token.to_owned(),
            name: self.name.clone(),
        };
        write_atomically(&self.record_file(), json::line(&record).as_bytes())
    }

    fn record_file(&self) -> PathBuf {
        self.state.run().join(format!("{}.json", own_pid()))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        for file in
            [self.record_file(), self.state.socket(&self.name), self.state.run_file(&self.name, "lock")]
        {
            let _ = fs::remove_file(file);
        }
    }
}

impl StateDir {
    /// The servers that are alive, newest first.
    pub fn servers(&self) -> Vec<RunRecord> {
        let files = fs::read_dir(self.run()).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut records: Vec<RunRecord> = files
            .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
            .filter_map(|path| json::decode(&fs::read(path).ok()?).ok())
            .filter(|record: &RunRecord| self.is_alive(&record.name))
            .collect();
        records.sort_by(|a, b| b.started.cmp(&a.started));
        records
    }

    pub fn is_alive(&self, server: &ServerName) -> bool {
        let lock = File::open(self.run_file(server, "lock"));
        lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// How to name a server to a person.
    pub fn describe(&self, server: &ServerName) -> String {
        let record = self.servers().into_iter().find(|record| record.name == *server);
        record.map_or("another backroom server".to_owned(), |record| {
            format!("the backroom server at {}", record.url)
        })
    }

    /// The Unix socket on which a server needs no password.
    pub fn socket(&self, server: &ServerName) -> PathBuf {
        self.run_file(server, "sock")
    }

    fn run_file(&self, server: &ServerName, extension: &str) -> PathBuf {
        self.run().join(format!("{}.{extension}", server.0))
    }
}
