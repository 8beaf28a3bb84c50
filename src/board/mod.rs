//! The board owns the ledger: it keeps its time, carries out its effects, and is the only one to end work.
//!
//! It never waits for a source or a session. Their answers come back as inputs. The server has one thread, so
//! the effects of one input are carried out before any other input can come.

mod effects;
mod journal;
mod retention;
mod view;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub use journal::OWN_ENTRY_KINDS;
pub use retention::Retention;
use tokio::sync::{Notify, mpsc, oneshot, watch};
pub use view::Item;

use crate::events::Bus;
use crate::log::LogDir;
use crate::opencode::{ApiError, OutputPage, SessionId, ShellEvent, ShellId};
use crate::process::{Reach, Sampler, Usage};
use crate::store::Store;
use crate::util::lock;
use crate::work::{Ending, Input, Ledger, NotStopped, Note, Outcome, Role, Stopper, Work};

/// How much work may run at once.
pub const MAX_RUNNING: usize = 1024;

/// What the board asks of the source of a piece of work.
pub enum Control {
    /// End it and its descendants, and report `outcome` unless it turns out to have ended first.
    Stop {
        id: ShellId,
        outcome: Outcome,
    },
    Input {
        id: ShellId,
        text: String,
        close: bool,
        reply: oneshot::Sender<Result<(), String>>,
    },
}

/// A channel with room for an order for every piece of work, twice over.
pub fn control_channel() -> (mpsc::Sender<Control>, mpsc::Receiver<Control>) {
    mpsc::channel(2 * MAX_RUNNING)
}

/// What the board tells the session of a piece of work.
pub enum WorkEvent {
    /// It has started, or has moved to the background.
    Listed,
    /// It runs, but the board has no room for it.
    Unlisted,
    /// A person tried to stop it, and it cannot be stopped.
    Unstoppable,
    /// A person is stopping it. Drop the sender once the agent knows.
    Stopping(oneshot::Sender<()>),
    NotStopped(NotStopped),
    /// A person has stopped it. This comes just before its `shell.exited`.
    Stopped(Note),
    /// This comes just after its `shell.exited`.
    Ended,
    /// A monitor that we run printed these lines, and they match its filter.
    Matched(String),
}

pub trait WorkObserver: Send + Sync {
    /// Must not block.
    fn notify(self: Arc<Self>, work: &Work, notice: WorkEvent);
}

/// How the board reaches the parties to a piece of running work.
#[derive(Clone)]
pub struct WorkLinks {
    pub source: mpsc::Sender<Control>,
    pub observer: Option<Arc<dyn WorkObserver>>,
}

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
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    links: HashMap<ShellId, WorkLinks>,
    reaches: HashMap<ShellId, Reach>,
    /// What work that runs elsewhere last said it uses.
    telemetry: HashMap<ShellId, Usage>,
    stoppers: HashMap<ShellId, Vec<oneshot::Sender<Result<(), String>>>>,
    waiters: HashMap<ShellId, Vec<oneshot::Sender<Arc<Work>>>>,
}

impl State {
    fn unlink(&mut self, id: &ShellId) {
        self.links.remove(id);
        self.reaches.remove(id);
        self.telemetry.remove(id);
    }
}

impl Board {
    pub fn start(store: Store, bus: Bus, retention: Retention) -> Self {
        let board = Self(Arc::new(Shared {
            state: Mutex::default(),
            store,
            bus,
            log_bytes: retention.log_bytes,
            sampler: Mutex::default(),
            listing: Mutex::default(),
            deadline_moved: Notify::new(),
            revision: watch::Sender::new(0),
        }));
        tokio::spawn(board.clone().keep_time());
        tokio::spawn(retention.enforce(board.clone()));
        board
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

    pub fn has_room(&self) -> bool {
        self.state().ledger.running().len() < MAX_RUNNING
    }

    /// Whether it is running here, or has lately ended here.
    pub fn knows(&self, id: &ShellId) -> bool {
        self.state().ledger.get(id).is_some()
    }

    pub async fn find(&self, id: &ShellId) -> Result<Option<Arc<Work>>, ApiError> {
        if let Some(work) = self.state().ledger.get(id) {
            return Ok(Some(work.clone()));
        }
        Ok(self.0.store.work(id).await?.map(|(work, _)| Arc::new(work)))
    }

    pub async fn get(&self, id: &ShellId) -> Result<Arc<Work>, ApiError> {
        self.find(id).await?.ok_or_else(|| ApiError::no_shell(id))
    }

    pub fn page(&self, work: &Work, cursor: u64, limit: u64) -> Result<OutputPage, ApiError> {
        let unreadable = |error| ApiError::refused(format!("The log of {} cannot be read: {error}", work.id));
        let mut page = self.log(&work.id).page(cursor, limit).map_err(unreadable)?;
        page.truncated |=
            page.cursor == page.size && work.ending.as_ref().is_some_and(|end| end.discarded > 0);
        Ok(page)
    }

    pub fn open(&self, work: Work, links: WorkLinks) {
        self.state().links.insert(work.id.clone(), links);
        self.apply(Input::Started(work));
    }

    /// Takes on work that an earlier server listed, and that its session already knows of.
    pub fn adopt(&self, work: Work, links: WorkLinks) {
        let mut state = self.state();
        state.links.insert(work.id.clone(), links);
        state.ledger.apply(Input::Started(work), Instant::now());
        self.revise();
    }

    pub fn change(&self, id: &ShellId, change: impl FnOnce(&mut Work)) {
        let Some(mut work) = self.state().ledger.get(id).map(|work| Work::clone(work)) else { return };
        change(&mut work);
        self.apply(Input::Changed(work));
    }

    /// Moves a command from the foreground to the background.
    pub fn release(&self, id: &ShellId) {
        self.release_as(id, Role::Delegated);
    }

    pub fn release_as(&self, id: &ShellId, role: Role) {
        self.change(id, |work| work.role = role);
        let work = self.state().ledger.get(id).cloned();
        if let Some(work) = work {
            self.journal_start(&work);
            self.notify(&work, WorkEvent::Listed);
        }
    }

    /// The work is over, and its source is only waiting to learn how it ended.
    pub fn mark_over(&self, id: &ShellId) {
        self.apply(Input::Over(id.clone()));
    }

    /// The work is gone, and its log is complete.
    pub fn end(&self, id: &ShellId, ending: Ending) {
        self.apply(Input::Ended(id.clone(), ending));
    }

    /// The work outlives this server. Its record stays as running, for the next one to take up.
    pub fn leave(&self, id: &ShellId) {
        let mut state = self.state();
        state.ledger.leave(id);
        state.unlink(id);
        state.waiters.remove(id);
        state.stoppers.remove(id);
    }

    pub fn stop_failed(&self, id: &ShellId, reason: String) {
        self.apply(Input::KillFailed(id.clone(), reason));
    }

    /// Passes a notice from the source of running work to its session.
    pub fn relay(&self, id: &ShellId, notice: WorkEvent) {
        let work = self.state().ledger.get(id).cloned();
        if let Some(work) = work {
            self.notify(&work, notice);
        }
    }

    /// Judges a client's stop note, and holds it for the stop that should follow.
    pub async fn hold_note(&self, session: &SessionId, ids: &[ShellId], note: Note) -> Result<(), ApiError> {
        let mut stored = Vec::new();
        for id in ids {
            stored.extend(self.find(id).await?);
        }
        let (verdict, effects) = self.state().ledger.hold_note(session, ids, &stored, note, Instant::now());
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        verdict.map_err(ApiError::refused)
    }

    /// The client's note for the stop that is under way.
    pub fn stop_note(&self, id: &ShellId) -> Option<Note> {
        self.state().ledger.stop_note(id).cloned()
    }

    /// Returns once the work and its descendants are gone. The stop goes on if the caller gives up.
    pub async fn stop(&self, id: &ShellId, by: Stopper) -> Result<(), ApiError> {
        self.ensure_ours(id).await?;
        let (stopper, answer) = oneshot::channel();
        self.state().stoppers.entry(id.clone()).or_default().push(stopper);
        self.apply(Input::Stop(id.clone(), by));
        answer.await.map_err(ApiError::internal)?.map_err(ApiError::refused)
    }

    /// Stops all work at once, in a hurry, and waits until none is left.
    pub async fn shut_down(&self) {
        while let running @ [_, ..] = &self.running(|_| true)[..] {
            running.iter().for_each(|work| self.apply(Input::Stop(work.id.clone(), Stopper::Shutdown)));
            for work in running {
                let _ = self.ended(&work.id).await;
            }
        }
    }

    /// Types into running work.
    pub async fn send(&self, id: &ShellId, text: String, close: bool) -> Result<(), ApiError> {
        self.ensure_ours(id).await?;
        let work = self.get(id).await?;
        let (reply, answer) = oneshot::channel();
        let sent = match work.details.takes_input {
            _ if work.ending.is_some() => Err("it has ended".to_owned()),
            Some(true) => self.order(id, Control::Input { id: id.clone(), text, close, reply }),
            _ => Err("it has no input".to_owned()),
        };
        let taken = async {
            sent?;
            answer.await.unwrap_or_else(|_| Err("it has ended".to_owned()))
        };
        taken.await.map_err(|reason| ApiError::refused(format!("Nothing was sent to {id}: {reason}")))
    }

    /// Waits until the work has ended.
    pub async fn ended(&self, id: &ShellId) -> Result<Arc<Work>, ApiError> {
        self.ensure_ours(id).await?;
        let (waiter, ended) = oneshot::channel();
        let running = {
            let mut state = self.state();
            let running = state.links.contains_key(id);
            if running {
                let waiters = state.waiters.entry(id.clone()).or_default();
                waiters.retain(|waiter| !waiter.is_closed());
                waiters.push(waiter);
            }
            running
        };
        if running { ended.await.map_err(ApiError::internal) } else { self.get(id).await }
    }

    /// Discards ended work and its log.
    pub async fn remove(&self, id: &ShellId) -> Result<(), ApiError> {
        let work = self.get(id).await?;
        if work.ending.is_none() {
            return Err(ApiError::refused(format!("{id} is still running. Stop it first")));
        }
        self.discard(vec![id.clone()]).await;
        self.0.bus.publish(&ShellEvent::Deleted { id: id.clone() }.frame(&work.location));
        Ok(())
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

    /// Refuses work that runs in another server.
    async fn ensure_ours(&self, id: &ShellId) -> Result<(), ApiError> {
        if self.knows(id) {
            return Ok(());
        }
        match self.0.store.work(id).await? {
            Some((_, Some(owner))) if !self.knows(id) => {
                Err(ApiError::refused(format!("{id} runs in {}", self.0.store.state.describe(&owner))))
            }
            _ => Ok(()),
        }
    }

    fn revise(&self) {
        self.0.revision.send_modify(|revision| *revision += 1);
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        lock(&self.0.state)
    }
}
