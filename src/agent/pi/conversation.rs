//! Serves a session's connection: the session's requests become calls, and the agent's events become ours.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::catalog::current_model;
use super::client::Agent;
use super::commands::{Command, Extension};
use super::dialogs::Dialogs;
use super::history::files::{self, Cut, Resume};
use super::models;
use super::prompts::{Echo, Prompts};
use super::steps::PiSteps;
use super::tasks::{self, Tasks};
use super::wake_sources::WakeSourceTracker;
use super::wire::{self, Dialog, Event, Message, Method, State};
use super::work::PiWork;
use crate::agent::shared::calls::{Calls, no_such_mode, refuse};
use crate::agent::shared::connection::{Call, Protocol, Reply};
use crate::agent::shared::within;
use crate::agent::{AgentEvent, Checkpoint, Content, Error, Prompt, Request};
use crate::opencode::{MessageId, ModelRef, Payload};
use crate::util::{Millis, blocking, folder, sleep_until};
use crate::work::Outcome;

/// How long after a prompt we ask an agent that has started no run whether it means to.
const RUN_TIMEOUT: Duration = Duration::from_secs(2);
/// Starts a run for a prompt that is already in the agent's queue.
const CONTINUE: &str =
    "<system-reminder>The user interrupted you. Their next message follows.</system-reminder>";

pub struct PiConversation {
    agent: Arc<Agent>,
    work: PiWork,
    resume: Option<Resume>,
    /// The session file was there when a run ended.
    file_exists: bool,
    /// The model that the agent is set to.
    model: Option<ModelRef>,
    /// The model and level that the person's settings or command give, if we know them.
    usual_model: Option<ModelRef>,
    /// What the agent was set to when a slash command had just run.
    model_after_command: Option<ModelRef>,
    run: Run,
    prompts: Prompts,
    steps: PiSteps,
    dialogs: Dialogs,
    wake_sources: WakeSourceTracker,
    tasks: Tasks,
    calls: Calls<Finished>,
    /// The slash command whose output is being shown.
    running_command: Option<MessageId>,
    /// When to ask the agent whether the waiting prompts will run.
    probe_at: Option<Instant>,
    /// How many frames have come, to tell whether the agent did anything during a probe.
    frames: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Run {
    Idle,
    /// `has_checkpoint` says whether the session has a way to cut before this run.
    Running {
        has_checkpoint: bool,
    },
    /// We have sent `abort`.
    Aborting,
}

/// The result of a call that runs beside the connection's loop.
enum Finished {
    Prompt {
        id: MessageId,
        result: Result<(), Error>,
        reply: Reply,
    },
    Probe {
        frames: u64,
        idle: bool,
    },
    QueueCleared(Result<(), Error>),
    /// The call has answered its request itself, and may have changed a subagent.
    TaskRequest,
}

impl Protocol for PiConversation {
    type Frame = Event;

    async fn before_frame(&mut self, event: &Event) {
        if !self.is_echo(event) {
            self.work.observe(event).await;
        }
        if let Event::Handled(id) = event
            && id.parse::<MessageId>().is_ok()
        {
            let state = within(RUN_TIMEOUT, self.agent.call::<State>(Command::GetState)).await;
            self.model_after_command = state.ok().as_ref().and_then(current_model);
        }
        if let (Event::AgentSettled, Some(Resume { file, written: false, .. })) = (event, &self.resume) {
            // The person's settings may put it in the project.
            let path = PathBuf::from(file);
            self.file_exists = folder::look(file, move || path.exists()).await == Ok(true);
        }
    }

    fn on_frame(&mut self, event: Event, events: &mut Vec<AgentEvent>) {
        self.frames += 1;
        self.tasks.observe(&event);
        self.report_subagents(events);
        events.extend(self.wake_sources.observe(&event).map(AgentEvent::WakeSources));
        if let Event::MessageEnd { message: Message::Custom { content, timestamp, .. } } = &event {
            self.prompts.mark_note_entered(&content.text());
            self.offer_checkpoint(timestamp.map(Cut::Notice), events);
        }
        match event {
            Event::AgentStart => {
                if self.run == Run::Idle {
                    self.run = Run::Running { has_checkpoint: self.prompts.any_waiting() };
                }
                events.push(AgentEvent::TurnStarted);
            }
            Event::AgentSettled => self.end_run(events),
            Event::MessageEnd { message: Message::User { content, timestamp } } => {
                self.on_user_message(content, timestamp, events);
            }
            Event::Handled(id) => {
                self.note_chosen_model(events);
                self.running_command.take_if(|command| **command == *id);
                events.extend(self.prompts.remove(&id).map(accepted));
            }
            Event::ExtensionUiRequest(dialog) => self.on_dialog(*dialog, events),
            Event::QuestionResolved { id } => events.push(AgentEvent::AskWithdrawn(id)),
            event => events.extend(self.steps.translate(event).into_iter().map(AgentEvent::Content)),
        }
    }

    fn on_call(&mut self, Call { request, reply }: Call, _: &mut Vec<AgentEvent>) {
        let agent = self.agent.clone();
        match request {
            Request::Prompt(Prompt { mode: Some(mode), .. }) => {
                refuse(reply, no_such_mode("This agent", &mode))
            }
            Request::Prompt(prompt) => self.prompt(prompt, reply),
            Request::Note(text) => {
                self.prompts.add_note(&text);
                self.calls.answer(reply, async move { agent.note(&text).await });
            }
            Request::Wake(text) => {
                self.prompts.add_note(&text);
                self.calls.answer(reply, async move { agent.wake(&text).await });
            }
            Request::Interrupt => {
                if self.run != Run::Idle {
                    self.run = Run::Aborting;
                }
                self.calls.answer(reply, async move { agent.ask(Command::Abort).await });
            }
            Request::Compact => self.calls.answer(reply, async move { agent.ask(Command::Compact).await }),
            Request::Rewind(checkpoint) => {
                let file = self.resume.as_ref().map(|resume| resume.file.clone()).unwrap_or_default();
                self.calls.answer(reply, rewind(agent, file.into(), checkpoint));
            }
            Request::Answer { id, answer } => {
                let answer = self.dialogs.reply(&id, answer);
                self.calls.answer(reply, async move { agent.answer_dialog(&id, answer).await });
            }
            Request::Rename(name) => {
                self.calls
                    .answer(reply, async move { agent.ask(Command::SetSessionName { name: &name }).await });
            }
            // pi's commands run in backroom, so the session moves them itself.
            Request::MoveToBackground => self.calls.answer(reply, async { Ok(()) }),
            Request::FireGoal => self.calls.answer(reply, fire_goal(agent)),
            // OmO would end a finished one's process, and leave what its work has detached.
            Request::StopSubagent(id) if self.tasks.has_ended(&id) => {
                self.calls.answer(reply, async { Ok(()) })
            }
            Request::StopSubagent(id) => {
                self.answer_about_task(reply, async move { tasks::cancel(&agent, &id).await });
            }
            Request::SendToSubagent { id, text } => {
                self.answer_about_task(reply, async move { tasks::send(&agent, &id, &text).await });
            }
            // A note to a subagent that has just ended could start a new turn of it.
            request => refuse(reply, request.refusal("This agent")),
        }
    }

    async fn step(&mut self, events: &mut Vec<AgentEvent>) {
        tokio::select! {
            () = self.work.step() => {}
            () = self.tasks.step() => self.report_subagents(events),
            finished = self.calls.next() => self.on_finished(finished, events),
            () = sleep_until(self.probe_at) => self.probe(),
        }
    }

    /// An idle agent has no queue.
    fn queued_notes(&self) -> Vec<String> {
        if self.run == Run::Idle { Vec::new() } else { self.prompts.waiting_notes() }
    }

    async fn finish(self, outcome: Outcome) {
        self.work.finish(&outcome).await;
    }
}

impl PiConversation {
    pub fn new(
        agent: Arc<Agent>,
        work: PiWork,
        resume: Option<Resume>,
        tasks: Tasks,
        usual_model: Option<ModelRef>,
    ) -> Self {
        Self {
            model: current_model(&agent.state),
            usual_model,
            tasks,
            agent,
            work,
            resume,
            file_exists: false,
            model_after_command: None,
            run: Run::Idle,
            prompts: Prompts::default(),
            steps: PiSteps::default(),
            dialogs: Dialogs::default(),
            wake_sources: WakeSourceTracker::default(),
            calls: Calls::default(),
            running_command: None,
            probe_at: None,
            frames: 0,
        }
    }

    fn answer_about_task(
        &mut self,
        reply: Reply,
        call: impl Future<Output = Result<(), Error>> + Send + 'static,
    ) {
        self.calls.run(async move {
            let _ = reply.send(call.await);
            Finished::TaskRequest
        });
    }

    /// An extension's command may have chosen another model, which the next prompt must not set back.
    fn note_chosen_model(&mut self, events: &mut Vec<AgentEvent>) {
        let (Some(now), Some(before)) = (self.model_after_command.take(), &self.model) else { return };
        if !now.is_same_model(before) || before.effort().is_some_and(|level| Some(level) != now.effort()) {
            self.model = Some(now.clone());
            events.push(AgentEvent::Content(Content::ModelChosen(now)));
        }
    }

    fn report_subagents(&mut self, events: &mut Vec<AgentEvent>) {
        for (id, access) in self.tasks.report(events) {
            self.work.watch_subagent(&id, access);
        }
    }

    fn prompt(&mut self, Prompt { id, text, images, model, .. }: Prompt, reply: Reply) {
        let text = Arc::new(text);
        let is_new = self.prompts.add(&id, text.clone());
        let needs_run = self.run == Run::Idle;
        let (agent, current, usual) = (self.agent.clone(), self.model.clone(), self.usual_model.clone());
        self.model = model.clone().or(self.model.take());
        self.calls.run(async move {
            let send = async {
                if let Some(model) = &model {
                    models::switch(&agent, current.as_ref(), model, usual.as_ref()).await?;
                }
                if is_new {
                    agent.prompt(&id, &text, &images).await?;
                } else if needs_run {
                    agent.wake(CONTINUE).await?;
                }
                Ok(())
            };
            let result = send.await;
            Finished::Prompt { id, result, reply }
        });
    }

    fn on_finished(&mut self, finished: Finished, events: &mut Vec<AgentEvent>) {
        match finished {
            Finished::Prompt { id, result, reply } => {
                if result.is_ok() {
                    self.probe_at = Some(Instant::now() + RUN_TIMEOUT);
                } else {
                    // The switch may have been made in part, so the next prompt makes it again.
                    self.model = None;
                    self.prompts.remove(&id);
                }
                let _ = reply.send(result);
            }
            // The agent took the prompts and ran nothing, as older ones do for a slash command.
            Finished::Probe { frames, idle: true } if frames == self.frames && self.run == Run::Idle => {
                self.running_command = None;
                events.extend(self.prompts.take_waiting().into_iter().map(accepted));
            }
            Finished::Probe { .. } => self.probe_at = Some(Instant::now() + RUN_TIMEOUT),
            Finished::QueueCleared(Ok(())) => {
                events.extend(self.prompts.take_waiting().into_iter().map(AgentEvent::Returned));
            }
            Finished::QueueCleared(Err(_)) => {
                events.extend(self.prompts.strand_waiting().into_iter().map(AgentEvent::Returned));
            }
            Finished::TaskRequest => self.tasks.refresh(),
        }
    }

    /// An agent can accept a prompt and run nothing. Without this check the session would be busy for ever.
    fn probe(&mut self) {
        self.probe_at = None;
        if self.prompts.any_waiting() {
            let (agent, frames) = (self.agent.clone(), self.frames);
            self.calls.run(async move {
                let state = agent.call::<State>(Command::GetState).await;
                Finished::Probe {
                    frames,
                    idle: state.is_ok_and(|state| !state.is_streaming && !state.is_compacting),
                }
            });
        }
    }

    fn end_run(&mut self, events: &mut Vec<AgentEvent>) {
        // The agent keeps its queue through an abort, and would deliver it after the person's next prompt.
        if std::mem::replace(&mut self.run, Run::Idle) == Run::Aborting && self.prompts.any_waiting() {
            self.probe_at = None;
            self.calls.run(clear_queue(self.agent.clone(), self.prompts.waiting_notes()));
        }
        if let Some(resume) = &mut self.resume
            && !resume.written
            && self.file_exists
        {
            resume.written = true;
            events.push(AgentEvent::ResumeChanged(resume.token()));
        }
        events.push(AgentEvent::TurnEnded(self.steps.take_ending()));
    }

    fn on_user_message(
        &mut self,
        content: wire::Content,
        timestamp: Option<Millis>,
        events: &mut Vec<AgentEvent>,
    ) {
        let text = content.text();
        let cut = timestamp.map(Cut::Prompt);
        let checkpoint = cut.as_ref().map(Cut::checkpoint);
        match self.prompts.match_echo(&text) {
            Echo::Prompt(id) => events.push(AgentEvent::Accepted { id, checkpoint }),
            // The model has it although the session took it back, so history must show it.
            Echo::Stranded(id) => {
                let payload =
                    Payload { text: text.into_owned(), files: content.images(), ..Payload::default() };
                events.push(AgentEvent::AcceptedAfterAll { id, payload, checkpoint });
            }
            Echo::Other => self.offer_checkpoint(cut, events),
        }
    }

    /// A run that no prompt started can be cut before the notice that started it.
    fn offer_checkpoint(&mut self, cut: Option<Cut>, events: &mut Vec<AgentEvent>) {
        if let (Run::Running { has_checkpoint: false }, Some(cut)) = (self.run, cut) {
            self.run = Run::Running { has_checkpoint: true };
            events.push(AgentEvent::Content(Content::Checkpoint(cut.checkpoint())));
        }
    }

    fn on_dialog(&mut self, dialog: Dialog, events: &mut Vec<AgentEvent>) {
        if let Some(feedback) = self.dialogs.take_feedback(&dialog) {
            let agent = self.agent.clone();
            self.calls.tell(async move { agent.answer_dialog(&dialog.id, feedback).await });
            return;
        }
        match dialog.method {
            Method::Other => {}
            Method::Notify => {
                // A command enters history before its output does.
                if let Some(command) = self.prompts.running_command() {
                    events.extend(self.prompts.remove(&command).map(accepted));
                    self.running_command = Some(command);
                }
                // Routine notices, such as a turn's speed, would drown the conversation.
                if self.running_command.is_some() || matches!(&*dialog.notify_type, "warning" | "error") {
                    events.push(AgentEvent::Content(Content::notice(&dialog.message)));
                }
            }
            _ => events.push(AgentEvent::Ask(self.dialogs.ask(dialog))),
        }
    }

    /// Words that we gave the agent must not be read as its notices about work.
    fn is_echo(&self, event: &Event) -> bool {
        matches!(event, Event::MessageEnd { message: Message::User { content, .. } }
            if self.prompts.is_ours(&content.text()))
    }
}

fn accepted(id: MessageId) -> AgentEvent {
    AgentEvent::Accepted { id, checkpoint: None }
}

/// Clearing the queue also drops the `notes` that were in it, so they are sent again.
async fn clear_queue(agent: Arc<Agent>, notes: Vec<String>) -> Finished {
    let cleared = agent.ask(Command::ClearQueue).await;
    if cleared.is_ok() {
        for note in notes {
            let _ = agent.note(&note).await;
        }
    }
    Finished::QueueCleared(cleared)
}

async fn rewind(agent: Arc<Agent>, file: PathBuf, checkpoint: Checkpoint) -> Result<(), Error> {
    let cut = Cut::decode(&checkpoint)?;
    let place = blocking(move || files::locate(&file, cut)).await?;
    agent.rewind(&place.entry, &place.last_entry).await
}

async fn fire_goal(agent: Arc<Agent>) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Answer {
        fired: bool,
        #[serde(default)]
        reason: String,
    }
    let refusal = match agent.call(Command::ExtensionRequest(Extension::FireGoal {})).await {
        Ok(Answer { fired: true, .. }) => return Ok(()),
        Ok(Answer { reason, .. }) if reason == "not_armed" => "No goal timer is armed".to_owned(),
        Ok(Answer { reason, .. }) => format!("The agent did not fire its goal timer: {reason}"),
        Err(error) => format!("This agent cannot fire its goal timer: {error}"),
    };
    Err(Error::Refused(refusal))
}
