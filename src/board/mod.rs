//! The board lists all work, and is the only one to end it.
//!
//! A source lists a piece of work with `Board::open`, and gets a `WorkHandle` for all that follows. `Board` is what
//! the other layers call: it finds work wherever that runs or ran, and waits for stops. `Runner` owns the ledger.

mod control;
mod description;
mod error;
mod handle;
mod journal;
mod lists;
mod observer;
mod retention;
mod runner;
mod series;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use control::{Control, TypedInput};
pub use description::Item;
pub use error::{Error, InputError};
use futures_util::future::join_all;
pub use handle::{WorkHandle, next_control};
pub use journal::OWN_ENTRY_KINDS;
use lists::Lists;
pub use observer::{WorkEvent, WorkObserver};
pub use retention::Retention;
use runner::Runner;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::events::Bus;
use crate::json::Object;
use crate::log::LogDir;
use crate::opencode::{OutputPage, SessionId, ShellEvent, ShellId, ShellInfo};
use crate::store::{ServerName, Store};
use crate::util::{blocking, spawn};
use crate::work::{Change, Input, KILL_TIMEOUT, Note, Origin, Role, StopError, Stopper, Work};

/// How much work may run at once.
pub const MAX_RUNNING: usize = 1024;
/// How long a source has to confirm input.
const INPUT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a question about a dead server's work waits for this server to take it over.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(10);

/// Asks for a takeover of dead servers' work. Drop it when that is done.
pub type TakeoverRequest = oneshot::Sender<()>;

#[derive(Clone)]
pub struct Board {
    runner: Runner,
    pub lists: Arc<Lists>,
    store: Store,
    bus: Bus,
    retention: Retention,
    takeovers: Arc<OnceLock<mpsc::Sender<TakeoverRequest>>>,
    closed: CancellationToken,
}

impl Board {
    pub fn start(store: Store, bus: Bus, retention: Retention) -> Self {
        let runner = Runner::start(store.clone(), bus.clone());
        let board = Self {
            lists: Arc::new(Lists::new(runner.clone(), store.state.clone())),
            runner,
            store,
            bus,
            retention,
            takeovers: Arc::default(),
            closed: CancellationToken::new(),
        };
        spawn(retention.enforce(board.clone()));
        board
    }

    /// Drop the guard before the runtime. The handles that the runtime then drops do not end their work.
    pub fn close_on_drop(&self) -> DropGuard {
        self.closed.clone().drop_guard()
    }

    /// From now on, a question about a dead server's work sends a request here, and waits for the takeover.
    pub fn takeover_requests(&self) -> mpsc::Receiver<TakeoverRequest> {
        let (sender, requests) = mpsc::channel(MAX_RUNNING);
        self.takeovers.set(sender).expect("one task serves the takeovers");
        requests
    }

    pub fn log(&self, id: &ShellId) -> LogDir {
        self.store.state.log(id)
    }

    pub fn revision(&self) -> watch::Receiver<u64> {
        self.runner.revision()
    }

    /// The work that ends in this server from now on.
    pub fn endings(&self) -> broadcast::Receiver<Arc<Work>> {
        self.runner.endings()
    }

    pub fn log_bytes(&self) -> u64 {
        self.retention.log_bytes
    }

    /// For how long what has ended is kept.
    pub fn keep_time(&self) -> Duration {
        Duration::from_secs(u64::from(self.retention.keep_days) * 24 * 3600)
    }

    /// Oldest first.
    pub fn running(&self, wanted: impl Fn(&Work) -> bool) -> Vec<Arc<Work>> {
        self.runner.running(wanted)
    }

    /// Waits until the database has room for more writes. A source that can write without end must call this.
    pub async fn wait_for_store(&self) {
        self.store.database.room().await;
    }

    /// How much more work may be listed.
    pub fn room(&self) -> usize {
        MAX_RUNNING.saturating_sub(self.runner.running_count())
    }

    /// The work, if it is running here or has lately ended here.
    pub fn known(&self, id: &ShellId) -> Option<Arc<Work>> {
        self.runner.known(id)
    }

    /// The work, wherever it runs or ran. If its server is dead, this server takes it over first.
    pub async fn find(&self, id: &ShellId) -> Result<Option<Arc<Work>>, Error> {
        Ok(self.find_with_server(id).await?.map(|(work, _)| work))
    }

    pub async fn get(&self, id: &ShellId) -> Result<Arc<Work>, Error> {
        self.find(id).await?.ok_or_else(|| Error::Unknown(id.clone()))
    }

    pub fn info(&self, work: &Work) -> ShellInfo {
        description::shell_info(work, &self.log(&work.id))
    }

    pub fn item(&self, work: &Work) -> Item {
        Item { last_output_at: self.log(&work.id).last_written(), ..Item::of(work) }
    }

    pub fn page(&self, work: &Work, cursor: u64, limit: u64) -> Result<OutputPage, Error> {
        let unreadable = |error| Error::UnreadableLog { id: work.id.clone(), error };
        let mut page = self.log(&work.id).page(cursor, limit).map_err(unreadable)?;
        page.truncated |=
            page.cursor == page.size && work.ending.as_ref().is_some_and(|end| end.discarded > 0);
        Ok(page)
    }

    /// Lists new work, unless `MAX_RUNNING` pieces run already.
    pub fn open(&self, work: Work, observer: Option<Arc<dyn WorkObserver>>) -> Result<WorkHandle, Error> {
        if self.room() == 0 {
            return Err(Error::Full);
        }
        Ok(self.open_admitted(work, observer))
    }

    /// Lists new work that had room when it was launched, or that such work left behind.
    pub fn open_admitted(&self, work: Work, observer: Option<Arc<dyn WorkObserver>>) -> WorkHandle {
        let mut handle = self.link(&work, observer);
        if work.keeper().is_none() {
            // A log that does not exist would read as one that was dropped.
            handle.log();
        }
        self.runner.apply(Input::Started(work.into()));
        handle
    }

    /// Takes on work that an earlier server listed, and that its session already knows of.
    pub fn adopt(&self, work: Work, observer: Option<Arc<dyn WorkObserver>>) -> WorkHandle {
        let handle = self.link(&work, observer);
        tracing::info!(parent: &handle.span(), "adopted");
        self.runner.adopt(work);
        handle
    }

    pub fn change(&self, id: &ShellId, change: Change) {
        self.runner.apply(Input::Changed(id.clone(), change));
    }

    /// Adds an entry to the journal of the work's session, unless the work is in the foreground.
    pub fn journal(&self, work: &Work, kind: &str, fields: Object) {
        journal::add(&self.store, work, kind, fields);
    }

    /// Moves a command from the foreground to the background.
    pub fn release(&self, id: &ShellId) {
        self.release_as(id, Role::Delegated);
    }

    pub fn release_as(&self, id: &ShellId, role: Role) {
        self.change(id, Change::Role(role));
        if let Some(work) = self.known(id) {
            journal::add_start(&self.store, &work);
            self.runner.notify(&work, WorkEvent::Listed);
        }
    }

    /// Judges a client's stop note, and holds it for the stop that should follow.
    pub async fn hold_note(&self, session: &SessionId, ids: &[ShellId], note: Note) -> Result<(), Error> {
        let mut stored = Vec::new();
        for id in ids {
            stored.extend(self.find(id).await?);
        }
        self.runner.hold_note(session, ids, &stored, note)
    }

    /// The client's note for the stop that is under way.
    pub fn stop_note(&self, id: &ShellId) -> Option<Note> {
        self.runner.stop_note(id)
    }

    /// Like `stop`, but a series of restarts goes on. The stop goes on if the caller gives up.
    pub async fn stop_run(&self, id: &ShellId, by: Stopper) -> Result<(), Error> {
        self.ensure_ours(id).await?;
        if self.known(id).is_some_and(|work| work.ending.is_some()) {
            // Its `shell.exited` may still be waiting for the session.
            return self.ended(id).await.map(drop);
        }
        Ok(self.runner.stop(id, by).await.map_err(|_| Error::Left(id.clone()))??)
    }

    /// A person is stopping the subagent that owns the work, and the agent may end the work along with that.
    pub fn mark_owner_stopping(&self, id: &ShellId) {
        self.runner.apply(Input::OwnerStopping(id.clone()));
    }

    /// Stops all work of sessions that are being deleted, and gives the first failure. It takes no longer than a stop
    /// may. The caller ends the sessions' agents, and the work inside them ends with them. Reported work that takes
    /// no stops is left running.
    pub async fn stop_sessions(&self, sessions: &[SessionId]) -> Result<(), Error> {
        let is_theirs = |work: &Work| work.session.as_ref().is_some_and(|id| sessions.contains(id));
        let waiting = self.store.services.waiting().await?;
        let mut works = self.running(is_theirs);
        works.extend(waiting.into_iter().filter(is_theirs).map(Arc::new));
        let stop = async |work: &Arc<Work>| match work.origin {
            Origin::Agent { .. } => match timeout(KILL_TIMEOUT, self.ended(&work.id)).await {
                Ok(ended) => ended.map(drop),
                Err(_) => Err(StopError::timed_out(&work.id, KILL_TIMEOUT).into()),
            },
            _ if work.unstoppable.is_some() => Ok(()),
            _ => self.stop(&work.id, Stopper::User).await,
        };
        join_all(works.iter().map(stop)).await.into_iter().collect()
    }

    /// Stops all work at once, with a short grace period, and waits until none is left.
    pub async fn shut_down(&self) {
        loop {
            let ids = self.runner.unfinished();
            if ids.is_empty() {
                return;
            }
            for work in self.running(|_| true) {
                self.runner.apply(Input::Stop(work.id.clone(), Stopper::Shutdown));
            }
            for id in &ids {
                if let Some(ended) = self.runner.subscribe_to_end(id) {
                    let _ = ended.await;
                }
            }
        }
    }

    /// Types into running work.
    pub async fn send(&self, id: &ShellId, text: String, close: bool) -> Result<(), Error> {
        self.ensure_ours(id).await?;
        let work = self.get(id).await?;
        let refused = |reason| Error::Input { id: id.clone(), reason };
        let Some(inputs) = self.runner.inputs(id) else {
            return Err(refused(InputError::Ended));
        };
        if work.details.takes_input != Some(true) {
            return Err(refused(InputError::NoInput));
        }
        let (reply, answer) = oneshot::channel();
        inputs.try_send(TypedInput { text, close, reply }).map_err(|error| match error {
            TrySendError::Full(_) => refused(InputError::Stalled),
            TrySendError::Closed(_) => refused(InputError::Ended),
        })?;
        let answer = timeout(INPUT_TIMEOUT, answer).await.map_err(|_| Error::InputUnconfirmed(id.clone()))?;
        answer.unwrap_or(Err(InputError::Ended)).map_err(refused)
    }

    /// Waits until the work has ended.
    pub async fn ended(&self, id: &ShellId) -> Result<Arc<Work>, Error> {
        self.ensure_ours(id).await?;
        match self.runner.subscribe_to_end(id) {
            Some(ended) => ended.await.map_err(|_| Error::Left(id.clone())),
            None => self.get(id).await,
        }
    }

    /// Discards ended work and its log.
    pub async fn remove(&self, id: &ShellId) -> Result<(), Error> {
        let work = self.get(id).await?;
        if work.ending.is_none() {
            return Err(Error::StillRunning(id.clone()));
        }
        // Its `shell.exited` may still be waiting for the session.
        self.ended(id).await?;
        self.discard(vec![id.clone()]).await;
        self.bus.publish(&ShellEvent::Deleted { id: id.clone() }.frame(&work.location));
        Ok(())
    }

    /// Refuses work that runs in another server.
    pub async fn ensure_ours(&self, id: &ShellId) -> Result<(), Error> {
        match self.find_with_server(id).await? {
            Some((_, Some(server))) => {
                Err(Error::Elsewhere { id: id.clone(), server: self.store.state.run().describe(&server) })
            }
            _ => Ok(()),
        }
    }

    /// The work, and the server that holds it if that is not this one.
    async fn find_with_server(&self, id: &ShellId) -> Result<Option<(Arc<Work>, Option<ServerName>)>, Error> {
        let found = self.look_up(id).await?;
        let store = &self.store;
        // Work that is ours on record but not on the board is in the middle of a takeover.
        let server = found.as_ref().and_then(|(_, server)| server.as_ref());
        if server.is_none_or(|server| server != store.server() && store.state.run().is_alive(server)) {
            return Ok(found);
        }
        let (request, done) = oneshot::channel();
        if self.takeovers.get().is_some_and(|takeovers| takeovers.try_send(request).is_ok()) {
            let _ = timeout(TAKEOVER_TIMEOUT, done).await;
        }
        self.look_up(id).await
    }

    async fn look_up(&self, id: &ShellId) -> Result<Option<(Arc<Work>, Option<ServerName>)>, Error> {
        if let Some(work) = self.known(id) {
            return Ok(Some((work, None)));
        }
        let stored = self.store.work.get(id).await?;
        // The work may have been listed here while the database was being read.
        Ok(match self.known(id) {
            Some(work) => Some((work, None)),
            None => stored.map(|(work, server)| (Arc::new(work), server)),
        })
    }

    fn link(&self, work: &Work, observer: Option<Arc<dyn WorkObserver>>) -> WorkHandle {
        // At the highest level, so that a warning names its work too.
        let span = tracing::error_span!(parent: None, "work", id = %work.id);
        let (handle, source) = WorkHandle::new(self.clone(), work.id.clone(), span.clone());
        self.runner.link(work.id.clone(), source, observer, span);
        handle
    }

    async fn discard(&self, ids: Vec<ShellId>) {
        // Logs go first: on a full disk, that is what makes room for the database's own write.
        let logs: Vec<_> = ids.iter().map(|id| self.log(id)).collect();
        blocking(move || logs.iter().for_each(LogDir::remove)).await;
        for id in &ids {
            self.runner.forget(id);
        }
    }
}
