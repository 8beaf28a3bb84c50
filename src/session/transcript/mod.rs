//! A session's history, as the fold of the frames that are sent for it.
//!
//! Each event is applied to the record and to the open message, and becomes a frame and the writes that store it.
//! A reload therefore shows what the live view showed.

mod cards;
mod parts;
mod steps;

pub use cards::{ShellLink, SubagentCard};
pub use steps::Steps;

use crate::json::Raw;
use crate::opencode::{
    Assistant, Author, Card, Compaction, CompactionReason, CompactionResult, Created, Delivery, EventId,
    Failure, InboxMessage, Message, MessageId, OutputPage, Payload, RunOutcome, SessionEvent, ShellInfo,
    StepEvent, StepSnapshot, StepTime, Tokens, Written,
};
use crate::store::{Checkpoint, SessionRecord, SessionWrite};
use crate::util::Millis;

const MAX_TITLE_CHARS: usize = 60;
/// A notice's title is cut here. Its text has all of it.
const MAX_NOTICE_TITLE_BYTES: usize = 4000;

#[derive(Clone)]
pub struct Transcript {
    record: SessionRecord,
    /// The assistant message that is being written.
    open: Option<Assistant>,
    /// The last step, without its parts, if it failed. A retry is noted on it.
    failed: Option<Assistant>,
    /// A compaction enters history when it ends, so that a crash leaves none running.
    compaction: Option<RunningCompaction>,
    /// It is stored with the next assistant message.
    next_checkpoint: Option<Checkpoint>,
    /// The files as they were when the span of the next step began.
    snapshot: Option<String>,
    /// The time of whatever is happening.
    now: Millis,
    new_id: fn() -> EventId,
    frames: Vec<SessionFrame>,
    writes: Vec<SessionWrite>,
    record_changed: bool,
}

#[derive(Clone)]
struct RunningCompaction {
    id: MessageId,
    time: Created,
    reason: CompactionReason,
}

#[derive(Clone, Debug)]
pub struct SessionFrame {
    pub id: EventId,
    pub created: Millis,
    pub seq: u64,
    pub event: SessionEvent,
}

/// The first line of a text, cut to the length of a title.
pub fn title_from(text: &str) -> Option<String> {
    let line = text.lines().map(str::trim).find(|line| !line.is_empty())?;
    Some(match line.char_indices().nth(MAX_TITLE_CHARS) {
        Some((cut, _)) => format!("{}…", &line[..cut]),
        None => line.to_owned(),
    })
}

impl Transcript {
    pub fn new(record: SessionRecord, open: Option<Assistant>, new_id: fn() -> EventId) -> Self {
        // An open message of the first stored format has its parts inside it. They are moved to rows of their own.
        let mut writes = Vec::new();
        if let Some(open) = &open {
            writes.push(head_write(open));
            writes.extend((0..open.content.len()).map(|number| part_write(open, number)));
        }
        Self {
            record,
            open,
            failed: None,
            compaction: None,
            next_checkpoint: None,
            snapshot: None,
            now: 0,
            new_id,
            frames: Vec::new(),
            writes,
            record_changed: false,
        }
    }

    pub fn record(&self) -> &SessionRecord {
        &self.record
    }

    /// For what no frame tells.
    pub fn record_mut(&mut self) -> &mut SessionRecord {
        self.record_changed = true;
        &mut self.record
    }

    pub fn open_message(&self) -> Option<&Assistant> {
        self.open.as_ref()
    }

    /// The cards of the open message that have no result yet.
    pub fn open_cards(&self) -> impl Iterator<Item = &Card> {
        self.open.iter().flat_map(Assistant::cards).filter(|card| !card.state.is_settled())
    }

    /// The message of the last step, if that step failed.
    pub fn failed_step(&self) -> Option<&MessageId> {
        self.failed.as_ref().map(|failed| &failed.id)
    }

    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn set_now(&mut self, now: Millis) {
        self.now = now;
    }

    pub fn new_id(&self) -> EventId {
        (self.new_id)()
    }

    pub fn write(&mut self, write: SessionWrite) {
        self.writes.push(write);
    }

    pub fn take_frames(&mut self) -> Vec<SessionFrame> {
        std::mem::take(&mut self.frames)
    }

    pub fn take_writes(&mut self) -> Vec<SessionWrite> {
        if std::mem::take(&mut self.record_changed) {
            self.writes.push(SessionWrite::Record(Box::new(self.record.clone())));
        }
        std::mem::take(&mut self.writes)
    }

    pub fn emit(&mut self, event: SessionEvent) {
        self.emit_as(self.new_id(), event);
    }

    pub fn emit_as(&mut self, id: EventId, event: SessionEvent) {
        let seq = self.record.seq;
        if event.is_durable() {
            self.record_mut().seq += 1;
        }
        self.fold(&id, &event);
        self.frames.push(SessionFrame { id, created: self.now, seq, event });
    }

    /// Does nothing if no assistant message is open.
    pub fn emit_step(&mut self, event: StepEvent) {
        if let Some(message) = self.record.open_message.clone() {
            self.emit(SessionEvent::Step { message, event });
        }
    }

    /// Moves a message that was announced as enqueued into history.
    pub fn deliver(&mut self, id: MessageId, message: InboxMessage, checkpoint: Option<Checkpoint>) {
        self.emit(SessionEvent::Delivered { id: id.clone() });
        let written =
            Written { id: id.clone(), time: Created { created: self.now }, payload: message.payload };
        self.add_message(&match message.author {
            Author::User => Message::User(written),
            Author::Synthetic => Message::Synthetic(written),
        });
        if let Some(checkpoint) = checkpoint {
            self.next_checkpoint = None;
            self.write(SessionWrite::Checkpoint { message: id, checkpoint });
        }
    }

    /// Adds a message that does not wait for the agent.
    pub fn post(
        &mut self,
        id: Option<MessageId>,
        author: Author,
        payload: Payload,
        checkpoint: Option<Checkpoint>,
    ) {
        let id = id.unwrap_or_else(|| self.new_id().message_id());
        let message = InboxMessage { author, payload, delivery: Delivery::Steer };
        self.emit(SessionEvent::Enqueued { id: id.clone(), item: message.clone() });
        self.deliver(id, message, checkpoint);
    }

    /// Adds a folded row for people.
    pub fn post_notice(&mut self, mut title: String, text: String) {
        title.truncate(title.floor_char_boundary(MAX_NOTICE_TITLE_BYTES));
        self.post(
            None,
            Author::Synthetic,
            Payload { text, description: Some(title), ..Payload::default() },
            None,
        );
    }

    /// Adds a message that has no frame.
    pub fn add_message(&mut self, message: &Message) {
        self.write(SessionWrite::Message {
            id: message.id().clone(),
            kind: message.kind(),
            body: Raw::new(message),
        });
    }

    pub fn add_usage(&mut self, cost: f64, tokens: Tokens) {
        if cost > 0.0 || tokens != Tokens::default() {
            let info = &self.record.info;
            self.emit(SessionEvent::UsageUpdated {
                cost: info.cost + cost,
                tokens: info.tokens.plus(tokens),
            });
        }
    }

    pub fn set_next_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.next_checkpoint.get_or_insert(checkpoint);
    }

    pub fn set_snapshot(&mut self, snapshot: Option<String>) {
        self.snapshot = snapshot;
    }

    /// The prompts and steps among the writes that have not been taken. Each comes with whether it is a prompt.
    pub fn written_turn_messages(&self) -> Vec<(MessageId, bool)> {
        let of_turn = |write: &SessionWrite| match write {
            SessionWrite::Message { id, kind: kind @ ("user" | "assistant"), .. } => {
                Some((id.clone(), *kind == "user"))
            }
            _ => None,
        };
        self.writes.iter().filter_map(of_turn).collect()
    }

    /// Gives the session a title, unless a person has.
    pub fn suggest_title(&mut self, text: &str) {
        if let Some(title) = title_from(text)
            && !self.record.titled_by_user
            && self.record.info.title.as_ref() != Some(&title)
        {
            self.emit(SessionEvent::Renamed { title });
        }
    }

    /// Does nothing if a run is open.
    pub fn start_run(&mut self) {
        if !self.record.running {
            self.emit(SessionEvent::ExecutionStarted {});
        }
    }

    /// Does nothing if no run is open.
    pub fn end_run(&mut self, failure: Option<Failure>) {
        self.next_checkpoint = None;
        if self.record.running {
            self.emit(match failure {
                None => SessionEvent::ExecutionSucceeded {},
                Some(failure) if failure.is_aborted() => {
                    SessionEvent::ExecutionInterrupted { reason: "user" }
                }
                Some(error) => SessionEvent::ExecutionFailed { error },
            });
        }
    }

    /// `input` is the id of the request for it. Does nothing if a compaction is running.
    pub fn start_compaction(&mut self, reason: CompactionReason, input: Option<MessageId>) {
        if self.compaction.is_none() {
            self.emit(SessionEvent::CompactionStarted { reason, input });
        }
    }

    /// Does nothing if no compaction is running.
    pub fn end_compaction(&mut self, summary: Result<String, Failure>) {
        if let Some(RunningCompaction { reason, .. }) = self.compaction {
            self.emit(match summary {
                Ok(text) => SessionEvent::CompactionEnded { reason, text },
                Err(error) => SessionEvent::CompactionFailed { reason, error },
            });
        }
    }

    fn fold(&mut self, frame: &EventId, event: &SessionEvent) {
        let now = self.now;
        let time = Created { created: now };
        let id = frame.message_id();
        let info = &mut self.record.info;
        match event {
            // The inbox keeps its own entries, and `deliver` adds the message.
            SessionEvent::Created { .. }
            | SessionEvent::Deleted {}
            | SessionEvent::Forked { .. }
            | SessionEvent::Delivered { .. }
            | SessionEvent::Cancelled { .. }
            | SessionEvent::DeliveryChanged { .. } => {}
            SessionEvent::Enqueued { .. } => info.time.updated = now,
            SessionEvent::Renamed { title } => info.title = Some(title.clone()),
            SessionEvent::MetadataUpdated { metadata } => {
                info.metadata = Some(metadata.clone());
                self.write(SessionWrite::Metadata(metadata.clone()));
            }
            SessionEvent::Archived {} => info.time.archived = Some(now),
            SessionEvent::Unarchived {} => info.time.archived = None,
            SessionEvent::Viewed { idle } => info.time.viewed = Some(*idle),
            SessionEvent::RevertStaged { revert } => info.revert = Some(revert.clone()),
            SessionEvent::RevertCleared {} => info.revert = None,
            SessionEvent::RevertCommitted { to } => {
                info.revert = None;
                self.failed = None;
                self.write(SessionWrite::Truncate(to.clone()));
            }
            SessionEvent::UsageUpdated { cost, tokens } => {
                info.cost = *cost;
                info.tokens = *tokens;
                self.record_changed = true;
            }
            SessionEvent::ModelSelected { model, previous } => {
                info.model = Some(model.clone());
                self.add_message(&Message::ModelSwitched {
                    id,
                    time,
                    model: model.clone(),
                    previous: previous.clone(),
                });
            }
            SessionEvent::AgentSelected { agent, previous } => {
                info.agent = Some(agent.clone());
                self.add_message(&Message::AgentSwitched {
                    id,
                    time,
                    agent: agent.clone(),
                    previous: previous.clone(),
                });
            }
            SessionEvent::Moved { location, project } => {
                info.location = location.clone();
                info.project = project.clone();
                self.add_message(&Message::LocationSwitched {
                    id,
                    time,
                    location: location.clone(),
                    project: project.clone(),
                });
            }
            SessionEvent::ShellStarted { shell } => self.add_message(&shell_message(id, shell, None)),
            SessionEvent::ShellEnded { shell, output, message } => {
                self.add_message(&shell_message(message.clone(), shell, Some(output.clone())));
            }
            SessionEvent::CompactionStarted { reason, input } => {
                self.compaction =
                    Some(RunningCompaction { id: input.clone().unwrap_or(id), time, reason: *reason });
            }
            SessionEvent::CompactionEnded { text, .. } => {
                self.fold_compaction(CompactionResult::Completed { summary: text.clone() });
            }
            SessionEvent::CompactionFailed { error, .. } => {
                self.fold_compaction(CompactionResult::Failed { error: error.clone() });
            }
            SessionEvent::ExecutionStarted {} => {
                info.time.busy = Some(now);
                self.record.running = true;
            }
            SessionEvent::ExecutionSucceeded {} => self.fold_ending(id, RunOutcome::Succeeded, None),
            SessionEvent::ExecutionInterrupted { .. } => self.fold_ending(id, RunOutcome::Interrupted, None),
            SessionEvent::ExecutionFailed { error } => {
                self.fold_ending(id, RunOutcome::Failed, Some(error.clone()))
            }
            SessionEvent::Step { message, event: step } => self.fold_step(message, step, event.is_durable()),
        }
    }

    fn fold_compaction(&mut self, result: CompactionResult) {
        if let Some(RunningCompaction { id, time, reason }) = self.compaction.take() {
            self.add_message(&Message::Compaction(Compaction { id, time, reason, result }));
        }
    }

    fn fold_ending(&mut self, id: MessageId, outcome: RunOutcome, error: Option<Failure>) {
        self.record.running = false;
        let info = &mut self.record.info;
        info.outcome = Some(outcome);
        info.time.idle = Some(self.now);
        info.time.updated = self.now;
        self.add_message(&Message::Idle { id, time: Created { created: self.now }, outcome, error });
    }

    /// Deltas and progress are not durable. They change the open message, and are stored when their part ends.
    fn fold_step(&mut self, message: &MessageId, event: &StepEvent, durable: bool) {
        match event {
            StepEvent::Started { agent, model, snapshot, .. } => {
                let open = Assistant {
                    snapshot: snapshot.clone().map(|start| StepSnapshot { start }),
                    ..parts::new_step(message.clone(), agent.clone(), model.clone(), self.now)
                };
                self.write(head_write(&open));
                if let Some(checkpoint) = self.next_checkpoint.take() {
                    self.write(SessionWrite::Checkpoint { message: message.clone(), checkpoint });
                }
                self.record.open_message = Some(message.clone());
                self.open = Some(open);
            }
            StepEvent::RetryScheduled(retry) => {
                if let Some(failed) = self.failed.take() {
                    self.write(head_write(&Assistant { retry: Some(retry.clone()), ..failed }));
                }
            }
            _ => {
                let Some(open) = &mut self.open else { return };
                match parts::apply(open, event, self.now) {
                    Some(parts::Changed::Head) => self.writes.push(head_write(open)),
                    Some(parts::Changed::Part(number)) if durable => {
                        self.writes.push(part_write(open, number))
                    }
                    _ => {}
                }
                if let Some(completed) = self.open.take_if(|open| open.time.completed.is_some()) {
                    self.record.open_message = None;
                    self.failed =
                        completed.error.is_some().then(|| Assistant { content: Vec::new(), ..completed });
                }
            }
        }
    }
}

fn head_write(message: &Assistant) -> SessionWrite {
    let head = Message::Assistant(Assistant { content: Vec::new(), ..message.clone() });
    SessionWrite::Message { id: message.id.clone(), kind: head.kind(), body: Raw::new(&head) }
}

fn part_write(message: &Assistant, number: usize) -> SessionWrite {
    SessionWrite::Part { message: message.id.clone(), number, body: Raw::new(&message.content[number]) }
}

fn shell_message(id: MessageId, shell: &ShellInfo, output: Option<OutputPage>) -> Message {
    Message::Shell {
        id,
        time: StepTime { created: shell.time.started, streamed: None, completed: shell.time.completed },
        shell: shell.id.clone(),
        command: shell.command.clone(),
        status: shell.status,
        exit: shell.exit,
        output,
    }
}

#[cfg(test)]
mod tests {
    use super::title_from;

    #[test]
    fn a_title_is_the_first_line_that_has_words_and_is_cut_between_characters() {
        assert_eq!(title_from("\n  Fix the parser \nplease").as_deref(), Some("Fix the parser"));
        assert_eq!(title_from(&"é".repeat(61)), Some(format!("{}…", "é".repeat(60))));
        assert_eq!(title_from(" \n"), None);
    }
}
