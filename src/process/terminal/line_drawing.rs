//! DEC's line-drawing characters, with which curses draws its boxes. The emulator does not know them.

use std::borrow::Cow;

use super::escapes::sequence_length;

const SELECT: &[u8] = b"\x1b(0";
const SELECT_ASCII: &[u8] = b"\x1b(B";
const RESET_TERMINAL: &[u8] = b"\x1bc";
/// What the bytes from `` ` `` to `~` stand for.
const GLYPHS: &str = "◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·";

#[derive(Default)]
pub struct LineDrawing {
    is_selected: bool,
}

impl LineDrawing {
    pub fn see_control(&mut self, sequence: &[u8]) {
        match sequence {
            SELECT => self.is_selected = true,
            SELECT_ASCII | RESET_TERMINAL => self.is_selected = false,
            _ => {}
        }
    }

    /// The text in Unicode. Its escape sequences stay as they are.
    pub fn translate<'a>(&mut self, mut text: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.is_selected {
            return Cow::Borrowed(text);
        }
        let mut translated = Vec::new();
        while self.is_selected && !text.is_empty() {
            let (next, rest) = text.split_at(sequence_length(text).unwrap_or(1));
            self.see_control(next);
            match next[0].checked_sub(b'`').and_then(|index| GLYPHS.chars().nth(index.into())) {
                Some(glyph) => translated.extend(glyph.encode_utf8(&mut [0; 4]).bytes()),
                None => translated.extend(next),
            }
            text = rest;
        }
        translated.extend(text);
        Cow::Owned(translated)
    }
}
