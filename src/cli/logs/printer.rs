//! Prints the text of one log: as it is, or only the lines that match, and with or without a prefix.

use std::io::{self, Write};

use crate::log::{MAX_CHUNK_BYTES, Pattern, last_lines};

pub struct Printer {
    prefix: String,
    filter: Option<Filter>,
    /// The start of a line that cannot be prefixed or matched until it is whole.
    unfinished: String,
}

/// Picks matching lines and their context, as `grep -C` does.
pub struct Filter {
    pattern: Pattern,
    context: usize,
    /// The newest lines that were not picked. They are the context of the next match.
    before: String,
    /// How many more lines are the context of the last match.
    after: usize,
    /// Whether lines between the last picked line and `before` were left out.
    skipped: bool,
    matched: bool,
}

impl Printer {
    pub fn new(prefix: String, filter: Option<Filter>) -> Self {
        Self { prefix, filter, unfinished: String::new() }
    }

    /// Takes more of the log, which may be cut anywhere.
    pub fn print(&mut self, text: &str, out: &mut impl Write) -> io::Result<()> {
        if self.prefix.is_empty() && self.filter.is_none() {
            out.write_all(text.as_bytes())?;
            return out.flush();
        }
        let (lines, rest) = text.split_at(text.rfind('\n').map_or(0, |newline| newline + 1));
        if self.unfinished.is_empty() {
            self.print_lines(lines, out)?;
        } else if !lines.is_empty() {
            let joined = std::mem::take(&mut self.unfinished) + lines;
            self.print_lines(&joined, out)?;
        }
        self.unfinished += rest;
        if self.unfinished.len() as u64 > MAX_CHUNK_BYTES {
            self.end_line(out)?;
        }
        Ok(())
    }

    /// Treats an unfinished line as a whole one.
    pub fn end_line(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.unfinished.is_empty() {
            return Ok(());
        }
        let line = std::mem::take(&mut self.unfinished) + "\n";
        self.print_lines(&line, out)
    }

    /// Says on standard error that the log has a gap here.
    pub fn report_gap(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.end_line(out)?;
        writeln!(io::stderr(), "{}backroom: some output was dropped here", self.prefix)
    }

    /// Whether there is a filter, and no line has passed it.
    pub fn found_nothing(&self) -> bool {
        self.filter.as_ref().is_some_and(|filter| !filter.matched)
    }

    fn print_lines(&mut self, lines: &str, out: &mut impl Write) -> io::Result<()> {
        let picked = self.filter.as_mut().map(|filter| filter.pick(lines));
        let lines = picked.as_deref().unwrap_or(lines);
        let prefixed: String = lines.split_inclusive('\n').flat_map(|line| [&self.prefix, line]).collect();
        out.write_all(prefixed.as_bytes())?;
        out.flush()
    }
}

impl Filter {
    pub fn new(pattern: Pattern, context: usize) -> Self {
        Self { pattern, context, before: String::new(), after: 0, skipped: false, matched: false }
    }

    /// `lines` is empty or ends with a newline.
    fn pick(&mut self, lines: &str) -> String {
        let mut picked = String::new();
        let mut position = 0;
        let pattern = self.pattern.clone();
        for matched in pattern.matches(lines) {
            self.pass_over(&lines[position..matched.line.start], &mut picked);
            if self.matched && self.skipped && self.context > 0 {
                picked += "--\n";
            }
            position = matched.line.end + 1;
            picked += &self.before;
            picked += &lines[matched.line.start..position];
            self.before.clear();
            self.after = self.context;
            self.skipped = false;
            self.matched = true;
        }
        self.pass_over(&lines[position..], &mut picked);
        picked
    }

    /// Takes lines that do not match, and keeps those that are context.
    fn pass_over(&mut self, mut lines: &str, picked: &mut String) {
        for line in lines.split_inclusive('\n').take(self.after) {
            picked.push_str(line);
            lines = &lines[line.len()..];
            self.after -= 1;
        }
        let (newest, count) = last_lines(lines, self.context);
        let (older, _) = last_lines(&self.before, self.context - count);
        self.skipped |= older.len() + newest.len() < self.before.len() + lines.len();
        self.before = [older, newest].concat();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_and_their_context_are_the_same_however_the_log_is_cut() {
        let log = "1\n2\nhit a\n3\n4\nhit b\nhit c\n5\n6\n7\nhit d";
        let expected = "> 2\n> hit a\n> 3\n> 4\n> hit b\n> hit c\n> 5\n> --\n> 7\n> hit d\n";
        for size in 1..=log.len() {
            let mut printer =
                Printer::new("> ".into(), Some(Filter::new(Pattern::regex("^hit").unwrap(), 1)));
            let mut out = Vec::new();
            for part in log.as_bytes().chunks(size) {
                printer.print(str::from_utf8(part).unwrap(), &mut out).unwrap();
            }
            printer.end_line(&mut out).unwrap();
            assert_eq!(str::from_utf8(&out).unwrap(), expected, "parts of {size} bytes");
        }
    }
}
