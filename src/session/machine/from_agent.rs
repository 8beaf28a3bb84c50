//! What a conversation does with the inputs that come from its agent.

use std::sync::Arc;

use super::Conversation;
use super::io::{AgentInput, Effect};
use super::lifecycle::{AgentState, LiveAgent, Purpose};
use super::wakeups::Report;
use super::{edits, notes};
use crate::agent::{self, AgentEvent, AgentName, Answer, Content, Request, Started, Subagent};
use crate::opencode::{Author, Failure, FailureKind};
use crate::session::error::StartError;
use crate::session::wording;
use crate::work::Outcome;

impl Conversation {
    pub(super) fn on_agent_input(&mut self, input: AgentInput) {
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
            AgentInput::Event(event) if self.agent.live().is_some() => self.on_event(event),
            // An agent that was told to end still says what its model did and did not get.
            AgentInput::Event(
                event @ (AgentEvent::Accepted { .. } | AgentEvent::NotesLost(_) | AgentEvent::Exited(_)),
            ) => self.on_event(event),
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
            wake_sources: Arc::default(),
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
        let failure = Failure::new(FailureKind::Agent, &error);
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
        let has_died = self.agent.live().is_some();
        self.agent.state = AgentState::Dormant;
        // An agent that was evicted had no run. Messages that have come since wait for the next agent.
        if has_died {
            self.delivery.inbox.give_up_on_fatal_message(&mut self.transcript);
            self.end_everything(Failure::new(FailureKind::AgentExit, format!("The agent {account}")));
        } else if self.run.turn().is_interrupting() {
            let (title, text) = wording::interrupt_ignored();
            self.let_go_of_agent(&Failure::new(FailureKind::AgentExit, &title));
            self.transcript.post_notice(title, text);
            // The person has already said whether the waiting messages go on.
            self.run.fail(&mut self.transcript, Failure::aborted("Interrupted"));
        }
        self.agent.push(Effect::AgentGone);
    }

    fn on_event(&mut self, event: AgentEvent) {
        self.run.on_sign_of_life(self.now);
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
            AgentEvent::TurnStarted => {
                self.run.on_turn_started(&mut self.transcript, &mut self.agent);
                if self.is_held() && !self.run.turn().is_interrupting() {
                    self.run.interrupt(&mut self.agent, false, self.now);
                }
            }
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
                    live.wake_sources = Arc::new(sources);
                }
            }
            AgentEvent::ResumeChanged(resume) => {
                edits::set_resume(&mut self.transcript, &mut self.agent, Some(resume))
            }
            AgentEvent::Subagent(subagent) => self.on_subagent(subagent),
            AgentEvent::SubagentContent { id, content } => {
                self.subagents.show(&self.transcript.record().info.id, &id, content);
            }
            AgentEvent::NotesLost(texts) => {
                texts.into_iter().for_each(|text| notes::postpone(&mut self.transcript, text))
            }
            AgentEvent::Exited(account) => self.on_exited(&account),
        }
    }

    fn on_subagent(&mut self, subagent: Subagent) {
        if subagent.state.has_ended() {
            for answer in self.dialogs.cancel_for(&subagent.id) {
                self.agent.send(answer);
            }
        }
        let is_recap = self.agent.live().is_some_and(|live| !live.has_had_turn);
        self.subagents.update(&mut self.transcript, &mut self.run.steps, subagent, is_recap);
        self.agent.mark_active(self.now);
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
            // If it failed, the run's deadline deals with an agent that goes on.
            (Purpose::Interrupt, _) => {}
            (Purpose::Compact, result) => self.run.on_compacted(&mut self.transcript, result),
        }
    }
}
