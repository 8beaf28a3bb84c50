//! A source's hold on one piece of running work.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::sync::mpsc;
use tokio::time::Sleep;
use tracing::Span;

use super::control::{Control, Controls, TypedInput};
use super::runner::UsageSource;
use super::{Board, WorkEvent};
use crate::log::LogWriter;
use crate::opencode::ShellId;
use crate::process::{Family, Process, Usage};
use crate::util::{Millis, now_millis};
use crate::work::{Change, Ending, Input, Outcome};

/// A second stop can only be a shutdown that hurries the first.
const MAX_WAITING_STOPS: usize = 2;
const MAX_WAITING_INPUTS: usize = 256;

/// Owns the log and the controls of one piece of running work. Dropping it unfinished ends the work as `lost`.
pub struct WorkHandle {
    board: Board,
    id: ShellId,
    span: Span,
    /// `None` until it is first needed. The log of a command is written by its keeper instead.
    log: Option<LogWriter>,
    log_timer: Option<Pin<Box<Sleep>>>,
    stops: mpsc::Receiver<Outcome>,
    inputs: mpsc::Receiver<TypedInput>,
    finished: bool,
}

impl WorkHandle {
    pub(super) fn new(board: Board, id: ShellId, span: Span) -> (Self, Controls) {
        let (stop_sender, stops) = mpsc::channel(MAX_WAITING_STOPS);
        let (input_sender, inputs) = mpsc::channel(MAX_WAITING_INPUTS);
        let handle = Self { board, id, span, log: None, log_timer: None, stops, inputs, finished: false };
        (handle, Controls { stops: stop_sender, inputs: input_sender })
    }

    pub fn id(&self) -> &ShellId {
        &self.id
    }

    /// The span for tasks that serve this work alone.
    pub fn span(&self) -> Span {
        self.span.clone()
    }

    pub fn log(&mut self) -> &mut LogWriter {
        self.log.get_or_insert_with(|| LogWriter::create(self.board.log(&self.id), self.board.log_bytes()))
    }

    /// Appends raw output to the log.
    pub fn write(&mut self, output: &[u8]) {
        self.log().write(output, Instant::now());
    }

    /// Waits for the board's next request, and meanwhile writes out what the log holds back. It is safe to cancel.
    pub async fn control(&mut self) -> Control {
        poll_fn(|context| self.poll_control(context)).await
    }

    pub fn change(&self, change: Change) {
        self.board.change(&self.id, change);
    }

    /// Records the first process of an agent's work.
    pub fn identify(&self, process: Process) {
        self.change(Change::Identified(process.identity()));
    }

    /// Says where the work's processes are, so that their CPU, memory and ports can be sampled.
    pub fn locate(&self, family: Family) {
        self.board.runner.set_usage_source(&self.id, UsageSource::Processes(family));
    }

    /// Gives the usage of work whose processes we cannot see.
    pub fn report_usage(&self, usage: Usage) {
        self.board.runner.set_usage_source(&self.id, UsageSource::Reported(usage));
    }

    /// Passes an event to the work's session.
    pub fn notify(&self, event: WorkEvent) {
        if let Some(work) = self.board.known(&self.id) {
            self.board.runner.notify(&work, event);
        }
    }

    /// The work is over, and its source is only waiting to learn how it ended.
    pub fn mark_over(&self) {
        self.board.runner.apply(Input::Over(self.id.clone()));
    }

    /// Answers a stop with a failure. `reason` completes "It could not be stopped: …".
    pub fn stop_failed(&self, reason: impl ToString) {
        self.board.runner.apply(Input::KillFailed(self.id.clone(), reason.to_string()));
    }

    /// The work and its descendants are gone.
    pub fn end(self, outcome: Outcome) {
        self.end_at(outcome, now_millis());
    }

    pub fn end_at(self, outcome: Outcome, at: Millis) {
        self.end_with(Ending { at, outcome, discarded: 0 });
    }

    /// Ends the work with an ending that its keeper recorded.
    pub fn end_with(mut self, ending: Ending) {
        self.finish(ending);
    }

    /// The work outlives this server. Its record stays as running, for another server to take over.
    pub fn leave(mut self) {
        self.finished = true;
        self.finish_log();
        self.board.runner.leave(&self.id);
    }

    fn finish(&mut self, mut ending: Ending) {
        self.finished = true;
        ending.discarded += self.finish_log();
        self.board.runner.apply(Input::Ended(self.id.clone(), ending));
    }

    /// Returns how many bytes the log could not take.
    fn finish_log(&mut self) -> u64 {
        self.log.take().map_or(0, |mut log| log.finish())
    }

    fn poll_control(&mut self, context: &mut Context) -> Poll<Control> {
        self.poll_log(context);
        if let Poll::Ready(Some(outcome)) = self.stops.poll_recv(context) {
            return Poll::Ready(Control::Stop(outcome));
        }
        match self.inputs.poll_recv(context) {
            Poll::Ready(Some(input)) => Poll::Ready(Control::Input(input)),
            Poll::Ready(None) | Poll::Pending => Poll::Pending,
        }
    }

    fn poll_log(&mut self, context: &mut Context) {
        let Some(log) = &mut self.log else { return };
        while let Some(deadline) = log.deadline().map(tokio::time::Instant::from_std) {
            let timer = self.log_timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
            if timer.deadline() != deadline {
                timer.as_mut().reset(deadline);
            }
            if timer.as_mut().poll(context).is_pending() {
                return;
            }
            log.tick(deadline.into_std().max(Instant::now()));
        }
    }
}

impl Drop for WorkHandle {
    fn drop(&mut self) {
        // When the process exits, the next server finds out what became of the work.
        if !self.finished && !self.board.closed.is_cancelled() {
            self.finish(Ending { at: now_millis(), outcome: Outcome::Lost, discarded: 0 });
        }
    }
}

impl AsMut<WorkHandle> for WorkHandle {
    fn as_mut(&mut self) -> &mut WorkHandle {
        self
    }
}

/// `WorkHandle::control` for a source that serves many pieces of work in one task. It is safe to cancel.
pub async fn next_control<K: Clone, W: AsMut<WorkHandle>>(works: &mut HashMap<K, W>) -> (K, Control) {
    poll_fn(|context| {
        for (key, work) in works.iter_mut() {
            if let Poll::Ready(control) = work.as_mut().poll_control(context) {
                return Poll::Ready((key.clone(), control));
            }
        }
        Poll::Pending
    })
    .await
}
