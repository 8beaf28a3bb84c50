//! The board owns the ledger: it keeps the ledger's time, carries out its effects, and is the only one to end work.
//!
//! A source lists a piece of work with `Board::open`, and gets a `WorkHandle` for all that follows. The board never
//! waits for a source or a session: their answers come back as inputs. The server has one thread, so the effects of
//! one input are carried out before any other input can come. The one exception is the `shell.exited` of a person's
//! stop, which waits a moment for the session to record its note.

mod effects;
mod error;
mod handle;
mod journal;
mod observer;
mod retention;
mod view;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use error::{Error, InputError};
use futures_util::future::join_all;
use handle::Controls;
pub use handle::{Control, TypedInput, WorkHandle, next_control};
pub use journal::OWN_ENTRY_KINDS;
pub use observer::{WorkEvent, WorkObserver};
pub use retention::Retention;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;
pub use view::Item;

use crate::events::Bus;
use crate::log::LogDir;
use crate::opencode::{OutputPage, SessionId, ShellEvent, ShellId};
use crate::process::{Reach, Sampler, Usage};
use crate::store::{ServerName, Store};
use crate::util::lock;
use crate::work::{Input, KILL_TIMEOUT, Ledger, Note, Origin, Role, StopError, Stopper, Work};

/// How much work may run at once.
pub const MAX_RUNNING: usize = 1024;
/// How long a source has to confirm input.
const INPUT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a question about a dead server's work waits for this server to take it over.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(10);

/// Asks for a takeover of dead servers' work. Drop it when that is done.
pub type TakeoverRequest = oneshot::Sender<()>;

#[derive(Clone)]
pub struct Board(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    store: Store,
    bus: Bus,
    /// How much of each log is kept.
    log_bytes: u64,
    sampler: Mutex<Sampler>,
    listing: Mutex<Option<view::Listing>>,
    deadline_moved: Notify,
    /// Rises whenever work starts, changes, ends or is removed.
    revision: watch::Sender<u64>,
    closed: CancellationToken,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    links: HashMap<ShellId, Link>,
    stoppers: HashMap<ShellId, Vec<oneshot::Sender<Result<(), StopError>>>>,
    takeovers: Option<mpsc::Sender<TakeoverRequest>>,
}

/// How the board reaches the parties to a piece of running work.
struct Link {
    source: Controls,
    observer: Option<Arc<dyn WorkObserver>>,
    span: Span,
    reach: Option<Reach>,
    /// What work that runs elsewhere last said it uses.
    reported_usage: Option<Usage>,
    waiters: Vec<oneshot::Sender<Arc<Work>>>,
}

impl Board {
    pub fn start(store: Store, bus: Bus, retention: Retention) -> Self {
        let state = store.state.clone();
        let board = Self(Arc::new(Shared {
            state: Mutex::default(),
            store,
            bus,
            log_bytes: retention.log_bytes,
            sampler: Mutex::new(Sampler::new(move |id| (state.log(id), state.keeper(id)))),
            listing: Mutex::default(),
            deadline_moved: Notify::new(),
            revision: watch::Sender::new(0),
            closed: CancellationToken::new(),
        }));
        tokio::spawn(board.clone().run_timer());
        tokio::spawn(retention.enforce(board.clone()));
        board
    }

    /// Drop the guard before the runtime. The handles that the runtime then drops do not end their work.
    pub fn close_on_drop(&self) -> DropGuard {
        self.0.closed.clone().drop_guard()
    }

    /// From now on, a question about a dead server's work sends a request here, and waits for the takeover.
    pub fn takeover_requests(&self) -> mpsc::Receiver<TakeoverRequest> {
        let (sender, requests) = mpsc::channel(MAX_RUNNING);
        self.state().takeovers = Some(sender);
        requests
    }

    pub fn log(&self, id: &ShellId) -> LogDir {
        self.0.store.state.log(id)
    }

    pub fn revision(&self) -> watch::Receiver<u64> {
        self.0.revision.subscribe()
    }

    pub fn log_bytes(&self) -> u64 {
        self.0.log_bytes
    }

    /// Oldest first.
    pub fn running(&self, wanted: impl Fn(&Work) -> bool) -> Vec<Arc<Work>> {
        self.state().ledger.running().filter(|work| wanted(work)).cloned().collect()
    }

    /// Waits until the database has room for more writes. A source that can write without end must call this.
    pub async fn wait_for_store(&self) {
        self.0.store.room().await;
    }

    /// How much more work may be listed.
    pub fn room(&self) -> usize {
        MAX_RUNNING.saturating_sub(self.state().ledger.running().len())
    }

    /// The work, if it is running here or has lately ended here.
    pub fn known(&self, id: &ShellId) -> Option<Arc<Work>> {
        self.state().ledger.get(id).cloned()
    }

    /// The work, wherever it runs or ran. If its server is dead, this server takes it over first.
    pub async fn find(&self, id: &ShellId) -> Result<Option<Arc<Work>>, Error> {
        Ok(self.find_with_server(id).await?.map(|(work, _)| work))
    }

    pub async fn get(&self, id: &ShellId) -> Result<Arc<Work>, Error> {
        self.find(id).await?.ok_or_else(|| Error::Unknown(id.clone()))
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
        self.apply(Input::Started(work));
        handle
    }

    /// Takes on work that an earlier server listed, and that its session already knows of.
    pub fn adopt(&self, work: Work, observer: Option<Arc<dyn WorkObserver>>) -> WorkHandle {
        let handle = self.link(&work, observer);
        tracing::info!(parent: &handle.span(), "adopted");
        self.state().ledger.apply(Input::Started(work), Instant::now());
        self.revise();
        handle
    }

    /// Moves a command from the foreground to the background.
    pub fn release(&self, id: &ShellId) {
        self.release_as(id, Role::Delegated);
    }

    pub fn release_as(&self, id: &ShellId, role: Role) {
        self.change(id, |work| work.role = role);
        if let Some(work) = self.known(id) {
            self.journal_start(&work);
            self.notify(&work, WorkEvent::Listed);
        }
    }

    /// Judges a client's stop note, and holds it for the stop that should follow.
    pub async fn hold_note(&self, session: &SessionId, ids: &[ShellId], note: Note) -> Result<(), Error> {
        let mut stored = Vec::new();
        for id in ids {
            stored.extend(self.find(id).await?);
        }
        let (verdict, effects) = self.state().ledger.hold_note(session, ids, &stored, note, Instant::now());
        self.carry_out(effects);
        Ok(verdict?)
    }

    /// The client's note for the stop that is under way.
    pub fn stop_note(&self, id: &ShellId) -> Option<Note> {
        self.state().ledger.stop_note(id).cloned()
    }

    /// Returns once the work and its descendants are gone. The stop goes on if the caller gives up.
    pub async fn stop(&self, id: &ShellId, by: Stopper) -> Result<(), Error> {
        self.ensure_ours(id).await?;
        if self.known(id).is_some_and(|work| work.ending.is_some()) {
            // Its `shell.exited` may still be waiting for the session.
            return self.ended(id).await.map(drop);
        }
        let (stopper, answer) = oneshot::channel();
        self.state().stoppers.entry(id.clone()).or_default().push(stopper);
        self.apply(Input::Stop(id.clone(), by));
        Ok(answer.await.map_err(|_| Error::Left(id.clone()))??)
    }

    /// Stops all work of sessions that are being deleted, and gives the first failure. It takes no longer than a stop
    /// may. The caller ends the sessions' agents, and the work inside them ends with them. Reported work that takes
    /// no stops is left running.
    pub async fn stop_sessions(&self, sessions: &[SessionId]) -> Result<(), Error> {
        let works = self.running(|work| work.session.as_ref().is_some_and(|id| sessions.contains(id)));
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
            let ids: Vec<_> = self.state().links.keys().cloned().collect();
            if ids.is_empty() {
                return;
            }
            for work in self.running(|_| true) {
                self.apply(Input::Stop(work.id.clone(), Stopper::Shutdown));
            }
            for id in &ids {
                if let Some(ended) = self.subscribe_to_end(id) {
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
        let Some(inputs) = self.state().links.get(id).map(|link| link.source.inputs.clone()) else {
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
        match self.subscribe_to_end(id) {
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
        self.0.bus.publish(&ShellEvent::Deleted { id: id.clone() }.frame(&work.location));
        Ok(())
    }

    /// Refuses work that runs in another server.
    pub async fn ensure_ours(&self, id: &ShellId) -> Result<(), Error> {
        match self.find_with_server(id).await? {
            Some((_, Some(server))) => {
                Err(Error::Elsewhere { id: id.clone(), server: self.0.store.state.describe(&server) })
            }
            _ => Ok(()),
        }
    }

    /// The work, and the server that holds it if that is not this one.
    async fn find_with_server(&self, id: &ShellId) -> Result<Option<(Arc<Work>, Option<ServerName>)>, Error> {
        let found = self.look_up(id).await?;
        let store = &self.0.store;
        // Work that is ours on record but not on the board is in the middle of a takeover.
        let server = found.as_ref().and_then(|(_, server)| server.as_ref());
        if server.is_none_or(|server| server != store.server() && store.state.is_alive(server)) {
            return Ok(found);
        }
        let (request, done) = oneshot::channel();
        let takeovers = self.state().takeovers.clone();
        if takeovers.is_some_and(|takeovers| takeovers.try_send(request).is_ok()) {
            let _ = timeout(TAKEOVER_TIMEOUT, done).await;
        }
        self.look_up(id).await
    }

    async fn look_up(&self, id: &ShellId) -> Result<Option<(Arc<Work>, Option<ServerName>)>, Error> {
        if let Some(work) = self.known(id) {
            return Ok(Some((work, None)));
        }
        let stored = self.0.store.work(id).await?;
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
        let link = Link { source, observer, span, reach: None, reported_usage: None, waiters: Vec::new() };
        self.state().links.insert(work.id.clone(), link);
        handle
    }

    pub fn change(&self, id: &ShellId, change: impl FnOnce(&mut Work)) {
        let Some(work) = self.known(id) else { return };
        let mut work = Arc::unwrap_or_clone(work);
        change(&mut work);
        self.apply(Input::Changed(work));
    }

    fn leave(&self, id: &ShellId) {
        let link = {
            let mut state = self.state();
            state.ledger.leave(id);
            state.stoppers.remove(id);
            state.links.remove(id)
        };
        if let Some(link) = link {
            tracing::info!(parent: &link.span, "left to another server");
        }
        self.revise();
    }

    /// `None` if the work is not running here.
    fn subscribe_to_end(&self, id: &ShellId) -> Option<oneshot::Receiver<Arc<Work>>> {
        let mut state = self.state();
        let waiters = &mut state.links.get_mut(id)?.waiters;
        let (waiter, ended) = oneshot::channel();
        waiters.retain(|waiter| !waiter.is_closed());
        waiters.push(waiter);
        Some(ended)
    }

    async fn discard(&self, ids: Vec<ShellId>) {
        // Logs go first: on a full disk, that is what makes room for the database's own write.
        let logs: Vec<_> = ids.iter().map(|id| self.log(id)).collect();
        let _ = tokio::task::spawn_blocking(move || logs.iter().for_each(LogDir::remove)).await;
        for id in &ids {
            self.state().ledger.forget(id);
            self.0.store.delete_work(id);
            self.revise();
        }
    }

    fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    fn revise(&self) {
        self.0.revision.send_modify(|revision| *revision += 1);
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        lock(&self.0.state)
    }
}
