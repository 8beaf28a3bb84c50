//! Turns what a program writes to a terminal into text that only ever grows.
//!
//! Clients show output raw and cannot take any back. So a line is held briefly while it may still be redrawn,
//! and a redraw of text that was already shown becomes a new line.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::escape::{Action, Escape};

/// An unfinished line, such as a prompt, is shown after this long.
const UNFINISHED_DELAY: Duration = Duration::from_millis(100);
/// A redrawn line is shown at most this often.
const REDRAW_DELAY: Duration = Duration::from_secs(1);
/// An unfinished line of this many characters is shown at once, and can no longer be redrawn.
const MAX_LINE_CHARS: usize = 16 << 10;
/// How far the cursor may climb, and how far it may jump past the end of a line.
const MAX_JUMP: usize = 256;

#[derive(Default)]
pub struct Cleaner {
    /// The first bytes of a character whose last bytes have not come.
    partial: Vec<u8>,
    escape: Option<Box<Escape>>,
    line: Vec<char>,
    column: usize,
    /// What of the last line is already in the log.
    shown: Vec<char>,
    /// How many rows the cursor is above the last line.
    climbed: usize,
    /// Redrawn rows that are not in the log yet, by their height above the last line.
    redrawn: BTreeMap<usize, String>,
    /// Since when something has been held back.
    held_since: Option<Instant>,
}

/// Cleans a whole text at once.
pub fn clean(raw: &str) -> String {
    let (mut cleaner, mut out) = (Cleaner::default(), String::new());
    cleaner.read(raw, &mut out);
    cleaner.finish(&mut out);
    out
}

impl Cleaner {
    /// Reads more output, which may be cut anywhere, and adds what is settled to `out`.
    pub fn push(&mut self, bytes: &[u8], now: Instant, out: &mut String) {
        let before = out.len();
        let joined;
        let mut bytes = bytes;
        if !self.partial.is_empty() {
            joined = [&std::mem::take(&mut self.partial), bytes].concat();
            bytes = &joined;
        }
        while let Err(error) = str::from_utf8(bytes).map(|text| self.read(text, out)) {
            let (valid, rest) = bytes.split_at(error.valid_up_to());
            self.read(str::from_utf8(valid).unwrap_or_default(), out);
            let Some(invalid) = error.error_len() else {
                self.partial = rest.to_vec();
                break;
            };
            self.take(char::REPLACEMENT_CHARACTER, out);
            bytes = &rest[invalid..];
        }
        let since = self.held_since.filter(|_| out.len() == before).unwrap_or(now);
        self.held_since = self.holds_text().then_some(since);
    }

    pub fn deadline(&self) -> Option<Instant> {
        let grows = self.redrawn.is_empty() && self.climbed == 0 && self.line.starts_with(&self.shown);
        Some(self.held_since? + if grows { UNFINISHED_DELAY } else { REDRAW_DELAY })
    }

    /// Shows what was held back, if it has waited long enough.
    pub fn tick(&mut self, now: Instant, out: &mut String) {
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.show(out);
        }
    }

    /// Shows all that is held back, and forgets the screen.
    pub fn finish(&mut self, out: &mut String) {
        if !self.partial.is_empty() {
            self.take(char::REPLACEMENT_CHARACTER, out);
        }
        self.show(out);
        *self = Self::default();
    }

    fn holds_text(&self) -> bool {
        !self.redrawn.is_empty() || !self.line.is_empty() && self.line != self.shown
    }

    fn read(&mut self, mut text: &str, out: &mut String) {
        while !text.is_empty() {
            if self.at_fresh_line() {
                let (plain, rest) = text.split_at(plain_lines(text.as_bytes()));
                out.push_str(plain);
                text = rest;
            }
            let end = memchr::memchr(b'\n', text.as_bytes()).map_or(text.len(), |newline| newline + 1);
            let (line, rest) = text.split_at(end);
            line.chars().for_each(|character| self.take(character, out));
            text = rest;
        }
    }

    fn at_fresh_line(&self) -> bool {
        self.escape.is_none()
            && self.line.is_empty()
            && self.shown.is_empty()
            && self.redrawn.is_empty()
            && self.column + self.climbed == 0
    }

    fn take(&mut self, character: char, out: &mut String) {
        if character == '\x1b' {
            self.escape.get_or_insert_default();
        }
        match self.escape.as_mut().map(|escape| escape.feed(character)) {
            None => self.type_character(character, out),
            Some(None) => {}
            Some(Some(action)) => {
                self.escape = None;
                self.act(action, out);
            }
        }
    }

    fn type_character(&mut self, character: char, out: &mut String) {
        match character {
            '\n' if self.climbed > 0 => self.move_to(self.climbed - 1, out),
            '\n' => {
                self.show(out);
                out.push('\n');
                self.forget_line();
            }
            '\r' => self.column = 0,
            '\x08' => self.column = self.column.saturating_sub(1),
            _ if character.is_control() && character != '\t' => {}
            _ => {
                if self.column >= MAX_LINE_CHARS {
                    self.climbed = 0;
                    self.show(out);
                    self.forget_line();
                }
                if self.column >= self.line.len() {
                    self.line.resize(self.column + 1, ' ');
                }
                self.line[self.column] = character;
                self.column += 1;
            }
        }
    }

    fn act(&mut self, action: Action, out: &mut String) {
        let rightmost = self.line.len() + MAX_JUMP;
        match action {
            Action::Ignore => {}
            Action::Text(character) => self.type_character(character, out),
            Action::Up(rows) => self.move_to((self.climbed + rows).min(MAX_JUMP), out),
            Action::Down(rows) => self.move_to(self.climbed.saturating_sub(rows), out),
            Action::Forward(columns) => self.column = (self.column + columns).min(rightmost),
            Action::Back(columns) => self.column = self.column.saturating_sub(columns),
            Action::Column(column) => self.column = column.min(rightmost),
            Action::EraseToEnd => self.line.truncate(self.column),
            Action::EraseToStart => self.line.iter_mut().take(self.column + 1).for_each(|cell| *cell = ' '),
            Action::EraseLine => self.line.clear(),
            Action::EraseBelow => {
                self.line.truncate(self.column);
                self.redrawn.retain(|&height, _| height > self.climbed);
            }
        }
    }

    /// Leaves the cursor's row for the start of another.
    fn move_to(&mut self, height: usize, out: &mut String) {
        if height == self.climbed {
            return;
        }
        self.hold_row();
        self.close_shown(out);
        self.forget_line();
        self.climbed = height;
    }

    fn hold_row(&mut self) {
        if !self.line.is_empty() && self.line != self.shown {
            self.redrawn.insert(self.climbed, self.line.iter().collect());
        }
    }

    fn show(&mut self, out: &mut String) {
        self.held_since = None;
        if self.climbed > 0 {
            self.hold_row();
        } else if !self.line.is_empty() {
            self.redrawn.remove(&0);
        }
        while let Some((_, row)) = self.redrawn.pop_last() {
            self.close_shown(out);
            out.push_str(&row);
            out.push('\n');
        }
        if self.climbed > 0 {
            self.forget_line();
        } else if !self.line.is_empty() {
            if !self.line.starts_with(&self.shown) {
                self.close_shown(out);
            }
            out.extend(&self.line[self.shown.len()..]);
            self.shown.clone_from(&self.line);
        }
    }

    fn close_shown(&mut self, out: &mut String) {
        if !self.shown.is_empty() {
            self.shown.clear();
            out.push('\n');
        }
    }

    fn forget_line(&mut self) {
        self.line.clear();
        self.shown.clear();
        self.column = 0;
    }
}

/// The length of the leading whole lines that need no cleaning.
fn plain_lines(text: &[u8]) -> usize {
    // 0xC2 starts the C1 controls. No branch is taken inside a block, so the compiler vectorises the test.
    let special =
        |byte: u8| (byte < 0x20) & (byte != b'\n') & (byte != b'\t') | (byte == 0x7f) | (byte == 0xc2);
    let (blocks, _) = text.as_chunks::<64>();
    let clear =
        64 * blocks.iter().take_while(|block| !block.iter().fold(false, |any, &b| any | special(b))).count();
    let end = clear + text[clear..].iter().take_while(|&&byte| !special(byte)).count();
    memchr::memrchr(b'\n', &text[..end]).map_or(0, |newline| newline + 1)
}

#[cfg(test)]
mod tests;
