//! What the daemon reports of its commands, kept until their rows have taken it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::agent::codex::item::{Body, Command, Item};
use crate::agent::codex::wire::Event;
use crate::agent::codex::work::output::CommandOutput;
use crate::agent::codex::work::{CommandId, outcome_of};
use crate::board::MAX_RUNNING;
use crate::work::Outcome;

/// What no row has taken after this long is dropped. If a row comes later, it starts anew.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Commands(HashMap<CommandId, Report>);

pub struct Report {
    pub output: CommandOutput,
    /// `None` once a row has it.
    expires_at: Option<Instant>,
    /// The model has stopped waiting for it.
    pub in_background: bool,
    /// We do not subscribe to its thread, so no more will come for now.
    pub is_paused: bool,
    pub outcome: Option<Outcome>,
}

impl Report {
    fn new(expires_at: Option<Instant>) -> Self {
        Self {
            output: CommandOutput::new(Instant::now()),
            expires_at,
            in_background: false,
            is_paused: false,
            outcome: None,
        }
    }
}

impl Commands {
    pub fn observe(&mut self, thread: String, event: Event) {
        let now = Instant::now();
        self.0.retain(|_, report| report.expires_at.is_none_or(|expiry| expiry > now));
        match event {
            Event::ItemStarted(Item { id: item, body: Body::CommandExecution(_) })
                if self.0.len() < MAX_RUNNING =>
            {
                self.0
                    .entry(CommandId { thread, item })
                    .or_insert_with(|| Report::new(Some(now + CLAIM_TIMEOUT)));
            }
            Event::OutputDelta(delta) => {
                if let Some(report) = self.0.get_mut(&CommandId { thread, item: delta.item_id }) {
                    report.is_paused = false;
                    report.output.add(&delta.delta);
                }
            }
            Event::ItemCompleted(Item { id: item, body: Body::CommandExecution(command) }) => {
                let Command { exit_code, aggregated_output, .. } = command;
                if let Some(report) = self.0.get_mut(&CommandId { thread, item }) {
                    report.output.complete(&aggregated_output.unwrap_or_default());
                    report.outcome = Some(outcome_of(exit_code));
                }
            }
            // A model call and the tools that it ran are over.
            Event::Usage(_) | Event::TurnCompleted(_) => {
                for report in self.running(Some(&thread)).filter(|report| !report.in_background) {
                    report.in_background = true;
                    report.output.release();
                }
            }
            _ => {}
        }
    }

    /// Keeps a command's report until `forget`, and says whether we have heard the command start.
    pub fn claim(&mut self, id: &CommandId) -> bool {
        let was_heard = self.0.contains_key(id);
        let unheard = || Report { in_background: true, ..Report::new(None) };
        self.0.entry(id.clone()).or_insert_with(unheard).expires_at = None;
        was_heard
    }

    pub fn claimed(&mut self, id: &CommandId) -> &mut Report {
        self.0.get_mut(id).expect("a claimed report stays until it is forgotten")
    }

    pub fn forget(&mut self, id: &CommandId) {
        self.0.remove(id);
    }

    /// Whether a row still waits for the ending of one of the thread's commands.
    pub fn awaits(&mut self, thread: &str) -> bool {
        self.running(Some(thread)).any(|report| report.expires_at.is_none())
    }

    /// Has the logs of a thread, or of all threads, say why their live output stops.
    pub fn pause(&mut self, thread: Option<&str>, why: &str) {
        for report in self.running(thread).filter(|report| !report.is_paused) {
            report.is_paused = true;
            report.output.stop_holding();
            report.output.remark(why);
        }
    }

    fn running(&mut self, thread: Option<&str>) -> impl Iterator<Item = &mut Report> {
        let of_thread =
            self.0.iter_mut().filter(move |(id, _)| thread.is_none_or(|thread| id.thread == thread));
        of_thread.map(|(_, report)| report).filter(|report| report.outcome.is_none())
    }
}
