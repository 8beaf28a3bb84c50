//! The thread that writes to the database, and its queue.
//!
//! A write is never dropped. While the disk is full or another process holds the lock, the queue is kept and tried
//! again, and a newer write of a row replaces the one that is waiting.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::{oneshot, watch};

use super::write::{Key, Write};
use crate::util::lock;

/// How long one attempt waits for the write lock. After that, reads stop waiting for the queue.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_millis(500);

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
    pub fn start(connection: Connection) -> io::Result<Self> {
        connection.busy_timeout(ATTEMPT_TIMEOUT).map_err(io::Error::other)?;
        let shared = Arc::new(Shared {
            jobs: Mutex::default(),
            job_added: Condvar::new(),
            progress: watch::Sender::default(),
        });
        let thread = WriterThread { shared: shared.clone(), connection };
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
}

impl Drop for Writer {
    fn drop(&mut self) {
        lock(&self.0.jobs).closed = true;
        self.0.job_added.notify_one();
    }
}

/// Writes in the order in which they were first queued.
#[derive(Default)]
struct WriteQueue {
    writes: Vec<Write>,
    /// Where the write of each row is, among those that no later write depends on.
    replaceable: HashMap<Key, usize>,
    bytes: usize,
}

impl WriteQueue {
    fn push(&mut self, write: Write) {
        self.bytes += write.bytes();
        if let Some(key) = write.key() {
            let place = *self.replaceable.entry(key).or_insert(self.writes.len());
            if let Some(older) = self.writes.get_mut(place) {
                self.bytes -= std::mem::replace(older, write).bytes();
                return;
            }
        } else if write.depends_on_order() {
            self.replaceable.clear();
        }
        self.writes.push(write);
    }
}

struct WriterThread {
    shared: Arc<Shared>,
    connection: Connection,
}

impl WriterThread {
    fn run(mut self) {
        loop {
            let (transaction, closed) = self.wait_for_job();
            let committed = self.commit_queue();
            match transaction {
                Some(transaction) => self.run_transaction(transaction, committed),
                None if closed => return,
                None => {}
            }
        }
    }

    /// Returns when there is something to do: the next transaction, if any, and whether the handle was dropped.
    fn wait_for_job(&self) -> (Option<Transaction>, bool) {
        let Shared { jobs, job_added, progress } = &*self.shared;
        let nobody_waits = |jobs: &Jobs| jobs.transactions.is_empty() && !jobs.closed;
        let blocked = progress.borrow().blocked;
        let mut jobs = if blocked {
            let waited = job_added.wait_timeout_while(lock(jobs), RETRY_DELAY, |jobs| nobody_waits(jobs));
            waited.unwrap_or_else(PoisonError::into_inner).0
        } else {
            let is_idle = |jobs: &mut Jobs| {
                let progress = progress.borrow();
                nobody_waits(jobs) && progress.committed == progress.queued
            };
            job_added.wait_while(lock(jobs), is_idle).unwrap_or_else(PoisonError::into_inner)
        };
        (jobs.transactions.pop_front(), jobs.closed)
    }

    /// Commits the whole queue in one transaction. If that fails, all of it stays queued.
    fn commit_queue(&mut self) -> rusqlite::Result<()> {
        let Shared { jobs, progress, .. } = &*self.shared;
        let (mut batch, queued) = {
            let mut jobs = lock(jobs);
            (std::mem::take(&mut jobs.writes), progress.borrow().queued)
        };
        let result = write_batch(&mut self.connection, &batch.writes);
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

fn write_batch(connection: &mut Connection, writes: &[Write]) -> rusqlite::Result<()> {
    if writes.is_empty() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for write in writes {
        write.run(&transaction)?;
    }
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Error, ServerName, StateDir, Store};

    #[test]
    fn a_newer_write_of_a_row_replaces_the_waiting_one() {
        let mut queue = WriteQueue::default();
        for (key, body) in [("a", "first and long"), ("b", "other"), ("a", "second")] {
            queue.push(Write::Cache { key: key.to_owned(), body: body.to_owned() });
        }
        assert!(matches!(&queue.writes[..], [Write::Cache { body, .. }, _] if body == "second"));
        assert_eq!(queue.bytes, queue.writes.iter().map(Write::bytes).sum::<usize>());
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
