//! The rows of the screen, and what the log already has of each.
//!
//! A line is one row, or several if its text wrapped. A line goes to the log whole, and only if the log does not
//! have that text for it yet. If the log ends with the start of the line, only the rest is added.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut, Range};

use super::cells::Cells;

#[derive(Default)]
pub struct Row {
    pub cells: Cells,
    /// The line goes on in the next row.
    pub wrapped: bool,
    /// It was written to since its line was last compared with the log.
    pub changed: bool,
    /// The program ended it with a newline. Only then does a blank row belong in the log.
    pub ended: bool,
    /// What the log last got of the line that starts in this row.
    logged: Option<String>,
    /// The log ends with `logged`, and no newline.
    open: bool,
}

/// There is always at least one row.
pub struct Rows {
    rows: VecDeque<Row>,
    /// The log ends without a newline.
    mid_line: bool,
}

impl Default for Rows {
    fn default() -> Self {
        Self { rows: VecDeque::from([Row::default()]), mid_line: false }
    }
}

impl Index<usize> for Rows {
    type Output = Row;

    fn index(&self, index: usize) -> &Row {
        &self.rows[index]
    }
}

impl IndexMut<usize> for Rows {
    fn index_mut(&mut self, index: usize) -> &mut Row {
        &mut self.rows[index]
    }
}

impl Rows {
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// Whether there is just one row, which is empty and has nothing in the log.
    pub fn is_fresh(&self) -> bool {
        let first = &self.rows[0];
        self.rows.len() == 1 && first.cells.width() == 0 && first.logged.is_none() && !self.mid_line
    }

    pub fn has_changed_text(&self) -> bool {
        self.rows.iter().any(|row| row.changed && row.cells.width() > 0)
    }

    /// Adds blank rows until `index` exists.
    pub fn extend_to(&mut self, index: usize) {
        if self.rows.len() <= index {
            self.rows.resize_with(index + 1, Row::default);
        }
    }

    /// Replaces all rows with blank ones, up to `index`.
    pub fn reset_to(&mut self, index: usize) {
        self.rows.clear();
        self.extend_to(index);
    }

    /// Puts all but the last row of `earlier` before these, and returns how many that is.
    pub fn prepend(&mut self, mut earlier: Self) -> usize {
        earlier.rows.pop_back();
        let added = earlier.rows.len();
        earlier.rows.append(&mut self.rows);
        self.rows = earlier.rows;
        added
    }

    pub fn remove_first(&mut self, count: usize) {
        self.rows.drain(..count);
    }

    /// Moves the rows of `range` up by `count`, and blanks those that come in at the bottom.
    pub fn scroll_up(&mut self, range: Range<usize>, count: usize) {
        let rows = &mut self.rows.make_contiguous()[range];
        rows[..count].fill_with(Row::default);
        rows.rotate_left(count);
    }

    /// Moves the rows of `range` down by `count`, and blanks those that come in at the top.
    pub fn scroll_down(&mut self, range: Range<usize>, count: usize) {
        let rows = &mut self.rows.make_contiguous()[range];
        rows.rotate_right(count);
        rows[..count].fill_with(Row::default);
    }

    /// The rows of the line that row `index` belongs to.
    pub fn line_at(&self, index: usize) -> Range<usize> {
        let before = self.rows.range(..index).rev().take_while(|row| row.wrapped).count();
        let after = self.rows.range(index..).take_while(|row| row.wrapped).count();
        index - before..self.rows.len().min(index + after + 1)
    }

    pub fn write_text(&self, rows: Range<usize>, text: &mut String) {
        for row in self.rows.range(rows) {
            row.cells.write_text(text);
        }
    }

    /// Replaces a line that is in the log with one blank row. What is written there goes on where the line stopped.
    pub fn forget_line(&mut self, line: Range<usize>) {
        let open = self.rows[line.start].open;
        self.rows.drain(line.start + 1..line.end);
        self.rows[line.start] = Row { logged: open.then(String::new), open, ..Row::default() };
    }

    /// Logs the changed lines from the top down to row `last`. The line of row `cursor` may still grow, so it gets no
    /// newline unless the program gave it one.
    pub fn log_through(&mut self, last: usize, cursor: usize, out: &mut String) {
        let mut start = 0;
        while start <= last {
            let line = self.line_at(start);
            start = line.end;
            if self.rows.range(line.clone()).any(|row| row.changed) {
                self.log_line(line.clone(), line.contains(&cursor), out);
            }
        }
    }

    fn log_line(&mut self, line: Range<usize>, may_grow: bool, out: &mut String) {
        let mut text = String::new();
        self.write_text(line.clone(), &mut text);
        let logged = self.rows[line.start].logged.take();
        let was_open = self.rows[line.start].open;
        let mut ended = false;
        for row in self.rows.range_mut(line.clone()) {
            ended |= row.ended;
            *row = Row { cells: std::mem::take(&mut row.cells), wrapped: row.wrapped, ..Row::default() };
        }

        let is_blank = text.trim_start_matches(' ').is_empty();
        let added = match logged.as_deref() {
            Some(old) if was_open && text.starts_with(old) => Some(&text[old.len()..]),
            Some(old) if old == text || is_blank && (was_open || !ended) => None,
            None if text.is_empty() && !ended => None,
            _ => {
                self.close(out);
                Some(&*text)
            }
        };
        let is_open = was_open || added.is_some();
        if let Some(added) = added {
            out.push_str(added);
        }
        let logged = if added.is_some() { Some(text) } else { logged };
        self.rows[line.start].logged = logged;
        if is_open {
            self.mid_line = may_grow && !ended;
            self.rows[line.start].open = self.mid_line;
            if !self.mid_line {
                out.push('\n');
            }
        }
    }

    /// Ends the log's last line, if it is unfinished.
    fn close(&mut self, out: &mut String) {
        if self.mid_line {
            self.mid_line = false;
            out.push('\n');
            for row in &mut self.rows {
                row.open = false;
            }
        }
    }
}
