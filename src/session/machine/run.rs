//! Starts and ends runs. Every run that starts gets exactly one ending here.

use super::content::{self, RunContext};
use super::inbox::Inbox;
use super::io::Now;
use super::lifecycle::{Lifecycle, Purpose};
use super::turn::Turn;
use crate::agent::{self, Content, Request, TurnEnding};
use crate::opencode::{CompactionReason, Failure, MessageId};
use crate::session::transcript::{Steps, Transcript};

#[derive(Clone, Default)]
pub struct Run {
    turn: Turn,
    pub steps: Steps,
    /// The id of the person's request for a compaction, until that compaction has its row.
    requested_compaction: Option<MessageId>,
    /// A message that was to start the next run has entered the turn that is being interrupted.
    has_late_message: bool,
}

impl Run {
    pub fn turn(&self) -> &Turn {
        &self.turn
    }

    /// Ends the run if nothing more belongs to it, and starts the next if the inbox wants one. The agent is running.
    pub fn advance(
        &mut self,
        transcript: &mut Transcript,
        inbox: &mut Inbox,
        agent: &mut Lifecycle,
        now: Now,
    ) {
        let awaits_reply = agent.awaits(|purpose| matches!(purpose, Purpose::Prompt(_) | Purpose::Compact));
        if self.turn.agent_in_turn() || inbox.any_sent() || awaits_reply {
            return;
        }
        if self.turn != Turn::Idle {
            agent.mark_active(now);
        }
        match self.turn.clone() {
            Turn::Idle | Turn::Running => {}
            Turn::Prompting { failure: None } if inbox.has_due(false) => {}
            Turn::Prompting { failure: None } => self.end(transcript, None),
            Turn::Prompting { failure } => {
                inbox.pause();
                self.end(transcript, failure);
            }
            // The person has already said whether the waiting messages go on.
            Turn::Interrupting { .. } => self.end(transcript, Some(Failure::aborted("Interrupted"))),
            Turn::Compacting => self.end(transcript, None),
        }
        if self.turn == Turn::Idle && inbox.wants_run() && !agent.is_reverting() {
            self.start(transcript, inbox, agent);
        }
    }

    pub fn interrupt(&mut self, agent: &mut Lifecycle, resume: bool) {
        self.has_late_message &= resume;
        if self.turn.interrupt() {
            agent.send(Request::Interrupt);
        }
    }

    pub fn on_turn_started(&mut self, transcript: &mut Transcript, agent: &mut Lifecycle) {
        // The interrupt may have come before the turn that it was meant for.
        if self.turn == (Turn::Interrupting { agent_in_turn: false }) {
            agent.send(Request::Interrupt);
        }
        if let Some(live) = agent.live_mut() {
            live.has_had_turn = true;
        }
        transcript.start_run();
        self.turn.agent_started();
    }

    pub fn on_accepted(&mut self, inbox: &Inbox, id: &MessageId) {
        self.has_late_message |= self.turn.is_interrupting() && inbox.starts_run(id);
    }

    /// Returns whether the turn has left a message unanswered which the person wants answered.
    pub fn on_turn_ended(&mut self, transcript: &mut Transcript, ending: TurnEnding) -> bool {
        let left_unanswered = std::mem::take(&mut self.has_late_message) && ending == TurnEnding::Interrupted;
        self.steps.end(transcript);
        self.turn.agent_ended(match ending {
            TurnEnding::Completed => None,
            TurnEnding::Interrupted => Some(Failure::aborted("Interrupted")),
            TurnEnding::Failed(failure) => Some(failure),
        });
        left_unanswered
    }

    pub fn on_prompt_refused(&mut self, transcript: &mut Transcript, error: &agent::Error) {
        match &mut self.turn {
            Turn::Prompting { failure } => *failure = Some(Failure::new("agent", error)),
            _ => transcript.post_notice("The agent refused a message".to_owned(), error.to_string()),
        }
    }

    pub fn on_compacted(&mut self, transcript: &mut Transcript, result: Result<(), agent::Error>) {
        if let (Turn::Compacting, Err(error)) = (&self.turn, result) {
            self.end(transcript, Some(Failure::new("compaction", error)));
        }
    }

    pub fn show(&mut self, transcript: &mut Transcript, content: Content) {
        let starts_compaction = matches!(content, Content::CompactionStarted { .. });
        let compaction = if starts_compaction { self.requested_compaction.take() } else { None };
        let context = RunContext { interrupted: self.turn.is_interrupting(), compaction };
        content::show(transcript, &mut self.steps, content, context);
    }

    /// Ends the run, if there is one, because its agent is gone or never came.
    pub fn fail(&mut self, transcript: &mut Transcript, failure: Failure) {
        self.steps.fail(transcript, &failure);
        self.end(transcript, Some(failure));
    }

    fn start(&mut self, transcript: &mut Transcript, inbox: &mut Inbox, agent: &mut Lifecycle) {
        transcript.start_run();
        match inbox.take_compaction(transcript) {
            Some(id) => {
                self.turn = Turn::Compacting;
                self.requested_compaction = Some(id);
                agent.call(Request::Compact, Purpose::Compact);
            }
            None => self.turn = Turn::Prompting { failure: None },
        }
    }

    fn end(&mut self, transcript: &mut Transcript, failure: Option<Failure>) {
        // A compaction that failed before it began still gets its row.
        if let Some(id) = self.requested_compaction.take() {
            transcript.start_compaction(CompactionReason::Manual, Some(id));
        }
        transcript.end_compaction(Err(failure
            .clone()
            .unwrap_or_else(|| Failure::new("compaction", "It did not finish"))));
        self.steps.end(transcript);
        transcript.end_run(failure);
        self.turn = Turn::Idle;
        self.has_late_message = false;
    }
}
