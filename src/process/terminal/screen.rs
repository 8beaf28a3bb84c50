//! The screen of a command's terminal. Output waits in a backlog, and is rendered when someone needs the screen.
//!
//! Lines that would scroll away unseen are cut from the backlog, so an ordinary log is never rendered as a whole.

use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::WindowSize;
use super::escapes::{Query, styles_backwards};
use super::line_drawing::LineDrawing;

/// A longer backlog is cut or rendered.
const MAX_BACKLOG_BYTES: usize = 64 << 10;
/// How many of the last style changes in the lines that are cut still apply to the lines after them.
const KEPT_STYLES: usize = 16;
pub const RESET_STYLE: &str = "\x1b[m";
/// Lets the whole screen scroll again. Setting the region moves the cursor, so that is saved and restored.
pub const RESET_SCROLL_REGION: &str = "\x1b7\x1b[r\x1b8";
pub const RESET_MOUSE: &str = "\x1b[?9l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1005l\x1b[?1006l";
const ENTER_FULL_SCREEN: &str = "\x1b[?1049h";
pub const LEAVE_FULL_SCREEN: &str = "\x1b[?1049l";

pub struct Screen {
    size: WindowSize,
    /// It is created when it is first needed.
    emulator: Option<Box<vt100::Parser>>,
    backlog: Vec<u8>,
    /// From this offset on, the backlog has only text.
    text_start: usize,
    /// The last sequence that set the scroll region, which the emulator cannot report.
    scroll_region: Vec<u8>,
    line_drawing: LineDrawing,
}

impl Screen {
    pub fn new(size: WindowSize) -> Self {
        Self {
            size,
            emulator: None,
            backlog: Vec::new(),
            text_start: 0,
            scroll_region: Vec::new(),
            line_drawing: LineDrawing::default(),
        }
    }

    pub fn size(&self) -> WindowSize {
        self.size
    }

    pub fn add_text(&mut self, text: &[u8]) {
        self.backlog.extend_from_slice(&self.line_drawing.translate(text));
        if self.backlog.len() > MAX_BACKLOG_BYTES {
            self.cut_unseen_lines();
            if self.backlog.len() > MAX_BACKLOG_BYTES / 2 {
                self.render();
            }
        }
    }

    pub fn add_control(&mut self, sequence: &[u8]) {
        match sequence {
            [_, b'[', parameters @ .., b'r'] if parameters.iter().all(|byte| matches!(byte, b'0'..=b';')) => {
                sequence.clone_into(&mut self.scroll_region);
            }
            b"\x1bc" | b"\x1b[?1049h" | b"\x1b[?1049l" => self.scroll_region.clear(),
            _ => {}
        }
        self.line_drawing.see_control(sequence);
        self.backlog.extend_from_slice(sequence);
        self.text_start = self.backlog.len();
        if self.backlog.len() > MAX_BACKLOG_BYTES {
            self.render();
        }
    }

    /// Of a run of text, the first screenful of lines brings the cursor to the bottom, and the last screenful
    /// scrolls all else away. The lines between them matter only for the style that they leave.
    fn cut_unseen_lines(&mut self) {
        let text = &self.backlog[self.text_start..];
        let rows = usize::from(self.size.rows);
        let (Some(first), Some(last)) =
            (memchr::memchr_iter(b'\n', text).nth(rows), memchr::memrchr_iter(b'\n', text).nth(rows))
        else {
            return;
        };
        if first >= last {
            return;
        }
        let mut styles: Vec<_> = styles_backwards(&text[first..last]).take(KEPT_STYLES).collect();
        if styles.len() == KEPT_STYLES {
            styles.push(RESET_STYLE.as_bytes());
        }
        styles.reverse();
        let styles = styles.concat();
        self.backlog.splice(self.text_start + first + 1..=self.text_start + last, styles);
    }

    /// Brings the screen up to date.
    pub fn render(&mut self) -> &vt100::Screen {
        let backlog = std::mem::take(&mut self.backlog);
        self.text_start = 0;
        self.change(|emulator| emulator.process(&backlog)).screen()
    }

    pub fn resize(&mut self, size: WindowSize) {
        self.render();
        self.size = size;
        self.scroll_region.clear();
        self.change(|emulator| emulator.set_size(non_zero(size.rows), non_zero(size.columns)));
    }

    /// A panic in the emulator must not end the keeper and its command, so it only clears the screen.
    fn change(&mut self, change: impl FnOnce(&mut vt100::Parser)) -> &mut vt100::Parser {
        let blank = || vt100::Parser::new(non_zero(self.size.rows), non_zero(self.size.columns), 0);
        let emulator = self.emulator.get_or_insert_with(|| Box::new(blank()));
        if catch_unwind(AssertUnwindSafe(|| change(emulator))).is_err() {
            **emulator = blank();
        }
        emulator
    }

    /// The output that makes another terminal, in any state, show this screen and have its modes.
    pub fn paint(&mut self) -> Vec<u8> {
        let scroll_region = String::from_utf8_lossy(&self.scroll_region).into_owned();
        let screen = self.render();
        let mut paint = format!("{LEAVE_FULL_SCREEN}{RESET_SCROLL_REGION}{RESET_MOUSE}");
        if screen.alternate_screen() {
            // What the full-screen program has covered is seen again when it exits.
            let mut beneath = vt100::Parser::default();
            *beneath.screen_mut() = screen.clone();
            beneath.process(LEAVE_FULL_SCREEN.as_bytes());
            paint += &beneath.screen().contents_formatted();
            paint += ENTER_FULL_SCREEN;
        }
        paint += &screen.state_formatted();
        if !scroll_region.is_empty() {
            // Setting the region moves the cursor. Saving the cursor would overwrite what the program has saved.
            paint += &scroll_region;
            paint += &screen.cursor_state_formatted();
            paint += &screen.attributes_formatted();
        }
        paint.into_bytes()
    }

    /// What an xterm with light text on a dark background would answer.
    pub fn answer(&mut self, query: Query) -> String {
        let WindowSize { rows, columns } = self.size;
        match query {
            Query::Status => "\x1b[0n".to_owned(),
            Query::CursorPosition => {
                let (row, column) = self.render().cursor_position();
                format!("\x1b[{};{}R", row + 1, (column + 1).min(columns))
            }
            Query::PrimaryAttributes => "\x1b[?1;2c".to_owned(),
            Query::SecondaryAttributes => "\x1b[>0;0;0c".to_owned(),
            Query::WindowSize => format!("\x1b[8;{rows};{columns}t"),
            Query::Foreground => "\x1b]10;rgb:ffff/ffff/ffff\x1b\\".to_owned(),
            Query::Background => "\x1b]11;rgb:0000/0000/0000\x1b\\".to_owned(),
        }
    }
}

fn non_zero(count: u16) -> NonZeroU16 {
    NonZeroU16::new(count).unwrap_or(NonZeroU16::MIN)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::process::terminal::escapes::{Piece, Splitter};

    const SIZE: WindowSize = WindowSize { rows: 4, columns: 12 };

    fn write(screen: &mut Screen, output: &str) {
        Splitter::default().push(output.as_bytes(), |piece| match piece {
            Piece::Text(text) => screen.add_text(text),
            Piece::Control(sequence) => screen.add_control(sequence),
            Piece::Query(_) => {}
        });
    }

    fn emulate(output: &[u8]) -> vt100::Parser {
        let mut emulator = vt100::Parser::new(non_zero(SIZE.rows), non_zero(SIZE.columns), 0);
        emulator.process(output);
        emulator
    }

    #[test]
    fn a_long_log_is_not_rendered_until_it_is_read() {
        let mut screen = Screen::new(SIZE);
        for line in 0..50_000 {
            write(&mut screen, &format!("\x1b[32m{line}\x1b[39m ok\r\n"));
        }
        assert!(screen.emulator.is_none() && screen.backlog.len() <= MAX_BACKLOG_BYTES);
        assert_eq!(screen.render().contents(), "49997 ok\n49998 ok\n49999 ok");
    }

    #[test]
    fn a_painted_terminal_has_the_scroll_region_and_the_screen_beneath_a_full_screen_program() {
        let before = "$ edit\r\n\x1b[?1049h\x1b[?1h\x1b[1;2r\x1b[4;1Hstatus\x1b[1;1H\x1b[31mone";
        let mut screen = Screen::new(SIZE);
        write(&mut screen, before);
        let mut painted = emulate(&screen.paint());
        let mut original = emulate(before.as_bytes());
        for later in ["", "\r\ntwo\r\nthree", LEAVE_FULL_SCREEN] {
            painted.process(later.as_bytes());
            original.process(later.as_bytes());
            assert_eq!(painted.screen().state_formatted(), original.screen().state_formatted());
        }
    }

    #[test]
    fn a_box_of_curses_is_drawn_with_lines() {
        let mut screen = Screen::new(SIZE);
        write(&mut screen, "\x1b(0\x1b[0mlq\x1b[2bk\r\nx\x1b(B\x1b[mlqk\x1b(0");
        write(&mut screen, "x\x1b(B");
        assert_eq!(screen.render().contents(), "┌───┐\n│lqk│");
    }

    proptest! {
        #![proptest_config(crate::util::seeded(256))]

        #[test]
        fn cutting_lines_does_not_change_the_screen(
            start in "([a-c]{1,9}|\r\n|\x1b\\[[1-4];[1-9]H|\x1b\\[2;3r\x1b\\[H){0,2}",
            lines in prop::collection::vec("((\x1b\\[(0|0;1|0;3[1-3])m)?([a-z]{1,9}|界|\r|\x1b\\[K)){0,3}\r\n", 0..40),
        ) {
            // Below a scroll region, lines overwrite each other and nothing scrolls.
            prop_assume!(!start.contains('r') || start.ends_with("\x1b[H"));
            let mut screen = Screen::new(SIZE);
            write(&mut screen, &start);
            for line in &lines {
                write(&mut screen, line);
                screen.cut_unseen_lines();
            }
            let whole = emulate((start + &lines.concat()).as_bytes());
            prop_assert_eq!(screen.render().state_formatted(), whole.screen().state_formatted());
        }
    }
}
