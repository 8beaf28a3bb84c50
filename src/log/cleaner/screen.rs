//! Follows a terminal's cursor over the rows, and decides which lines go to the log at once.
//!
//! While output only moves forward, each line goes to the log at its newline and is kept just as text, in `recent`.
//! When the cursor moves to another row, that text becomes rows again, and lines are held until `show`. A held line
//! that is overwritten before then never reaches the log. One that scrolls off the screen goes there at once.

use std::ops::Range;

use unicode_width::UnicodeWidthChar;

use super::cells::Cells;
use super::escape::{Action, Extent};
use super::rows::Rows;
use crate::log::last_lines;
use crate::util::tail;

/// The greatest height that is followed. It is also the height that output on a pipe is taken to have.
const MAX_ROWS: usize = 256;
const MIN_COLUMNS: usize = 16;
/// The greatest width that is followed. On a pipe, a wider row is forgotten once the cursor leaves it.
const MAX_COLUMNS: usize = 1024;
/// An unfinished line of this many columns is shown at once, and can no longer be redrawn.
const MAX_LINE_COLUMNS: usize = 16 << 10;
/// On a pipe, how far the cursor may jump past the end of a line, and how often one sequence may repeat.
const MAX_JUMP: usize = 256;
/// How much of the lines above the cursor a program can still go back to and change in part.
const RECENT_BYTES: usize = 16 << 10;
const TAB_COLUMNS: usize = 8;

#[derive(Clone, Copy)]
pub struct Size {
    height: usize,
    /// A pipe has no width, so its lines never wrap.
    width: Option<usize>,
}

impl Size {
    pub fn of_terminal(rows: u16, columns: u16) -> Self {
        let width = usize::from(columns).clamp(MIN_COLUMNS, MAX_COLUMNS);
        Self { height: usize::from(rows).clamp(1, MAX_ROWS), width: Some(width) }
    }
}

impl Default for Size {
    fn default() -> Self {
        Self { height: MAX_ROWS, width: None }
    }
}

#[derive(Default)]
pub struct Screen {
    size: Size,
    /// The newest lines above `rows`. They are in the log.
    recent: String,
    rows: Rows,
    /// The cursor. `row` is an index into `rows`, whose last `height` rows are the screen.
    row: usize,
    column: usize,
    /// The saved cursor, as a screen row and a column.
    saved: Option<(usize, usize)>,
    /// The screen rows that scroll, unless all do.
    region: Option<Range<usize>>,
    /// A full-screen program has the screen.
    alternate: bool,
    /// The cursor's last move to another row was a jump to the top left corner.
    sent_home: bool,
    /// What a request to repeat would repeat.
    last_printed: Option<char>,
    /// Since the last `show`: the cursor changed rows other than by a newline, so lines are held.
    holding: bool,
    /// Since the last `show`: text was overwritten or erased.
    overwritten: bool,
    /// There may be text that the log does not have.
    changed: bool,
}

impl Screen {
    pub fn new(size: Size) -> Self {
        Self { size, ..Self::default() }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn resize(&mut self, size: Size) {
        self.size = size;
        self.region = None;
        self.set_column(self.column);
    }

    pub fn is_changed(&self) -> bool {
        self.changed
    }

    pub fn has_unlogged_text(&self) -> bool {
        self.rows.has_changed_text()
    }

    pub fn is_redrawing(&self) -> bool {
        self.holding || self.overwritten
    }

    /// Whether whole lines can bypass the screen. They must then be passed to `remember`.
    pub fn is_at_fresh_line(&self) -> bool {
        self.is_streaming() && self.column == 0 && self.rows.is_fresh()
    }

    /// Notes text that went to the log and is above the cursor.
    pub fn remember(&mut self, text: &str) {
        if text.len() >= RECENT_BYTES {
            self.recent.clear();
        } else if self.recent.len() + text.len() > 2 * RECENT_BYTES {
            self.recent.drain(..self.recent.len() - tail(&self.recent, RECENT_BYTES).len());
        }
        self.recent.push_str(tail(text, RECENT_BYTES));
    }

    /// Logs all lines that have changed, and stops holding.
    pub fn show(&mut self, out: &mut String) {
        self.rows.log_through(self.rows.count() - 1, self.row, out);
        self.holding = false;
        self.overwritten = false;
        self.changed = false;
    }

    /// Whether `action` takes all text off the screen.
    pub fn is_cleared_by(&self, action: Action) -> bool {
        match action {
            Action::EraseScreen(Extent::All) | Action::Reset => true,
            Action::EraseScreen(Extent::ToEnd) => {
                self.sent_home && self.recent.is_empty() && self.screen_row() == 0 && self.column == 0
            }
            _ => false,
        }
    }

    pub fn type_character(&mut self, character: char, out: &mut String) {
        match character {
            '\n' => self.newline(out),
            '\r' => self.column = 0,
            '\x08' => self.column = self.column.saturating_sub(1),
            '\t' if self.column < self.rows[self.row].cells.width() => self.set_column(self.next_tab_stop()),
            _ if character.is_control() && character != '\t' => {}
            _ => self.print(character, out),
        }
    }

    pub fn act(&mut self, action: Action, out: &mut String) {
        if action.affects_other_rows() {
            self.hold(out);
            self.sent_home = action == Action::Position { row: 0, column: 0 };
        }
        let column = self.column;
        match action {
            Action::Ignore => {}
            Action::Text(character) => self.type_character(character, out),
            Action::Repeat(count) => self.repeat(count, out),
            Action::Up(rows) => self.set_row(self.screen_row().saturating_sub(rows)),
            Action::Down(rows) => self.set_row(self.screen_row() + rows),
            Action::PreviousLine(rows) => self.move_to(self.screen_row().saturating_sub(rows), 0),
            Action::NextLine(rows) => self.move_to(self.screen_row() + rows, 0),
            Action::Row(row) => self.set_row(row),
            Action::Position { row, column } => self.move_to(row, column),
            Action::Forward(columns) => self.set_column(column + columns),
            Action::Back(columns) => self.column = column.saturating_sub(columns),
            Action::Column(column) => self.set_column(column),
            Action::SaveCursor => self.saved = Some((self.screen_row(), column)),
            Action::RestoreCursor => {
                if let Some((row, column)) = self.saved {
                    self.move_to(row, column);
                }
            }
            Action::EraseLine(extent) => self.erase_in_row(self.row, extent),
            Action::EraseScreen(_) if self.is_cleared_by(action) => {
                self.holding = true;
                self.clear();
            }
            Action::EraseScreen(extent) => self.erase_in_screen(extent),
            Action::EraseCharacters(count) => self.edit(self.row, column).erase(column..column + count),
            Action::DeleteCharacters(count) => self.edit(self.row, column).delete(column, count),
            Action::InsertBlanks(count) => {
                let width = self.size.width.unwrap_or(MAX_LINE_COLUMNS);
                self.edit(self.row, column).insert_blanks(column, count.min(MAX_JUMP), width);
            }
            Action::Index => self.line_feed(out),
            Action::ReverseIndex if self.screen_row() == self.region().start => {
                self.scroll_down(self.region(), 1)
            }
            Action::ReverseIndex => self.set_row(self.screen_row().saturating_sub(1)),
            Action::ScrollUp(count) => self.scroll_up(self.region(), count, out),
            Action::ScrollDown(count) => self.scroll_down(self.region(), count),
            Action::DeleteLines(count) => self.scroll_up(self.screen_row()..self.region().end, count, out),
            Action::InsertLines(count) => self.scroll_down(self.screen_row()..self.region().end, count),
            Action::Region { top, bottom } => {
                let region = top..bottom.min(self.size.height);
                self.region = (!region.is_empty() && region.len() < self.size.height).then_some(region);
                self.move_to(0, 0);
            }
            Action::AlternateScreen(alternate) => {
                self.show(out);
                self.reset();
                self.alternate = alternate;
            }
            Action::Reset => self.reset(),
        }
    }

    fn is_streaming(&self) -> bool {
        !self.holding && !self.alternate && self.region.is_none()
    }

    /// The index of the screen's first row.
    fn top(&self) -> usize {
        self.rows.count().saturating_sub(self.size.height)
    }

    fn screen_row(&self) -> usize {
        self.row.saturating_sub(self.top())
    }

    fn region(&self) -> Range<usize> {
        self.region.clone().unwrap_or(0..self.size.height)
    }

    fn next_tab_stop(&self) -> usize {
        (self.column + 1).next_multiple_of(TAB_COLUMNS)
    }

    fn move_to(&mut self, screen_row: usize, column: usize) {
        self.set_row(screen_row);
        self.set_column(column);
    }

    fn set_row(&mut self, screen_row: usize) {
        self.row = self.top() + screen_row.min(self.size.height - 1);
        self.rows.extend_to(self.row);
    }

    fn set_column(&mut self, column: usize) {
        let on_a_pipe = self.rows[self.row].cells.width() + MAX_JUMP;
        self.column = column.min(self.size.width.map_or(on_a_pipe, |width| width - 1));
    }

    /// The cells of a row that is about to change from `column` on.
    fn edit(&mut self, row: usize, column: usize) -> &mut Cells {
        let row = &mut self.rows[row];
        self.overwritten |= column < row.cells.width();
        self.changed = true;
        row.changed = true;
        &mut row.cells
    }

    fn print(&mut self, character: char, out: &mut String) {
        self.last_printed = Some(character);
        let column = self.column;
        let mut width = character.width().unwrap_or(1);
        if width == 0 && self.edit(self.row, column).add_mark(column, character) {
            return;
        }
        width = width.max(1);
        match self.size.width {
            Some(columns) if column + width > columns => self.wrap(columns, out),
            None if column >= MAX_LINE_COLUMNS => self.cut_line(out),
            _ => {}
        }
        let column = self.column;
        if character == '\t' {
            width = self.next_tab_stop().min(self.size.width.unwrap_or(usize::MAX)) - column;
        }
        self.edit(self.row, column).put(column, character, width);
        self.column += width;
    }

    fn repeat(&mut self, count: usize, out: &mut String) {
        let Some(character) = self.last_printed else { return };
        for _ in 0..count.min(self.size.width.unwrap_or(MAX_JUMP)) {
            self.print(character, out);
        }
    }

    fn wrap(&mut self, columns: usize, out: &mut String) {
        // Only a line that starts above the screen keeps rows there.
        if self.top() * columns >= MAX_LINE_COLUMNS && self.rows.line_at(self.row).start == 0 {
            return self.cut_line(out);
        }
        // A full-screen program that fills a row does not mean the next row to be part of it.
        self.rows[self.row].wrapped = !self.alternate;
        self.line_feed(out);
        self.column = 0;
    }

    /// Logs the cursor's line as far as it goes, and forgets it.
    fn cut_line(&mut self, out: &mut String) {
        let line = self.rows.line_at(self.row);
        self.rows.log_through(self.row, self.row, out);
        if self.is_streaming() && line.start == 0 {
            let mut text = String::new();
            self.rows.write_text(line.clone(), &mut text);
            self.remember(&text);
        }
        self.row = line.start;
        self.column = 0;
        self.rows.forget_line(line);
    }

    fn newline(&mut self, out: &mut String) {
        self.last_printed = None;
        self.rows[self.row].ended = true;
        self.edit(self.row, usize::MAX);
        if !self.holding {
            self.rows.log_through(self.row, self.row, out);
        }
        if self.is_streaming() && self.row + 1 == self.rows.count() {
            self.rows_to_recent();
        } else {
            self.forget_row_if_wide(out);
            self.line_feed(out);
        }
        // A terminal adds a carriage return by itself, unless a full-screen program has turned that off.
        if !self.alternate || self.size.width.is_none() {
            self.column = 0;
        }
    }

    /// Keeps the rows, which are all in the log, as text only.
    fn rows_to_recent(&mut self) {
        let mut text = String::new();
        let mut start = 0;
        while start < self.rows.count() {
            let line = self.rows.line_at(start);
            start = line.end;
            self.rows.write_text(line, &mut text);
            text.push('\n');
        }
        self.remember(&text);
        self.rows.reset_to(0);
        self.row = 0;
        self.changed = false;
    }

    /// Makes `recent` into rows again, and starts to hold lines.
    fn hold(&mut self, out: &mut String) {
        self.forget_row_if_wide(out);
        self.holding = true;
        let recent = std::mem::take(&mut self.recent);
        let recent = tail(&recent, RECENT_BYTES);
        let Some(last_newline) = recent.rfind('\n') else { return };
        let mut earlier = Self { holding: true, ..Self::new(self.size) };
        let mut logged_already = String::new();
        for character in last_lines(&recent[..=last_newline], self.size.height).0.chars() {
            earlier.type_character(character, &mut logged_already);
        }
        earlier.show(&mut logged_already);
        self.row += self.rows.prepend(earlier.rows);
    }

    fn forget_row_if_wide(&mut self, out: &mut String) {
        if self.rows[self.row].cells.width() > MAX_COLUMNS {
            self.rows.log_through(self.row, self.row, out);
            self.rows.forget_line(self.row..self.row + 1);
        }
    }

    /// Moves down one row, and scrolls if the cursor is at the bottom.
    fn line_feed(&mut self, out: &mut String) {
        if let Some(region) = self.region.clone() {
            if self.screen_row() + 1 == region.end {
                self.scroll_up(region, 1, out);
            } else {
                self.set_row(self.screen_row() + 1);
            }
            return;
        }
        self.row += 1;
        self.rows.extend_to(self.row);
        let scrolled_off = self.rows.line_at(self.top().min(self.row)).start;
        if scrolled_off > 0 {
            self.rows.log_through(scrolled_off - 1, self.row, out);
            self.rows.remove_first(scrolled_off);
            self.row -= scrolled_off;
        }
    }

    /// The rows that leave at the top of `region` go to the log.
    fn scroll_up(&mut self, region: Range<usize>, count: usize, out: &mut String) {
        if let Some(rows) = self.rows_of(region) {
            let count = count.min(rows.len());
            self.rows.log_through(rows.start + count - 1, self.row, out);
            self.rows.scroll_up(rows, count);
        }
    }

    fn scroll_down(&mut self, region: Range<usize>, count: usize) {
        if let Some(rows) = self.rows_of(region) {
            let count = count.min(rows.len());
            self.rows.scroll_down(rows, count);
        }
    }

    /// The indices of some screen rows, which it creates if need be. `None` if `region` is empty.
    fn rows_of(&mut self, region: Range<usize>) -> Option<Range<usize>> {
        if region.is_empty() {
            return None;
        }
        let top = self.top();
        self.rows.extend_to(top + region.end - 1);
        Some(top + region.start..top + region.end)
    }

    fn erase_in_row(&mut self, row: usize, extent: Extent) {
        let columns = match extent {
            Extent::ToEnd => self.column..usize::MAX,
            Extent::ToStart => 0..self.column + 1,
            Extent::All => 0..usize::MAX,
        };
        self.rows[row].ended &= columns.start > 0;
        self.rows[row].wrapped &= extent == Extent::ToStart;
        self.edit(row, columns.start).erase(columns);
    }

    /// Erases above the cursor or below it.
    fn erase_in_screen(&mut self, extent: Extent) {
        let others =
            if extent == Extent::ToEnd { self.row + 1..self.rows.count() } else { self.top()..self.row };
        for row in others {
            self.erase_in_row(row, Extent::All);
        }
        self.erase_in_row(self.row, extent);
    }

    /// Forgets all rows. What is then written is new to the log, even if it is the same text again.
    fn clear(&mut self) {
        self.last_printed = None;
        self.row = self.screen_row();
        self.rows.reset_to(self.row);
    }

    fn reset(&mut self) {
        self.region = None;
        self.alternate = false;
        self.move_to(0, 0);
        self.clear();
    }
}
