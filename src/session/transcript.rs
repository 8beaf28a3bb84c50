//! One conversation as a state machine: what happens goes in, and frames and messages come out. No I/O.
//!
//! This file has the run and its inbox. `steps` adds the agent's replies, and `cards` its background work.

use serde::Deserialize;

use super::attachments;
use super::history::History;
use super::steps::Step;
use crate::agent::pi::Image;
use crate::agent::pi::wire::{Entry, EntryBody, Event, Message as AgentMessage};
use crate::opencode::{
    Author, CompactionReason, Delivery, EventId, Failure, InboxItem, InboxMessage, Message, MessageId,
    Payload, SessionEvent,
};
use crate::store::SessionRecord;
use crate::util::Millis;

/// How many notes of our own are remembered, to be recognised if the agent echoes them as the user's.
const REMEMBERED_NOTES: usize = 32;
const MAX_TITLE_CHARS: usize = 60;

pub struct Transcript {
    pub history: History,
    /// The time of whatever is happening.
    pub now: Millis,
    pub outbox: Outbox,
    pub(super) step: Option<Step>,
    /// The time of the last entry that was replayed from a file, while its turn is open.
    pub(super) replayed_at: Option<Millis>,
    run: Run,
    /// Inbox items that were written to the agent as prompts, and that it has not echoed yet.
    sent: Vec<(MessageId, String)>,
    notes: Vec<String>,
    compaction: Option<CompactionReason>,
}

/// What has to be stored and sent.
#[derive(Default)]
pub struct Outbox {
    pub frames: Vec<Emitted>,
    pub messages: Vec<Message>,
    /// The agent's own timestamp for each prompt, by which its entry is found again.
    pub anchors: Vec<(MessageId, Millis)>,
    pub record_changed: bool,
    /// The inbox or the instructions have changed. They can be large, so they are stored apart.
    pub bulk_changed: bool,
}

pub struct Emitted {
    pub id: EventId,
    pub event: SessionEvent,
    pub seq: u64,
}

/// One OpenCode execution, which may span several runs of the agent.
#[derive(Default)]
struct Run {
    agent_running: bool,
    interrupted: bool,
    /// The compaction that a person asked for. The agent refuses prompts meanwhile.
    compacting: Option<MessageId>,
    /// Why the last step failed.
    failure: Option<Failure>,
}

/// An inbox item that should go to the agent now.
pub struct Due {
    pub id: MessageId,
    pub text: String,
    pub images: Vec<Image>,
    /// As a note that starts no turn, and not as a prompt.
    pub as_note: bool,
}

/// The first line of a text, cut to the length of a title.
pub fn title_from(text: &str) -> Option<String> {
    let line = text.lines().map(str::trim).find(|line| !line.is_empty())?;
    Some(
        line.char_indices()
            .nth(MAX_TITLE_CHARS)
            .map_or(line.to_owned(), |(cut, _)| format!("{}…", &line[..cut])),
    )
}

impl Transcript {
    pub fn new(history: History) -> Self {
        let (outbox, run, sent, notes) = Default::default();
        Self { history, now: 0, outbox, step: None, replayed_at: None, run, sent, notes, compaction: None }
    }

    pub fn record(&self) -> &SessionRecord {
        &self.history.record
    }

    /// For what no frame tells.
    pub fn record_mut(&mut self) -> &mut SessionRecord {
        self.outbox.record_changed = true;
        &mut self.history.record
    }

    pub fn bulk_mut(&mut self) -> &mut SessionRecord {
        self.outbox.bulk_changed = true;
        self.record_mut()
    }

    pub fn emit(&mut self, event: SessionEvent) {
        self.emit_as(EventId::mint(), event);
    }

    pub fn emit_as(&mut self, id: EventId, event: SessionEvent) {
        let (name, version) = event.signature();
        let seq = self.history.record.seq;
        let added = self.history.apply(&event, &id, self.now);
        // The open message takes its place in history before any that is added while it is open.
        if added.is_some() {
            self.outbox.messages.extend(self.history.open.clone().map(Message::Assistant));
        }
        self.outbox.messages.extend(added);
        self.outbox.bulk_changed |= name.starts_with("session.inbox.");
        if version.is_some() {
            self.record_mut().seq += 1;
        }
        self.outbox.frames.push(Emitted { id, event, seq });
    }

    pub fn enqueue(&mut self, id: MessageId, item: InboxMessage) -> InboxItem {
        self.emit(SessionEvent::Enqueued { id, item });
        self.record().inbox.last().cloned().expect("it was just added")
    }

    /// Adds a message that is for people alone.
    pub fn post(&mut self, id: Option<MessageId>, payload: Payload) {
        let id = id.unwrap_or_else(MessageId::mint);
        self.enqueue(
            id.clone(),
            InboxMessage { author: Author::Synthetic, payload, delivery: Delivery::Steer },
        );
        self.emit(SessionEvent::Delivered { id });
    }

    /// Adds a folded row with this title.
    pub fn post_notice(&mut self, title: String, text: String) {
        self.post(None, Payload { text, description: Some(title), ..Payload::default() });
    }

    /// Gives the session a title, unless a person has.
    pub fn suggest_title(&mut self, text: &str) {
        let title = title_from(text).filter(|title| self.record().info.title.as_ref() != Some(title));
        if let Some(title) = title.filter(|_| !self.record().titled_by_user) {
            self.emit(SessionEvent::Renamed { title });
        }
    }

    pub fn begin_run(&mut self) {
        if !self.record().running {
            self.run = Run::default();
            self.emit(SessionEvent::ExecutionStarted {});
        }
    }

    /// Marks the run as interrupted, and says whether there is one.
    pub fn interrupt(&mut self) -> bool {
        self.run.interrupted = self.record().running;
        self.conclude();
        self.run.interrupted
    }

    pub fn is_interrupted(&self) -> bool {
        self.record().running && self.run.interrupted
    }

    /// A prompt is with the agent, and has not entered its context.
    pub fn has_unechoed(&self) -> bool {
        !self.sent.is_empty()
    }

    pub fn is_sent(&self, id: &MessageId) -> bool {
        self.sent.iter().any(|(sent, _)| sent == id)
    }

    pub fn is_running_command(&self) -> bool {
        self.sent.iter().any(|(_, text)| text.starts_with('/'))
    }

    /// Takes the next item that should go to the agent. Answer with `deliver` if it goes as a note.
    pub fn take_due(&mut self) -> Option<Due> {
        let quiet = !self.run.agent_running && self.sent.is_empty();
        let sendable = self.record().running && !self.run.interrupted && self.run.compacting.is_none();
        let mut unsent = self.record().inbox.iter().filter(|item| sendable && !self.is_sent(&item.id));
        let steering = |item: &&InboxItem| item.letter.delivery == Delivery::Steer;
        let item = unsent.clone().find(steering).or_else(|| unsent.clone().next().filter(|_| quiet))?;
        // Something has to start the agent's run, and only a prompt does.
        let as_note =
            item.letter.author == Author::Synthetic && (!quiet || unsent.any(|other| other.id != item.id));
        let (text, images) = attachments::for_agent(&item.letter.payload);
        let due = Due { id: item.id.clone(), text, images, as_note };
        self.sent.extend((!as_note).then(|| (due.id.clone(), due.text.clone())));
        Some(due)
    }

    /// `anchor` is the agent's timestamp for it.
    pub fn deliver(&mut self, id: MessageId, anchor: Option<Millis>) {
        self.sent.retain(|(sent, _)| *sent != id);
        if self.record().inbox.iter().any(|item| item.id == id) {
            self.outbox.anchors.extend(anchor.map(|anchor| (id.clone(), anchor)));
            self.emit(SessionEvent::Delivered { id });
        }
    }

    pub fn remember_note(&mut self, text: &str) {
        self.notes.truncate(REMEMBERED_NOTES - 1);
        self.notes.insert(0, text.to_owned());
    }

    /// Whether a user message is ours or the agent's own, and not a person's prompt.
    pub(super) fn is_note(&self, text: &str) -> bool {
        self.notes.iter().any(|note| note == text) || text.starts_with("<system-reminder>")
    }

    /// The agent refused an item. It stays in history, so that the person's words are not lost.
    pub fn reject(&mut self, id: MessageId, failure: Failure) {
        self.deliver(id, None);
        match self.run.agent_running {
            true => self.post_notice("The agent refused a message".to_owned(), failure.message),
            false => self.cut(failure),
        }
    }

    /// The agent took the prompts that it was sent and ran nothing, as it does for a slash command.
    pub fn give_up_waiting(&mut self) {
        if !self.run.agent_running {
            self.deliver_sent();
            self.conclude();
        }
    }

    /// Ends the run, if there is one, because the agent or the server is gone.
    pub fn cut(&mut self, failure: Failure) {
        // Sending these again could repeat whatever they set off.
        self.deliver_sent();
        self.fail_step(&failure);
        self.end_compaction(Err(failure.clone()));
        self.run = Run { failure: Some(failure), ..Run::default() };
        self.end_run();
    }

    /// Whether this event is the agent repeating words that we gave it.
    pub fn is_echo(&self, event: &Event) -> bool {
        let Event::MessageEnd { message: AgentMessage::User { content, .. } } = event else { return false };
        let text = content.text();
        self.notes.contains(&text) || self.sent.iter().any(|(_, sent)| *sent == text)
    }

    pub fn hear(&mut self, event: &Event) {
        match event {
            Event::AgentStart => {
                self.begin_run();
                self.run.agent_running = true;
            }
            Event::AgentSettled => {
                self.end_step();
                self.run.agent_running = false;
                if self.run.interrupted {
                    // What the agent had queued stays queued, and no run will come of it.
                    self.deliver_sent();
                }
                self.conclude();
            }
            Event::MessageEnd { message: AgentMessage::User { content, timestamp } } => {
                let text = content.text();
                // The agent expands templates, so an echo may differ from what was sent.
                let foreign = self.is_note(&text);
                let echoed = self
                    .sent
                    .iter()
                    .find(|(_, sent)| *sent == text)
                    .or(self.sent.first().filter(|_| !foreign));
                if let Some((id, _)) = echoed {
                    self.deliver(id.clone(), *timestamp);
                }
            }
            Event::SessionInfoChanged { name: Some(name) } => self.suggest_title(name),
            Event::CompactionStart { reason } => self.start_compaction(reason == "manual"),
            Event::CompactionEnd { result: Some(result), .. } => {
                self.end_compaction(Ok(result.summary.clone()))
            }
            Event::CompactionEnd { error_message, .. } => {
                self.end_compaction(Err(Failure::new(
                    "compaction",
                    error_message.as_deref().unwrap_or("It was cancelled"),
                )));
            }
            Event::EntryAppended { entry: Entry { body: EntryBody::Custom { custom_type, data }, .. } }
                if custom_type == "senpi.todo-state" =>
            {
                Vec::deserialize(&data["phases"]).into_iter().for_each(|todo| self.record_mut().todo = todo);
            }
            _ => self.hear_step(event),
        }
    }

    /// Begins a run for a compaction, unless one is running.
    pub fn begin_compaction_run(&mut self, id: &MessageId) -> bool {
        let idle = !self.record().running;
        if idle {
            self.begin_run();
            self.run.compacting = Some(id.clone());
        }
        idle
    }

    pub fn end_compaction_run(&mut self, failure: Option<Failure>) {
        if self.run.compacting.take().is_some() && !self.run.agent_running {
            self.run.failure = failure;
            // Context that waits for the next prompt must not start a turn now.
            if self.record().inbox.iter().all(|item| item.letter.author == Author::Synthetic) {
                self.end_run();
            }
            self.conclude();
        }
    }

    pub(super) fn start_compaction(&mut self, manual: bool) {
        let reason = if manual { CompactionReason::Manual } else { CompactionReason::Auto };
        if self.compaction.replace(reason).is_none() {
            self.emit(SessionEvent::CompactionStarted { reason, input: self.run.compacting.clone() });
        }
    }

    pub(super) fn end_compaction(&mut self, summary: Result<String, Failure>) {
        let Some(reason) = self.compaction.take() else { return };
        self.forget_told_instructions();
        self.emit(match summary {
            Ok(text) => SessionEvent::CompactionEnded { reason, text },
            Err(error) => SessionEvent::CompactionFailed { reason, error },
        });
    }

    /// Notes how the latest step went. The last one decides how the run ends.
    pub(super) fn set_failure(&mut self, failure: Option<Failure>) {
        self.run.failure = failure;
    }

    fn deliver_sent(&mut self) {
        std::mem::take(&mut self.sent).into_iter().for_each(|(id, _)| self.deliver(id, None));
    }

    /// Ends the run if nothing more belongs to it.
    pub fn conclude(&mut self) {
        let at_work = self.run.agent_running || self.run.compacting.is_some() || !self.sent.is_empty();
        let goes_on = !self.run.interrupted && self.run.failure.is_none() && !self.record().inbox.is_empty();
        if !at_work && !goes_on {
            self.end_run();
        }
    }

    pub(super) fn end_run(&mut self) {
        match self.run.failure.clone() {
            _ if !self.record().running => {}
            _ if self.run.interrupted => self.emit(SessionEvent::ExecutionInterrupted { reason: "user" }),
            Some(error) if error.kind == "aborted" => {
                self.emit(SessionEvent::ExecutionInterrupted { reason: "user" })
            }
            Some(error) => self.emit(SessionEvent::ExecutionFailed { error }),
            None => self.emit(SessionEvent::ExecutionSucceeded {}),
        }
    }
}
