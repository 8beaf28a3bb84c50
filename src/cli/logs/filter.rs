//! Picks matching lines and their context, as `grep -C` does.

use crate::log::{Pattern, last_lines};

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

pub enum Picked<'a> {
    /// With their position among the lines that were given. Context from earlier lines has one below 0.
    Lines(&'a str, isize),
    Separator,
}

impl Filter {
    pub fn new(pattern: Pattern, context: usize) -> Self {
        Self { pattern, context, before: String::new(), after: 0, skipped: false, matched: false }
    }

    pub fn has_matched(&self) -> bool {
        self.matched
    }

    /// How many bytes before the next lines it may still pick.
    pub fn held_bytes(&self) -> usize {
        self.before.len()
    }

    /// The lines that follow are no context of those before.
    pub fn interrupt(&mut self) {
        self.before.clear();
        self.after = 0;
        self.skipped = true;
    }

    /// `lines` is empty or ends with a newline.
    pub fn pick(&mut self, lines: &str, mut emit: impl FnMut(Picked)) {
        let mut position = 0;
        let pattern = self.pattern.clone();
        for matched in pattern.matches(lines) {
            let start = matched.line.start;
            emit(Picked::Lines(self.pass_over(&lines[position..start]), position as isize));
            if self.matched && self.skipped && self.context > 0 {
                emit(Picked::Separator);
            }
            position = matched.line.end + 1;
            emit(Picked::Lines(&self.before, start as isize - self.before.len() as isize));
            emit(Picked::Lines(&lines[start..position], start as isize));
            self.before.clear();
            self.after = self.context;
            self.skipped = false;
            self.matched = true;
        }
        emit(Picked::Lines(self.pass_over(&lines[position..]), position as isize));
    }

    /// Takes lines that do not match. Gives those that are context of the last match, and keeps those for the next.
    fn pass_over<'a>(&mut self, lines: &'a str) -> &'a str {
        let wanted = lines.split_inclusive('\n').take(self.after);
        let (after, lines) = lines.split_at(wanted.inspect(|_| self.after -= 1).map(str::len).sum());
        let (newest, count) = last_lines(lines, self.context);
        let (older, _) = last_lines(&self.before, self.context - count);
        self.skipped |= older.len() + newest.len() < self.before.len() + lines.len();
        self.before = [older, newest].concat();
        after
    }
}
