//! SQLite on a thread of its own. Writes are queued and never waited for; a read sees all writes queued before it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, bail};
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::{ServerName, StateDir};
use crate::json;
use crate::opencode::ApiError;
use crate::util::{now_millis, private_file};

/// Applied in order. `PRAGMA user_version` counts how many a database has had.
const MIGRATIONS: [&str; 1] = [include_str!("schema-1.sql")];
/// How much may wait to be written while the disk is full or slow. Later writes are dropped.
const MAX_UNWRITTEN_BYTES: usize = 128 << 20;
/// What a queued write is counted as, besides its body.
const WRITE_OVERHEAD_BYTES: usize = 256;
const MAX_BATCH: usize = 512;
const RETRY_DELAY: Duration = Duration::from_secs(1);
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("the database is closed")]
    Closed,
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match &error {
            // Most routes declare no 500, and a client drops the message of a status that it does not expect.
            Error::Sqlite(cause) if cause.sqlite_error_code() == Some(ErrorCode::DiskFull) => {
                Self::refused("Nothing was changed: the disk of backroom's state directory is full")
            }
            _ => Self::internal(error),
        }
    }
}

#[derive(Clone)]
pub struct Store {
    pub state: StateDir,
    pub(super) server: ServerName,
    jobs: mpsc::Sender<Job>,
    unwritten: Arc<AtomicUsize>,
}

enum Job {
    Write(Write),
    Call(Call),
}

/// Gets the connection, and whether all earlier writes are on disk.
type Call = Box<dyn FnOnce(&mut Connection, bool) + Send>;
type Statement = Box<dyn Fn(&Connection) -> rusqlite::Result<usize> + Send>;

struct Write {
    bytes: usize,
    run: Statement,
}

impl Store {
    /// Opens and migrates the database. Call it under the start-up lock.
    pub fn open(state: &StateDir, server: ServerName) -> anyhow::Result<Self> {
        let path = state.database();
        let damaged = |error: &anyhow::Error| {
            let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
            matches!(code, Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt))
        };
        let connection = match connect(&path) {
            Err(error) if damaged(&error) => set_aside(&path).and_then(|()| connect(&path)),
            other => other,
        };
        let connection = connection.with_context(|| format!("cannot open {}", path.display()))?;
        let (jobs, queue) = mpsc::channel();
        let unwritten = Arc::<AtomicUsize>::default();
        let writer = Writer { connection, pending: Vec::new(), unwritten: unwritten.clone(), failing: false };
        std::thread::Builder::new().name("store".into()).spawn(move || writer.run(&queue))?;
        Ok(Self { state: state.clone(), server, jobs, unwritten })
    }

    /// Waits for the writes queued so far, and says whether they reached the disk.
    pub async fn flush(&self) -> bool {
        let (reply, written) = oneshot::channel();
        let _ = self.jobs.send(Job::Call(Box::new(|_, written| _ = reply.send(written))));
        written.await.unwrap_or(false)
    }

    pub async fn cached<T: DeserializeOwned + Send + 'static>(&self, key: String) -> Option<T> {
        let find = move |db: &mut Connection| {
            db.query_row("SELECT body FROM cache WHERE key = ?", [key], |row| row.get::<_, Body<T>>(0))
                .optional()
        };
        Some(self.call(find).await.ok()??.0)
    }

    pub fn cache(&self, key: String, value: &impl Serialize) {
        let body = json::encode(value);
        self.write(body.len(), move |db| db.execute("REPLACE INTO cache VALUES (?, ?)", (&key, &body)));
    }

    /// Queues a write. It may run more than once, so it must be idempotent.
    pub(super) fn write(
        &self,
        bytes: usize,
        run: impl Fn(&Connection) -> rusqlite::Result<usize> + Send + 'static,
    ) {
        let bytes = bytes + WRITE_OVERHEAD_BYTES;
        if self.unwritten.load(Ordering::Relaxed) > MAX_UNWRITTEN_BYTES {
            return tracing::error!(
                "dropped a write: over {MAX_UNWRITTEN_BYTES} bytes are waiting for the database"
            );
        }
        self.unwritten.fetch_add(bytes, Ordering::Relaxed);
        let _ = self.jobs.send(Job::Write(Write { bytes, run: Box::new(run) }));
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        run: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(Job::Call(Box::new(|db, _| drop(reply.send(run(db))))));
        Ok(answer.await.map_err(|_| Error::Closed)??)
    }
}

/// A column that holds JSON.
pub(super) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromSql for Body<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        json::decode_record(value.as_bytes()?).map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}

/// The JSON in the first column of each row. A row that cannot be decoded costs only itself.
pub(super) fn bodies<T: DeserializeOwned>(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
) -> rusqlite::Result<Vec<T>> {
    let mut statement = db.prepare_cached(sql)?;
    let (mut rows, mut found) = (statement.query(params)?, Vec::new());
    while let Some(row) = rows.next()? {
        match row.get(0) {
            Ok(Body(body)) => found.push(body),
            Err(error) => tracing::warn!("skipped an unreadable row: {error}"),
        }
    }
    Ok(found)
}

/// Checks the database, if there is one, and changes nothing.
pub fn inspect(state: &StateDir) -> anyhow::Result<()> {
    if state.database().exists() {
        let db = Connection::open_with_flags(state.database(), rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        known_format(&db)?;
        let verdict: String = db.pragma_query_value(None, "quick_check", |row| row.get(0))?;
        anyhow::ensure!(verdict == "ok", "the database is damaged: {verdict}");
    }
    Ok(())
}

fn known_format(db: &Connection) -> anyhow::Result<u32> {
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version as usize > MIGRATIONS.len() {
        bail!(
            "it has format {version}, and this backroom knows up to {}. Upgrade backroom",
            MIGRATIONS.len()
        );
    }
    Ok(version)
}

fn connect(path: &Path) -> anyhow::Result<Connection> {
    // SQLite gives its side files the mode of this one.
    private_file().open(path)?;
    let mut db = Connection::open(path)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    let version = known_format(&db)?;
    // A new database has nothing to lose, and syncing it would be most of the start-up time.
    db.pragma_update(None, "synchronous", if version == 0 { "OFF" } else { "NORMAL" })?;
    db.pragma_update(None, "journal_mode", "WAL")?;
    for (done, migration) in (version + 1..).zip(&MIGRATIONS[version as usize..]) {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", done)?;
        transaction.commit()?;
    }
    db.pragma_update(None, "synchronous", "NORMAL")?;
    db.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    Ok(db)
}

fn set_aside(path: &Path) -> anyhow::Result<()> {
    let aside = format!("{}.damaged-{}", path.display(), now_millis());
    std::fs::rename(path, &aside)?;
    for side in ["-wal", "-shm"] {
        let _ = std::fs::rename(format!("{}{side}", path.display()), format!("{aside}{side}"));
    }
    tracing::error!("the database is damaged. It was moved to {aside}, and a new one is in use");
    Ok(())
}

struct Writer {
    connection: Connection,
    pending: Vec<Write>,
    unwritten: Arc<AtomicUsize>,
    failing: bool,
}

impl Writer {
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
        loop {
            let job = match (self.pending.is_empty(), self.failing) {
                (true, _) => queue.recv().map_err(Into::into),
                (false, true) => queue.recv_timeout(RETRY_DELAY),
                (false, false) => queue.recv_timeout(Duration::ZERO),
            };
            match job {
                Ok(Job::Write(write)) => {
                    self.pending.push(write);
                    if self.pending.len().is_multiple_of(MAX_BATCH) {
                        self.commit();
                    }
                }
                Ok(Job::Call(call)) => {
                    self.commit();
                    call(&mut self.connection, self.pending.is_empty());
                }
                Err(RecvTimeoutError::Timeout) => self.commit(),
                Err(RecvTimeoutError::Disconnected) => return self.commit(),
            }
        }
    }

    /// Writes what is pending in one transaction. If the disk is the trouble, all of it stays pending.
    fn commit(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let result =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate).and_then(|batch| {
                for write in &self.pending {
                    match (write.run)(&batch) {
                        Err(error) if may_pass(&error) => return Err(error),
                        Err(error) => tracing::error!("a write to the database failed: {error}"),
                        Ok(_) => {}
                    }
                }
                batch.commit()
            });
        match &result {
            Ok(()) => drop(
                self.unwritten
                    .fetch_sub(self.pending.drain(..).map(|write| write.bytes).sum(), Ordering::Relaxed),
            ),
            Err(error) if !self.failing => {
                tracing::error!("cannot write to the database, and will keep trying: {error}")
            }
            Err(_) => {}
        }
        self.failing = result.is_err();
    }
}

fn may_pass(error: &rusqlite::Error) -> bool {
    use ErrorCode::{DatabaseBusy, DiskFull, SystemIoFailure};
    matches!(error.sqlite_error_code(), Some(DiskFull | DatabaseBusy | SystemIoFailure))
}
