//! Turns the agent's frames into events. It does no I/O.
//!
//! No frame says that a turn begins: `init` and `result` also surround a note. So a turn begins when the agent takes
//! up a prompt of ours or calls its model, and ends at the next `result`.

use std::collections::HashMap;
use std::time::Duration;

use super::history::files::Cut;
use super::notices::Notices;
use super::steps::{self, ClaudeSteps};
use super::subagents::ClaudeSubagents;
use super::wire::{Assistant, ClaudeFrame, Lifecycle, Status, System, TaskType, TurnResult, User};
use crate::agent::{AgentEvent, Content, TurnEnding};
use crate::opencode::{Failure, FailureKind, MessageId};

#[derive(Default)]
pub struct Translator {
    pub steps: ClaudeSteps,
    subagents: ClaudeSubagents,
    notices: Notices,
    /// Our prompts that have not entered the context, by the uuid that we gave each.
    prompts: HashMap<String, MessageId>,
    in_turn: bool,
    /// Why the turn's last model call failed, if it did.
    failure: Option<Failure>,
    /// What a hook said when it ended the turn.
    blocked: Option<String>,
    /// The uuid of the newest block of a reply. A turn that the agent starts by itself can be cut after it.
    last_reply: Option<String>,
    compaction: Compaction,
    /// While we wait for a compaction that we asked for: how it went, or why there was none.
    requested_compaction: Option<Result<(), Failure>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Compaction {
    #[default]
    None,
    Running,
    /// The next `user` frame has the summary.
    AwaitingSummary,
}

impl Translator {
    pub fn expect_prompt(&mut self, uuid: String, id: MessageId) {
        self.prompts.insert(uuid, id);
    }

    pub fn forget_prompt(&mut self, uuid: &str) {
        self.prompts.remove(uuid);
    }

    pub fn expect_compaction(&mut self) {
        self.requested_compaction =
            Some(Err(compaction_failure("Claude Code did not compact the conversation")));
    }

    pub fn take_compaction_result(&mut self) -> Result<(), Failure> {
        self.requested_compaction.take().unwrap_or(Ok(()))
    }

    /// The conversation has been cut, so its newest reply is no longer known.
    pub fn forget_last_reply(&mut self) {
        self.last_reply = None;
    }

    pub fn translate(&mut self, frame: ClaudeFrame, events: &mut Vec<AgentEvent>) {
        events.extend(self.notices.of(&frame).iter().map(|text| AgentEvent::Content(Content::notice(text))));
        match frame {
            ClaudeFrame::StreamEvent { event, agent_id: None } if self.in_turn => {
                self.show(events, |steps, shown| steps.stream(event, shown));
            }
            ClaudeFrame::Assistant(frame) => match frame.agent_id.clone() {
                Some(id) => self.subagents.show(&id, events, |steps, shown| steps.assistant(frame, shown)),
                None => self.on_assistant(frame, events),
            },
            ClaudeFrame::User(frame) => match frame.agent_id.clone() {
                Some(id) => self.subagents.show(&id, events, |steps, shown| steps.tool_results(frame, shown)),
                None => self.on_user(frame, events),
            },
            ClaudeFrame::CommandLifecycle {
                command_uuid,
                state: Lifecycle::Started | Lifecycle::Completed,
            } => {
                self.accept(&command_uuid, events);
            }
            ClaudeFrame::CommandLifecycle { command_uuid, state: Lifecycle::Cancelled } => {
                events.extend(self.prompts.remove(&command_uuid).map(AgentEvent::Returned));
            }
            ClaudeFrame::System(frame) => self.on_system(frame, events),
            // A notice that needed no turn has its own result, which may come just after a prompt is taken up.
            ClaudeFrame::Result(TurnResult { num_turns: 0, origin: Some(_), .. }) => {}
            ClaudeFrame::Result(result) => self.end_turn(result, events),
            _ => {}
        }
    }

    fn on_system(&mut self, frame: System, events: &mut Vec<AgentEvent>) {
        match frame {
            System::Status(status) => self.on_status(status, events),
            System::Informational(said) if said.prevent_continuation => self.blocked = Some(said.content),
            System::CompactBoundary => {
                self.begin_compaction(events);
                self.compaction = Compaction::AwaitingSummary;
            }
            // This matters only if the turn's `result` could not be read.
            System::SessionStateChanged { state } if state == "idle" => {
                self.end_turn(TurnResult::default(), events)
            }
            System::SessionTitleChanged { title } => events.push(AgentEvent::Content(Content::Title(title))),
            System::ApiRetry { attempt, retry_delay_ms, error_status, error } if self.in_turn => {
                let status = error_status.map_or_else(|| "no answer".to_owned(), |status| status.to_string());
                let failure = steps::model_failure(&error, &format!("API Error: {status}, {error}"));
                let delay = Duration::from_millis(retry_delay_ms as u64);
                self.show(events, |steps, shown| steps.retry(attempt, delay, failure, shown));
            }
            System::TaskStarted(task) if task.task_type == TaskType::Subagent => {
                self.subagents.start(task, events)
            }
            System::TaskProgress { task_id, description } => {
                self.subagents.set_activity(&task_id, description, events)
            }
            System::TaskNotification(ending) => self.subagents.end(ending, events),
            _ => {}
        }
    }

    fn on_status(&mut self, status: Status, events: &mut Vec<AgentEvent>) {
        match status.status.as_deref() {
            Some("requesting") if self.requested_compaction.is_none() => self.begin_own_turn(events),
            Some("compacting") => self.begin_compaction(events),
            _ => {}
        }
        if status.compact_result.as_deref() == Some("failed") {
            let reason = status.compact_error.as_deref().unwrap_or("It failed");
            self.end_compaction(Err(compaction_failure(reason)), events);
        }
    }

    fn on_assistant(&mut self, frame: Assistant, events: &mut Vec<AgentEvent>) {
        if let Some(result) = &mut self.requested_compaction
            && frame.message.is_synthetic()
        {
            if let Err(failure) = result {
                failure.message = frame.message.content.text();
            }
            return;
        }
        self.begin_own_turn(events);
        self.failure =
            frame.error.as_ref().map(|error| steps::model_failure(error, &frame.message.content.text()));
        self.last_reply = frame.uuid.clone();
        self.show(events, |steps, shown| steps.assistant(frame, shown));
    }

    fn on_user(&mut self, frame: User, events: &mut Vec<AgentEvent>) {
        if self.compaction == Compaction::AwaitingSummary {
            return self.end_compaction(Ok(frame.message.content.text()), events);
        }
        if let Some(uuid) = &frame.uuid {
            self.accept(uuid, events);
        }
        self.show(events, |steps, shown| steps.tool_results(frame, shown));
    }

    fn accept(&mut self, uuid: &str, events: &mut Vec<AgentEvent>) {
        let Some(id) = self.prompts.remove(uuid) else { return };
        if !std::mem::replace(&mut self.in_turn, true) {
            events.push(AgentEvent::TurnStarted);
        }
        self.show(events, ClaudeSteps::close);
        events.push(AgentEvent::Accepted { id, checkpoint: Some(Cut::Before(uuid.to_owned()).checkpoint()) });
    }

    /// Begins a turn that no prompt of ours started, unless a turn is running.
    fn begin_own_turn(&mut self, events: &mut Vec<AgentEvent>) {
        if std::mem::replace(&mut self.in_turn, true) {
            return;
        }
        events.push(AgentEvent::TurnStarted);
        if let Some(reply) = self.last_reply.clone() {
            events.push(AgentEvent::Content(Content::Checkpoint(Cut::After(reply).checkpoint())));
        }
    }

    fn end_turn(&mut self, result: TurnResult, events: &mut Vec<AgentEvent>) {
        self.steps.unreported_cost += result.cost();
        self.end_compaction(Err(compaction_failure("It was cancelled")), events);
        let blocked = self.blocked.take().filter(|_| result.num_turns == 0);
        if !std::mem::take(&mut self.in_turn) {
            return;
        }
        let model_failure = self.failure.take();
        let ending = if result.terminal_reason.is_some_and(|reason| reason.starts_with("aborted")) {
            self.show(events, ClaudeSteps::interrupt);
            TurnEnding::Interrupted
        } else if let Some(reason) = blocked {
            TurnEnding::Failed(Failure::new(FailureKind::Agent, reason))
        } else if result.is_error {
            let reason = result.result.unwrap_or_else(|| result.errors.join("\n"));
            TurnEnding::Failed(model_failure.unwrap_or_else(|| Failure::new(FailureKind::Provider, reason)))
        } else {
            TurnEnding::Completed
        };
        self.show(events, ClaudeSteps::close);
        events.push(AgentEvent::TurnEnded(ending));
    }

    fn begin_compaction(&mut self, events: &mut Vec<AgentEvent>) {
        if self.compaction != Compaction::None {
            return;
        }
        self.compaction = Compaction::Running;
        let manual = self.requested_compaction.is_some();
        if !manual {
            self.begin_own_turn(events);
        }
        self.show(events, ClaudeSteps::close);
        events.push(AgentEvent::Content(Content::CompactionStarted { manual }));
    }

    fn end_compaction(&mut self, summary: Result<String, Failure>, events: &mut Vec<AgentEvent>) {
        if std::mem::take(&mut self.compaction) == Compaction::None {
            return;
        }
        if let Some(result) = &mut self.requested_compaction {
            *result = summary.clone().map(drop);
        }
        events.push(AgentEvent::Content(Content::CompactionEnded(summary)));
    }

    pub fn show(
        &mut self,
        events: &mut Vec<AgentEvent>,
        add: impl FnOnce(&mut ClaudeSteps, &mut Vec<Content>),
    ) {
        let mut shown = Vec::new();
        add(&mut self.steps, &mut shown);
        events.extend(shown.into_iter().map(AgentEvent::Content));
    }
}

fn compaction_failure(reason: &str) -> Failure {
    Failure::new(FailureKind::Compaction, reason)
}
