//! One conversation as a state machine. Inputs and the time go in; writes, effects and the next deadline come out.
//! It has no I/O, no clock and no lock, so a race is a list of inputs that a test can shuffle.
//!
//! Each part of the state is a type in a module of its own. This file, `from_agent` and `revert` decide how they act on one
//! another: an input changes the state, and `advance` then does whatever has become possible.
//! `docs/architecture.md` has the diagram.

mod child;
mod content;
mod delivery;
mod dialogs;
mod edits;
mod from_agent;
mod goal;
mod inbox;
mod io;
mod known_subagents;
mod lifecycle;
mod notes;
mod revert;
mod run;
mod spans;
mod subagent_stops;
#[cfg(test)]
mod subagent_tests;
mod subagent_tree;
#[cfg(test)]
mod tests;
mod turn;
mod wakeups;
mod work;

use std::sync::Arc;
use std::time::{Duration, Instant};

use child::Child;
use content::Replay;
use delivery::Delivery;
pub use dialogs::Dialogs;
use goal::StalledGoal;
pub use io::*;
pub use known_subagents::KnownSubagents;
pub use lifecycle::{AgentState, LiveAgent};
use lifecycle::{Lifecycle, Purpose};
pub use run::MAX_INTERRUPT_TIME;
use run::Run;
use spans::{Activity, Spans};
use subagent_stops::{StopFacts, SubagentStops};
use subagent_tree::SubagentTree;
use turn::Turn;
use work::ForAgent;
pub use work::{mark_user_command, user_command_message};

use super::error::{Error, StartError};
use super::transcript::Transcript;
use super::wording;
use crate::opencode::{Author, EventId, Failure, FailureKind, InboxItem, MessageId, SessionEvent};
use crate::store::{InboxEntry, Instructions, SessionRecord, SessionWrite, StoredSession};
use crate::work::{Origin, Outcome, Work};

/// An agent is kept at least this long, so that the request which started it can use it.
const MIN_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Conversation {
    transcript: Transcript,
    run: Run,
    replay: Replay,
    agent: Lifecycle,
    delivery: Delivery,
    goal: StalledGoal,
    dialogs: Dialogs,
    spans: Spans,
    subagents: SubagentTree,
    subagent_stops: SubagentStops,
    /// `Some` if this is the session of a subagent.
    child: Option<Child>,
    /// A caller is waiting for `Effect::AgentReady`.
    start_requested: bool,
    is_reverting: bool,
    /// Why no agent may start any more.
    closed: Option<StartError>,
    idle_timeout: Duration,
    now: Now,
}

impl Conversation {
    /// `new_id` is the one source of ids.
    pub fn new(stored: StoredSession, idle_timeout: Duration, new_id: fn() -> EventId, now: Now) -> Self {
        let child = stored.record.subagent.is_some().then(Child::default);
        Self {
            transcript: Transcript::new(stored.record, stored.open_message, new_id),
            run: Run::default(),
            replay: Replay::default(),
            agent: Lifecycle::default(),
            delivery: Delivery::new(stored.inbox, stored.instructions),
            goal: StalledGoal::default(),
            dialogs: Dialogs::default(),
            spans: Spans::default(),
            subagents: SubagentTree::new(stored.subagents),
            subagent_stops: SubagentStops::default(),
            closed: child.is_some().then_some(StartError::IsSubagent),
            child,
            start_requested: false,
            is_reverting: false,
            idle_timeout: idle_timeout.max(MIN_IDLE_TIMEOUT),
            now,
        }
    }

    pub fn record(&self) -> &SessionRecord {
        self.transcript.record()
    }

    pub fn transcript(&self) -> &Transcript {
        &self.transcript
    }

    pub fn dialogs(&self) -> &Dialogs {
        &self.dialogs
    }

    pub fn instructions(&self) -> &Instructions {
        self.delivery.notes.instructions()
    }

    pub fn waiting_message(&self, id: &MessageId) -> Option<&Arc<InboxItem>> {
        self.delivery.inbox.message(id)
    }

    pub fn unconfirmed_messages(&self) -> Vec<Arc<InboxItem>> {
        self.delivery.inbox.unconfirmed()
    }

    pub fn inbox_bytes(&self) -> usize {
        self.delivery.inbox.bytes()
    }

    pub fn subagents(&self) -> &KnownSubagents {
        self.subagents.known()
    }

    pub fn has_open_span(&self) -> bool {
        self.spans.is_open()
    }

    pub fn is_taking_snapshot(&self) -> bool {
        self.spans.is_taking()
    }

    pub fn agent_state(&self) -> &AgentState {
        &self.agent.state
    }

    pub fn live_agent(&self) -> Option<&LiveAgent> {
        self.agent.live()
    }

    pub fn is_deleted(&self) -> bool {
        self.closed == Some(StartError::Deleted)
    }

    /// Whether a run is open, or is about to start.
    pub fn is_busy(&self) -> bool {
        match &self.child {
            Some(_) => self.record().running,
            None => {
                *self.run.turn() != Turn::Idle || (self.delivery.inbox.wants_run() && self.closed.is_none())
            }
        }
    }

    /// Since when the agent has had nothing to do, apart from any work.
    pub fn idle_since(&self) -> Option<Instant> {
        let live = self.agent.live()?;
        let is_needed = self.is_busy()
            || self.is_reverting
            || self.agent.awaits_any()
            || !self.delivery.wakeups.is_empty()
            || self.dialogs.any_open()
            || self.subagents().any_active()
            || live.wake_sources.will_wake(self.now.millis);
        (!is_needed).then_some(live.active_at)
    }

    /// When to send `Tick`.
    pub fn deadline(&self) -> Option<Instant> {
        let review = self.agent.live().and_then(|live| live.active_at.checked_add(self.idle_timeout));
        [
            review,
            self.run.interrupt_deadline(),
            self.child.as_ref().and_then(Child::deadline),
            self.dialogs.deadline(),
            self.goal.deadline(),
            self.delivery.wakeups.paused_until(self.now.instant),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// An error means that nothing has changed.
    pub fn apply(&mut self, input: Input, now: Now) -> Result<Output, Error> {
        let was_deleted = self.is_deleted();
        if was_deleted && matches!(input, Input::Change(_) | Input::Action(_)) {
            return Err(Error::UnknownSession(self.record().info.id.clone()));
        }
        self.now = now;
        self.transcript.set_now(now.millis);
        match input {
            Input::Opened { abandoned } => self.on_opened(abandoned),
            Input::Change(change) => self.on_change(change)?,
            Input::Action(action) => self.on_action(action)?,
            Input::Agent(input) => self.on_agent_input(input),
            Input::Work(work, update) => self.on_work(&work, update),
            Input::Child(input) => {
                if let Some(child) = &mut self.child {
                    child.apply(&mut self.transcript, &mut self.run.steps, input);
                }
            }
            Input::Snapshot(taken) => self.spans.on_taken(&mut self.transcript, taken),
            Input::Tick { has_work, is_paused } => self.on_tick(has_work, is_paused),
        }
        self.advance();
        Ok(self.take_output(was_deleted))
    }

    fn take_output(&mut self, was_deleted: bool) -> Output {
        let mut writes = self.transcript.take_writes();
        let dialogs = self.dialogs.take_frames();
        if !dialogs.is_empty() {
            self.subagents.mark_waiting(|subagent| self.dialogs.any_open_for(subagent));
        }
        let dialogs = dialogs.into_iter().map(|event| Effect::DialogFrame(Box::new(event)));
        let frames = self.transcript.take_frames().into_iter().map(|frame| Effect::Frame(Box::new(frame)));
        let mut effects: Vec<_> = dialogs.chain(frames).collect();
        if was_deleted {
            writes.clear();
            effects.clear();
        } else if self.is_deleted() {
            writes = vec![SessionWrite::Delete];
        }
        effects.extend(self.agent.take_effects());
        effects.extend(self.subagents.take_updates().into_iter().map(Effect::Child));
        Output { writes, effects }
    }

    fn on_opened(&mut self, abandoned: bool) {
        let failure =
            Failure::new(FailureKind::AgentExit, "The server ended during this turn, and the agent with it");
        if abandoned || self.record().running || self.subagents().any_active() {
            self.end_everything(failure.clone());
            // The record has what was learned of the dead server's agent.
            self.transcript.record_mut();
        }
        self.delivery.inbox.fail_compactions(&mut self.transcript, &failure);
    }

    fn on_change(&mut self, change: Change) -> Result<(), Error> {
        match change {
            Change::Submit { item, starts_run } => self.submit(item, starts_run)?,
            Change::Amend { id, delivery } => {
                self.delivery.inbox.amend(&mut self.transcript, id, delivery)?
            }
            Change::Compact(id) => {
                self.ensure_open()?;
                self.ensure_not_held()?;
                self.delivery.inbox.ensure_room()?;
                self.delivery.inbox.add(&mut self.transcript, InboxEntry::Compaction(id), false);
            }
            Change::Instruct { key, value } => {
                self.delivery.notes.instruct(&mut self.transcript, key, value)?
            }
            Change::Edit(edit) => {
                let is_busy = self.is_busy() || self.is_reverting;
                edits::apply(&mut self.transcript, &mut self.agent, edit, is_busy)?;
            }
            Change::Revert(change) => self.on_revert_change(change),
            Change::Delete => {
                self.close(
                    StartError::Deleted,
                    Failure::aborted("The session was deleted"),
                    Outcome::AgentExit,
                );
                self.transcript.emit(SessionEvent::Deleted {});
            }
        }
        Ok(())
    }

    fn submit(&mut self, item: Arc<InboxItem>, starts_run: bool) -> Result<(), Error> {
        if let Some(child) = &mut self.child {
            child.show_sent(&mut self.transcript, &item);
            return Ok(());
        }
        self.ensure_not_held()?;
        self.delivery.inbox.ensure_room()?;
        self.delivery.inbox.add(&mut self.transcript, InboxEntry::Message(item.clone()), starts_run);
        if item.message.author == Author::User
            && self.record().info.title.as_ref().is_none_or(String::is_empty)
        {
            self.transcript.suggest_title(&item.message.payload.text);
        }
        Ok(())
    }

    fn on_action(&mut self, action: Action) -> Result<(), Error> {
        match action {
            Action::StartAgent => {
                self.ensure_open()?;
                self.start_requested = true;
            }
            Action::Refresh => self.refresh(),
            Action::Interrupt { resume } => {
                if !resume {
                    self.delivery.inbox.pause();
                }
                // An agent may not end its turn while a dialog is open.
                for answer in self.dialogs.cancel_all() {
                    self.agent.send(answer);
                }
                self.run.interrupt(&mut self.agent, resume, self.now);
            }
            Action::Decide { id, decision, message } => self
                .dialogs
                .decide(id, decision, message)?
                .into_iter()
                .for_each(|answer| self.agent.send(answer)),
            Action::AnswerForm { id, answers } => {
                self.dialogs.answer(id, answers)?.into_iter().for_each(|answer| self.agent.send(answer))
            }
            Action::BeginRevertStep => self.begin_revert_step()?,
            Action::EndRevertStep => self.is_reverting = false,
            Action::FilesPutBack => self.transcript.record_mut().reverted_files.unfinished.clear(),
            Action::CommitRevert(committed) => self.commit_revert(*committed),
            Action::EndAgent => {
                self.agent.stop(Outcome::AgentExit);
                self.end_everything(Failure::new(FailureKind::AgentExit, "The agent was ended for a revert"));
            }
            Action::HoldSubagentNote { child, note } => {
                self.subagent_stops.hold_client_note(self.subagents.known(), child, note, self.now)?
            }
            Action::BeginSubagentStop { child, has_work } => {
                self.subagent_stops.begin(self.subagents.known(), child, has_work)
            }
            Action::EndSubagentStop { child, is_complete } => {
                let facts = StopFacts { is_complete, agent_tells_model: self.agent.announces_stops() };
                let (tree, transcript) = (&mut self.subagents, &mut self.transcript);
                for note in self.subagent_stops.end(tree, transcript, &child, facts, self.now) {
                    self.delivery.tell(&mut self.transcript, &mut self.agent, note);
                }
            }
            Action::AddUsage { cost, tokens } => self.transcript.add_usage(cost, tokens),
            Action::Evict => {
                if self.idle_since().is_some() {
                    self.agent.stop(Outcome::AgentExit);
                }
            }
            Action::Shutdown => {
                let failure = Failure::new(FailureKind::AgentExit, "The agent was shut down with the server");
                self.close(StartError::ShuttingDown, failure, Outcome::Shutdown);
            }
        }
        Ok(())
    }

    fn on_work(&mut self, work: &Work, update: WorkUpdate) {
        self.agent.mark_active(self.now);
        let is_stop = matches!(update, WorkUpdate::Stopping);
        if matches!(update, WorkUpdate::Ended { .. }) {
            self.goal.note_completion(self.transcript.record(), self.now);
        }
        let agent_is_live = self.agent.live().is_some();
        let agent_tells_model =
            is_stop && matches!(work.origin, Origin::Agent { .. }) && self.agent.announces_stops();
        let shown = work::show(&mut self.transcript, &mut self.run.steps, work, update, agent_is_live);
        let for_agent = match (shown, &work.session) {
            _ if self.child.is_some() || agent_tells_model => ForAgent::Nothing,
            (ForAgent::Note(note), Some(owner)) => self
                .subagent_stops
                .route(self.subagents.known(), owner, note)
                .map_or(ForAgent::Nothing, ForAgent::Note),
            (for_agent, _) => for_agent,
        };
        if is_stop && matches!(for_agent, ForAgent::Nothing) {
            self.agent.push(Effect::StopAnnounced(work.id.clone()));
        }
        self.delivery.add(&mut self.transcript, &mut self.agent, for_agent, self.now);
    }

    fn on_tick(&mut self, has_work: bool, is_paused: bool) {
        self.dialogs.expire(self.now.instant);
        self.run.end_agent_if_overdue(&mut self.agent, is_paused, self.now);
        let will_run = self.is_busy() || !self.delivery.wakeups.is_empty();
        self.goal.pause_if_stalled(&mut self.transcript, &mut self.run.steps, will_run, self.now);
        match self.idle_since() {
            Some(since) if !has_work && self.now.instant - since >= self.idle_timeout => {
                self.agent.stop(Outcome::AgentExit);
            }
            Some(_) if !has_work => {}
            _ => self.agent.mark_active(self.now),
        }
    }

    /// Does whatever the state now allows.
    fn advance(&mut self) {
        if self.child.as_mut().is_some_and(|child| child.take_due_read(&self.transcript, self.now.instant)) {
            self.refresh();
        }
        if self.is_held() {
            self.delivery.postpone_wakeups(&mut self.transcript, self.now);
        }
        if self.agent.live().is_some() {
            self.spans.note_messages(&mut self.transcript, self.run.turn().agent_in_turn());
        }
        self.advance_spans();
        match &self.agent.state {
            AgentState::Dormant if self.wants_agent() && self.record().resume.is_some() => self.refresh(),
            AgentState::Dormant if self.wants_agent() => self.start_agent(),
            AgentState::Live(_) => {
                if std::mem::take(&mut self.start_requested) {
                    self.agent.mark_active(self.now);
                    self.agent.push(Effect::AgentReady(Ok(())));
                }
                if !self.spans.is_taking() {
                    self.run.advance(
                        &mut self.transcript,
                        &mut self.delivery.inbox,
                        &mut self.agent,
                        self.now,
                    );
                }
                let turn = self.run.turn();
                if turn.takes_input() && (turn.agent_in_turn() || !self.spans.is_taking()) {
                    self.delivery.send_input(&mut self.transcript, &mut self.agent, turn, self.now);
                }
                self.delivery.send_note(&mut self.agent);
                self.advance_spans();
            }
            _ if self.closed.is_some() => self.delivery.postpone_wakeups(&mut self.transcript, self.now),
            _ => {}
        }
    }

    fn advance_spans(&mut self) {
        let (turn, inbox) = (self.run.turn(), &self.delivery.inbox);
        let has_input = inbox.wants_run()
            || (*turn == Turn::Prompting { failure: None } && inbox.has_due(false))
            || self.delivery.wakeups.is_due(self.now.instant);
        let activity = if turn.agent_in_turn() {
            Activity::Turn
        } else if inbox.any_sent() || self.agent.awaits(|purpose| matches!(purpose, Purpose::Wake(_))) {
            Activity::Prompted
        } else if has_input && self.closed.is_none() {
            Activity::AboutToPrompt
        } else {
            Activity::Quiet { has_active_subagent: self.subagents().any_active() }
        };
        self.spans.advance(&mut self.agent, activity);
    }

    fn wants_agent(&self) -> bool {
        self.closed.is_none()
            && (self.start_requested
                || self.delivery.inbox.wants_run()
                || self.delivery.wakeups.is_due(self.now.instant))
    }

    /// Reads what is new in the agent's session file, unless an agent is using that.
    fn refresh(&mut self) {
        if let (AgentState::Dormant, Some(resume)) = (&self.agent.state, self.record().resume.clone()) {
            self.agent.state = AgentState::Importing;
            self.agent.push(Effect::Import(resume));
        }
    }

    fn start_agent(&mut self) {
        self.agent.state = AgentState::Starting;
        self.agent.push(Effect::StartAgent);
    }

    /// The same as `let_go_of_agent`, and the run fails. No waiting message starts another.
    fn end_everything(&mut self, failure: Failure) {
        self.let_go_of_agent(&failure);
        self.delivery.inbox.pause();
        self.run.fail(&mut self.transcript, failure);
    }

    /// Ends all that depended on an agent which is gone, or is about to go.
    fn let_go_of_agent(&mut self, failure: &Failure) {
        self.dialogs.cancel_all();
        self.delivery.abandon(&mut self.transcript, &mut self.agent);
        let lost = self.subagents.lose_all(&mut self.transcript, failure);
        let own = lost.iter().filter(|subagent| subagent.parent == self.record().info.id);
        let ids: Vec<_> = own.map(|subagent| &*subagent.id).collect();
        if !ids.is_empty() {
            notes::postpone(&mut self.transcript, wording::subagents_lost(&ids));
        }
    }

    /// Ends the session's activity for good.
    fn close(&mut self, reason: StartError, failure: Failure, outcome: Outcome) {
        self.agent.stop(outcome);
        self.end_everything(failure.clone());
        self.delivery.inbox.fail_compactions(&mut self.transcript, &failure);
        self.start_requested = false;
        self.agent.push(Effect::AgentReady(Err(reason.clone())));
        self.closed = Some(reason);
    }

    fn ensure_open(&self) -> Result<(), Error> {
        self.closed.clone().map_or(Ok(()), |reason| Err(reason.into()))
    }

    /// The caller commits a staged revert first. One that is staged now was staged since.
    fn ensure_not_held(&self) -> Result<(), Error> {
        if self.is_held() { Err(self.busy_error()) } else { Ok(()) }
    }

    fn busy_error(&self) -> Error {
        Error::Busy(self.record().info.id.clone())
    }
}
