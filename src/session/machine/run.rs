//! Starts and ends runs. Every run that starts gets exactly one ending here.

use std::time::{Duration, Instant};

use super::content::{self, RunContext};
use super::inbox::Inbox;
use super::io::Now;
use super::lifecycle::{Lifecycle, Purpose};
use super::turn::Turn;
use crate::agent::{self, Content, Request, TurnEnding};
use crate::opencode::{CompactionReason, Failure, FailureKind, MessageId};
use crate::session::transcript::{Steps, Transcript};
use crate::work::{KILL_TIMEOUT, Outcome};

/// How long an interrupted agent may be silent before it is ended. Stopping its foreground command takes less.
const INTERRUPT_SILENCE: Duration = KILL_TIMEOUT.saturating_add(Duration::from_secs(2));
/// How long it may take to stop while it keeps talking, which it may do because we are behind with its events.
pub const MAX_INTERRUPT_TIME: Duration = Duration::from_secs(45);

#[derive(Clone, Default)]
pub struct Run {
    turn: Turn,
    pub steps: Steps,
    /// The id of the person's request for a compaction, until that compaction has its row.
    requested_compaction: Option<MessageId>,
    /// A message that was to start the next run has entered the turn that is being interrupted.
    has_late_message: bool,
    /// `Some` while the run is being interrupted.
    patience: Option<Patience>,
}

/// The agent is ended at the earlier of these times.
#[derive(Clone, Copy)]
struct Patience {
    for_silence: Instant,
    in_all: Instant,
}

impl Patience {
    fn from(now: Instant) -> Self {
        Self { for_silence: now + INTERRUPT_SILENCE, in_all: now + MAX_INTERRUPT_TIME }
    }
}

impl Run {
    pub fn turn(&self) -> &Turn {
        &self.turn
    }

    /// When an agent that has not obeyed an interrupt must be ended.
    pub fn interrupt_deadline(&self) -> Option<Instant> {
        self.patience.map(|patience| patience.for_silence.min(patience.in_all))
    }

    pub fn on_sign_of_life(&mut self, now: Now) {
        if let Some(patience) = &mut self.patience {
            patience.for_silence = now.instant + INTERRUPT_SILENCE;
        }
    }

    /// `is_paused` says that we are not reading the agent's events. It then gets its whole time again.
    pub fn end_agent_if_overdue(&mut self, agent: &mut Lifecycle, is_paused: bool, now: Now) {
        if self.interrupt_deadline().is_some_and(|deadline| deadline <= now.instant) {
            self.patience = is_paused.then(|| Patience::from(now.instant));
            if !is_paused {
                agent.stop(Outcome::AgentExit);
            }
        }
    }

    /// Ends the run if nothing more belongs to it, and starts the next if the inbox wants one. The agent is running.
    pub fn advance(
        &mut self,
        transcript: &mut Transcript,
        inbox: &mut Inbox,
        agent: &mut Lifecycle,
        now: Now,
    ) {
        let awaits_reply = agent
            .awaits(|purpose| matches!(purpose, Purpose::Prompt(_) | Purpose::Interrupt | Purpose::Compact));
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
        if self.turn == Turn::Idle && inbox.wants_run() {
            self.start(transcript, inbox, agent);
        }
    }

    pub fn interrupt(&mut self, agent: &mut Lifecycle, resume: bool, now: Now) {
        self.has_late_message &= resume;
        if self.turn.interrupt() && agent.live().is_some() {
            self.patience.get_or_insert(Patience::from(now.instant));
            agent.call(Request::Interrupt, Purpose::Interrupt);
        }
    }

    pub fn on_turn_started(&mut self, transcript: &mut Transcript, agent: &mut Lifecycle) {
        // The interrupt may have come before the turn that it was meant for.
        if self.turn == (Turn::Interrupting { agent_in_turn: false }) {
            agent.call(Request::Interrupt, Purpose::Interrupt);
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
            Turn::Prompting { failure } => *failure = Some(Failure::new(FailureKind::Agent, error)),
            _ => transcript.post_notice("The agent refused a message".to_owned(), error.to_string()),
        }
    }

    pub fn on_compacted(&mut self, transcript: &mut Transcript, result: Result<(), agent::Error>) {
        if let (Turn::Compacting, Err(error)) = (&self.turn, result) {
            self.end(transcript, Some(Failure::new(FailureKind::Compaction, error)));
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
            .unwrap_or_else(|| Failure::new(FailureKind::Compaction, "It did not finish"))));
        self.steps.end(transcript);
        transcript.end_run(failure);
        self.turn = Turn::Idle;
        self.has_late_message = false;
        self.patience = None;
    }
}
