//! Decides what goes to the agent next: a note, a message of the inbox, or a wake-up.

use std::collections::VecDeque;
use std::sync::Arc;

use super::inbox::{Due, Inbox};
use super::io::{Effect, Now};
use super::lifecycle::{Lifecycle, Purpose};
use super::notes::{self, Note, Notes, Recipient, Subject};
use super::turn::Turn;
use super::wakeups::PendingWakeups;
use super::work::ForAgent;
use crate::agent::{self, Prompt, Request};
use crate::opencode::catalog::AGENT_ID;
use crate::opencode::{self, Author, Created, InboxItem, InboxMessage};
use crate::session::attachments;
use crate::session::transcript::Transcript;
use crate::store::{InboxEntry, Instructions};

/// How many notes may wait for a running agent. Later ones wait for its next prompt.
const MAX_QUEUED_NOTES: usize = 2048;

#[derive(Clone)]
pub struct Delivery {
    pub inbox: Inbox,
    pub notes: Notes,
    pub wakeups: PendingWakeups,
    /// They go to the running agent one at a time, so that a correction follows the note that it corrects.
    queued_notes: VecDeque<Note>,
    /// The agent has refused a note since its last prompt. Offering it again first would hold that prompt for ever.
    note_refused: bool,
}

impl Delivery {
    pub fn new(inbox: Vec<(u64, InboxEntry)>, instructions: Instructions) -> Self {
        Self {
            inbox: Inbox::new(inbox),
            notes: Notes::new(instructions),
            wakeups: PendingWakeups::default(),
            queued_notes: VecDeque::new(),
            note_refused: false,
        }
    }

    pub fn add(&mut self, transcript: &mut Transcript, agent: &mut Lifecycle, for_agent: ForAgent, now: Now) {
        match for_agent {
            ForAgent::Nothing => {}
            ForAgent::Note(note) => self.tell(transcript, agent, note),
            ForAgent::NoteBeforeNextPrompt(text) => notes::postpone(transcript, text),
            ForAgent::Wake(report) => self.wakeups.add(report, now.instant),
            ForAgent::Context(payload) => {
                let item = InboxItem {
                    id: transcript.new_id().message_id(),
                    session: transcript.record().info.id.clone(),
                    time: Created { created: now.millis },
                    message: InboxMessage {
                        author: Author::Synthetic,
                        payload,
                        delivery: opencode::Delivery::Steer,
                    },
                };
                self.inbox.add(transcript, InboxEntry::Message(Arc::new(item)), false);
            }
        }
    }

    /// Notes go one at a time.
    pub fn send_note(&mut self, agent: &mut Lifecycle) {
        if !agent.awaits(|purpose| matches!(purpose, Purpose::Note(_)))
            && let Some(note) = self.queued_notes.pop_front()
        {
            let request = match note.recipient.clone() {
                Some(Recipient { subagent, text }) => Request::NoteToSubagent { id: subagent, text },
                None => Request::Note(note.text.clone()),
            };
            agent.call(request, Purpose::Note(note));
        }
    }

    pub fn on_note_reply(
        &mut self,
        transcript: &mut Transcript,
        agent: &mut Lifecycle,
        note: Note,
        result: Result<(), agent::Error>,
    ) {
        match result {
            // An agent that is slow to answer still has the note in its pipe.
            Ok(()) | Err(agent::Error::Timeout(_)) => self.finish_note(transcript, agent, note.subject),
            Err(_) if note.recipient.is_some() => {
                self.queued_notes.push_front(Note { recipient: None, ..note })
            }
            Err(_) => {
                self.note_refused = true;
                self.postpone(transcript, agent, note);
            }
        }
    }

    /// The agent is gone. What it did not take waits for the next one.
    pub fn abandon(&mut self, transcript: &mut Transcript, agent: &mut Lifecycle) {
        for purpose in agent.take_calls() {
            match purpose {
                Purpose::Note(note) => self.postpone(transcript, agent, note),
                Purpose::Wake(text) => notes::postpone(transcript, text),
                Purpose::Prompt(_) | Purpose::Interrupt | Purpose::Compact => {}
            }
        }
        while let Some(note) = self.queued_notes.pop_front() {
            self.postpone(transcript, agent, note);
        }
        self.note_refused = false;
        self.inbox.mark_all_unsent();
    }

    /// No agent can be started for them, so they wait for the next prompt.
    pub fn postpone_wakeups(&mut self, transcript: &mut Transcript, now: Now) {
        if !self.wakeups.is_empty() {
            notes::postpone(transcript, self.wakeups.take(now.instant).text);
        }
    }

    /// A prompt or a wake-up goes after all notes, and when all earlier requests have their replies.
    pub fn send_input(&mut self, transcript: &mut Transcript, agent: &mut Lifecycle, turn: &Turn, now: Now) {
        if !self.queued_notes.is_empty() || agent.awaits_any() {
            return;
        }
        let takes_messages = matches!(turn, Turn::Running | Turn::Prompting { failure: None });
        let has_message = takes_messages && self.inbox.has_due(turn.agent_in_turn());
        if !has_message && !self.wakeups.is_due(now.instant) {
            return;
        }
        if !self.note_refused
            && let Some(text) = self.notes.take_pending(transcript)
        {
            // What the agent has not been told goes first. The rest follows when this note has its reply.
            return self.queued_notes.push_back(Note::new(text));
        }
        if has_message && let Some(due) = self.inbox.take_due(turn.agent_in_turn()) {
            return self.send_message(transcript, agent, due);
        }
        let wakeup = self.wakeups.take(now.instant);
        // Without a row, nothing would say why the agent replies.
        if !wakeup.matches.is_empty() {
            transcript.post_notice("A monitor matched".to_owned(), wakeup.matches.join("\n\n"));
        }
        agent.call(Request::Wake(wakeup.text.clone()), Purpose::Wake(wakeup.text));
    }

    fn send_message(&mut self, transcript: &Transcript, agent: &mut Lifecycle, Due { item, as_note }: Due) {
        let (text, images) = attachments::for_agent(&item.message.payload);
        if as_note {
            return self
                .queued_notes
                .push_back(Note { subject: Subject::Message(item.id.clone()), ..Note::new(text) });
        }
        let info = &transcript.record().info;
        let mode = info.agent.clone().filter(|mode| mode != AGENT_ID);
        let prompt = Prompt { id: item.id.clone(), text, images, model: info.model.clone(), mode };
        agent.call(Request::Prompt(prompt), Purpose::Prompt(item.id.clone()));
        self.note_refused = false;
    }

    /// Puts a note in the agent's context now, or before its next prompt. It starts neither the agent nor a turn.
    pub fn tell(&mut self, transcript: &mut Transcript, agent: &mut Lifecycle, note: Note) {
        if agent.live().is_some() && self.queued_notes.len() < MAX_QUEUED_NOTES {
            self.queued_notes.push_back(note);
        } else {
            self.postpone(transcript, agent, note);
        }
    }

    fn postpone(&mut self, transcript: &mut Transcript, agent: &mut Lifecycle, note: Note) {
        notes::postpone(transcript, note.text);
        self.finish_note(transcript, agent, note.subject);
    }

    fn finish_note(&mut self, transcript: &mut Transcript, agent: &mut Lifecycle, subject: Subject) {
        match subject {
            Subject::Nothing => {}
            Subject::Stop(work) => agent.push(Effect::StopAnnounced(work)),
            Subject::Message(id) => {
                self.inbox.deliver(transcript, &id, None);
            }
        }
    }
}
