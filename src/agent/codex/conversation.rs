//! Serves a session's connection: the session's requests become calls, and Codex's notifications become events.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::asked::Asked;
use super::client::{self, Client};
use super::history::resume::{self, Resume};
use super::history::unreported;
use super::inputs::{InputKind, Inputs};
use super::settings::{self, Settings};
use super::thread::{Interrupt, Milestone};
use super::threads::Threads;
use super::trust::{self, Trust};
use super::wire::{CodexFrame, Event, ServerRequest};
use super::work::CodexWork;
use crate::agent::shared::COMPACTION_TIMEOUT;
use crate::agent::shared::calls::{Calls, no_such_mode, refuse};
use crate::agent::shared::connection::{Call, Protocol, Reply};
use crate::agent::{
    AgentEvent, Checkpoint, Content, Error, Image, Prompt, Request, SubagentState, TurnEnding,
};
use crate::json::Object;
use crate::opencode::{Failure, FailureKind, Payload};
use crate::util::blocking;
use crate::work::Outcome;

/// How long the end of a turn waits for a look into the session file.
const FILE_TIMEOUT: Duration = Duration::from_secs(2);
const MOVED_TO_BACKGROUND: &str = "<system-reminder>The user did not abort your turn. They moved the commands that \
    you were waiting for to the background, where they are still running. You will be told when each one ends. \
    Carry on without waiting for them.</system-reminder>";
/// How many threads that a revert has left may stay open for their commands.
const MAX_FORMER_ROOTS: usize = 32;

pub struct CodexConversation {
    client: Arc<Client>,
    work: CodexWork,
    directory: String,
    resume: Resume,
    settings: Settings,
    trust: Trust,
    threads: Threads,
    inputs: Inputs,
    /// The messages that entered the turn which is ending, although Codex has not said so.
    unreported: Vec<String>,
    /// The running turn can be cut before its first prompt, which has not entered yet.
    checkpoint: Option<Checkpoint>,
    asked: Asked,
    /// Waits for the end of the turn in which Codex compacts.
    compaction: Option<Reply>,
    /// These wait for the end of the turn that we have interrupted.
    interrupts: Vec<Reply>,
    calls: Calls<Finished>,
}

/// The result of a call that runs beside the connection's loop.
enum Finished {
    /// `turn` is the one that Codex gave the message to. It is `None` for a note that went straight to the context.
    Sent {
        client_id: String,
        turn: Result<Option<String>, Error>,
        reply: Option<Reply>,
    },
    InterruptFailed {
        thread: String,
        turn: String,
        error: Error,
    },
    CompactionRefused(Error),
    /// The thread in which the conversation goes on.
    Reverted {
        thread: Result<client::Thread, Error>,
        reply: Reply,
    },
    /// The compaction that was asked for has not ended in time.
    CompactionOverdue,
}

impl Protocol for CodexConversation {
    type Frame = CodexFrame;

    async fn before_frame(&mut self, frame: &CodexFrame) {
        if let CodexFrame::Event { thread, event: Event::TurnCompleted(turn), .. } = frame
            && *thread == self.threads.root.id
            && let waiting = self.inputs.waiting()
            && !waiting.is_empty()
        {
            let (file, turn) = (self.resume.file.clone(), turn.id.clone());
            let search = blocking(move || unreported::find(Path::new(&file), &turn, &waiting));
            self.unreported = tokio::time::timeout(FILE_TIMEOUT, search).await.unwrap_or_default();
        }
    }

    fn on_frame(&mut self, frame: CodexFrame, events: &mut Vec<AgentEvent>) {
        match frame {
            CodexFrame::Request { id, request: ServerRequest::Unsupported(method) } => {
                tracing::warn!("refused Codex's request {method}, which we do not know");
                let client = self.client.clone();
                self.calls.tell(async move { client.refuse(&id, &method).await });
            }
            CodexFrame::Request { id, request } => self.asked.open(id, request, &mut self.threads, events),
            CodexFrame::Event { event: Event::RequestResolved(id), .. } => self.asked.withdraw(&id, events),
            CodexFrame::Event { thread, turn, event } => {
                let mut commands = Vec::new();
                let milestone = self.threads.on_event(&thread, turn.as_deref(), event, &mut commands, events);
                self.work.learn(commands);
                if let Some(Milestone::TurnStarted) = milestone {
                    self.send_interrupt(&thread);
                }
                match milestone {
                    Some(milestone) if thread == self.threads.root.id => self.on_milestone(milestone, events),
                    _ => {}
                }
            }
            CodexFrame::Warning(text) => events.push(AgentEvent::Content(Content::notice(&text))),
            CodexFrame::Response { .. } | CodexFrame::Unknown => {}
        }
    }

    fn on_call(&mut self, Call { request, reply }: Call, events: &mut Vec<AgentEvent>) {
        let client = self.client.clone();
        let thread = self.threads.root.id.clone();
        match request {
            Request::Prompt(prompt) => self.prompt(prompt, reply, events),
            Request::Note(text) => self.note(text, Some(reply)),
            Request::Wake(text) => self.wake(text, Some(reply)),
            Request::Interrupt => self.interrupt(Interrupt::Stop, reply),
            Request::MoveToBackground if self.work.has_foreground(&thread) => {
                self.interrupt(Interrupt::MoveToBackground, reply);
            }
            Request::MoveToBackground => self.calls.answer(reply, async { Ok(()) }),
            Request::Compact => {
                self.compaction =
                    Some(self.calls.await_frame(reply, COMPACTION_TIMEOUT, Finished::CompactionOverdue));
                self.threads.root.steps.manual_compaction = true;
                self.calls.run(async move {
                    let started = client.ask("thread/compact/start", json!({"threadId": thread})).await;
                    started.err().map(Finished::CompactionRefused)
                });
            }
            Request::Rewind(checkpoint) => self.rewind(checkpoint, reply),
            Request::Answer { id, answer } if id == trust::ASK_ID => {
                self.trust.answer(&answer, events);
                let _ = reply.send(Ok(()));
            }
            Request::Answer { id, answer } => {
                let mut commands = Vec::new();
                let response = self.asked.answer(&id, answer, &mut self.threads, &mut commands, events);
                self.work.learn(commands);
                match response {
                    Some(response) => self.calls.answer(reply, async move { response.send(&client).await }),
                    None => refuse(reply, "Codex no longer waits for this answer"),
                }
            }
            Request::Rename(name) => {
                let params = json!({"threadId": thread, "name": name});
                self.calls.answer(reply, async move { client.ask("thread/name/set", params).await });
            }
            Request::StopSubagent(id) => self.stop_subagent(&id, reply),
            Request::NoteToSubagent { id, text } => {
                self.calls.answer(reply, async move { client.inject(&id, &text).await })
            }
            Request::SendToSubagent { id, .. } if self.threads.subagents.state(&id).is_none() => {
                refuse(reply, "The Codex that started this subagent has ended");
            }
            Request::SendToSubagent { id, text } => {
                let params = json!({"threadId": id, "input": [text_input(&text)]});
                self.calls.answer(reply, async move { client.ask("turn/start", params).await });
            }
            request => refuse(reply, request.refusal("Codex")),
        }
    }

    async fn step(&mut self, events: &mut Vec<AgentEvent>) {
        tokio::select! {
            () = self.work.step() => {}
            finished = self.calls.next() => self.on_finished(finished, events),
        }
    }

    fn on_terminate(&mut self) {
        self.work.on_terminate();
    }

    fn queued_notes(&self) -> Vec<String> {
        self.inputs.waiting_notes()
    }

    async fn finish(self, outcome: Outcome) {
        self.work.finish(&outcome);
    }
}

impl CodexConversation {
    pub fn new(
        client: Arc<Client>,
        work: CodexWork,
        directory: String,
        resume: Resume,
        settings: Settings,
        trust: Trust,
    ) -> Self {
        Self {
            threads: Threads::new(&resume.extra.thread, &settings.model().id),
            client,
            work,
            directory,
            resume,
            settings,
            trust,
            inputs: Inputs::default(),
            unreported: Vec::new(),
            checkpoint: None,
            asked: Asked::default(),
            compaction: None,
            interrupts: Vec::new(),
            calls: Calls::default(),
        }
    }

    fn prompt(
        &mut self,
        Prompt { id, text, images, model, mode }: Prompt,
        reply: Reply,
        events: &mut Vec<AgentEvent>,
    ) {
        if let Some(mode) = mode.as_deref().filter(|mode| !settings::is_mode(mode)) {
            return refuse(reply, no_such_mode("Codex", mode));
        }
        let has_own_sandbox = mode.as_deref().is_some_and(settings::is_permission_mode);
        let trusted = (!has_own_sandbox).then(|| self.trust.ask(events));
        let mut changes = self.settings.choose(model, mode.as_deref());
        if self.threads.root.turn.is_none() {
            self.threads.root.steps.model = self.settings.model().id;
        }
        if self.settings.used_permission_mode && !self.resume.extra.used_permission_mode {
            self.resume.extra.used_permission_mode = true;
            events.push(AgentEvent::ResumeChanged(self.resume.token()));
        }
        let (client, directory) = (self.client.clone(), self.directory.clone());
        let settings = async move {
            if let Some(trusted) = trusted
                && let Some(folder) = trusted.await
            {
                trust::save(&client, &folder).await?;
                changes.restores_sandbox = true;
            }
            changes.into_params(&client, &directory).await
        };
        self.start_turn(InputKind::Prompt(id), text, images, settings, Some(reply));
    }

    fn wake(&mut self, text: String, reply: Option<Reply>) {
        self.start_turn(InputKind::Note, text, Vec::new(), async { Ok(Object::new()) }, reply);
    }

    /// If a turn is running, the message joins it.
    fn start_turn(
        &mut self,
        kind: InputKind,
        text: String,
        images: Vec<Image>,
        settings: impl Future<Output = Result<Object, Error>> + Send + 'static,
        reply: Option<Reply>,
    ) {
        let mut input = vec![text_input(&text)];
        for image in images {
            input.push(json!({"type": "image", "url": format!("data:{};base64,{}", image.mime, image.data)}));
        }
        let client_id = self.inputs.add(kind, text, self.threads.root.turn.is_none());
        let (client, thread) = (self.client.clone(), self.threads.root.id.clone());
        self.calls.run(async move {
            let start = async { client.start_turn(&thread, &client_id, input, settings.await?).await };
            let turn = start.await.map(Some);
            Finished::Sent { client_id, turn, reply }
        });
    }

    /// During a turn a note is sent as steering, because Codex reports when that enters the context.
    fn note(&mut self, text: String, reply: Option<Reply>) {
        let client_id = self.inputs.add(InputKind::Note, text.clone(), false);
        let (client, thread) = (self.client.clone(), self.threads.root.id.clone());
        let running = self.threads.root.turn.clone();
        self.calls.run(async move {
            let turn = match running {
                Some(turn) if client.steer(&thread, &turn, &client_id, text_input(&text)).await.is_ok() => {
                    Ok(Some(turn))
                }
                _ => client.inject(&thread, &text).await.map(|()| None),
            };
            Finished::Sent { client_id, turn, reply }
        });
    }

    /// The reply to an interrupt of a running turn comes when that turn and its foreground commands are gone.
    fn interrupt(&mut self, interrupt: Interrupt, reply: Reply) {
        let expects_turn = self.inputs.any_starts_turn() || self.compaction.is_some();
        let root = &mut self.threads.root;
        let was_sent = root.interrupt.is_some();
        if (root.turn.is_some() || expects_turn) && root.interrupt != Some(Interrupt::Stop) {
            root.interrupt = Some(interrupt);
        }
        if root.turn.is_none() {
            let _ = reply.send(Ok(()));
            return;
        }
        self.interrupts.push(reply);
        if !was_sent {
            self.send_interrupt(&self.threads.root.id.clone());
        }
    }

    fn stop_subagent(&mut self, id: &str, reply: Reply) {
        if self.threads.subagents.state(id).is_some_and(SubagentState::is_active)
            && let Some(thread) = self.threads.subagents.thread(id)
            && thread.interrupt.replace(Interrupt::Stop).is_none()
        {
            self.send_interrupt(id);
        }
        let _ = reply.send(Ok(()));
    }

    /// Interrupts the thread's turn if that is wanted. It is called again when a turn starts.
    fn send_interrupt(&mut self, id: &str) {
        let Some(thread) = self.threads.get(id) else { return };
        let (Some(turn), Some(_)) = (thread.turn.clone(), thread.interrupt) else { return };
        let (client, thread) = (self.client.clone(), id.to_owned());
        self.calls.run(async move {
            let error =
                client.ask("turn/interrupt", json!({"threadId": thread, "turnId": turn})).await.err()?;
            Some(Finished::InterruptFailed { thread, turn, error })
        });
    }

    /// Codex ends a thread's commands when it reverts the thread. So while any run, the conversation goes on in a fork,
    /// and the thread stays open for them.
    fn rewind(&mut self, checkpoint: Checkpoint, reply: Reply) {
        let spares_work = self.work.has_running() || self.threads.subagents.any_active();
        if spares_work && self.threads.former_roots.len() >= MAX_FORMER_ROOTS {
            return refuse(reply, format!("Codex keeps {MAX_FORMER_ROOTS} reverted threads open already"));
        }
        let (client, thread) = (self.client.clone(), self.threads.root.id.clone());
        let (directory, model) = (self.directory.clone(), self.settings.model().id);
        self.calls.run(async move {
            let revert = async {
                let turn = resume::turn_of(&checkpoint)?;
                match spares_work {
                    true => client.fork(&thread, &turn, &directory, &model).await,
                    false => client.revert(&thread, &turn).await,
                }
            };
            Finished::Reverted { thread: revert.await, reply }
        });
    }

    fn on_milestone(&mut self, milestone: Milestone, events: &mut Vec<AgentEvent>) {
        match milestone {
            Milestone::TurnStarted => {
                events.push(AgentEvent::TurnStarted);
                self.checkpoint = self.threads.root.turn.as_deref().map(resume::checkpoint_before);
                if !self.inputs.any_prompt() {
                    events.extend(self.checkpoint.take().map(Content::Checkpoint).map(AgentEvent::Content));
                }
            }
            Milestone::Entered { client_id, payload } => self.on_entered(client_id, payload, events),
            Milestone::TurnEnded { turn, ending, interrupt } => {
                for client_id in std::mem::take(&mut self.unreported) {
                    self.on_entered(Some(client_id), Payload::default(), events);
                }
                self.inputs.end_turn(turn, ending == TurnEnding::Interrupted);
                self.resend_dropped(events);
                self.threads.root.steps.model = self.settings.model().id;
                self.answer_interrupts();
                if interrupt == Some(Interrupt::MoveToBackground) && ending == TurnEnding::Interrupted {
                    // To the session it is all one turn.
                    return self.wake(MOVED_TO_BACKGROUND.to_owned(), None);
                }
                self.end_compaction(match &ending {
                    TurnEnding::Completed => Ok(()),
                    TurnEnding::Interrupted => Err(Error::Refused("It was interrupted".to_owned())),
                    TurnEnding::Failed(failure) => Err(Error::Refused(failure.message.clone())),
                });
                events.push(AgentEvent::TurnEnded(ending));
            }
        }
    }

    fn on_entered(&mut self, client_id: Option<String>, payload: Payload, events: &mut Vec<AgentEvent>) {
        if !self.resume.written {
            self.resume.written = true;
            events.push(AgentEvent::ResumeChanged(self.resume.token()));
        }
        let checkpoint = self.checkpoint.take();
        let of_prompt = Some(checkpoint.clone().unwrap_or_else(resume::checkpoint_inside_turn));
        let client_id = client_id.unwrap_or_default();
        match (self.inputs.remove(&client_id).map(|input| input.kind), client_id.parse()) {
            (Some(InputKind::Prompt(id)), _) => {
                events.push(AgentEvent::Accepted { id, checkpoint: of_prompt })
            }
            (None, Ok(id)) => {
                events.push(AgentEvent::AcceptedAfterAll { id, payload, checkpoint: of_prompt })
            }
            _ => events.extend(checkpoint.map(Content::Checkpoint).map(AgentEvent::Content)),
        }
    }

    /// A prompt whose own turn ended without it, as when a hook blocks it, would fare no better a second time.
    fn resend_dropped(&mut self, events: &mut Vec<AgentEvent>) {
        for input in self.inputs.take_dropped() {
            match input.kind {
                InputKind::Prompt(id) if input.starts_turn && !input.was_interrupted => {
                    events.push(AgentEvent::Accepted { id, checkpoint: self.checkpoint.take() });
                }
                InputKind::Prompt(id) => events.push(AgentEvent::Returned(id)),
                InputKind::Note => self.note(input.text, None),
            }
        }
    }

    fn answer_interrupts(&mut self) {
        let gone = self.work.abandoned_are_gone(&self.threads.root.id);
        let replies = std::mem::take(&mut self.interrupts);
        self.calls.tell(async move {
            gone.await;
            for reply in replies {
                let _ = reply.send(Ok(()));
            }
            Ok(())
        });
    }

    fn end_compaction(&mut self, result: Result<(), Error>) {
        self.threads.root.steps.manual_compaction = false;
        if let Some(reply) = self.compaction.take() {
            let _ = reply.send(result);
        }
    }

    fn on_finished(&mut self, finished: Finished, events: &mut Vec<AgentEvent>) {
        match finished {
            Finished::Sent { client_id, turn: Ok(Some(turn)), reply } => {
                self.inputs.set_turn(&client_id, turn);
                self.resend_dropped(events);
                send_reply(reply, Ok(()));
            }
            Finished::Sent { client_id, turn, reply } => {
                let starts_turn = self.inputs.remove(&client_id).is_some_and(|input| input.starts_turn);
                if let Err(error) = &turn {
                    self.settings.mark_uncertain();
                    // The turn that was to follow a move to the background has not started.
                    if starts_turn && reply.is_none() {
                        events.push(AgentEvent::TurnEnded(TurnEnding::Failed(Failure::new(
                            FailureKind::Agent,
                            error,
                        ))));
                    }
                }
                send_reply(reply, turn.map(drop));
            }
            Finished::InterruptFailed { thread, turn, error } => {
                // Codex refuses to interrupt a turn that is just ending. Its end then comes by itself.
                let is_root = thread == self.threads.root.id;
                if let Some(thread) = self.threads.get(&thread)
                    && thread.turn == Some(turn)
                {
                    thread.interrupt = None;
                    if is_root {
                        for reply in self.interrupts.drain(..) {
                            let _ = reply.send(Err(error.clone()));
                        }
                    }
                }
            }
            Finished::CompactionRefused(error) => self.end_compaction(Err(error)),
            Finished::CompactionOverdue => {
                self.end_compaction(Err(Error::Timeout(COMPACTION_TIMEOUT)));
                self.threads.root.interrupt = Some(Interrupt::Stop);
                self.send_interrupt(&self.threads.root.id.clone());
            }
            Finished::Reverted { thread, reply } => {
                self.settings.mark_uncertain();
                if let Ok(thread) = &thread {
                    if thread.id != self.threads.root.id {
                        self.threads.replace_root(&thread.id);
                    }
                    self.resume = self.resume.continued_in(thread);
                    events.push(AgentEvent::ResumeChanged(self.resume.token()));
                }
                let _ = reply.send(thread.map(drop));
            }
        }
        // An interrupt that waited for a turn which never started must not hit a later one.
        if self.threads.root.turn.is_none() && !self.inputs.any_starts_turn() && self.compaction.is_none() {
            self.threads.root.interrupt = None;
        }
    }
}

fn text_input(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn send_reply(reply: Option<Reply>, result: Result<(), Error>) {
    if let Some(reply) = reply {
        let _ = reply.send(result);
    }
}
