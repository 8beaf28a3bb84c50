//! Runs the ledger: gives it its inputs and the time, and carries out its effects.
//!
//! It never waits for a source or a session: their answers come back as inputs. The server has one thread, so the
//! effects of one input are carried out before any other input can come. The one exception is the `shell.exited` of
//! a person's stop, which waits a moment for the session to record its note.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{Notify, broadcast, mpsc, oneshot, watch};
use tracing::Span;

use super::control::{Controls, TypedInput};
use super::description::shell_info;
use super::error::Error;
use super::journal;
use super::observer::{WorkEvent, WorkObserver};
use crate::events::Bus;
use crate::opencode::{SessionId, ShellEvent, ShellId};
use crate::process::{Family, Usage};
use crate::store::Store;
use crate::util::{lock, sleep_until, spawn};
use crate::work::{Effect, Input, Ledger, Note, Outcome, StopError, Stopper, Work};

/// How long `shell.exited` waits for the session to put the note of a stop in history.
const RECORD_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_UNREAD_ENDINGS: usize = 256;

#[derive(Clone)]
pub struct Runner(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    store: Store,
    bus: Bus,
    deadline_moved: Notify,
    /// Rises whenever work starts, changes, ends or is removed.
    revision: watch::Sender<u64>,
    endings: broadcast::Sender<Arc<Work>>,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    links: HashMap<ShellId, Link>,
    stoppers: HashMap<ShellId, Vec<oneshot::Sender<Result<(), StopError>>>>,
}

/// How to reach the parties to a piece of running work.
struct Link {
    source: Controls,
    observer: Option<Arc<dyn WorkObserver>>,
    span: Span,
    usage: Option<UsageSource>,
    waiters: Vec<oneshot::Sender<Arc<Work>>>,
}

/// How the CPU, memory and ports of a piece of work become known.
#[derive(Clone)]
pub enum UsageSource {
    Processes(Family),
    /// What work that runs elsewhere last said it uses.
    Reported(Usage),
}

impl Runner {
    pub fn start(store: Store, bus: Bus) -> Self {
        let revision = watch::Sender::new(0);
        let endings = broadcast::Sender::new(MAX_UNREAD_ENDINGS);
        let shared =
            Shared { state: Mutex::default(), store, bus, deadline_moved: Notify::new(), revision, endings };
        let runner = Self(Arc::new(shared));
        spawn(runner.clone().run_timer());
        spawn(runner.clone().save_after_repairs());
        runner
    }

    pub fn revision(&self) -> watch::Receiver<u64> {
        self.0.revision.subscribe()
    }

    pub fn endings(&self) -> broadcast::Receiver<Arc<Work>> {
        self.0.endings.subscribe()
    }

    /// Oldest first.
    pub fn running(&self, wanted: impl Fn(&Work) -> bool) -> Vec<Arc<Work>> {
        self.state().ledger.running().filter(|work| wanted(work)).cloned().collect()
    }

    pub fn running_count(&self) -> usize {
        self.state().ledger.running().len()
    }

    /// The running work, and the ended work whose `shell.exited` is still to be sent.
    pub fn unfinished(&self) -> Vec<ShellId> {
        self.state().links.keys().cloned().collect()
    }

    pub fn known(&self, id: &ShellId) -> Option<Arc<Work>> {
        self.state().ledger.get(id).cloned()
    }

    pub fn is_stopping(&self, id: &ShellId) -> bool {
        self.state().ledger.is_stopping(id)
    }

    pub fn stop_note(&self, id: &ShellId) -> Option<Note> {
        self.state().ledger.stop_note(id).cloned()
    }

    pub fn inputs(&self, id: &ShellId) -> Option<mpsc::Sender<TypedInput>> {
        Some(self.state().links.get(id)?.source.inputs.clone())
    }

    pub fn usage_source(&self, id: &ShellId) -> Option<UsageSource> {
        self.state().links.get(id)?.usage.clone()
    }

    pub fn set_usage_source(&self, id: &ShellId, usage: UsageSource) {
        if let Some(link) = self.state().links.get_mut(id) {
            link.usage = Some(usage);
        }
    }

    /// This comes before the work is started or adopted.
    pub fn link(&self, id: ShellId, source: Controls, observer: Option<Arc<dyn WorkObserver>>, span: Span) {
        self.state().links.insert(id, Link { source, observer, span, usage: None, waiters: Vec::new() });
    }

    pub fn apply(&self, input: Input) {
        let effects = self.state().ledger.apply(input, Instant::now());
        self.carry_out(effects);
    }

    /// Enters work in the ledger, and tells nobody.
    pub fn adopt(&self, work: Work) {
        self.state().ledger.apply(Input::Started(work.into()), Instant::now());
        self.revise();
    }

    /// `stored` has the records of the named work, for any that the ledger no longer holds.
    pub fn hold_note(
        &self,
        session: &SessionId,
        ids: &[ShellId],
        stored: &[Arc<Work>],
        note: Note,
    ) -> Result<(), Error> {
        let (verdict, effects) = self.state().ledger.hold_note(session, ids, stored, note, Instant::now());
        self.carry_out(effects);
        Ok(verdict?)
    }

    pub fn stop(&self, id: &ShellId, by: Stopper) -> oneshot::Receiver<Result<(), StopError>> {
        let (stopper, answer) = oneshot::channel();
        self.state().stoppers.entry(id.clone()).or_default().push(stopper);
        self.apply(Input::Stop(id.clone(), by));
        answer
    }

    /// `None` if the work is not running here.
    pub fn subscribe_to_end(&self, id: &ShellId) -> Option<oneshot::Receiver<Arc<Work>>> {
        let mut state = self.state();
        let waiters = &mut state.links.get_mut(id)?.waiters;
        let (waiter, ended) = oneshot::channel();
        waiters.retain(|waiter| !waiter.is_closed());
        waiters.push(waiter);
        Some(ended)
    }

    /// Drops running work that another server will take over.
    pub fn leave(&self, id: &ShellId) {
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

    pub fn amend(&self, work: &Work) {
        self.state().ledger.amend(work);
        self.revise();
    }

    /// Drops ended work, and its record.
    pub fn forget(&self, id: &ShellId) {
        self.state().ledger.forget(id);
        self.0.store.work.delete(id);
        self.revise();
    }

    pub fn notify(&self, work: &Work, event: WorkEvent) {
        let observer = self.state().links.get(&work.id).and_then(|link| link.observer.clone());
        if let Some(observer) = observer {
            observer.notify(work, event);
        }
    }

    async fn run_timer(self) {
        loop {
            let deadline = self.state().ledger.deadline();
            tokio::select! {
                () = sleep_until(deadline) => self.apply(Input::Tick),
                () = self.0.deadline_moved.notified() => {}
            }
        }
    }

    /// A repair of the database may lose the record of running work, which no later server would then find.
    async fn save_after_repairs(self) {
        let mut known = 0;
        while let Some(repairs) = self.0.store.database.repaired(known).await {
            known = repairs;
            self.running(|_| true).iter().for_each(|work| self.0.store.work.save(work));
        }
    }

    /// Carries out effects in order. Those that follow the note of a stop are put off until the session has it.
    fn carry_out(&self, effects: Vec<Effect>) {
        for effect in &effects {
            self.record(effect);
        }
        let mut effects = effects.into_iter();
        while let Some(effect) = effects.next() {
            if let Some(recorded) = self.perform(effect) {
                let runner = self.clone();
                spawn(async move {
                    let _ = tokio::time::timeout(RECORD_TIMEOUT, recorded).await;
                    for effect in effects {
                        runner.perform(effect);
                    }
                });
                return;
            }
        }
    }

    /// Stores what an effect changed. This is never put off, so that a flush of the store covers every ending.
    fn record(&self, effect: &Effect) {
        journal::add_effect(&self.0.store, effect);
        if let Effect::Created(work) | Effect::Changed(work) | Effect::Exited(work) = effect {
            self.0.store.work.save(work);
            self.revise();
        }
    }

    /// Returns what the next effect has to wait for, if anything.
    fn perform(&self, effect: Effect) -> Option<oneshot::Receiver<()>> {
        let Shared { store, bus, deadline_moved, .. } = &*self.0;
        match effect {
            Effect::Created(work) => {
                tracing::info!(parent: &self.span(&work.id), kind = work.kind().name(), pid = work.pid, "started");
                let info = Box::new(shell_info(&work, &store.state.log(&work.id)));
                bus.publish(&ShellEvent::Created { info }.frame(&work.location));
                self.notify(&work, WorkEvent::Listed);
            }
            Effect::Changed(_) => {}
            Effect::Tell(work) => {
                let (teller, told) = oneshot::channel();
                self.notify(&work, WorkEvent::Stopping(teller));
                let runner = self.clone();
                spawn(async move {
                    let _ = told.await;
                    runner.apply(Input::Told(work.id.clone()));
                });
                deadline_moved.notify_one();
            }
            Effect::Kill(id, outcome) => {
                deadline_moved.notify_one();
                tracing::info!(parent: &self.span(&id), cause = outcome.cause(), "stopping");
                if let Some(link) = self.state().links.get(&id) {
                    // If the channel is full, the source has yet to read an earlier stop.
                    let _ = link.source.stops.try_send(outcome);
                }
            }
            Effect::Correct(work, why) => self.notify(&work, WorkEvent::NotStopped(why)),
            Effect::EndedAfterFailedStop(work) => self.notify(&work, WorkEvent::EndedAfterFailedStop),
            Effect::Refused(work) => self.notify(&work, WorkEvent::Unstoppable),
            Effect::Record(work, note) => {
                let (recorder, mut recorded) = oneshot::channel();
                self.notify(&work, WorkEvent::Stopped(note, recorder));
                if recorded.try_recv() == Err(TryRecvError::Empty) {
                    return Some(recorded);
                }
            }
            Effect::Exited(work) => {
                tracing::info!(parent: &self.span(&work.id), cause = work.outcome().map(Outcome::cause), "ended");
                let exited =
                    ShellEvent::Exited { id: work.id.clone(), status: work.status(), exit: work.exit() };
                bus.publish(&exited.frame(&work.location));
                self.notify(&work, WorkEvent::Ended);
                let _ = self.0.endings.send(work.clone());
                let link = self.state().links.remove(&work.id);
                for waiter in link.into_iter().flat_map(|link| link.waiters) {
                    let _ = waiter.send(work.clone());
                }
            }
            Effect::Answer(id, answer) => {
                for stopper in self.state().stoppers.remove(&id).into_iter().flatten() {
                    let _ = stopper.send(answer.clone());
                }
            }
        }
        None
    }

    fn span(&self, id: &ShellId) -> Span {
        self.state().links.get(id).map_or_else(Span::none, |link| link.span.clone())
    }

    fn revise(&self) {
        self.0.revision.send_modify(|revision| *revision += 1);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }
}
