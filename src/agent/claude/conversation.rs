//! Serves a session's connection: the session's requests become calls, and the agent's frames become events.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio_util::sync::CancellationToken;

use super::client::{Agent, Control, Message};
use super::history::files::{self, Resume};
use super::rewind::{Rewound, rewind};
use super::todos::Todos;
use super::translator::Translator;
use super::wake_sources::WakeSourceTracker;
use super::wire::{AgentRequest, ClaudeFrame, Greeting, Lifecycle, System, TurnResult};
use super::work::ClaudeWork;
use super::{catalog, dialogs, registry};
use crate::agent::shared::calls::{Calls, no_such_mode, refuse};
use crate::agent::shared::connection::{Call, Protocol, Reply};
use crate::agent::shared::{COMPACTION_TIMEOUT, within};
use crate::agent::{AgentEvent, Content, Error, Prompt, Request};
use crate::opencode::{MessageId, ModelRef};
use crate::util::blocking;
use crate::work::Outcome;

/// How long the agent may take to say which model a command has chosen.
const CHOICE_TIMEOUT: Duration = Duration::from_secs(5);
/// How many of the agent's requests may wait for a person. More are refused.
const MAX_OPEN_REQUESTS: usize = 256;

pub struct ClaudeConversation {
    agent: Arc<Agent>,
    work: ClaudeWork,
    translator: Translator,
    wake_sources: WakeSourceTracker,
    resume: Resume,
    /// The model that the agent is set to, if we know it.
    model: Option<ModelRef>,
    /// What a slash command has just chosen, until the session is told.
    chosen_model: Option<ModelRef>,
    /// The catalog's mode that the agent is in. `None` is the default one.
    mode: Option<String>,
    /// The text of our notes that have not entered the context, by uuid.
    notes: IndexMap<String, String>,
    /// The agent's requests that wait for a person, by id.
    requests: HashMap<String, AgentRequest>,
    /// The tool calls to move to the background. A command can be moved only once it is a task, after about 3 s.
    to_background: HashSet<String>,
    compaction: Option<RequestedCompaction>,
    /// The next interrupt cancels it.
    interrupted: CancellationToken,
    calls: Calls<Finished>,
}

struct RequestedCompaction {
    uuid: String,
    reply: Reply,
}

/// The result of a call that runs beside the connection's loop.
enum Finished {
    /// An interrupt came while the model or the mode was being set, so the prompt was not sent.
    PromptHeldBack {
        uuid: String,
        id: MessageId,
        reply: Reply,
    },
    PromptFailed {
        uuid: String,
        error: Error,
        earlier_mode: Option<String>,
        reply: Reply,
    },
    Timers(Greeting),
    SessionFile(PathBuf),
    Rewound(Result<Rewound, Error>, Reply),
    /// The compaction that was asked for has not ended in time.
    CompactionOverdue,
}

impl Protocol for ClaudeConversation {
    type Frame = ClaudeFrame;

    /// The session must have the model that a command chose before the turn ends, and so before its next prompt.
    async fn before_frame(&mut self, frame: &ClaudeFrame) {
        if let ClaudeFrame::Result(TurnResult { local_command: Some(command), .. }) = frame
            && catalog::MODEL_COMMANDS.contains(&&**command)
        {
            let asked =
                within(CHOICE_TIMEOUT, catalog::model_after(command, &self.agent, self.model.as_ref()));
            self.chosen_model = asked.await.ok();
            self.model = self.chosen_model.clone();
        }
    }

    fn on_frame(&mut self, frame: ClaudeFrame, events: &mut Vec<AgentEvent>) {
        self.work.observe(&frame);
        match frame {
            ClaudeFrame::ControlRequest { request_id, request } => {
                self.on_request(request_id, request, events)
            }
            ClaudeFrame::ControlCancelRequest { request_id } => {
                self.requests.remove(&request_id);
                events.push(AgentEvent::AskWithdrawn(request_id));
            }
            frame => {
                self.observe(&frame, events);
                self.translator.translate(frame, events);
            }
        }
    }

    fn on_call(&mut self, Call { request, reply }: Call, _: &mut Vec<AgentEvent>) {
        let agent = self.agent.clone();
        match request {
            Request::Prompt(prompt) => self.prompt(prompt, reply),
            Request::Note(text) => {
                let note = self.remember(Message { starts_turn: false, ..Message::new(text) });
                self.calls.answer(reply, async move { agent.send(&note).await });
            }
            Request::Wake(text) => {
                let news = self.remember(Message::new(text));
                self.calls.answer(reply, async move { agent.send(&news).await });
            }
            Request::Interrupt => {
                std::mem::take(&mut self.interrupted).cancel();
                let interrupt = async move { agent.ask(Control::Interrupt { cancel_queued: true }).await };
                self.calls.answer(reply, self.work.stop_with(None, interrupt));
            }
            Request::Compact => self.compact(reply),
            Request::Rewind(checkpoint) => {
                self.translator.forget_last_reply();
                let file = self.resume.file.clone().into();
                self.calls
                    .run(async move { Finished::Rewound(rewind(&agent, file, &checkpoint).await, reply) });
            }
            Request::Answer { id, answer } => match self.requests.remove(&id) {
                Some(request) => {
                    let response = dialogs::response(request, answer);
                    self.calls.answer(reply, async move { agent.respond(&id, Ok(response)).await });
                }
                None => refuse(reply, "Claude Code no longer waits for this answer"),
            },
            Request::Rename(title) => {
                self.calls
                    .answer(reply, async move { agent.ask(Control::RenameSession { title: &title }).await });
            }
            Request::MoveToBackground => {
                self.to_background = self.translator.steps.running_calls().cloned().collect();
                self.calls
                    .answer(reply, move_to_background(agent, self.to_background.iter().cloned().collect()));
            }
            Request::StopSubagent(id) => {
                let task = id.clone();
                self.calls.answer(
                    reply,
                    self.work.stop_with(Some(&id), async move { agent.stop_task(&task).await }),
                );
            }
            request => refuse(reply, request.refusal("Claude Code")),
        }
    }

    async fn step(&mut self, events: &mut Vec<AgentEvent>) {
        let finished = self.calls.next().await;
        self.on_finished(finished, events);
    }

    fn on_terminate(&mut self) {
        self.work.on_terminate();
    }

    fn queued_notes(&self) -> Vec<String> {
        self.notes.values().cloned().collect()
    }

    async fn finish(self, outcome: Outcome) {
        self.work.finish(outcome).await;
    }
}

impl ClaudeConversation {
    pub fn new(agent: Arc<Agent>, work: ClaudeWork, resume: Resume, todos: Todos) -> Self {
        let model = catalog::first_model(&agent);
        let mut translator = Translator::default();
        translator.steps.model = model.as_ref().map(|model| model.id.clone());
        translator.steps.todos = todos;
        let mut conversation = Self {
            agent,
            work,
            translator,
            wake_sources: WakeSourceTracker::default(),
            resume,
            model,
            chosen_model: None,
            mode: None,
            notes: IndexMap::new(),
            requests: HashMap::new(),
            to_background: HashSet::new(),
            compaction: None,
            interrupted: CancellationToken::new(),
            calls: Calls::default(),
        };
        // A resumed session may have its timers back.
        if !conversation.agent.greeting.work_in_flight.session_cron_list.is_empty() {
            conversation.ask_for_timers();
        }
        conversation
    }

    /// Does what a frame calls for, apart from showing it.
    fn observe(&mut self, frame: &ClaudeFrame, events: &mut Vec<AgentEvent>) {
        match frame {
            ClaudeFrame::Assistant(frame) => self.wake_sources.observe_reply(&frame.message),
            ClaudeFrame::CommandLifecycle { command_uuid, state } => self.on_lifecycle(command_uuid, *state),
            // `/clear` starts a conversation under a new id.
            ClaudeFrame::System(System::Init { session_id, .. }) if self.resume.id() != Some(session_id) => {
                self.resume = Resume::in_use(&files::beside(Path::new(&self.resume.file), session_id), false);
                self.translator.steps.todos = Todos::default();
                self.translator.forget_last_reply();
                events.push(AgentEvent::ResumeChanged(self.resume.token()));
            }
            ClaudeFrame::System(System::Status(status)) => {
                if let Some(mode) = &status.permission_mode {
                    self.on_mode(mode, events);
                }
            }
            ClaudeFrame::System(System::TaskStarted(task)) => {
                if let Some(call) = task.tool_use_id.as_ref().and_then(|call| self.to_background.take(call)) {
                    self.calls.tell(move_to_background(self.agent.clone(), vec![call]));
                }
            }
            ClaudeFrame::System(System::BackgroundTasksChanged { tasks }) => {
                events.extend(self.wake_sources.set_tasks(tasks))
            }
            ClaudeFrame::Result(_) => {
                if let Some(model) = self.chosen_model.take() {
                    self.translator.steps.model = Some(model.id.clone());
                    events.push(AgentEvent::Content(Content::ModelChosen(model)));
                }
                if self.wake_sources.take_need_for_timers() {
                    self.ask_for_timers();
                }
                if !self.resume.written {
                    let expected = PathBuf::from(&self.resume.file);
                    self.calls.run(blocking(move || files::find(&expected).map(Finished::SessionFile)));
                }
            }
            _ => {}
        }
    }

    fn on_lifecycle(&mut self, uuid: &str, state: Lifecycle) {
        if state == Lifecycle::Other {
            return;
        }
        // An interrupt cancels the notes in the agent's queue along with the prompts.
        if let Some(text) = self.notes.shift_remove(uuid)
            && state == Lifecycle::Cancelled
        {
            let note = self.remember(Message { starts_turn: false, ..Message::new(text) });
            let agent = self.agent.clone();
            self.calls.tell(async move { agent.send(&note).await });
        }
        if state != Lifecycle::Started
            && self.compaction.as_ref().is_some_and(|compaction| compaction.uuid == uuid)
        {
            self.end_compaction();
        }
    }

    fn on_mode(&mut self, mode: &str, events: &mut Vec<AgentEvent>) {
        if mode == self.mode.as_deref().unwrap_or(self.default_mode()) {
            return;
        }
        let listed = (catalog::is_mode(mode) && mode != self.default_mode()).then(|| mode.to_owned());
        if listed != self.mode {
            self.mode = listed.clone();
            events.push(AgentEvent::Content(Content::Mode(listed)));
        }
    }

    /// The permission mode that the person's own settings give.
    fn default_mode(&self) -> &str {
        self.agent.greeting.current_permission_mode.as_deref().unwrap_or("default")
    }

    fn on_request(&mut self, id: String, request: Option<AgentRequest>, events: &mut Vec<AgentEvent>) {
        match request {
            // A repeated `initialize` may make the agent repeat its open requests.
            Some(_) if self.requests.contains_key(&id) => {}
            Some(request) if self.requests.len() < MAX_OPEN_REQUESTS => {
                if let Some(plan) = dialogs::plan_of(&request) {
                    self.translator.show(events, |steps, shown| steps.add_text(plan, shown));
                }
                events.push(AgentEvent::Ask(dialogs::ask(&id, &request)));
                self.requests.insert(id, request);
            }
            _ => {
                let agent = self.agent.clone();
                self.calls.tell(async move { agent.respond(&id, Err("backroom cannot answer this")).await });
            }
        }
    }

    fn prompt(&mut self, Prompt { id, text, images, model, mode }: Prompt, reply: Reply) {
        if let Some(mode) = mode.as_deref().filter(|mode| !catalog::is_mode(mode)) {
            return refuse(reply, no_such_mode("Claude Code", mode));
        }
        let earlier_model = self.model.clone();
        if let Some(model) = &model {
            self.translator.steps.model = Some(model.id.clone());
            self.model = Some(model.clone());
        }
        let switch_to =
            (mode != self.mode).then(|| mode.as_deref().unwrap_or(self.default_mode()).to_owned());
        let earlier_mode = std::mem::replace(&mut self.mode, mode);
        let message = Message { images, ..Message::new(text) };
        self.translator.expect_prompt(message.uuid.clone(), id.clone());
        let agent = self.agent.clone();
        let (interrupted, file) = (self.interrupted.clone(), PathBuf::from(&self.resume.file));
        self.calls.run(async move {
            let prepare = async {
                if let Some(own) = agent.greeting.pid {
                    registry::require_not_open(file, Some(own)).await?;
                }
                if let Some(model) = &model {
                    agent.switch_model(earlier_model.as_ref(), model).await?;
                }
                match &switch_to {
                    Some(mode) => agent.ask(Control::SetPermissionMode { mode }).await,
                    None => Ok(()),
                }
            };
            let sent = match prepare.await {
                Ok(()) if interrupted.is_cancelled() => {
                    return Some(Finished::PromptHeldBack { uuid: message.uuid, id, reply });
                }
                Ok(()) => agent.send(&message).await,
                Err(error) => Err(error),
            };
            if let Err(error) = sent {
                return Some(Finished::PromptFailed { uuid: message.uuid, error, earlier_mode, reply });
            }
            let _ = reply.send(Ok(()));
            None
        });
    }

    fn on_finished(&mut self, finished: Finished, events: &mut Vec<AgentEvent>) {
        match finished {
            Finished::PromptHeldBack { uuid, id, reply } => {
                self.translator.forget_prompt(&uuid);
                let _ = reply.send(Ok(()));
                events.push(AgentEvent::Returned(id));
            }
            Finished::PromptFailed { uuid, error, earlier_mode, reply } => {
                self.translator.forget_prompt(&uuid);
                // The switch may have been made in part, so the next prompt makes it again.
                self.model = None;
                self.mode = earlier_mode;
                let _ = reply.send(Err(error));
            }
            Finished::CompactionOverdue => self.end_compaction(),
            Finished::Timers(greeting) => {
                events.extend(self.wake_sources.set_timers(&greeting.work_in_flight.session_cron_list));
            }
            Finished::Rewound(Ok(Rewound { file, todos }), reply) => {
                self.translator.steps.todos = todos;
                self.on_finished(Finished::SessionFile(file), events);
                let _ = reply.send(Ok(()));
            }
            Finished::Rewound(Err(error), reply) => drop(reply.send(Err(error))),
            Finished::SessionFile(file) => {
                let found = Resume::in_use(&file, true);
                if found.id() == self.resume.id() {
                    self.resume = found;
                    events.push(AgentEvent::ResumeChanged(self.resume.token()));
                }
            }
        }
    }

    fn compact(&mut self, reply: Reply) {
        if self.compaction.is_some() {
            return refuse(reply, "Claude Code is already compacting the conversation");
        }
        let command = Message::new("/compact".to_owned());
        let reply = self.calls.await_frame(reply, COMPACTION_TIMEOUT, Finished::CompactionOverdue);
        self.compaction = Some(RequestedCompaction { uuid: command.uuid.clone(), reply });
        self.translator.expect_compaction();
        let agent = self.agent.clone();
        self.calls.tell(async move { agent.send(&command).await });
    }

    fn end_compaction(&mut self) {
        let result =
            self.translator.take_compaction_result().map_err(|failure| Error::Refused(failure.message));
        if let Some(compaction) = self.compaction.take() {
            let _ = compaction.reply.send(result);
        }
    }

    fn ask_for_timers(&mut self) {
        let agent = self.agent.clone();
        self.calls.run(async move { agent.initialize().await.ok().map(Finished::Timers) });
    }

    /// Keeps a note's text until it has entered the context.
    fn remember(&mut self, note: Message) -> Message {
        self.notes.insert(note.uuid.clone(), note.text.clone());
        note
    }
}

async fn move_to_background(agent: Arc<Agent>, calls: Vec<String>) -> Result<(), Error> {
    for call in calls {
        agent.ask(Control::BackgroundTasks { tool_use_id: &call }).await?;
    }
    Ok(())
}
