//! The thread that writes to the database, and its queue.
//!
//! While the disk is full or another process holds the lock, the queue is kept and tried again, and a newer write of a
//! row replaces the one that is waiting. Any other failure has the database checked, and repaired if it is damaged.
//! A write that then still fails can never succeed, and is dropped so that the others can.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::{oneshot, watch};

use super::repair::{self, can_pass};
use super::write::Write;
use super::write_queue::WriteQueue;
use super::{StateDir, space};
use crate::util::lock;

/// How long one attempt waits for the write lock. After that, reads stop waiting for the queue.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// A check reads the whole database, so one that repaired nothing is not repeated for this long.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How long after a write the space that it freed is given back.
const SHRINK_DELAY: Duration = Duration::from_secs(1);

/// Dropping it ends the thread, after a last attempt to commit.
pub struct Writer(Arc<Shared>);

struct Shared {
    jobs: Mutex<Jobs>,
    job_added: Condvar,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Jobs {
    writes: WriteQueue,
    transactions: VecDeque<Transaction>,
    /// Callers whose own query has failed, and who wait for a check of the database.
    checks: Vec<oneshot::Sender<()>>,
    closed: bool,
}

#[derive(Default)]
pub struct Progress {
    /// How many groups of writes have been queued, and how many of those are committed.
    pub queued: u64,
    pub committed: u64,
    /// The size of the writes that are not committed.
    pub bytes: usize,
    /// The last attempt to commit failed.
    pub blocked: bool,
    pub repairs: u64,
}

/// Gets a connection with an open transaction, or the reason why there is none.
type TransactionBody = Box<dyn FnOnce(rusqlite::Result<rusqlite::Transaction<'_>>) + Send>;

/// Work whose caller waits for the result. Unlike a queued write, it is tried only until its deadline.
pub struct Transaction {
    deadline: Instant,
    body: TransactionBody,
}

impl Transaction {
    pub fn new<T: Send + 'static>(
        timeout: Duration,
        run: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
        reply: oneshot::Sender<rusqlite::Result<T>>,
    ) -> Self {
        let body: TransactionBody = Box::new(|begun| {
            let result = begun.and_then(|transaction| {
                let value = run(&transaction)?;
                transaction.commit()?;
                Ok(value)
            });
            let _ = reply.send(result);
        });
        Self { deadline: Instant::now() + timeout, body }
    }
}

impl Writer {
    pub fn start(connection: Connection, state: StateDir) -> io::Result<Self> {
        connection.busy_timeout(ATTEMPT_TIMEOUT).map_err(io::Error::other)?;
        let shared = Arc::new(Shared {
            jobs: Mutex::default(),
            job_added: Condvar::new(),
            progress: watch::Sender::default(),
        });
        let thread = WriterThread {
            shared: shared.clone(),
            connection,
            state,
            last_check: None,
            shrink_at: Some(Instant::now() + SHRINK_DELAY),
        };
        std::thread::Builder::new().name("store".into()).spawn(move || thread.run())?;
        Ok(Self(shared))
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.0.progress.subscribe()
    }

    pub fn queue(&self, writes: impl IntoIterator<Item = Write>) {
        let mut jobs = lock(&self.0.jobs);
        let before = jobs.writes.bytes;
        for write in writes {
            jobs.writes.push(write);
        }
        self.0.progress.send_modify(|progress| {
            progress.queued += 1;
            progress.bytes = progress.bytes + jobs.writes.bytes - before;
        });
        self.0.job_added.notify_one();
    }

    pub fn transact(&self, transaction: Transaction) {
        lock(&self.0.jobs).transactions.push_back(transaction);
        self.0.job_added.notify_one();
    }

    /// Waits until the database has been checked, and repaired if need be.
    pub async fn check(&self) {
        let (waiter, checked) = oneshot::channel();
        lock(&self.0.jobs).checks.push(waiter);
        self.0.job_added.notify_one();
        let _ = checked.await;
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        lock(&self.0.jobs).closed = true;
        self.0.job_added.notify_one();
    }
}

struct WriterThread {
    shared: Arc<Shared>,
    connection: Connection,
    state: StateDir,
    /// When the last check ended without a repair, and whether it found the database sound.
    last_check: Option<(Instant, bool)>,
    shrink_at: Option<Instant>,
}

impl WriterThread {
    fn run(mut self) {
        loop {
            let mut jobs = self.wait_for_job();
            let (transaction, closed) = (jobs.transactions.pop_front(), jobs.closed);
            let checks = std::mem::take(&mut jobs.checks);
            let has_changes = transaction.is_some() || !jobs.writes.writes.is_empty();
            drop(jobs);
            if !checks.is_empty() {
                self.make_sound();
                drop(checks);
            }
            let committed = self.commit_queue();
            match transaction {
                Some(transaction) => self.run_transaction(transaction, committed),
                None if closed => return,
                None => {}
            }
            if self.shrink_at.is_some_and(|due| due <= Instant::now()) {
                let pause = space::give_back(&self.connection, &self.state);
                self.shrink_at = pause.map(|pause| Instant::now() + pause);
            } else if has_changes {
                self.shrink_at.get_or_insert(Instant::now() + SHRINK_DELAY);
            }
        }
    }

    /// Returns when there is something to do.
    fn wait_for_job(&self) -> MutexGuard<'_, Jobs> {
        let Shared { jobs, job_added, progress } = &*self.shared;
        let blocked = progress.borrow().blocked;
        let until_shrinking = self.shrink_at.map(|due| due.saturating_duration_since(Instant::now()));
        let timeout = if blocked { RETRY_DELAY } else { until_shrinking.unwrap_or(Duration::MAX) };
        let is_idle = |jobs: &mut Jobs| {
            let progress = progress.borrow();
            let nobody_waits = jobs.transactions.is_empty() && jobs.checks.is_empty() && !jobs.closed;
            nobody_waits && (blocked || progress.committed == progress.queued)
        };
        job_added.wait_timeout_while(lock(jobs), timeout, is_idle).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Checks the database and repairs it. Returns false if it may still be damaged.
    fn make_sound(&mut self) -> bool {
        if let Some((_, is_sound)) = self.last_check.filter(|(at, _)| at.elapsed() < CHECK_INTERVAL) {
            return is_sound;
        }
        let repaired = repair::repair(&mut self.connection, &self.state)
            .inspect_err(|error| tracing::error!("cannot check or repair the database: {error:#}"));
        match repaired {
            Ok(true) => self.shared.progress.send_modify(|progress| progress.repairs += 1),
            _ => self.last_check = Some((Instant::now(), repaired.is_ok())),
        }
        repaired.is_ok()
    }

    fn write(&mut self, writes: &[Write]) -> rusqlite::Result<()> {
        match write_batch(&mut self.connection, writes, Write::run) {
            Err(error) if !can_pass(&error) && self.make_sound() => {
                write_batch(&mut self.connection, writes, run_or_drop)
            }
            result => result,
        }
    }

    /// Commits the whole queue in one transaction. If that fails, all of it stays queued.
    fn commit_queue(&mut self) -> rusqlite::Result<()> {
        let Shared { jobs, progress, .. } = &*self.shared.clone();
        let (mut batch, queued) = {
            let mut jobs = lock(jobs);
            (std::mem::take(&mut jobs.writes), progress.borrow().queued)
        };
        let result = self.write(&batch.writes);
        let mut jobs = lock(jobs);
        if result.is_err() {
            for newer in std::mem::take(&mut jobs.writes).writes {
                batch.push(newer);
            }
            jobs.writes = batch;
        }
        progress.send_modify(|progress| {
            match &result {
                Ok(()) => progress.committed = queued,
                Err(error) if !progress.blocked => {
                    tracing::error!("cannot write to the database, and will keep trying: {error}");
                }
                Err(_) => {}
            }
            progress.blocked = result.is_err();
            progress.bytes = jobs.writes.bytes;
        });
        result
    }

    /// `queue_committed` is the result for the writes that came before it. It must not overtake them.
    fn run_transaction(&mut self, transaction: Transaction, queue_committed: rusqlite::Result<()>) {
        let begun = queue_committed
            .and_then(|()| self.connection.transaction_with_behavior(TransactionBehavior::Immediate));
        let is_locked =
            begun.as_ref().is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy));
        if is_locked && Instant::now() < transaction.deadline {
            lock(&self.shared.jobs).transactions.push_front(transaction);
        } else {
            (transaction.body)(begun);
        }
    }
}

fn write_batch(
    connection: &mut Connection,
    writes: &[Write],
    run: fn(&Write, &Connection) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    if writes.is_empty() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for write in writes {
        run(write, &transaction)?;
    }
    transaction.commit()
}

/// Damage is no fault of the write, which waits for the next check.
fn run_or_drop(write: &Write, db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch("SAVEPOINT one_write")?;
    match write.run(db) {
        Err(error) if !can_pass(&error) && !repair::shows_damage(&error) => {
            tracing::error!("dropped a write that can never succeed: {error}");
            db.execute_batch("ROLLBACK TO one_write")?;
        }
        result => result?,
    }
    db.execute_batch("RELEASE one_write")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Error, ServerName, Store};

    #[tokio::test]
    async fn a_write_that_can_never_succeed_costs_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::new(folder.path().into());
        let store = Store::open(&state, ServerName("test".into())).unwrap();
        let refuse = "CREATE TRIGGER refuse AFTER INSERT ON cache WHEN new.key = 'bad'
                      BEGIN SELECT raise(FAIL, 'never'); END";
        Connection::open(state.database()).unwrap().execute_batch(refuse).unwrap();
        let write = |key: &str| Write::Cache { key: key.into(), body: "1".into() };

        store.database.queue(["before", "bad", "after"].map(write));
        assert!(store.database.flush().await);
        assert!(matches!(store.database.commit(vec![write("bad")]).await, Err(Error::Sqlite(_))));
        store.database.commit(vec![write("later")]).await.unwrap();
        for (key, stored) in [("before", Some(1)), ("bad", None), ("after", Some(1)), ("later", Some(1))] {
            assert_eq!(store.cache.get::<u8>(key.into()).await, stored, "{key}");
        }
        assert!(state.damaged_databases().is_empty());
    }

    #[tokio::test]
    async fn while_another_process_holds_the_lock_reads_go_on_and_no_write_is_lost() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::new(folder.path().into());
        let store = Store::open(&state, ServerName("test".into())).unwrap();
        store.cache.put("key".into(), &"before");
        assert!(store.database.flush().await);

        let other = Connection::open(state.database()).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        store.cache.put("key".into(), &"during");
        assert_eq!(store.cache.get::<String>("key".into()).await.unwrap(), "before");
        let refused = Write::Cache { key: "refused".into(), body: "1".into() };
        assert!(matches!(store.database.commit(vec![refused]).await, Err(Error::Locked)));

        store.cache.put("large".into(), &"x".repeat(128 << 20));
        assert!(
            !store.database.has_room()
                && matches!(store.database.commit(Vec::new()).await, Err(Error::QueueFull))
        );
        store.cache.put("large".into(), &"replaced");
        other.execute_batch("COMMIT").unwrap();
        store.database.room().await;
        store.database.commit(Vec::new()).await.unwrap();
        assert_eq!(store.cache.get::<String>("key".into()).await.unwrap(), "during");
        assert_eq!(store.cache.get::<String>("large".into()).await.unwrap(), "replaced");
        assert_eq!(store.cache.get::<u8>("refused".into()).await, None);
    }
}
