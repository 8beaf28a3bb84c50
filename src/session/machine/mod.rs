//! One conversation as a state machine. Inputs and the time go in; writes, effects and the next deadline come out.
//! It has no I/O, no clock and no lock, so a race is a list of inputs that a test can shuffle.
//!
//! Each part of the state is a type in a module of its own. This file decides how they act on one another: an input
//! changes the state, and `advance` then does whatever has become possible. `docs/architecture.md` has the diagram.

mod child;
mod content;
mod dialogs;
mod edits;
mod inbox;
mod io;
mod lifecycle;
mod notes;
mod subagents;
#[cfg(test)]
mod tests;
mod turn;
mod wakeups;
mod work;

use std::sync::Arc;
use std::time::{Duration, Instant};

use child::Child;
use content::{Replay, RunContext};
pub use dialogs::Dialogs;
use inbox::{Due, Inbox};
pub use io::*;
pub use lifecycle::{AgentState, LiveAgent};
use lifecycle::{Lifecycle, Purpose};
use notes::{Note, Notes, Subject};
pub use subagents::KnownSubagent;
use subagents::Subagents;
use turn::Turn;
use wakeups::PendingWakeups;
use work::ForAgent;
pub use work::{mark_user_command, user_command_message};

use super::error::{Error, StartError};
use super::transcript::{Steps, Transcript};
use super::{attachments, wording};
use crate::agent::{
    self, AgentEvent, AgentName, Answer, Content, Prompt, Request, Started, TurnEnding, WakeSources,
};
use crate::opencode::catalog::AGENT_ID;
use crate::opencode::{
    Author, CompactionReason, Created, Delivery, EventId, Failure, InboxItem, InboxMessage, MessageId,
    Revert, SessionEvent,
};
use crate::store::{InboxEntry, Instructions, SessionRecord, SessionWrite, StoredSession};
use crate::work::{Origin, Outcome, Work};

/// An agent is kept at least this long, so that the request which started it can use it.
const MIN_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Conversation {
    transcript: Transcript,
    steps: Steps,
    replay: Replay,
    turn: Turn,
    agent: Lifecycle,
    inbox: Inbox,
    notes: Notes,
    wakeups: PendingWakeups,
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
            steps: Steps::default(),
            replay: Replay::default(),
            turn: Turn::Idle,
            agent: Lifecycle::default(),
            inbox: Inbox::new(stored.inbox),
            notes: Notes::new(stored.instructions),
            wakeups: PendingWakeups::default(),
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
        self.notes.instructions()
    }

    pub fn waiting_message(&self, id: &MessageId) -> Option<&Arc<InboxItem>> {
        self.inbox.message(id)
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
            None => self.turn != Turn::Idle || (self.inbox.wants_run() && self.closed.is_none()),
        }
    }

    /// Since when the agent has had nothing to do, apart from any work.
    pub fn idle_since(&self) -> Option<Instant> {
        let live = self.agent.live()?;
        let is_needed = self.is_busy()
            || self.agent.awaits_any()
            || !self.wakeups.is_empty()
            || self.dialogs.any_open()
            || self.subagents.any_active()
            || live.wake_sources.will_wake(self.now.millis);
        (!is_needed).then_some(live.active_at)
    }

    /// When to send `Tick`.
    pub fn deadline(&self) -> Option<Instant> {
        let review = self.agent.live().and_then(|live| live.active_at.checked_add(self.idle_timeout));
        [review, self.dialogs.deadline(), self.wakeups.paused_until(self.now.instant)]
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
                    child.apply(&mut self.transcript, &mut self.steps, input);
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
        self.inbox.fail_compactions(&mut self.transcript, &failure);
    }

    fn on_change(&mut self, change: Change) -> Result<(), Error> {
        match change {
            Change::Submit { item, starts_run } => self.submit(item, starts_run)?,
            Change::Amend { id, delivery } => self.inbox.amend(&mut self.transcript, id, delivery)?,
            Change::Compact(id) => {
                self.ensure_open()?;
                self.inbox.ensure_room()?;
                self.inbox.add(&mut self.transcript, InboxEntry::Compaction(id), false);
            }
            Change::Instruct { key, value } => self.notes.instruct(&mut self.transcript, key, value)?,
            Change::Edit(edit) => {
                // The agent is told of a new name too, so that its own list of sessions agrees.
                if let Edit::Update { title: Some(title), .. } = &edit
                    && !title.is_empty()
                {
                    self.agent.send(Request::Rename(title.clone()));
                }
                edits::apply(&mut self.transcript, edit);
            }
            Change::SelectModel { model, agent } => {
                if let Some(agent) = agent {
                    self.switch_agent(agent)?;
                }
                let previous = self.record().info.model.clone();
                if previous.as_ref() != Some(&model) {
                    self.transcript.emit(SessionEvent::ModelSelected { model, previous });
                }
            }
            Change::StageRevert(message) => {
                self.ensure_idle()?;
                match message {
                    Some(message) => {
                        self.transcript.emit(SessionEvent::RevertStaged { revert: Revert { message } })
                    }
                    None if self.record().info.revert.is_some() => {
                        self.transcript.emit(SessionEvent::RevertCleared {})
                    }
                    None => {}
                }
            }
            Change::Move { location, real_directory, project, resume } => {
                if self.is_busy() || !matches!(self.agent.state, AgentState::Dormant) {
                    return Err(self.busy_error());
                }
                self.transcript.record_mut().real_directory = real_directory;
                self.set_resume(resume);
                self.transcript.emit(SessionEvent::Moved { location, project });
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
        self.inbox.ensure_room()?;
        self.inbox.add(&mut self.transcript, InboxEntry::Message(item.clone()), starts_run);
        if item.message.author == Author::User
            && self.record().info.title.as_ref().is_none_or(String::is_empty)
        {
            self.transcript.suggest_title(&item.message.payload.text);
        }
        Ok(())
    }

    /// Only a session with no conversation can be given to another agent.
    fn switch_agent(&mut self, theirs: AgentName) -> Result<(), Error> {
        let record = self.record();
        let Some(ours) = &record.agent else { return Ok(()) };
        let has_run = record.info.time.busy.is_some() || record.info.fork.is_some();
        if has_run || self.is_busy() || (record.resume.is_some() && record.agent_process.is_none()) {
            return Err(Error::OtherAgentsModel { ours: ours.clone(), theirs });
        }
        self.agent.stop(Outcome::AgentExit);
        let record = self.transcript.record_mut();
        record.agent = None;
        record.resume = None;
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
                    self.inbox.pause();
                }
                // An agent may not end its turn while a dialog is open.
                self.cancel_dialogs();
                if self.turn.interrupt() {
                    self.agent.send(Request::Interrupt);
                }
            }
            Action::Decide { id, decision, message } => {
                self.agent.send(self.dialogs.decide(id, decision, message)?)
            }
            Action::AnswerForm { id, answers } => self.agent.send(self.dialogs.answer(id, answers)?),
            Action::CommitRevert { message, checkpoint } => self.commit_revert(message, checkpoint)?,
            Action::HoldSubagentNote { child, note } => self.subagents.hold_note(child, note, self.now)?,
            Action::SubagentStopped(child) => {
                if let Some(text) = self.subagents.report_stop(&mut self.transcript, &child, self.now)
                    && !self.announces_stops()
                {
                    self.tell(Note { text, subject: Subject::Nothing });
                }
            }
            Action::Post(payload) => self.transcript.post(None, Author::Synthetic, payload, None),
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
        if self.is_reverting() {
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
        self.steps.end(&mut self.transcript);
        self.notes.repeat_instructions(&mut self.transcript);
        self.transcript.emit(SessionEvent::RevertCommitted { to });
        self.agent.push(Effect::Reverted(Ok(())));
    }

    fn on_agent_input(&mut self, input: AgentInput) {
        match input {
            AgentInput::Imported(batch) => {
                for entry in batch.entries {
                    match &mut self.child {
                        Some(child) => child.show(&mut self.transcript, &mut self.steps, entry.content),
                        None => self.replay.play(&mut self.transcript, &mut self.steps, entry),
                    }
                }
                self.transcript.record_mut().resume = Some(batch.resume);
                self.hide_replayed_frames();
            }
            AgentInput::ImportEnded => {
                self.replay.end_run(&mut self.transcript, &mut self.steps);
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
            AgentInput::ResumeChanged(resume) => self.set_resume(Some(resume)),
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
        self.set_resume(started.resume);
        if let Some(reason) = started.lost_context {
            self.notes.repeat_instructions(&mut self.transcript);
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
            self.inbox.fail_compactions(&mut self.transcript, &failure);
            self.end_run(Some(failure));
        }
        self.postpone_wakeups();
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
        let compaction = match &self.turn {
            Turn::Compacting(id) => Some(id.clone()),
            _ => None,
        };
        match event {
            AgentEvent::Accepted { id, checkpoint } => {
                self.inbox.deliver(&mut self.transcript, &id, checkpoint);
            }
            AgentEvent::AcceptedAfterAll { id, payload, checkpoint } => {
                if !self.inbox.deliver(&mut self.transcript, &id, checkpoint.clone()) {
                    self.transcript.post(None, Author::User, payload, checkpoint);
                }
            }
            AgentEvent::Returned(id) => self.inbox.mark_unsent(&id),
            // Some agents run a compaction as a turn. The reply to the request says when it is over.
            AgentEvent::TurnStarted | AgentEvent::TurnEnded(_) if compaction.is_some() => {}
            AgentEvent::TurnStarted => {
                // The interrupt may have come before the turn that it was meant for.
                if self.turn == (Turn::Interrupting { agent_in_turn: false }) {
                    self.agent.send(Request::Interrupt);
                }
                self.transcript.start_run();
                self.turn.agent_started();
                if let Some(live) = self.agent.live_mut() {
                    live.has_had_turn = true;
                }
            }
            AgentEvent::TurnEnded(ending) => {
                self.steps.end(&mut self.transcript);
                self.turn.agent_ended(match ending {
                    TurnEnding::Completed => None,
                    TurnEnding::Interrupted => Some(Failure::aborted("Interrupted")),
                    TurnEnding::Failed(failure) => Some(failure),
                });
            }
            AgentEvent::Content(content) => {
                if matches!(content, Content::CompactionEnded(_)) {
                    self.notes.repeat_instructions(&mut self.transcript);
                }
                let run = RunContext { interrupted: self.turn.is_interrupting(), compaction };
                content::show(&mut self.transcript, &mut self.steps, content, run);
            }
            AgentEvent::Ask(ask) if self.turn.is_interrupting() || !self.dialogs.has_room() => {
                self.agent.send(Request::Answer { id: ask.id, answer: Answer::Cancelled });
            }
            AgentEvent::Ask(ask) => self.dialogs.open(&self.transcript, ask, self.now.instant),
            AgentEvent::AskWithdrawn(id) => self.dialogs.withdraw(&id),
            AgentEvent::WakeSources(sources) => {
                if let Some(live) = self.agent.live_mut() {
                    live.wake_sources = sources;
                }
            }
            AgentEvent::ResumeChanged(resume) => self.set_resume(Some(resume)),
            AgentEvent::Subagent(subagent) => {
                let needs_card = self.agent.live().is_some_and(|live| live.has_had_turn);
                self.subagents.update(&mut self.transcript, &mut self.steps, subagent, needs_card);
                self.mark_active();
            }
            AgentEvent::SubagentContent { id, content } => {
                self.subagents.pass_on(&self.transcript.record().info.id, &id, content);
            }
            AgentEvent::Exited(account) => self.on_exited(&account),
        }
    }

    fn on_reply(&mut self, purpose: Purpose, result: Result<(), agent::Error>) {
        match (purpose, result) {
            (Purpose::Prompt(_) | Purpose::Wake(_), Ok(())) => self.mark_active(),
            (Purpose::Prompt(id), Err(error)) => {
                // It stays in history, so that the person's words are not lost.
                self.inbox.deliver(&mut self.transcript, &id, None);
                match &mut self.turn {
                    Turn::Prompting { failure } => *failure = Some(Failure::new("agent", error)),
                    _ => self
                        .transcript
                        .post_notice("The agent refused a message".to_owned(), error.to_string()),
                }
            }
            // An agent that is slow to answer still has the note in its pipe.
            (Purpose::Note(note), Ok(()) | Err(agent::Error::Timeout(_))) => self.finish_note(note.subject),
            (Purpose::Note(note), Err(_)) => self.postpone(note),
            (Purpose::Wake(text), Err(_)) => notes::postpone(&mut self.transcript, text),
            (Purpose::Compact, result) => {
                if matches!(self.turn, Turn::Compacting(_)) {
                    self.end_run(result.err().map(|error| Failure::new("compaction", error)));
                }
            }
            (Purpose::Revert(to), Ok(())) => self.finish_revert(to),
            (Purpose::Revert(_), Err(error)) => self.agent.push(Effect::Reverted(Err(error))),
        }
    }

    fn on_work(&mut self, work: &Work, update: WorkUpdate) {
        self.mark_active();
        let is_stop = matches!(update, WorkUpdate::Stopping);
        let agent_is_live = self.agent.live().is_some();
        let for_agent = work::show(&mut self.transcript, &mut self.steps, work, update, agent_is_live);
        let agent_tells_its_model = matches!(work.origin, Origin::Agent { .. }) && self.announces_stops();
        match for_agent {
            _ if self.child.is_some() => {}
            ForAgent::Nothing => {}
            ForAgent::StopNote(_) if agent_tells_its_model => {}
            ForAgent::StopNote(text) => {
                return self.tell(Note { text, subject: Subject::Stop(work.id.clone()) });
            }
            ForAgent::Note(text) => self.tell(Note { text, subject: Subject::Nothing }),
            ForAgent::NoteBeforeNextPrompt(text) => notes::postpone(&mut self.transcript, text),
            ForAgent::Wake(report) => self.wakeups.add(report, self.now.instant),
            ForAgent::Context(payload) => {
                let item = InboxItem {
                    id: self.transcript.new_id().message_id(),
                    session: self.record().info.id.clone(),
                    time: Created { created: self.now.millis },
                    message: InboxMessage { author: Author::Synthetic, payload, delivery: Delivery::Steer },
                };
                self.inbox.add(&mut self.transcript, InboxEntry::Message(Arc::new(item)), false);
            }
        }
        if is_stop {
            self.agent.push(Effect::StopAnnounced(work.id.clone()));
        }
    }

    fn on_tick(&mut self, has_work: bool) {
        self.dialogs.expire(self.now.instant);
        match self.idle_since() {
            Some(since) if !has_work && self.now.instant - since >= self.idle_timeout => {
                self.agent.stop(Outcome::AgentExit);
            }
            Some(_) if !has_work => {}
            _ => self.mark_active(),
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
                    self.mark_active();
                    self.agent.push(Effect::AgentReady(Ok(())));
                }
                self.end_run_if_done();
                self.start_run_if_wanted();
                self.send_next();
            }
            _ if self.closed.is_some() => self.postpone_wakeups(),
            _ => {}
        }
    }

    fn wants_agent(&self) -> bool {
        self.closed.is_none()
            && (self.start_requested || self.inbox.wants_run() || self.wakeups.is_due(self.now.instant))
    }

    fn start_agent(&mut self) {
        self.agent.state = AgentState::Starting;
        self.agent.push(Effect::StartAgent);
    }

    fn end_run_if_done(&mut self) {
        let awaits_agent =
            self.agent.awaits(|purpose| matches!(purpose, Purpose::Prompt(_) | Purpose::Compact));
        if self.turn.agent_in_turn() || self.inbox.any_sent() || awaits_agent {
            return;
        }
        match self.turn.clone() {
            Turn::Interrupting { .. } => self.end_run(Some(Failure::aborted("Interrupted"))),
            Turn::Prompting { failure: None } if self.inbox.has_due() => {}
            Turn::Prompting { failure } => self.end_run(failure),
            Turn::Idle | Turn::Running | Turn::Compacting(_) => {}
        }
    }

    fn start_run_if_wanted(&mut self) {
        if self.turn != Turn::Idle || self.is_reverting() || !self.inbox.wants_run() {
            return;
        }
        self.transcript.start_run();
        match self.inbox.take_compaction(&mut self.transcript) {
            Some(id) => {
                self.turn = Turn::Compacting(id);
                self.agent.call(Request::Compact, Purpose::Compact);
            }
            None => self.turn = Turn::Prompting { failure: None },
        }
    }

    /// Notes go first and one at a time. A prompt or a wake-up goes when all earlier requests have their replies.
    fn send_next(&mut self) {
        if self.notes.is_empty() && !self.agent.awaits_any() && self.turn.takes_input() {
            self.send_input();
        }
        if !self.agent.awaits(|purpose| matches!(purpose, Purpose::Note(_)))
            && let Some(note) = self.notes.pop()
        {
            self.agent.call(Request::Note(note.text.clone()), Purpose::Note(note));
        }
    }

    fn send_input(&mut self) {
        let takes_messages = matches!(self.turn, Turn::Running | Turn::Prompting { failure: None });
        let due = if takes_messages { self.inbox.take_due(self.turn.agent_in_turn()) } else { None };
        if due.is_none() && !self.wakeups.is_due(self.now.instant) {
            return;
        }
        // What the agent has not been told goes first. The message is then taken again, when that note has its reply.
        if !self.notes.was_refused() {
            self.notes.queue_pending(&mut self.transcript);
        }
        match due {
            Some(Due { item, .. }) if !self.notes.is_empty() => self.inbox.mark_unsent(&item.id),
            None if !self.notes.is_empty() => {}
            Some(Due { item, as_note }) => {
                let (text, images) = attachments::for_agent(&item.message.payload);
                if as_note {
                    return self.notes.push(Note { text, subject: Subject::Message(item.id.clone()) });
                }
                let info = &self.transcript.record().info;
                let mode = info.agent.clone().filter(|mode| mode != AGENT_ID);
                let prompt = Prompt { id: item.id.clone(), text, images, model: info.model.clone(), mode };
                self.agent.call(Request::Prompt(prompt), Purpose::Prompt(item.id.clone()));
                self.notes.set_refused(false);
            }
            None => {
                let wakeup = self.wakeups.take(self.now.instant);
                // Without a row, nothing would say why the agent replies.
                if !wakeup.matches.is_empty() {
                    self.transcript.post_notice("A monitor matched".to_owned(), wakeup.matches.join("\n\n"));
                }
                self.agent.call(Request::Wake(wakeup.text.clone()), Purpose::Wake(wakeup.text));
            }
        }
    }

    /// Puts a note in the agent's context now, or before its next prompt. It starts neither the agent nor a turn.
    fn tell(&mut self, note: Note) {
        if self.agent.live().is_some() && self.notes.has_room() {
            self.notes.push(note);
        } else {
            self.postpone(note);
        }
    }

    fn postpone(&mut self, note: Note) {
        self.notes.set_refused(self.agent.live().is_some());
        notes::postpone(&mut self.transcript, note.text);
        self.finish_note(note.subject);
    }

    fn finish_note(&mut self, subject: Subject) {
        match subject {
            Subject::Nothing => {}
            Subject::Stop(work) => self.agent.push(Effect::StopAnnounced(work)),
            Subject::Message(id) => {
                self.inbox.deliver(&mut self.transcript, &id, None);
            }
        }
    }

    fn postpone_wakeups(&mut self) {
        if !self.wakeups.is_empty() {
            notes::postpone(&mut self.transcript, self.wakeups.take(self.now.instant).text);
        }
    }

    fn end_run(&mut self, failure: Option<Failure>) {
        // After an interrupt, the person has said whether the waiting messages go on.
        if failure.is_some() && !self.turn.is_interrupting() {
            self.inbox.pause();
        }
        let unfinished = failure.clone().unwrap_or_else(|| Failure::new("compaction", "It did not finish"));
        if let (Turn::Compacting(id), Some(_), false) =
            (&self.turn, &failure, self.transcript.has_compacted())
        {
            self.transcript.start_compaction(CompactionReason::Manual, Some(id.clone()));
        }
        self.transcript.end_compaction(Err(unfinished));
        self.steps.end(&mut self.transcript);
        self.transcript.end_run(failure);
        self.turn = Turn::Idle;
        self.mark_active();
    }

    /// Ends all that depended on an agent which is gone, or is about to go.
    fn end_everything(&mut self, failure: Failure) {
        self.dialogs.cancel_all();
        for purpose in self.agent.take_calls() {
            match purpose {
                Purpose::Note(note) => self.postpone(note),
                Purpose::Wake(text) => notes::postpone(&mut self.transcript, text),
                Purpose::Revert(_) => self.agent.push(Effect::Reverted(Err(agent::Error::Gone))),
                Purpose::Prompt(_) | Purpose::Compact => {}
            }
        }
        while let Some(note) = self.notes.pop() {
            self.postpone(note);
        }
        self.notes.set_refused(false);
        self.inbox.deliver_sent(&mut self.transcript);
        self.steps.fail(&mut self.transcript, &failure);
        self.inbox.pause();
        self.end_run(Some(failure));
    }

    /// Ends the session's activity for good.
    fn close(&mut self, reason: StartError, failure: Failure, outcome: Outcome) {
        self.agent.stop(outcome);
        self.end_everything(failure.clone());
        self.inbox.fail_compactions(&mut self.transcript, &failure);
        self.start_requested = false;
        self.agent.push(Effect::AgentReady(Err(reason.clone())));
        self.closed = Some(reason);
    }

    fn cancel_dialogs(&mut self) {
        for answer in self.dialogs.cancel_all() {
            self.agent.send(answer);
        }
    }

    fn set_resume(&mut self, resume: Option<agent::ResumeToken>) {
        if let Some(resume) = resume {
            self.agent.push(Effect::RegisterFile(resume.clone()));
            self.transcript.record_mut().resume = Some(resume);
        }
    }

    fn mark_active(&mut self) {
        if let Some(live) = self.agent.live_mut() {
            live.active_at = self.now.instant;
        }
    }

    fn announces_stops(&self) -> bool {
        self.agent.live().is_some_and(|live| live.capabilities.announces_stops)
    }

    fn is_reverting(&self) -> bool {
        self.agent.awaits(|purpose| matches!(purpose, Purpose::Revert(_)))
    }

    fn ensure_open(&self) -> Result<(), Error> {
        self.closed.clone().map_or(Ok(()), |reason| Err(reason.into()))
    }

    fn ensure_idle(&self) -> Result<(), Error> {
        if self.is_busy() || self.is_reverting() { Err(self.busy_error()) } else { Ok(()) }
    }

    fn busy_error(&self) -> Error {
        Error::Busy(self.record().info.id.clone())
    }
}
