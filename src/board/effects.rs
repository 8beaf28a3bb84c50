//! Drives the ledger: gives it its inputs and the time, and carries out its effects.

use std::time::Instant;

use tokio::sync::oneshot;

use super::{Board, Control, Shared, WorkEvent};
use crate::opencode::{ShellEvent, ShellId};
use crate::util::sleep_until;
use crate::work::{Effect, Input, Work};

impl Board {
    pub(super) async fn keep_time(self) {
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
        effects.into_iter().for_each(|effect| self.carry_out(effect));
    }

    pub(super) fn carry_out(&self, effect: Effect) {
        let Shared { store, bus, deadline_moved, .. } = &*self.0;
        self.journal_effect(&effect);
        if matches!(effect, Effect::Created(_) | Effect::Changed(_) | Effect::Exited(_)) {
            self.revise();
        }
        match effect {
            Effect::Created(work) => {
                store.save_work(&work);
                bus.publish(&ShellEvent::Created { info: Box::new(self.info(&work)) }.frame(&work.location));
                self.notify(&work, WorkEvent::Listed);
            }
            Effect::Changed(work) => store.save_work(&work),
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
                if let Err(reason) = self.order(&id, Control::Stop { id: id.clone(), outcome }) {
                    self.stop_failed(&id, reason);
                }
            }
            Effect::Correct(work, why) => self.notify(&work, WorkEvent::NotStopped(why)),
            Effect::Refused(work) => self.notify(&work, WorkEvent::Unstoppable),
            Effect::Record(work, note) => self.notify(&work, WorkEvent::Stopped(note)),
            Effect::Exited(work) => {
                store.save_work(&work);
                let exited =
                    ShellEvent::Exited { id: work.id.clone(), status: work.status(), exit: work.exit() };
                bus.publish(&exited.frame(&work.location));
                self.notify(&work, WorkEvent::Ended);
                let mut state = self.state();
                state.unlink(&work.id);
                for waiter in state.waiters.remove(&work.id).into_iter().flatten() {
                    let _ = waiter.send(work.clone());
                }
            }
            Effect::Answer(id, answer) => {
                for stopper in self.state().stoppers.remove(&id).into_iter().flatten() {
                    let _ = stopper.send(answer.clone());
                }
            }
        }
    }

    pub(super) fn order(&self, id: &ShellId, order: Control) -> Result<(), String> {
        let sent = self.state().links.get(id).is_some_and(|links| links.source.try_send(order).is_ok());
        sent.then_some(()).ok_or_else(|| "what runs it does not answer".to_owned())
    }

    pub(super) fn notify(&self, work: &Work, notice: WorkEvent) {
        let observer = self.state().links.get(&work.id).and_then(|links| links.observer.clone());
        if let Some(observer) = observer {
            observer.notify(work, notice);
        }
    }
}
