//! The prompts, notes and compactions that wait for the agent, in one queue.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::json::Raw;
use crate::opencode::{Author, CompactionReason, Delivery, Failure, InboxItem, MessageId, SessionEvent};
use crate::session::error::Error;
use crate::session::transcript::Transcript;
use crate::session::wording;
use crate::store::{Checkpoint, InboxEntry, SessionWrite};

const MAX_ENTRIES: usize = 256;
const MAX_BYTES: usize = 64 << 20;
/// How many delivered ids are remembered, so that a repeat which raced with the delivery is not added again.
const MAX_RECENT_IDS: usize = 64;

#[derive(Clone, Default)]
pub struct Inbox {
    /// Oldest first.
    entries: Vec<Waiting>,
    recently_delivered: VecDeque<MessageId>,
}

#[derive(Clone)]
struct Waiting {
    place: u64,
    entry: InboxEntry,
    /// It starts a run if none is open. Otherwise it waits for one.
    starts_run: bool,
    /// It was given to the agent, and has not entered its context.
    sent: bool,
    /// When it was sent, it was the one to start the agent's turn.
    began_turn: bool,
    /// An agent that is gone, or going, may have taken it without saying so.
    is_in_doubt: bool,
}

/// A message that should go to the agent now.
pub struct Due {
    pub item: Arc<InboxItem>,
    /// As a note that starts no turn, and not as a prompt.
    pub as_note: bool,
}

impl Waiting {
    fn message(&self) -> Option<&Arc<InboxItem>> {
        self.entry.message()
    }

    fn write(&self) -> SessionWrite {
        SessionWrite::InboxEntry {
            id: self.entry.id().clone(),
            place: self.place,
            body: Raw::new(&self.entry),
        }
    }
}

impl Inbox {
    pub fn new(stored: Vec<(u64, InboxEntry)>) -> Self {
        let waiting = |(place, entry)| Waiting {
            place,
            entry,
            starts_run: false,
            sent: false,
            began_turn: false,
            is_in_doubt: false,
        };
        Self { entries: stored.into_iter().map(waiting).collect(), recently_delivered: VecDeque::new() }
    }

    pub fn message(&self, id: &MessageId) -> Option<&Arc<InboxItem>> {
        self.entries.iter().filter_map(Waiting::message).find(|item| item.id == *id)
    }

    pub fn any_sent(&self) -> bool {
        self.entries.iter().any(|waiting| waiting.sent)
    }

    /// The messages that were given to the last agent, which has not said what became of them.
    pub fn unconfirmed(&self) -> Vec<Arc<InboxItem>> {
        let given = self.entries.iter().filter(|waiting| waiting.sent || waiting.is_in_doubt);
        given.filter_map(Waiting::message).cloned().collect()
    }

    pub fn wants_run(&self) -> bool {
        self.entries.iter().any(|waiting| waiting.starts_run || waiting.message().is_none())
    }

    pub fn starts_run(&self, id: &MessageId) -> bool {
        self.place_of(id).is_some_and(|place| self.entries[place].starts_run)
    }

    pub fn bytes(&self) -> usize {
        self.entries.iter().filter_map(Waiting::message).map(|item| item.message.payload.bytes()).sum()
    }

    pub fn ensure_room(&self) -> Result<(), Error> {
        if self.entries.len() >= MAX_ENTRIES || self.bytes() > MAX_BYTES {
            return Err(Error::InboxFull { items: MAX_ENTRIES, bytes: MAX_BYTES });
        }
        Ok(())
    }

    /// An id that is waiting, or was just delivered, is not added again.
    pub fn add(&mut self, transcript: &mut Transcript, entry: InboxEntry, starts_run: bool) {
        if self.place_of(entry.id()).is_some() || self.recently_delivered.contains(entry.id()) {
            return;
        }
        if let InboxEntry::Message(item) = &entry {
            transcript.emit(SessionEvent::Enqueued { id: item.id.clone(), item: item.message.clone() });
        }
        let place = self.entries.last().map_or(0, |last| last.place + 1);
        let waiting =
            Waiting { place, entry, starts_run, sent: false, began_turn: false, is_in_doubt: false };
        transcript.write(waiting.write());
        self.entries.push(waiting);
    }

    /// Changes when a message will go to the agent, or with no `delivery` takes it back.
    pub fn amend(
        &mut self,
        transcript: &mut Transcript,
        id: MessageId,
        delivery: Option<Delivery>,
    ) -> Result<(), Error> {
        let waiting = self.entries.iter_mut().find(|waiting| *waiting.entry.id() == id && !waiting.sent);
        let Some(waiting) = waiting else { return Err(Error::NotWaiting(id)) };
        let InboxEntry::Message(item) = &mut waiting.entry else { return Err(Error::NotWaiting(id)) };
        match delivery {
            Some(delivery) => {
                Arc::make_mut(item).message.delivery = delivery;
                transcript.write(waiting.write());
                transcript.emit(SessionEvent::DeliveryChanged { id, delivery });
            }
            None => {
                self.remove(transcript, &id);
                transcript.emit(SessionEvent::Cancelled { id });
            }
        }
        Ok(())
    }

    /// Whether `take_due` would give a message.
    pub fn has_due(&self, agent_in_turn: bool) -> bool {
        self.next_due(!agent_in_turn && !self.any_sent()).is_some()
    }

    /// Marks the next message as sent. Messages that steer go at once. Queued ones go when the agent has no turn and
    /// nothing is on its way, and never ahead of a compaction that was asked for before them.
    pub fn take_due(&mut self, agent_in_turn: bool) -> Option<Due> {
        let quiet = !agent_in_turn && !self.any_sent();
        let place = self.next_due(quiet)?;
        self.entries[place].sent = true;
        let item = self.entries[place].message()?.clone();
        // Something has to start the agent's turn, and only a prompt does.
        let as_note = item.message.author == Author::Synthetic && (!quiet || self.next_due(true).is_some());
        self.entries[place].began_turn = quiet && !as_note;
        Some(Due { item, as_note })
    }

    /// Takes the oldest compaction, unless a message that was queued before it starts a run first.
    pub fn take_compaction(&mut self, transcript: &mut Transcript) -> Option<MessageId> {
        let first = self.entries.iter().find(|waiting| waiting.starts_run || waiting.message().is_none())?;
        let InboxEntry::Compaction(id) = first.entry.clone() else { return None };
        self.remove(transcript, &id);
        Some(id)
    }

    /// Shows each waiting compaction as one that failed.
    pub fn fail_compactions(&mut self, transcript: &mut Transcript, failure: &Failure) {
        let compactions = self.entries.iter().filter(|waiting| waiting.message().is_none());
        for id in compactions.map(|waiting| waiting.entry.id().clone()).collect::<Vec<_>>() {
            self.remove(transcript, &id);
            transcript.start_compaction(CompactionReason::Manual, Some(id));
            transcript.end_compaction(Err(failure.clone()));
        }
    }

    /// Moves a message into history. Returns false if it is not waiting.
    pub fn deliver(
        &mut self,
        transcript: &mut Transcript,
        id: &MessageId,
        checkpoint: Option<Checkpoint>,
    ) -> bool {
        let Some(item) = self.message(id).cloned() else { return false };
        self.remove(transcript, id);
        transcript.deliver(id.clone(), Arc::unwrap_or_clone(item).message, checkpoint);
        if self.recently_delivered.len() == MAX_RECENT_IDS {
            self.recently_delivered.pop_front();
        }
        self.recently_delivered.push_back(id.clone());
        true
    }

    /// The agent has died. If it did so over the message that was to start its turn, sending that again could end
    /// every later agent too. So that message enters history, marked as not delivered.
    pub fn give_up_on_fatal_message(&mut self, transcript: &mut Transcript) {
        if let Some(fatal) = self.entries.iter().find(|waiting| waiting.sent && waiting.began_turn) {
            self.deliver(transcript, &fatal.entry.id().clone(), None);
            let (title, text) = wording::not_delivered();
            transcript.post_notice(title, text);
        }
    }

    /// The agent is gone, so the messages that it had not taken wait again.
    pub fn mark_all_unsent(&mut self) {
        for waiting in &mut self.entries {
            waiting.is_in_doubt = std::mem::take(&mut waiting.sent);
        }
    }

    /// The agent did not take this message, so it waits again.
    pub fn mark_unsent(&mut self, id: &MessageId) {
        if let Some(place) = self.place_of(id) {
            self.entries[place].sent = false;
        }
    }

    /// The messages stay, but none of them starts a run.
    pub fn pause(&mut self) {
        for waiting in &mut self.entries {
            waiting.starts_run = false;
        }
    }

    fn next_due(&self, quiet: bool) -> Option<usize> {
        let unsent = || (0..self.entries.len()).filter(|&place| !self.entries[place].sent);
        let message = |place: usize| self.entries[place].message();
        let steering = unsent()
            .find(|&place| message(place).is_some_and(|item| item.message.delivery == Delivery::Steer));
        steering.or_else(|| unsent().next().filter(|&place| quiet && message(place).is_some()))
    }

    fn place_of(&self, id: &MessageId) -> Option<usize> {
        self.entries.iter().position(|waiting| waiting.entry.id() == id)
    }

    fn remove(&mut self, transcript: &mut Transcript, id: &MessageId) {
        self.entries.retain(|waiting| waiting.entry.id() != id);
        transcript.write(SessionWrite::RemoveInboxEntry(id.clone()));
    }
}
