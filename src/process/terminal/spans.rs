//! A screen as runs of styled text, for a viewer that is no terminal.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Neighbouring cells that look alike.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    text: String,
    #[serde(flatten)]
    look: Look,
}

#[skip_serializing_none]
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Look {
    foreground: Option<Colour>,
    background: Option<Colour>,
    #[serde(skip_serializing_if = "Not::not")]
    bold: bool,
    #[serde(skip_serializing_if = "Not::not")]
    dim: bool,
    #[serde(skip_serializing_if = "Not::not")]
    italic: bool,
    #[serde(skip_serializing_if = "Not::not")]
    underline: bool,
    #[serde(skip_serializing_if = "Not::not")]
    inverse: bool,
    /// One character that takes two columns. It is alone in its span, since few fonts give it that width.
    #[serde(skip_serializing_if = "Not::not")]
    wide: bool,
    /// The cell under the visible cursor.
    #[serde(skip_serializing_if = "Not::not")]
    cursor: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Colour {
    /// One of an xterm's 256.
    Indexed(u8),
    Rgb([u8; 3]),
}

impl Colour {
    fn of(colour: vt100::Color) -> Option<Self> {
        match colour {
            vt100::Color::Default => None,
            vt100::Color::Idx(index) => Some(Self::Indexed(index)),
            vt100::Color::Rgb(red, green, blue) => Some(Self::Rgb([red, green, blue])),
        }
    }
}

impl Look {
    fn of(cell: &vt100::Cell, cursor: bool) -> Self {
        Self {
            foreground: Colour::of(cell.fgcolor()),
            background: Colour::of(cell.bgcolor()),
            bold: cell.bold(),
            dim: cell.dim(),
            italic: cell.italic(),
            underline: cell.underline(),
            inverse: cell.inverse(),
            wide: cell.is_wide(),
            cursor,
        }
    }

    fn shows_blanks(&self) -> bool {
        self.background.is_some() || self.underline || self.inverse || self.cursor
    }
}

/// The spans of each row. Blanks that cannot be seen are left out at the end of a row, and so are the empty last rows.
pub fn lines_of(screen: &vt100::Screen) -> Vec<Vec<Span>> {
    let mut lines: Vec<_> = (0..screen.size().0.get()).map(|row| line_of(screen, row)).collect();
    while lines.pop_if(|line| line.is_empty()).is_some() {}
    lines
}

fn line_of(screen: &vt100::Screen, row: u16) -> Vec<Span> {
    let columns = screen.size().1.get();
    let (cursor_row, cursor_column) = screen.cursor_position();
    let cursor = (row == cursor_row && !screen.hide_cursor()).then_some(cursor_column.min(columns - 1));
    let mut spans: Vec<Span> = Vec::new();
    for column in 0..columns {
        let Some(cell) = screen.cell(row, column).filter(|cell| !cell.is_wide_continuation()) else {
            continue;
        };
        let covered = column..=column + u16::from(cell.is_wide());
        let look = Look::of(cell, cursor.is_some_and(|cursor| covered.contains(&cursor)));
        let text = if cell.has_contents() { cell.contents() } else { " " };
        match spans.last_mut() {
            Some(last) if last.look == look && !look.wide => last.text += text,
            _ => spans.push(Span { text: text.to_owned(), look }),
        }
    }
    while let Some(last) = spans.last_mut().filter(|last| !last.look.shows_blanks()) {
        last.text.truncate(last.text.trim_end_matches(' ').len());
        if spans.pop_if(|last| last.text.is_empty()).is_none() {
            break;
        }
    }
    spans
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_span_ends_at_each_style_wide_character_and_cursor() {
        let mut emulator = vt100::Parser::default();
        emulator
            .process("a \x1b[1;31mred\x1b[m  \r\n\r\n\x1b[7;48;2;1;2;3m  \x1b[m\r\n日本x\x1b[4G".as_bytes());
        assert_eq!(
            json!(lines_of(emulator.screen())),
            json!([
                [{"text": "a "}, {"text": "red", "foreground": 1, "bold": true}],
                [],
                [{"text": "  ", "background": [1, 2, 3], "inverse": true}],
                [{"text": "日", "wide": true}, {"text": "本", "wide": true, "cursor": true}, {"text": "x"}],
            ])
        );
    }
}
