//! Shows what an agent says, whether it comes from the running agent or from a stored file.

use crate::agent::{Content, StepUpdate, StoredEntry};
use crate::opencode::catalog::AGENT_ID;
use crate::opencode::{
    Author, CompactionReason, Failure, Message, MessageId, ModelRef, OutputPage, SessionEvent, ShellStatus,
    StepTime,
};
use crate::session::transcript::{Steps, Transcript};
use crate::util::Millis;

/// What the run that the content belongs to is doing.
#[derive(Default)]
pub struct RunContext {
    pub interrupted: bool,
    /// The id of the request, if the run is a compaction that a person asked for.
    pub compaction: Option<MessageId>,
}

pub fn show(transcript: &mut Transcript, steps: &mut Steps, content: Content, run: RunContext) {
    match content {
        Content::Prompt { payload, checkpoint } => transcript.post(None, Author::User, payload, checkpoint),
        Content::Checkpoint(checkpoint) => transcript.set_next_checkpoint(checkpoint),
        Content::Step(update) => steps.apply(transcript, update, run.interrupted),
        Content::CompactionStarted { manual } => {
            let reason = if manual { CompactionReason::Manual } else { CompactionReason::Auto };
            transcript.start_compaction(reason, run.compaction);
        }
        Content::CompactionEnded(summary) => transcript.end_compaction(summary),
        Content::Notice { title, text } => transcript.post_notice(title, text),
        Content::UserCommand { command, output, exit } => {
            let id = transcript.new_id();
            let size = output.len() as u64;
            let now = transcript.now();
            transcript.add_message(&Message::Shell {
                id: id.message_id(),
                time: StepTime { created: now, streamed: None, completed: Some(now) },
                shell: id.shell_id(),
                command,
                status: if exit.is_some() { ShellStatus::Exited } else { ShellStatus::Killed },
                exit,
                output: Some(OutputPage { output, cursor: size, size, truncated: false }),
            });
        }
        Content::Title(title) => transcript.suggest_title(&title),
        Content::Todos(todo) => transcript.record_mut().todo = todo,
        Content::Model(model) => transcript.record_mut().info.model = Some(model),
        Content::ModelChosen(model) => select_model(transcript, model),
        Content::Mode(mode) => select_mode(transcript, mode.unwrap_or_else(|| AGENT_ID.to_owned())),
    }
}

pub fn select_model(transcript: &mut Transcript, model: ModelRef) {
    let previous = transcript.record().info.model.clone();
    if previous.as_ref() != Some(&model) {
        transcript.emit(SessionEvent::ModelSelected { model, previous });
    }
}

pub fn select_mode(transcript: &mut Transcript, mode: String) {
    let previous = transcript.record().info.agent.clone();
    if previous.as_deref().unwrap_or(AGENT_ID) != mode {
        transcript.emit(SessionEvent::AgentSelected { agent: mode, previous });
    }
}

/// Plays stored entries at their own times. Each prompt starts a run, and ends the one before it.
#[derive(Clone, Default)]
pub struct Replay {
    /// The time of the last entry, while its run is open.
    last_time: Option<Millis>,
    /// Why the last step failed, if it did.
    failure: Option<Failure>,
}

impl Replay {
    pub fn play(&mut self, transcript: &mut Transcript, steps: &mut Steps, entry: StoredEntry) {
        let time = entry.time.or(self.last_time).unwrap_or(transcript.now());
        let is_prompt = matches!(entry.content, Content::Prompt { .. });
        if is_prompt {
            self.end_run(transcript, steps);
        }
        self.last_time = Some(time);
        transcript.set_now(time);
        match &entry.content {
            Content::Step(StepUpdate::Failed(failure)) => self.failure = Some(failure.clone()),
            Content::Step(StepUpdate::Started { .. }) => {
                self.failure = None;
                transcript.start_run();
            }
            _ => {}
        }
        show(transcript, steps, entry.content, RunContext::default());
        if is_prompt {
            transcript.start_run();
        }
    }

    /// Closes the run at the time of its last entry.
    pub fn end_run(&mut self, transcript: &mut Transcript, steps: &mut Steps) {
        if let Some(time) = self.last_time.take() {
            let now = transcript.now();
            transcript.set_now(time);
            steps.end(transcript);
            transcript.end_run(self.failure.take());
            transcript.set_now(now);
        }
    }
}
