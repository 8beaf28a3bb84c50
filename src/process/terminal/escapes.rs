//! Splits a command's output into what a terminal should show and what it is asked.
//!
//! This is no terminal emulator. It finds where each escape sequence ends, and sorts the sequences by their effect.

const ESC: u8 = 0x1b;
const BELL: u8 = 0x07;
const CANCEL: u8 = 0x18;
/// The longest string sequence that is passed on, such as a title or a copy to the clipboard.
const MAX_STRING_BYTES: usize = 32 << 10;
/// The most parameter bytes that any other sequence may have.
const MAX_PARAMETER_BYTES: usize = 256;
/// Starts a kind of string that is always dropped.
const DROPPED_STRING_START: &[u8] = b"\x1b_";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'a> {
    /// Text, with the sequences that only change its style or the cursor's own line.
    Text(&'a [u8]),
    /// A sequence that may affect any part of the screen, or the terminal's modes.
    Control(&'a [u8]),
    /// The command waits for an answer to this.
    Query(Query),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Query {
    Status,
    CursorPosition,
    PrimaryAttributes,
    SecondaryAttributes,
    WindowSize,
    Foreground,
    Background,
}

enum Kind {
    Text,
    Control,
    /// A control that the screen knows only in this other spelling.
    Alias(&'static [u8]),
    Query(Query),
    /// Not passed on. It is malformed, or each attached terminal would answer it or change its keys' codes.
    Dropped,
}

/// Holds back a sequence that has not ended yet, so that no piece ends inside one.
#[derive(Default)]
pub struct Splitter {
    unfinished: Vec<u8>,
}

impl Splitter {
    pub fn push(&mut self, bytes: &[u8], emit: impl FnMut(Piece<'_>)) {
        let mut joined = std::mem::take(&mut self.unfinished);
        let rest = if joined.is_empty() {
            split(bytes, emit)
        } else {
            joined.extend_from_slice(bytes);
            split(&joined, emit)
        };
        self.unfinished.extend_from_slice(rest);
        if rest.len() > MAX_STRING_BYTES {
            // The last byte may be the first half of the terminator.
            self.unfinished = [DROPPED_STRING_START, &rest[rest.len() - 1..]].concat();
        }
    }
}

/// Returns the unfinished sequence at the end, which may be empty.
fn split(bytes: &[u8], mut emit: impl FnMut(Piece<'_>)) -> &[u8] {
    let mut text_start = 0;
    let mut position = 0;
    let mut end = bytes.len();
    while let Some(offset) = memchr::memchr(ESC, &bytes[position..]) {
        let start = position + offset;
        let Some((length, kind)) = read_sequence(&bytes[start..]) else {
            end = start;
            break;
        };
        position = start + length;
        let piece = match kind {
            Kind::Text => continue,
            Kind::Control => Some(Piece::Control(&bytes[start..position])),
            Kind::Alias(spelling) => Some(Piece::Control(spelling)),
            Kind::Query(query) => Some(Piece::Query(query)),
            Kind::Dropped => None,
        };
        if text_start < start {
            emit(Piece::Text(&bytes[text_start..start]));
        }
        if let Some(piece) = piece {
            emit(piece);
        }
        text_start = position;
    }
    if text_start < end {
        emit(Piece::Text(&bytes[text_start..end]));
    }
    &bytes[end..]
}

/// The length of the whole escape sequence that `bytes` starts with, if it starts with one.
pub fn sequence_length(bytes: &[u8]) -> Option<usize> {
    bytes.starts_with(&[ESC]).then(|| read_sequence(bytes)).flatten().map(|(length, _)| length)
}

/// The length and kind of the sequence that `bytes` starts with, or `None` if it has not ended.
fn read_sequence(bytes: &[u8]) -> Option<(usize, Kind)> {
    match *bytes.get(1)? {
        b'[' => read_to_final_byte(bytes, 2, b'@', classify_csi),
        b']' => read_string(bytes, classify_osc),
        b'P' | b'X' | b'^' | b'_' => read_string(bytes, |_| Kind::Dropped),
        _ => read_to_final_byte(bytes, 1, b'0', classify_escape),
    }
}

/// Reads the parameters that begin at `start`, and then a final byte that is at least `lowest_final`.
fn read_to_final_byte(
    bytes: &[u8],
    start: usize,
    lowest_final: u8,
    classify: impl Fn(&[u8], u8) -> Kind,
) -> Option<(usize, Kind)> {
    let mut end = start;
    while (b' '..lowest_final).contains(bytes.get(end)?) && end - start < MAX_PARAMETER_BYTES {
        end += 1;
    }
    if (lowest_final..=b'~').contains(&bytes[end]) {
        Some((end + 1, classify(&bytes[start..end], bytes[end])))
    } else {
        Some((end, Kind::Dropped))
    }
}

/// A string that lacks its terminator ends at a newline, so that it cannot swallow all later output.
fn read_string(bytes: &[u8], classify: impl Fn(&[u8]) -> Kind) -> Option<(usize, Kind)> {
    let end = 2 + bytes[2..].iter().position(|byte| matches!(*byte, BELL | ESC | CANCEL | b'\r' | b'\n'))?;
    let length = match bytes[end] {
        BELL => end + 1,
        ESC if *bytes.get(end + 1)? == b'\\' => end + 2,
        _ => return Some((end, Kind::Dropped)),
    };
    Some((length, if length > MAX_STRING_BYTES { Kind::Dropped } else { classify(&bytes[2..end]) }))
}

fn classify_csi(parameters: &[u8], action: u8) -> Kind {
    let is_private = matches!(parameters.first(), Some(b'<' | b'=' | b'>' | b'?'));
    match (action, parameters) {
        (b'm' | b'K' | b'G' | b'C' | b'D' | b'X', _) if !is_private => Kind::Text,
        (b'n', b"5") => Kind::Query(Query::Status),
        (b'n', b"6") => Kind::Query(Query::CursorPosition),
        (b'c', b"" | b"0") => Kind::Query(Query::PrimaryAttributes),
        (b'c', b">" | b">0") => Kind::Query(Query::SecondaryAttributes),
        (b't', b"18") => Kind::Query(Query::WindowSize),
        (b's', b"") => Kind::Alias(b"\x1b7"),
        (b'u', b"") => Kind::Alias(b"\x1b8"),
        // Saving and restoring the title.
        (b't', [b'2', b'2' | b'3', ..]) => Kind::Control,
        // Other reports, and changes to the window.
        (b'n' | b'c' | b't' | b'x', _) | (b'p', [.., b'$']) => Kind::Dropped,
        // Keyboard protocols, and queries for the version and for graphics.
        (b'm' | b'u' | b'q' | b'S', _) if is_private => Kind::Dropped,
        // Repeating a character thousands of times costs far more to render than to print.
        (b'b', [_, _, _, _, ..]) => Kind::Dropped,
        _ => Kind::Control,
    }
}

fn classify_osc(content: &[u8]) -> Kind {
    match content {
        b"10;?" => Kind::Query(Query::Foreground),
        b"11;?" => Kind::Query(Query::Background),
        [.., b';', b'?'] => Kind::Dropped,
        // Titles, the directory, links, notifications, the clipboard and the marks of a shell's prompt.
        [b'0' | b'1' | b'2' | b'7' | b'8' | b'9', b';', ..]
        | [b'5', b'2', b';', ..]
        | [b'1', b'3', b'3', b';', ..] => Kind::Text,
        // A change to the palette, for one, could not be undone on detaching.
        _ => Kind::Dropped,
    }
}

fn classify_escape(intermediates: &[u8], action: u8) -> Kind {
    match (intermediates, action) {
        // Many programs select ASCII each time they reset the style.
        (b"(", b'B') => Kind::Text,
        (b"", b'D') => Kind::Alias(b"\n"),
        (b"", b'E') => Kind::Alias(b"\r\n"),
        (b"", b'Z') => Kind::Query(Query::PrimaryAttributes),
        _ => Kind::Control,
    }
}

/// The sequences in `text` that set a style, from the last to the first.
pub fn styles_backwards(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memrchr_iter(ESC, text).filter_map(|start| {
        let (length, _) = read_sequence(&text[start..])?;
        let sequence = &text[start..start + length];
        (sequence.starts_with(b"\x1b[") && sequence.ends_with(b"m")).then_some(sequence)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shown_and_asked<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<u8>, Vec<Query>) {
        let mut splitter = Splitter::default();
        let mut shown = Vec::new();
        let mut asked = Vec::new();
        for chunk in chunks {
            splitter.push(chunk, |piece| match piece {
                Piece::Text(bytes) | Piece::Control(bytes) => shown.extend_from_slice(bytes),
                Piece::Query(query) => asked.push(query),
            });
            assert!(splitter.unfinished.len() <= MAX_STRING_BYTES);
        }
        (shown, asked)
    }

    #[test]
    fn queries_keyboard_protocols_and_palettes_reach_no_attached_terminal() {
        let output =
            b"a\x1b[6n\x1b[31mb\x1b]11;?\x1b\\\x1b[>4;2m\x1b[>1u\x1b]52;c;?\x07\x1b]4;1;red\x07\x1bP+q54\x1b\\\x1b[2Jc";
        let (shown, asked) = shown_and_asked([&output[..]]);
        assert_eq!(shown, b"a\x1b[31mb\x1b[2Jc");
        assert_eq!(asked, [Query::CursorPosition, Query::Background]);
    }

    #[test]
    fn a_string_that_is_too_long_or_never_ends_does_not_swallow_what_follows() {
        let output = format!("\x1b]0;{}\x1b\\one\x1b]0;title\r\ntwo", "x".repeat(3 * MAX_STRING_BYTES));
        assert_eq!(shown_and_asked(output.as_bytes().chunks(1000)).0, b"one\r\ntwo");
    }

    proptest! {
        #![proptest_config(crate::util::seeded(256))]

        #[test]
        fn the_result_does_not_depend_on_where_reads_end(
            output in "(\x1b|\x1b\\[|\x1b\\]|\x1b\\\\|\x07|11;|[0-9;?>]|[a-zP]|\n|é){0,60}",
            size in 1..8usize,
        ) {
            prop_assert_eq!(shown_and_asked(output.as_bytes().chunks(size)), shown_and_asked([output.as_bytes()]));
        }
    }
}
