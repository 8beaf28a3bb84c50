//! Reads one terminal escape sequence, and keeps only what changes the text.

/// An escape sequence that has not ended after this many bytes is given up.
const MAX_ESCAPE_BYTES: usize = 4096;

/// Rows and columns count from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Colours, titles, most modes and the like.
    Ignore,
    /// It was no escape sequence after all, and this character is text.
    Text(char),
    /// Prints the last character so many more times.
    Repeat(usize),
    Forward(usize),
    Back(usize),
    Column(usize),
    EraseLine(Extent),
    EraseCharacters(usize),
    DeleteCharacters(usize),
    InsertBlanks(usize),
    Up(usize),
    Down(usize),
    PreviousLine(usize),
    NextLine(usize),
    Row(usize),
    Position {
        row: usize,
        column: usize,
    },
    SaveCursor,
    RestoreCursor,
    EraseScreen(Extent),
    /// Moves down a row, or scrolls at the bottom.
    Index,
    /// Moves up a row, or scrolls at the top.
    ReverseIndex,
    ScrollUp(usize),
    ScrollDown(usize),
    DeleteLines(usize),
    InsertLines(usize),
    /// Limits scrolling to the rows from `top` to just before `bottom`.
    Region {
        top: usize,
        bottom: usize,
    },
    AlternateScreen(bool),
    Reset,
}

/// What to erase, from the cursor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    ToEnd,
    ToStart,
    All,
}

impl Action {
    /// Whether it needs the rows above the cursor, or takes the cursor to another row.
    pub fn affects_other_rows(self) -> bool {
        !matches!(
            self,
            Self::Ignore
                | Self::Text(_)
                | Self::Repeat(_)
                | Self::Forward(_)
                | Self::Back(_)
                | Self::Column(_)
                | Self::EraseLine(_)
                | Self::EraseCharacters(_)
                | Self::DeleteCharacters(_)
                | Self::InsertBlanks(_)
                | Self::EraseScreen(Extent::ToEnd)
        )
    }
}

/// A sequence in progress, from its ESC on.
#[derive(Default)]
pub struct Escape {
    parser: vte::Parser,
    length: usize,
}

impl Escape {
    /// A sequence that has had its ESC.
    pub fn begun() -> Self {
        let mut escape = Self::default();
        escape.feed('\x1b');
        escape
    }

    /// Whether it is still of the form `ESC [ …` with this character, if it was so far.
    pub fn goes_on_as_control_sequence(&self, character: char) -> bool {
        if self.length == 1 { character == '[' } else { matches!(character, ' '..='~') }
    }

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

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, command: u8) {
        self.0 = Some(match (intermediates, command) {
            ([], b'7') => Action::SaveCursor,
            ([], b'8') => Action::RestoreCursor,
            ([], b'D') => Action::Index,
            ([], b'E') => Action::Text('\n'),
            ([], b'M') => Action::ReverseIndex,
            ([], b'c') => Action::Reset,
            _ => Action::Ignore,
        });
    }

    fn csi_dispatch(&mut self, params: &vte::Params, intermediates: &[u8], _: bool, command: char) {
        let mut values = params.iter().flatten().map(|&value| usize::from(value));
        let first = values.next().unwrap_or(0);
        let second = values.next().unwrap_or(0);
        self.0 = Some(match (intermediates, command, first) {
            ([], ..) => control_sequence(command, first, second),
            (b"?", 'h' | 'l', 47 | 1047 | 1049) => Action::AlternateScreen(command == 'h'),
            _ => Action::Ignore,
        });
    }
}

/// A parameter that was left out is 0.
fn control_sequence(command: char, first: usize, second: usize) -> Action {
    let count = first.max(1);
    let extent = [Extent::ToEnd, Extent::ToStart, Extent::All].get(first).copied();
    match command {
        '@' => Action::InsertBlanks(count),
        'A' => Action::Up(count),
        'B' | 'e' => Action::Down(count),
        'C' | 'a' => Action::Forward(count),
        'D' => Action::Back(count),
        'E' => Action::NextLine(count),
        'F' => Action::PreviousLine(count),
        'G' | '`' => Action::Column(count - 1),
        'H' | 'f' => Action::Position { row: count - 1, column: second.saturating_sub(1) },
        'J' => extent.map_or(Action::Ignore, Action::EraseScreen),
        'K' => extent.map_or(Action::Ignore, Action::EraseLine),
        'L' => Action::InsertLines(count),
        'M' => Action::DeleteLines(count),
        'P' => Action::DeleteCharacters(count),
        'S' => Action::ScrollUp(count),
        'T' => Action::ScrollDown(count),
        'X' => Action::EraseCharacters(count),
        'b' => Action::Repeat(count),
        'd' => Action::Row(count - 1),
        'r' => Action::Region { top: count - 1, bottom: if second == 0 { usize::MAX } else { second } },
        's' => Action::SaveCursor,
        'u' => Action::RestoreCursor,
        _ => Action::Ignore,
    }
}
