//! The characters of one row of the screen, by column.

use std::ops::Range;

/// A character takes no more combining marks once they fill this many bytes.
const MAX_CLUSTER_BYTES: usize = 32;
const BLANK: Cell = Cell::Character(' ');

#[derive(Clone, PartialEq)]
enum Cell {
    Character(char),
    /// A character with its combining marks.
    Cluster(Box<str>),
    /// A further column of the wide character or tab on its left.
    Covered,
}

#[derive(Default)]
pub struct Cells(Vec<Cell>);

impl Cells {
    pub fn width(&self) -> usize {
        self.0.len()
    }

    pub fn write_text(&self, text: &mut String) {
        for cell in &self.0 {
            match cell {
                Cell::Character(character) => text.push(*character),
                Cell::Cluster(cluster) => text.push_str(cluster),
                Cell::Covered => {}
            }
        }
    }

    /// Puts a character that is `width` columns wide at `column`.
    pub fn put(&mut self, column: usize, character: char, width: usize) {
        if column == self.0.len() && width == 1 {
            return self.0.push(Cell::Character(character));
        }
        self.split_at(column);
        self.split_at(column + width);
        if self.0.len() < column + width {
            self.0.resize(column + width, BLANK);
        }
        self.0[column] = Cell::Character(character);
        self.0[column + 1..column + width].fill(Cell::Covered);
    }

    /// Adds a combining mark to the character that ends at `column`. False if there is none, or it is full.
    pub fn add_mark(&mut self, column: usize, mark: char) -> bool {
        let Some(before) = self.0.get_mut(..column) else { return false };
        let Some(cell) = before.iter_mut().rfind(|cell| **cell != Cell::Covered) else { return false };
        *cell = match cell {
            Cell::Character(character) => Cell::Cluster(format!("{character}{mark}").into()),
            Cell::Cluster(cluster) if cluster.len() < MAX_CLUSTER_BYTES => {
                Cell::Cluster(format!("{cluster}{mark}").into())
            }
            _ => return false,
        };
        true
    }

    pub fn erase(&mut self, columns: Range<usize>) {
        self.split_at(columns.start);
        if columns.end >= self.0.len() {
            self.0.truncate(columns.start);
        } else {
            self.split_at(columns.end);
            self.0[columns].fill(BLANK);
        }
    }

    /// Pushes the text from `column` on to the right. What passes `width` is lost.
    pub fn insert_blanks(&mut self, column: usize, count: usize, width: usize) {
        if column < self.0.len() {
            self.split_at(column);
            self.0.splice(column..column, std::iter::repeat_n(BLANK, count));
            self.erase(width..usize::MAX);
        }
    }

    /// Removes columns, and pulls the rest to the left.
    pub fn delete(&mut self, column: usize, count: usize) {
        let end = self.0.len().min(column + count);
        if column < end {
            self.split_at(column);
            self.split_at(end);
            self.0.drain(column..end);
        }
    }

    /// Blanks the wide character that `column` falls inside of, since half of one cannot be shown.
    fn split_at(&mut self, column: usize) {
        if self.0.get(column) == Some(&Cell::Covered) {
            let start = self.0[..column].iter().rposition(|cell| *cell != Cell::Covered).unwrap_or(0);
            let covered = self.0[column..].iter().take_while(|cell| **cell == Cell::Covered).count();
            self.0[start..column + covered].fill(BLANK);
        }
    }
}
