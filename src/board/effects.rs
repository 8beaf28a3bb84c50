//! Drives the ledger: gives it its inputs and the time, and carries out its effects.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;
use tracing::Span;

use super::{Board, Shared, WorkEvent};
use crate::opencode::{ShellEvent, ShellId};
use crate::util::sleep_until;
use crate::work::{Effect, Input, Outcome, Work};

/// How long `shell.exited` waits for the session to put the note of a stop in history.
const RECORD_TIMEOUT: Duration = Duration::from_millis(250);

impl Board {
    pub(super) async fn run_timer(self) {
        loop {
            let deadline = self.state().ledger.deadline();
            tokio::select! {
                () = sleep_until(deadline) => self.apply(Input::Tick),
                () = self.0.deadline_moved.notified() => {}
            }
        }
    }

    pub(super) fn apply(&self, input: Input) {
        let effects = self.state().ledger.apply(input, Instant::now());
        self.carry_out(effects);
    }

    /// Carries out effects in order. Those that follow the note of a stop are put off until the session has it.
    pub(super) fn carry_out(&self, effects: Vec<Effect>) {
        for effect in &effects {
            self.record(effect);
        }
        let mut effects = effects.into_iter();
        while let Some(effect) = effects.next() {
            if let Some(recorded) = self.perform(effect) {
                let board = self.clone();
                tokio::spawn(async move {
                    let _ = tokio::time::timeout(RECORD_TIMEOUT, recorded).await;
                    for effect in effects {
                        board.perform(effect);
                    }
                });
                return;
            }
        }
    }

    /// Stores what an effect changed. This is never put off, so that a flush of the store covers every ending.
    fn record(&self, effect: &Effect) {
        self.journal_effect(effect);
        if let Effect::Created(work) | Effect::Changed(work) | Effect::Exited(work) = effect {
            self.0.store.save_work(work);
            self.revise();
        }
    }

    /// Returns what the next effect has to wait for, if anything.
    fn perform(&self, effect: Effect) -> Option<oneshot::Receiver<()>> {
        let Shared { bus, deadline_moved, .. } = &*self.0;
        match effect {
            Effect::Created(work) => {
                tracing::info!(parent: &self.span(&work.id), kind = work.kind.name(), pid = work.pid, "started");
                bus.publish(&ShellEvent::Created { info: Box::new(self.info(&work)) }.frame(&work.location));
                self.notify(&work, WorkEvent::Listed);
            }
            Effect::Changed(_) => {}
            Effect::Tell(work) => {
                let (teller, told) = oneshot::channel();
                self.notify(&work, WorkEvent::Stopping(teller));
                let board = self.clone();
                tokio::spawn(async move {
                    let _ = told.await;
                    board.apply(Input::Told(work.id.clone()));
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

    pub(super) fn notify(&self, work: &Work, event: WorkEvent) {
        let observer = self.state().links.get(&work.id).and_then(|link| link.observer.clone());
        if let Some(observer) = observer {
            observer.notify(work, event);
        }
    }

    fn span(&self, id: &ShellId) -> Span {
        self.state().links.get(id).map_or_else(Span::none, |link| link.span.clone())
    }
}
