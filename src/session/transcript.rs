//! One conversation as a state machine: what happens goes in, and frames and messages come out. No I/O.
//!
//! This file has the run and its inbox. `steps` adds the agent's replies, and `cards` its background work.

use serde::Deserialize;

use super::history::History;
use super::steps::Step;
use crate::agent::wire::{Entry, EntryBody, Event, Message as AgentMessage};
use crate::opencode::{
    Author, Delivery, EventId, Failure, InboxItem, Letter, Message, MessageId, Payload, SessionEvent,
};
use crate::store::SessionRecord;
use crate::util::Millis;

/// How many notes of our own are remembered, to be recognised if the agent echoes them as the user's.
const REMEMBERED_NOTES: usize = 32;

pub struct Transcript {
    pub history: History,
    /// The time of whatever is happening.
    pub now: Millis,
    pub outbox: Outbox,
    pub(super) step: Option<Step>,
    run: Run,
    /// Inbox items that were written to the agent as prompts, and that it has not echoed yet.
    sent: Vec<MessageId>,
    notes: Vec<String>,
}

/// What has to be stored and sent.
#[derive(Default)]
pub struct Outbox {
    pub frames: Vec<Emitted>,
    pub messages: Vec<Message>,
    /// The record has changed, even if no durable frame says so.
    pub record_changed: bool,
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
    /// Why the last step failed.
    failure: Option<Failure>,
}

/// An inbox item that should go to the agent now.
pub struct Due {
    pub id: MessageId,
    pub text: String,
    /// As a note that starts no turn, and not as a prompt.
    pub as_note: bool,
}

impl Transcript {
    pub fn new(history: History) -> Self {
        let (outbox, run) = (Outbox::default(), Run::default());
        Self { history, now: 0, outbox, step: None, run, sent: Vec::new(), notes: Vec::new() }
    }

    pub fn record(&self) -> &SessionRecord {
        &self.history.record
    }

    /// For what no frame tells.
    pub fn record_mut(&mut self) -> &mut SessionRecord {
        self.outbox.record_changed = true;
        &mut self.history.record
    }

    pub fn emit(&mut self, event: SessionEvent) {
        let (id, seq) = (EventId::mint(), self.history.record.seq);
        // The open message takes its place in history before any that is added while it is open.
        let added = self.history.apply(&event, &id, self.now);
        if added.is_some() {
            self.outbox.messages.extend(self.history.open.clone().map(Message::Assistant));
        }
        self.outbox.messages.extend(added);
        if event.signature().1.is_some() {
            self.record_mut().seq += 1;
        }
        self.outbox.frames.push(Emitted { id, event, seq });
    }

    pub fn enqueue(&mut self, id: MessageId, item: Letter) -> InboxItem {
        self.emit(SessionEvent::Enqueued { id, item });
        self.record().inbox.last().cloned().expect("it was just added")
    }

    /// Adds a message that is for people alone.
    pub fn post(&mut self, id: Option<MessageId>, payload: Payload) {
        let id = id.unwrap_or_else(MessageId::mint);
        self.enqueue(id.clone(), Letter { author: Author::Synthetic, payload, delivery: Delivery::Steer });
        self.emit(SessionEvent::Delivered { id });
    }

    /// Adds a folded row with this title.
    pub fn post_notice(&mut self, title: String, text: String) {
        self.post(None, Payload { text, description: Some(title), metadata: None });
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

    /// Takes the next item that should go to the agent. Answer with `deliver` if it goes as a note.
    pub fn take_due(&mut self) -> Option<Due> {
        let quiet = !self.run.agent_running && self.sent.is_empty();
        let sendable = self.record().running && !self.run.interrupted;
        let mut unsent = self.record().inbox.iter().filter(|item| sendable && !self.sent.contains(&item.id));
        let steering = |item: &&InboxItem| item.letter.delivery == Delivery::Steer;
        let item = unsent.clone().find(steering).or_else(|| unsent.clone().next().filter(|_| quiet))?;
        // Something has to start the agent's run, and only a prompt does.
        let as_note =
            item.letter.author == Author::Synthetic && (!quiet || unsent.any(|other| other.id != item.id));
        let due = Due { id: item.id.clone(), text: item.letter.payload.text.clone(), as_note };
        self.sent.extend((!as_note).then(|| due.id.clone()));
        Some(due)
    }

    pub fn deliver(&mut self, id: MessageId) {
        self.sent.retain(|sent| *sent != id);
        if self.record().inbox.iter().any(|item| item.id == id) {
            self.emit(SessionEvent::Delivered { id });
        }
    }

    pub fn remember_note(&mut self, text: &str) {
        self.notes.truncate(REMEMBERED_NOTES - 1);
        self.notes.insert(0, text.to_owned());
    }

    /// The agent refused an item. It stays in history, so that the person's words are not lost.
    pub fn reject(&mut self, id: MessageId, failure: Failure) {
        self.deliver(id);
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
        self.run.agent_running = false;
        if self.record().running {
            self.emit(SessionEvent::ExecutionFailed { error: failure });
        }
    }

    /// Whether this event is the agent repeating words that we gave it.
    pub fn is_echo(&self, event: &Event) -> bool {
        let Event::MessageEnd { message: AgentMessage::User { content } } = event else { return false };
        let text = content.text();
        self.notes.contains(&text) || self.sent_with_text(&text).is_some()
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
            Event::MessageEnd { message: AgentMessage::User { content } } => {
                let text = content.text();
                // The agent expands templates, so an echo may differ from what was sent.
                let foreign = self.notes.contains(&text) || text.starts_with("<system-reminder>");
                let oldest = self.sent.first().filter(|_| !foreign).cloned();
                self.sent_with_text(&text).or(oldest).into_iter().for_each(|id| self.deliver(id));
            }
            Event::EntryAppended { entry: Entry { body: EntryBody::Custom { custom_type, data }, .. } }
                if custom_type == "senpi.todo-state" =>
            {
                Vec::deserialize(&data["phases"]).into_iter().for_each(|todo| self.record_mut().todo = todo);
            }
            _ => self.hear_step(event),
        }
    }

    /// Notes how the latest step went. The last one decides how the run ends.
    pub(super) fn set_failure(&mut self, failure: Option<Failure>) {
        self.run.failure = failure;
    }

    fn deliver_sent(&mut self) {
        std::mem::take(&mut self.sent).into_iter().for_each(|id| self.deliver(id));
    }

    fn sent_with_text(&self, text: &str) -> Option<MessageId> {
        let mut sent = self.record().inbox.iter().filter(|item| self.sent.contains(&item.id));
        sent.find(|item| item.letter.payload.text == text).map(|item| item.id.clone())
    }

    /// Ends the run if nothing more belongs to it.
    pub fn conclude(&mut self) {
        if !self.record().running || self.run.agent_running || !self.sent.is_empty() {
            return;
        }
        match self.run.failure.clone() {
            _ if self.run.interrupted => self.emit(SessionEvent::ExecutionInterrupted { reason: "user" }),
            Some(error) if error.kind == "aborted" => {
                self.emit(SessionEvent::ExecutionInterrupted { reason: "user" })
            }
            Some(error) => self.emit(SessionEvent::ExecutionFailed { error }),
            None if self.record().inbox.is_empty() => self.emit(SessionEvent::ExecutionSucceeded {}),
            None => {}
        }
    }
}
