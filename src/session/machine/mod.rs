//! One conversation as a state machine. Inputs and the time go in; writes, effects and the next deadline come out.
//! It has no I/O, no clock and no lock, so a race is a list of inputs that a test can shuffle.
//!
//! Each part of the state is a type in a module of its own. This file decides how they act on one another: an input
//! changes the state, and `advance` then does whatever has become possible. `docs/architecture.md` has the diagram.

mod child;
mod content;
mod delivery;
mod dialogs;
mod edits;
mod goal;
mod inbox;
mod io;
mod lifecycle;
mod notes;
mod run;
mod subagents;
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
pub use lifecycle::{AgentState, LiveAgent};
use lifecycle::{Lifecycle, Purpose};
use run::Run;
pub use subagents::KnownSubagent;
use subagents::Subagents;
use turn::Turn;
use wakeups::Report;
use work::ForAgent;
pub use work::{mark_user_command, user_command_message};

use super::error::{Error, StartError};
use super::transcript::Transcript;
use super::wording;
use crate::agent::{self, AgentEvent, AgentName, Answer, Content, Request, Started, WakeSources};
use crate::opencode::{Author, EventId, Failure, InboxItem, MessageId, SessionEvent};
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
    subagents: Subagents,
    /// `Some` if this is the session of a subagent.
    child: Option<Child>,
    /// A caller is waiting for `Effect::AgentReady`.
    start_requested: bool,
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
            subagents: Subagents::default(),
            closed: child.is_some().then_some(StartError::IsSubagent),
            child,
            start_requested: false,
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

    pub fn inbox_bytes(&self) -> usize {
        self.delivery.inbox.bytes()
    }

    pub fn subagents(&self) -> impl Iterator<Item = &KnownSubagent> {
        self.subagents.list()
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
            || self.agent.awaits_any()
            || !self.delivery.wakeups.is_empty()
            || self.dialogs.any_open()
            || self.subagents.any_active()
            || live.wake_sources.will_wake(self.now.millis);
        (!is_needed).then_some(live.active_at)
    }

    /// When to send `Tick`.
    pub fn deadline(&self) -> Option<Instant> {
        let review = self.agent.live().and_then(|live| live.active_at.checked_add(self.idle_timeout));
        [
            review,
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
            Input::Tick { has_work } => self.on_tick(has_work),
        }
        self.advance();
        Ok(self.take_output(was_deleted))
    }

    fn take_output(&mut self, was_deleted: bool) -> Output {
        let mut writes = self.transcript.take_writes();
        let dialogs =
            self.dialogs.take_frames().into_iter().map(|event| Effect::DialogFrame(Box::new(event)));
        let frames = self.transcript.take_frames().into_iter().map(|frame| Effect::Frame(Box::new(frame)));
        let mut effects: Vec<_> = dialogs.chain(frames).collect();
        if was_deleted {
            writes.clear();
            effects.clear();
        } else if self.is_deleted() {
            writes = vec![SessionWrite::Delete];
        }
        effects.extend(self.agent.take_effects());
        effects.extend(self.subagents.take_updates().into_iter().map(Effect::Subagent));
        Output { writes, effects }
    }

    fn on_opened(&mut self, abandoned: bool) {
        let failure = Failure::new("agent-exit", "The server ended during this turn, and the agent with it");
        if abandoned {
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
                self.delivery.inbox.ensure_room()?;
                self.delivery.inbox.add(&mut self.transcript, InboxEntry::Compaction(id), false);
            }
            Change::Instruct { key, value } => {
                self.delivery.notes.instruct(&mut self.transcript, key, value)?
            }
            Change::Edit(edit) => {
                let is_busy = self.is_busy() || self.agent.is_reverting();
                edits::apply(&mut self.transcript, &mut self.agent, edit, is_busy)?;
            }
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
        // The caller commits a staged revert first. One that is staged now was staged since.
        if self.record().info.revert.is_some() {
            return Err(self.busy_error());
        }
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
            Action::Refresh => {
                if let (AgentState::Dormant, Some(resume)) = (&self.agent.state, self.record().resume.clone())
                {
                    self.agent.state = AgentState::Importing;
                    self.agent.push(Effect::Import(resume));
                }
            }
            Action::Interrupt { resume } => {
                if !resume {
                    self.delivery.inbox.pause();
                }
                // An agent may not end its turn while a dialog is open.
                for answer in self.dialogs.cancel_all() {
                    self.agent.send(answer);
                }
                self.run.interrupt(&mut self.agent, resume);
            }
            Action::Decide { id, decision, message } => {
                self.agent.send(self.dialogs.decide(id, decision, message)?)
            }
            Action::AnswerForm { id, answers } => self.agent.send(self.dialogs.answer(id, answers)?),
            Action::CommitRevert { message, checkpoint } => self.commit_revert(message, checkpoint)?,
            Action::HoldSubagentNote { child, note } => self.subagents.hold_note(child, note, self.now)?,
            Action::SubagentStopped(child) => {
                if let Some(text) = self.subagents.report_stop(&mut self.transcript, &child, self.now)
                    && !self.agent.announces_stops()
                {
                    self.delivery.add(&mut self.transcript, &mut self.agent, ForAgent::Note(text), self.now);
                }
            }
            Action::Post(payload) => self.transcript.post(None, Author::Synthetic, payload, None),
            Action::AddUsage { cost, tokens } => self.transcript.add_usage(cost, tokens),
            Action::Evict => {
                if self.idle_since().is_some() {
                    self.agent.stop(Outcome::AgentExit);
                }
            }
            Action::Shutdown => {
                let failure = Failure::new("agent-exit", "The agent was shut down with the server");
                self.close(StartError::ShuttingDown, failure, Outcome::Shutdown);
            }
        }
        Ok(())
    }

    fn commit_revert(
        &mut self,
        message: MessageId,
        checkpoint: Option<agent::Checkpoint>,
    ) -> Result<(), Error> {
        if self.agent.is_reverting() {
            return Ok(());
        }
        if self.record().info.revert.as_ref().is_none_or(|staged| staged.message != message) {
            self.agent.push(Effect::Reverted(Ok(())));
            return Ok(());
        }
        self.ensure_idle()?;
        match (checkpoint, self.agent.live()) {
            (None, _) => self.finish_revert(message),
            (Some(_), None) => return Err(Error::Failed { action: "go back", source: agent::Error::Gone }),
            (Some(_), Some(live)) if !live.capabilities.rewind => {
                return Err(Error::Unsupported("revert a conversation"));
            }
            (Some(checkpoint), Some(_)) => {
                self.agent.call(Request::Rewind(checkpoint), Purpose::Revert(message))
            }
        }
        Ok(())
    }

    fn finish_revert(&mut self, to: MessageId) {
        self.run.steps.end(&mut self.transcript);
        self.delivery.notes.repeat_instructions(&mut self.transcript);
        self.transcript.emit(SessionEvent::RevertCommitted { to });
        let (title, text) = wording::files_not_restored();
        self.transcript.post_notice(title, text);
        self.agent.push(Effect::Reverted(Ok(())));
    }

    fn on_agent_input(&mut self, input: AgentInput) {
        match input {
            AgentInput::Imported(batch) => {
                for entry in batch.entries {
                    match &mut self.child {
                        Some(child) => child.show(&mut self.transcript, &mut self.run.steps, entry.content),
                        None => self.replay.play(&mut self.transcript, &mut self.run.steps, entry),
                    }
                }
                self.transcript.record_mut().resume = Some(batch.resume);
                self.hide_replayed_frames();
            }
            AgentInput::ImportEnded => {
                self.replay.end_run(&mut self.transcript, &mut self.run.steps);
                self.hide_replayed_frames();
                self.agent.state = AgentState::Dormant;
                if self.wants_agent() {
                    self.start_agent();
                }
            }
            AgentInput::Started(Ok((name, started))) => self.on_started(name, started),
            AgentInput::Started(Err(error)) => self.on_start_failed(error),
            AgentInput::Event(AgentEvent::Exited(account)) => self.on_exited(&account),
            AgentInput::Event(event) if self.agent.live().is_some() => self.on_event(event),
            // The agent was told to end, and has nothing more to say that matters.
            AgentInput::Event(_) => {}
            // Its exit follows, and gives a better account than this error.
            AgentInput::Replied(_, Err(agent::Error::Gone)) => {}
            AgentInput::Replied(call, result) => {
                if let Some(purpose) = self.agent.take_call(call) {
                    self.on_reply(purpose, result);
                }
            }
            AgentInput::ResumeChanged(resume) => {
                edits::set_resume(&mut self.transcript, &mut self.agent, Some(resume))
            }
        }
    }

    /// Clients read a past conversation from history. Only a subagent's file is followed while it is written.
    fn hide_replayed_frames(&mut self) {
        if self.child.is_none() {
            self.transcript.take_frames();
        }
    }

    fn on_started(&mut self, name: AgentName, started: Started) {
        self.agent.state = AgentState::Live(Box::new(LiveAgent {
            capabilities: started.capabilities,
            commands: started.commands,
            wake_sources: WakeSources::default(),
            active_at: self.now.instant,
            has_had_turn: false,
        }));
        let record = self.transcript.record_mut();
        record.agent = Some(name);
        record.agent_process = started.process;
        record.info.model = record.info.model.take().or(started.model);
        edits::set_resume(&mut self.transcript, &mut self.agent, started.resume);
        if let Some(reason) = started.lost_context {
            self.delivery.notes.repeat_instructions(&mut self.transcript);
            let (title, text) = wording::lost_context(&reason);
            self.transcript.post_notice(title, text);
        }
        match self.closed {
            Some(StartError::ShuttingDown) => self.agent.stop(Outcome::Shutdown),
            Some(_) => self.agent.stop(Outcome::AgentExit),
            None => {}
        }
    }

    fn on_start_failed(&mut self, error: StartError) {
        self.agent.state = AgentState::Dormant;
        let failure = Failure::new("agent", &error);
        if self.is_busy() {
            self.transcript.start_run();
            self.delivery.inbox.fail_compactions(&mut self.transcript, &failure);
            self.delivery.inbox.pause();
            self.run.fail(&mut self.transcript, failure);
        }
        self.delivery.postpone_wakeups(&mut self.transcript, self.now);
        self.start_requested = false;
        self.agent.push(Effect::AgentReady(Err(error)));
    }

    fn on_exited(&mut self, account: &str) {
        // An agent that was evicted had no run. Messages that have come since wait for the next agent.
        if self.agent.live().is_some() {
            self.agent.state = AgentState::Dormant;
            self.end_everything(Failure::new("agent-exit", format!("The agent {account}")));
        }
        self.agent.state = AgentState::Dormant;
        self.subagents.lose_all();
        self.agent.push(Effect::AgentGone);
    }

    fn on_event(&mut self, event: AgentEvent) {
        match event {
            AgentEvent::Accepted { id, checkpoint } => {
                self.run.on_accepted(&self.delivery.inbox, &id);
                self.delivery.inbox.deliver(&mut self.transcript, &id, checkpoint);
            }
            AgentEvent::AcceptedAfterAll { id, payload, checkpoint } => {
                self.run.on_accepted(&self.delivery.inbox, &id);
                if !self.delivery.inbox.deliver(&mut self.transcript, &id, checkpoint.clone()) {
                    self.transcript.post(None, Author::User, payload, checkpoint);
                }
            }
            AgentEvent::Returned(id) => self.delivery.inbox.mark_unsent(&id),
            AgentEvent::TurnStarted => self.run.on_turn_started(&mut self.transcript, &mut self.agent),
            AgentEvent::TurnEnded(ending) => {
                if self.run.on_turn_ended(&mut self.transcript, ending) {
                    self.delivery.wakeups.add(Report::UnansweredMessage, self.now.instant);
                }
            }
            AgentEvent::Content(content) => {
                if matches!(content, Content::CompactionEnded(_)) {
                    self.delivery.notes.repeat_instructions(&mut self.transcript);
                }
                self.run.show(&mut self.transcript, content);
            }
            AgentEvent::Ask(ask) if self.run.turn().is_interrupting() || !self.dialogs.has_room() => {
                self.agent.send(Request::Answer { id: ask.id, answer: Answer::Cancelled });
            }
            AgentEvent::Ask(ask) => self.dialogs.open(&self.transcript, ask, self.now.instant),
            AgentEvent::AskWithdrawn(id) => self.dialogs.withdraw(&id),
            AgentEvent::WakeSources(sources) => {
                if let Some(live) = self.agent.live_mut() {
                    live.wake_sources = sources;
                }
            }
            AgentEvent::ResumeChanged(resume) => {
                edits::set_resume(&mut self.transcript, &mut self.agent, Some(resume))
            }
            AgentEvent::Subagent(subagent) => {
                let needs_card = self.agent.live().is_some_and(|live| live.has_had_turn);
                self.subagents.update(&mut self.transcript, &mut self.run.steps, subagent, needs_card);
                self.agent.mark_active(self.now);
            }
            AgentEvent::SubagentContent { id, content } => {
                self.subagents.pass_on(&self.transcript.record().info.id, &id, content);
            }
            AgentEvent::Exited(account) => self.on_exited(&account),
        }
    }

    fn on_reply(&mut self, purpose: Purpose, result: Result<(), agent::Error>) {
        match (purpose, result) {
            (Purpose::Prompt(_) | Purpose::Wake(_), Ok(())) => self.agent.mark_active(self.now),
            (Purpose::Prompt(id), Err(error)) => {
                // It stays in history, so that the person's words are not lost.
                self.delivery.inbox.deliver(&mut self.transcript, &id, None);
                self.run.on_prompt_refused(&mut self.transcript, &error);
            }
            (Purpose::Note(note), result) => {
                self.delivery.on_note_reply(&mut self.transcript, &mut self.agent, note, result);
            }
            (Purpose::Wake(text), Err(_)) => notes::postpone(&mut self.transcript, text),
            (Purpose::Compact, result) => self.run.on_compacted(&mut self.transcript, result),
            (Purpose::Revert(to), Ok(())) => self.finish_revert(to),
            (Purpose::Revert(_), Err(error)) => self.agent.push(Effect::Reverted(Err(error))),
        }
    }

    fn on_work(&mut self, work: &Work, update: WorkUpdate) {
        self.agent.mark_active(self.now);
        let is_stop = matches!(update, WorkUpdate::Stopping);
        if matches!(update, WorkUpdate::Ended { .. }) {
            self.goal.note_completion(self.transcript.record(), self.now);
        }
        let agent_is_live = self.agent.live().is_some();
        let for_agent =
            match work::show(&mut self.transcript, &mut self.run.steps, work, update, agent_is_live) {
                _ if self.child.is_some() => ForAgent::Nothing,
                ForAgent::StopNote(..)
                    if matches!(work.origin, Origin::Agent { .. }) && self.agent.announces_stops() =>
                {
                    ForAgent::Nothing
                }
                for_agent => for_agent,
            };
        if is_stop && matches!(for_agent, ForAgent::Nothing) {
            self.agent.push(Effect::StopAnnounced(work.id.clone()));
        }
        self.delivery.add(&mut self.transcript, &mut self.agent, for_agent, self.now);
    }

    fn on_tick(&mut self, has_work: bool) {
        self.dialogs.expire(self.now.instant);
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
        match &self.agent.state {
            AgentState::Dormant if self.wants_agent() => match self.record().resume.clone() {
                Some(resume) => {
                    self.agent.state = AgentState::Importing;
                    self.agent.push(Effect::Import(resume));
                }
                None => self.start_agent(),
            },
            AgentState::Live(_) => {
                if std::mem::take(&mut self.start_requested) {
                    self.agent.mark_active(self.now);
                    self.agent.push(Effect::AgentReady(Ok(())));
                }
                self.run.advance(&mut self.transcript, &mut self.delivery.inbox, &mut self.agent, self.now);
                self.delivery.send_next(&mut self.transcript, &mut self.agent, self.run.turn(), self.now);
            }
            _ if self.closed.is_some() => self.delivery.postpone_wakeups(&mut self.transcript, self.now),
            _ => {}
        }
    }

    fn wants_agent(&self) -> bool {
        self.closed.is_none()
            && (self.start_requested
                || self.delivery.inbox.wants_run()
                || self.delivery.wakeups.is_due(self.now.instant))
    }

    fn start_agent(&mut self) {
        self.agent.state = AgentState::Starting;
        self.agent.push(Effect::StartAgent);
    }

    /// Ends all that depended on an agent which is gone, or is about to go.
    fn end_everything(&mut self, failure: Failure) {
        self.dialogs.cancel_all();
        if self.agent.is_reverting() {
            self.agent.push(Effect::Reverted(Err(agent::Error::Gone)));
        }
        self.delivery.abandon(&mut self.transcript, &mut self.agent);
        self.run.fail(&mut self.transcript, failure);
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

    fn ensure_idle(&self) -> Result<(), Error> {
        if self.is_busy() || self.agent.is_reverting() { Err(self.busy_error()) } else { Ok(()) }
    }

    fn busy_error(&self) -> Error {
        Error::Busy(self.record().info.id.clone())
    }
}
