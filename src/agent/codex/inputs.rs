//! The messages that we have given Codex and that have not entered its context yet.
//!
//! Codex repeats our id for a message when the message enters. It drops the waiting ones, in silence, when their
//! turn is interrupted or fails.

use std::collections::VecDeque;

use crate::opencode::MessageId;

const NOTE_ID_PREFIX: &str = "backroom-note-";
/// Past this many, the oldest note is forgotten, and so is not sent again. The session limits its prompts.
const MAX_WAITING: usize = 1024;
/// The answer that names a message's turn can be handled after that turn's end.
const MAX_ENDED_TURNS: usize = 16;

#[derive(Default)]
pub struct Inputs {
    waiting: Vec<Input>,
    ended_turns: VecDeque<EndedTurn>,
}

struct EndedTurn {
    id: String,
    was_interrupted: bool,
}

#[derive(Debug, PartialEq)]
pub struct Input {
    client_id: String,
    pub kind: InputKind,
    pub text: String,
    /// No turn was running when it was sent.
    pub starts_turn: bool,
    /// Its turn was interrupted before it entered.
    pub was_interrupted: bool,
    turn: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum InputKind {
    Prompt(MessageId),
    /// Words of our own.
    Note,
}

/// Whether a message in a thread has words of our own, and not the person's.
pub fn is_note(client_id: Option<&str>) -> bool {
    client_id.is_some_and(|id| id.starts_with(NOTE_ID_PREFIX))
}

impl Inputs {
    /// Returns the id to send with the message.
    pub fn add(&mut self, kind: InputKind, text: String, starts_turn: bool) -> String {
        let client_id = match &kind {
            InputKind::Prompt(id) => id.to_string(),
            InputKind::Note => format!("{NOTE_ID_PREFIX}{}", uuid::Uuid::new_v4()),
        };
        if self.waiting.len() >= MAX_WAITING
            && let Some(oldest) = self.waiting.iter().position(|input| input.kind == InputKind::Note)
        {
            self.waiting.remove(oldest);
        }
        self.waiting.push(Input {
            client_id: client_id.clone(),
            kind,
            text,
            starts_turn,
            was_interrupted: false,
            turn: None,
        });
        client_id
    }

    pub fn set_turn(&mut self, client_id: &str, turn: String) {
        if let Some(input) = self.waiting.iter_mut().find(|input| input.client_id == client_id) {
            input.turn = Some(turn);
        }
    }

    pub fn remove(&mut self, client_id: &str) -> Option<Input> {
        let place = self.waiting.iter().position(|input| input.client_id == client_id)?;
        Some(self.waiting.remove(place))
    }

    /// The id and the text of each message that waits, oldest first.
    pub fn waiting(&self) -> Vec<(String, String)> {
        self.waiting.iter().map(|input| (input.client_id.clone(), input.text.clone())).collect()
    }

    pub fn waiting_notes(&self) -> Vec<String> {
        self.waiting
            .iter()
            .filter(|input| input.kind == InputKind::Note)
            .map(|input| input.text.clone())
            .collect()
    }

    pub fn any_starts_turn(&self) -> bool {
        self.waiting.iter().any(|input| input.starts_turn)
    }

    pub fn any_prompt(&self) -> bool {
        self.waiting.iter().any(|input| matches!(input.kind, InputKind::Prompt(_)))
    }

    pub fn end_turn(&mut self, id: String, was_interrupted: bool) {
        self.ended_turns.truncate(MAX_ENDED_TURNS - 1);
        self.ended_turns.push_front(EndedTurn { id, was_interrupted });
    }

    /// The messages whose turn has ended without them, oldest first.
    pub fn take_dropped(&mut self) -> Vec<Input> {
        let was_dropped = |input: &mut Input| {
            let ended = self.ended_turns.iter().find(|ended| input.turn.as_ref() == Some(&ended.id));
            input.was_interrupted = ended.is_some_and(|ended| ended.was_interrupted);
            ended.is_some()
        };
        self.waiting.extract_if(.., was_dropped).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_dropped_once_whether_its_answer_or_the_end_of_its_turn_comes_first() {
        let texts = |inputs: Vec<Input>| Vec::from_iter(inputs.into_iter().map(|input| input.text));
        let mut inputs = Inputs::default();
        let [early, late, entered, next] = ["early", "late", "entered", "next"]
            .map(|text| inputs.add(InputKind::Note, text.to_owned(), false));
        assert!(is_note(Some(&early)));
        inputs.set_turn(&early, "one".to_owned());
        inputs.set_turn(&entered, "one".to_owned());
        inputs.remove(&entered);
        assert_eq!(inputs.take_dropped(), []);

        inputs.end_turn("one".to_owned(), true);
        assert_eq!(texts(inputs.take_dropped()), ["early"]);
        inputs.set_turn(&late, "one".to_owned());
        inputs.set_turn(&next, "two".to_owned());
        let dropped = inputs.take_dropped();
        assert!(dropped[0].was_interrupted);
        assert_eq!(texts(dropped), ["late"]);
        assert_eq!(inputs.take_dropped(), []);
    }
}
