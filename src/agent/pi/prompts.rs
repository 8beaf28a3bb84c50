//! Follows what we sent to the agent until it enters the context.
//!
//! The protocol gives messages no ids. The agent repeats each one when it enters the context, so they are matched
//! by their text.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::opencode::MessageId;

/// How many notes of our own are remembered, to be recognised if the agent repeats them as the user's.
const MAX_REMEMBERED_NOTES: usize = 32;

#[derive(Default)]
pub struct Prompts {
    /// Oldest first.
    sent: Vec<Sent>,
    notes: VecDeque<Note>,
}

struct Sent {
    id: MessageId,
    /// It may be large, so it is shared with the call that sends it.
    text: Arc<String>,
    /// The session has it back in its inbox, but the agent could not be made to give it up.
    stranded: bool,
}

struct Note {
    text: String,
    entered: bool,
}

/// Whose words a user message has.
#[derive(Debug, PartialEq)]
pub enum Echo {
    Prompt(MessageId),
    /// A prompt that the session has back in its inbox, or that the person has withdrawn.
    Stranded(MessageId),
    /// A note of ours, or a notice of the agent's own.
    Other,
}

/// Agents wrap their own notices in this tag, and so do we.
pub fn is_notice(text: &str) -> bool {
    text.starts_with("<system-reminder>")
}

impl Prompts {
    /// Returns false if the agent still has this prompt in its queue, so that it must not be sent again.
    pub fn add(&mut self, id: &MessageId, text: Arc<String>) -> bool {
        match self.sent.iter_mut().find(|sent| sent.id == *id) {
            Some(sent) => {
                sent.stranded = false;
                false
            }
            None => {
                self.sent.push(Sent { id: id.clone(), text, stranded: false });
                true
            }
        }
    }

    pub fn add_note(&mut self, text: &str) {
        if self.notes.len() == MAX_REMEMBERED_NOTES {
            self.notes.pop_front();
        }
        self.notes.push_back(Note { text: text.to_owned(), entered: false });
    }

    /// Whether any prompt is waiting to enter the context.
    pub fn any_waiting(&self) -> bool {
        self.sent.iter().any(|sent| !sent.stranded)
    }

    /// The slash command that the agent is running, if any.
    pub fn running_command(&self) -> Option<MessageId> {
        self.sent.iter().find(|sent| !sent.stranded && sent.text.starts_with('/')).map(|sent| sent.id.clone())
    }

    /// Whether these are words that we gave the agent.
    pub fn is_ours(&self, text: &str) -> bool {
        self.sent.iter().any(|sent| *sent.text == text) || self.notes.iter().any(|note| note.text == text)
    }

    /// A user message has entered the context.
    pub fn match_echo(&mut self, text: &str) -> Echo {
        let place = match self.sent.iter().position(|sent| *sent.text == text) {
            Some(place) => place,
            None if self.mark_note_entered(text) || is_notice(text) || self.sent.is_empty() => {
                return Echo::Other;
            }
            // The agent expands templates and skills, so an echo may differ from what was sent.
            None => 0,
        };
        match self.sent.remove(place) {
            Sent { id, stranded: false, .. } => Echo::Prompt(id),
            Sent { id, stranded: true, .. } => Echo::Stranded(id),
        }
    }

    /// Returns whether the text is a note of ours.
    pub fn mark_note_entered(&mut self, text: &str) -> bool {
        let mut found = false;
        for note in self.notes.iter_mut().filter(|note| note.text == text) {
            note.entered = true;
            found = true;
        }
        found
    }

    /// Stops following a prompt. Returns its id if it was followed.
    pub fn remove(&mut self, id: &str) -> Option<MessageId> {
        self.sent.extract_if(.., |sent| *sent.id == *id).next().map(|sent| sent.id)
    }

    /// Stops following every prompt that is waiting, and returns their ids.
    pub fn take_waiting(&mut self) -> Vec<MessageId> {
        self.sent.extract_if(.., |sent| !sent.stranded).map(|sent| sent.id).collect()
    }

    /// Returns the ids of the waiting prompts, which stay in the agent's queue.
    pub fn strand_waiting(&mut self) -> Vec<MessageId> {
        let mut stranded = Vec::new();
        for sent in self.sent.iter_mut().filter(|sent| !sent.stranded) {
            sent.stranded = true;
            stranded.push(sent.id.clone());
        }
        stranded
    }

    /// The notes that have not entered the context. Clearing the agent's queue drops them.
    pub fn waiting_notes(&self) -> Vec<String> {
        self.notes.iter().filter(|note| !note.entered).map(|note| note.text.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expanded_template_is_taken_for_the_oldest_prompt_and_a_note_is_not() {
        let [first, second]: [MessageId; 2] = ["msg_1", "msg_2"].map(|id| id.parse().unwrap());
        let mut prompts = Prompts::default();
        prompts.add(&first, Arc::new("/greet you".to_owned()));
        prompts.add(&second, Arc::new("and then".to_owned()));
        prompts.add_note("The user stopped it.");
        assert_eq!(prompts.match_echo("The user stopped it."), Echo::Other);
        assert_eq!(prompts.match_echo("<system-reminder>It ended.</system-reminder>"), Echo::Other);
        assert_eq!(prompts.match_echo("Hello, you."), Echo::Prompt(first));
        assert_eq!(prompts.match_echo("and then"), Echo::Prompt(second));
        assert!(!prompts.any_waiting() && prompts.waiting_notes().is_empty());
    }

    #[test]
    fn a_prompt_that_stayed_in_the_agents_queue_is_not_sent_twice() {
        let id: MessageId = "msg_1".parse().unwrap();
        let mut prompts = Prompts::default();
        assert!(prompts.add(&id, Arc::new("queued".to_owned())));
        assert_eq!(prompts.strand_waiting(), std::slice::from_ref(&id));
        assert!(!prompts.any_waiting());
        assert!(!prompts.add(&id, Arc::new("queued".to_owned())));
        assert_eq!(prompts.match_echo("queued"), Echo::Prompt(id));
    }
}
