//! The handle to the database.
//!
//! Writes go to a queue that one thread commits. Reads use a second connection. A read first waits for the writes
//! that were queued before it, unless they cannot be committed: then it sees what was last stored.
//! A query that fails for a lasting reason runs once more, after a check of the database that repairs any damage.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};
use tokio::sync::{Mutex, oneshot};

use super::repair::can_pass;
use super::write::Write;
use super::writer::{Transaction, Writer};
use super::{ServerName, StateDir, schema};
use crate::util::try_blocking;

/// How much may wait to be written while the disk is full or slow. Past that, changes are refused and agents wait.
const MAX_QUEUED_BYTES: usize = 128 << 20;
/// How long a change that must be stored at once waits for another process's write lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Nothing was changed: the disk of backroom's state directory is full")]
    DiskFull,
    #[error("Nothing was changed: another process holds the write lock of backroom's database")]
    Locked,
    #[error("Nothing was changed: over {MAX_QUEUED_BYTES} bytes are waiting to be written to the database")]
    QueueFull,
    #[error("the database failed: {0}")]
    Sqlite(rusqlite::Error),
    #[error("the database is closed")]
    Closed,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            Some(ErrorCode::DatabaseBusy) => Self::Locked,
            _ => Self::Sqlite(error),
        }
    }
}

pub struct Database {
    pub(super) state: StateDir,
    /// The server that writes through this handle.
    pub(super) server: ServerName,
    writer: Writer,
    reader: Arc<Mutex<Connection>>,
}

impl Database {
    pub(super) fn open(state: &StateDir, server: ServerName) -> anyhow::Result<Self> {
        let writer = Writer::start(schema::open(state)?, state.clone())?;
        let reader = Arc::new(Mutex::new(schema::open_for_reading(state)?));
        Ok(Self { state: state.clone(), server, writer, reader })
    }

    /// Waits for the writes queued so far. Returns false, without waiting on, if they cannot be committed now.
    pub async fn flush(&self) -> bool {
        let wanted = self.writer.progress().borrow().queued;
        let mut progress = self.writer.progress();
        let reached = progress.wait_for(|progress| progress.committed >= wanted || progress.blocked).await;
        reached.is_ok_and(|progress| progress.committed >= wanted)
    }

    pub fn has_room(&self) -> bool {
        self.writer.progress().borrow().bytes <= MAX_QUEUED_BYTES
    }

    /// Waits until the queue is under its limit. Whatever can produce writes without end must call this.
    pub async fn room(&self) {
        let _ = self.writer.progress().wait_for(|progress| progress.bytes <= MAX_QUEUED_BYTES).await;
    }

    /// Waits until this server has repaired the database more than `known` times, and says how many times it has.
    pub async fn repaired(&self, known: u64) -> Option<u64> {
        Some(self.writer.progress().wait_for(|progress| progress.repairs > known).await.ok()?.repairs)
    }

    /// Fails if the writes that are queued cannot be committed now.
    pub async fn ensure_writable(&self) -> Result<(), Error> {
        self.commit(Vec::new()).await
    }

    /// Queues writes that belong together. They are committed in one transaction, however long that takes.
    pub(super) fn queue(&self, writes: impl IntoIterator<Item = Write>) {
        self.writer.queue(writes);
    }

    /// Stores all of the writes now, or fails and stores none of them.
    pub(super) async fn commit(&self, writes: Vec<Write>) -> Result<(), Error> {
        if !self.has_room() {
            return Err(Error::QueueFull);
        }
        let writes = Arc::new(writes);
        self.transact(move |db| writes.iter().try_for_each(|write| write.run(db))).await
    }

    /// Runs a transaction that may write, after the writes queued so far.
    pub(super) async fn transact<T: Send + 'static>(
        &self,
        run: impl FnOnce(&Connection) -> rusqlite::Result<T> + Clone + Send + 'static,
    ) -> Result<T, Error> {
        let mut may_repeat = true;
        loop {
            let (reply, answer) = oneshot::channel();
            self.writer.transact(Transaction::new(LOCK_TIMEOUT, run.clone(), reply));
            match answer.await.map_err(|_| Error::Closed)? {
                Err(error) if !can_pass(&error) && take(&mut may_repeat) => self.writer.check().await,
                result => return Ok(result?),
            }
        }
    }

    /// Runs queries on one snapshot of the database.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        run: impl FnOnce(&Connection) -> rusqlite::Result<T> + Clone + Send + 'static,
    ) -> Result<T, Error> {
        let mut may_repeat = true;
        loop {
            self.flush().await;
            let mut connection = self.reader.clone().lock_owned().await;
            let run = run.clone();
            match try_blocking(move || run(&*connection.transaction()?)).await.map_err(|_| Error::Closed)? {
                Err(error) if !can_pass(&error) && take(&mut may_repeat) => self.writer.check().await,
                result => return Ok(result?),
            }
        }
    }
}
