//! Turns what a program writes to a terminal into text that only ever grows.
//!
//! Clients show output raw and cannot take any back. So the cleaner follows the screen that the program draws, holds
//! text briefly while it may still be redrawn, and logs a redrawn line as a new line. This file decodes the output and
//! decides when held text is shown.

mod cells;
mod escape;
mod noise;
mod plain;
mod rows;
mod screen;

use std::time::{Duration, Instant};

use escape::{Action, Escape};
use noise::Noise;
use screen::{Screen, Size};

/// Held text, such as a prompt, is shown after this long.
const UNFINISHED_DELAY: Duration = Duration::from_millis(100);
/// Redrawn text is shown at most this often.
const REDRAW_INTERVAL: Duration = Duration::from_secs(1);
/// Text is logged before the screen is cleared. After this many clears in quick succession, the program is taken to
/// be redrawing, and its screens are shown only as often as other redrawn text.
const MAX_QUICK_CLEARS: u32 = 4;

#[derive(Default)]
pub struct Cleaner {
    /// The first bytes of a character whose last bytes have not come.
    partial: Vec<u8>,
    escape: Option<Box<Escape>>,
    noise: Noise,
    screen: Screen,
    held_since: Option<Instant>,
    /// When `tick` last added text.
    last_shown: Option<Instant>,
    last_clear: Option<Instant>,
    /// How many clears have each come within `REDRAW_INTERVAL` of the one before.
    quick_clears: u32,
}

/// Cleans a whole text at once.
pub fn clean(raw: &str) -> String {
    let mut cleaner = Cleaner::default();
    let mut out = String::new();
    cleaner.read(raw, Instant::now(), &mut out);
    cleaner.finish(&mut out);
    out
}

impl Cleaner {
    /// Gives the size of the terminal. Without one, the output is taken to come through a pipe.
    pub fn resize(&mut self, rows: u16, columns: u16) {
        self.screen.resize(Size::of_terminal(rows, columns));
    }

    /// Reads more output, which may be cut anywhere, and adds the text that is final to `out`.
    pub fn push(&mut self, bytes: &[u8], now: Instant, out: &mut String) {
        let length_before = out.len();
        if self.partial.is_empty() {
            self.decode(bytes, now, out);
        } else {
            let joined = [&std::mem::take(&mut self.partial), bytes].concat();
            self.decode(&joined, now, out);
        }
        // While text only grows, an unfinished line waits from its own start.
        if out.len() > length_before && !self.screen.is_redrawing() {
            self.held_since = None;
        }
        if self.screen.is_changed() {
            self.held_since.get_or_insert(now);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let soonest = self.held_since? + UNFINISHED_DELAY;
        Some(match self.last_shown {
            Some(last_shown) if self.screen.is_redrawing() => soonest.max(last_shown + REDRAW_INTERVAL),
            _ => soonest,
        })
    }

    /// Shows what was held back, if it has waited long enough.
    pub fn tick(&mut self, now: Instant, out: &mut String) {
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            let length_before = out.len();
            self.screen.show(out);
            self.held_since = None;
            if out.len() > length_before {
                self.last_shown = Some(now);
            }
        }
    }

    /// Shows all that is held back, and forgets the screen.
    pub fn finish(&mut self, out: &mut String) {
        if !self.partial.is_empty() {
            self.take(char::REPLACEMENT_CHARACTER, Instant::now(), out);
        }
        self.screen.show(out);
        *self = Self { screen: Screen::new(self.screen.size()), ..Self::default() };
    }

    fn decode(&mut self, mut bytes: &[u8], now: Instant, out: &mut String) {
        loop {
            let error = match simdutf8::compat::from_utf8(bytes) {
                Ok(text) => return self.read(text, now, out),
                Err(error) => error,
            };
            let (valid, rest) = bytes.split_at(error.valid_up_to());
            self.read(simdutf8::basic::from_utf8(valid).expect("it was just validated"), now, out);
            let Some(invalid) = error.error_len() else {
                self.partial = rest.to_vec();
                return;
            };
            self.take(char::REPLACEMENT_CHARACTER, now, out);
            bytes = &rest[invalid..];
        }
    }

    fn read(&mut self, mut text: &str, now: Instant, out: &mut String) {
        while !text.is_empty() {
            let ordinary = plain::before_rare_control(text.as_bytes());
            let whole_lines = plain::whole_lines_length(&text.as_bytes()[..ordinary]);
            let end = text.ceil_char_boundary(ordinary + 1);
            self.read_lines(&text[..whole_lines], now, out);
            self.take_each(&text[whole_lines..end], now, out);
            text = &text[end..];
        }
    }

    /// `lines` is empty or ends with a newline, and has no rare control character.
    fn read_lines(&mut self, mut lines: &str, now: Instant, out: &mut String) {
        while !lines.is_empty() {
            if self.escape.is_none() && self.screen.is_at_fresh_line() {
                let length_before = out.len();
                let copied = plain::copy_plain_lines(lines, out);
                lines = &lines[copied..];
                self.noise.pass(copied);
                self.screen.remember(&out[length_before..]);
            }
            let (line, rest) = lines.split_at(lines.find('\n').map_or(0, |newline| newline + 1));
            self.take_each(line, now, out);
            lines = rest;
        }
    }

    fn take_each(&mut self, text: &str, now: Instant, out: &mut String) {
        for character in text.chars() {
            self.take(character, now, out);
        }
    }

    fn take(&mut self, character: char, now: Instant, out: &mut String) {
        if self.noise.begins_with(character) {
            self.screen.show(out);
            self.screen = Screen::new(self.screen.size());
            self.escape = None;
        }
        if self.noise.is_on() {
            return self.take_noise(character, out);
        }
        if character == '\x1b' {
            self.escape.get_or_insert_default();
        }
        let Some(escape) = &mut self.escape else { return self.screen.type_character(character, out) };
        if let Some(action) = escape.feed(character) {
            self.escape = None;
            self.act(action, now, out);
        }
    }

    /// In binary data nothing moves the cursor, and only a control sequence such as a colour hides text.
    fn take_noise(&mut self, character: char, out: &mut String) {
        match self.escape.take() {
            _ if character == '\x1b' => self.escape = Some(Box::new(Escape::begun())),
            Some(mut escape) if escape.goes_on_as_control_sequence(character) => {
                self.escape = escape.feed(character).is_none().then_some(escape);
            }
            _ if matches!(character, '\r' | '\x08') => {}
            _ => self.screen.type_character(character, out),
        }
    }

    fn act(&mut self, action: Action, now: Instant, out: &mut String) {
        if self.screen.is_cleared_by(action) && self.screen.has_unlogged_text() {
            let is_quick = self.last_clear.is_some_and(|last_clear| now < last_clear + REDRAW_INTERVAL);
            self.quick_clears = if is_quick { self.quick_clears.saturating_add(1) } else { 0 };
            self.last_clear = Some(now);
            if self.quick_clears < MAX_QUICK_CLEARS {
                self.screen.show(out);
            }
        }
        self.screen.act(action, out);
    }
}

#[cfg(test)]
mod tests;
