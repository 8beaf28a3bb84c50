//! Reads one terminal escape sequence, and keeps only what changes the text.

/// An escape sequence that has not ended after this many bytes is given up.
const MAX_ESCAPE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Colours, titles, modes and the like.
    Ignore,
    Up(usize),
    Down(usize),
    Forward(usize),
    Back(usize),
    Column(usize),
    EraseToEnd,
    EraseToStart,
    EraseLine,
    EraseBelow,
    /// It was no escape sequence after all, and this character is text.
    Text(char),
}

/// A sequence in progress, from its ESC on.
#[derive(Default)]
pub struct Escape {
    parser: vte::Parser,
    length: usize,
}

impl Escape {
    /// Takes the next character. Returns the action once the sequence is over.
    pub fn feed(&mut self, character: char) -> Option<Action> {
        self.length += character.len_utf8();
        // Left alone, an unfinished sequence would swallow all later output.
        if character == '\n' || self.length > MAX_ESCAPE_BYTES {
            return Some(Action::Text(character));
        }
        let mut outcome = Outcome(None);
        self.parser.advance(&mut outcome, character.encode_utf8(&mut [0; 4]).as_bytes());
        outcome.0
    }
}

struct Outcome(Option<Action>);

impl vte::Perform for Outcome {
    fn print(&mut self, character: char) {
        self.0 = Some(Action::Text(character));
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], bell_terminated: bool) {
        // Otherwise its terminator, `ESC \`, is still being read.
        self.0 = bell_terminated.then_some(Action::Ignore);
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, _: u8) {
        self.0 = Some(Action::Ignore);
    }

    fn csi_dispatch(&mut self, params: &vte::Params, intermediates: &[u8], _: bool, action: char) {
        let first = params.iter().flatten().next().map_or(0, |&value| usize::from(value));
        let count = first.max(1);
        self.0 = Some(match (action, first) {
            _ if !intermediates.is_empty() => Action::Ignore,
            ('A' | 'F', _) => Action::Up(count),
            ('B' | 'E', _) => Action::Down(count),
            ('C', _) => Action::Forward(count),
            ('D', _) => Action::Back(count),
            ('G', _) => Action::Column(count - 1),
            ('K', 0) => Action::EraseToEnd,
            ('K', 1) => Action::EraseToStart,
            ('K', 2) => Action::EraseLine,
            ('J', 0) => Action::EraseBelow,
            _ => Action::Ignore,
        });
    }
}
