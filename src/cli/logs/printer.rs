//! Prepares the text of one source for printing: all of it or the lines that match, with a prefix and times or without.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::filter::{Filter, Picked};
use crate::log::{LogDir, MAX_CHUNK_BYTES, Stamp};
use crate::util::Millis;

const TIME_FORMAT: &str = "%F %T%.1f ";
/// As wide as a time, for a line of a log that has no time index.
const UNKNOWN_TIME: &str = "????-??-?? ??:??:??.? ";

#[derive(Default)]
pub struct Printer {
    prefix: String,
    filter: Option<Filter>,
    times: Times,
    /// The log that is being read. Only its time index is used here.
    log: Option<LogDir>,
    /// The time of the newest piece, or the start of the work.
    time: Millis,
    /// The start of a line that cannot be prefixed or matched until it is whole.
    unfinished: String,
    /// The offset in the log of the text that comes next.
    offset: u64,
    /// Text has been passed on as it is, and did not end with a newline.
    is_mid_line: bool,
    ready: VecDeque<Piece>,
}

/// What the times of lines are needed for.
#[derive(Clone, Default)]
pub enum Times {
    #[default]
    Unused,
    Ordering,
    Shown(TimeZone),
}

struct Piece {
    time: Millis,
    text: String,
    /// It is backroom's own, and goes to standard error.
    is_remark: bool,
}

impl Printer {
    pub fn new(prefix: String, filter: Option<Filter>, times: Times) -> Self {
        Self { prefix, filter, times, ..Self::default() }
    }

    /// The text that follows is from this log. `remark` is said between it and the log before.
    pub fn begin_log(&mut self, log: LogDir, started_at: Millis, remark: Option<String>) {
        self.end_line();
        if std::mem::take(&mut self.is_mid_line) {
            self.push("\n");
        }
        self.log = Some(log);
        self.time = started_at;
        match (&mut self.filter, remark) {
            (Some(filter), _) => filter.interrupt(),
            (None, Some(remark)) => self.remark(&remark),
            (None, None) => {}
        }
    }

    /// Takes more of the log, which may be cut anywhere. `end` is the offset that follows it.
    pub fn take(&mut self, text: String, end: u64) {
        self.offset = end;
        if self.prefix.is_empty() && self.filter.is_none() && !matches!(self.times, Times::Shown(_)) {
            if !text.is_empty() {
                self.is_mid_line = !text.ends_with('\n');
                self.ready.push_back(Piece { time: self.time, text, is_remark: false });
            }
            return;
        }
        let (lines, rest) = text.split_at(text.rfind('\n').map_or(0, |newline| newline + 1));
        let lines_end = end - rest.len() as u64;
        if self.unfinished.is_empty() {
            self.take_lines(lines, lines_end);
        } else if !lines.is_empty() {
            let joined = std::mem::take(&mut self.unfinished) + lines;
            self.take_lines(&joined, lines_end);
        }
        self.unfinished += rest;
        if self.unfinished.len() as u64 > MAX_CHUNK_BYTES {
            self.end_line();
        }
    }

    /// Treats an unfinished line as a whole one.
    pub fn end_line(&mut self) {
        if !self.unfinished.is_empty() {
            let line = std::mem::take(&mut self.unfinished) + "\n";
            self.take_lines(&line, self.offset + 1);
        }
    }

    pub fn report_gap(&mut self) {
        self.remark("some output was dropped here");
    }

    pub fn remark(&mut self, remark: &str) {
        self.end_line();
        let text = format!("{}backroom: {remark}\n", self.prefix);
        self.ready.push_back(Piece { time: self.time, text, is_remark: true });
    }

    /// Whether there is a filter, and no line has passed it.
    pub fn found_nothing(&self) -> bool {
        self.filter.as_ref().is_some_and(|filter| !filter.has_matched())
    }

    /// The time of the next piece, if one is ready to be printed.
    pub fn next_time(&self) -> Option<Millis> {
        self.ready.front().map(|piece| piece.time)
    }

    pub fn print_next(&mut self, out: &mut impl Write) -> io::Result<()> {
        match self.ready.pop_front() {
            Some(Piece { text, is_remark: true, .. }) => {
                out.flush()?;
                io::stderr().write_all(text.as_bytes())
            }
            Some(Piece { text, .. }) => out.write_all(text.as_bytes()),
            None => Ok(()),
        }
    }

    pub fn print_all(&mut self, out: &mut impl Write) -> io::Result<()> {
        while !self.ready.is_empty() {
            self.print_next(out)?;
        }
        out.flush()
    }

    /// `lines` is empty or ends with a newline, at the offset `end`.
    fn take_lines(&mut self, lines: &str, end: u64) {
        let start = end.saturating_sub(lines.len() as u64);
        let Some(mut filter) = self.filter.take() else {
            return self.add(lines, start, &self.stamps(start..end));
        };
        let stamps = self.stamps(start.saturating_sub(filter.held_bytes() as u64)..end);
        filter.pick(lines, |picked| match picked {
            Picked::Lines(text, position) => {
                self.add(text, start.saturating_add_signed(position as i64), &stamps)
            }
            Picked::Separator => self.push(&format!("{}--\n", self.prefix)),
        });
        self.filter = Some(filter);
    }

    fn stamps(&self, range: Range<u64>) -> Vec<Stamp> {
        let log = self.log.as_ref().filter(|_| !matches!(self.times, Times::Unused));
        log.map(|log| log.stamps(range)).unwrap_or_default()
    }

    /// A line has the time of its first byte.
    fn add(&mut self, lines: &str, mut offset: u64, stamps: &[Stamp]) {
        let mut last = None;
        let mut start_of_line = String::new();
        for line in lines.split_inclusive('\n') {
            let time =
                stamps[..stamps.partition_point(|stamp| stamp.offset <= offset)].last().map(|stamp| stamp.at);
            if last.replace(time) != Some(time) {
                self.time = time.unwrap_or(self.time);
                start_of_line = self.prefix.clone() + &self.times.show(time);
            }
            self.push(&start_of_line);
            self.push(line);
            offset += line.len() as u64;
        }
    }

    fn push(&mut self, text: &str) {
        match self.ready.back_mut() {
            Some(last) if last.time == self.time && !last.is_remark => last.text += text,
            _ => self.ready.push_back(Piece { time: self.time, text: text.to_owned(), is_remark: false }),
        }
    }
}

impl Times {
    fn show(&self, time: Option<Millis>) -> String {
        let Self::Shown(zone) = self else { return String::new() };
        match time.and_then(|time| Timestamp::from_millisecond(time).ok()) {
            Some(time) => zone.to_datetime(time).strftime(TIME_FORMAT).to_string(),
            None => UNKNOWN_TIME.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::Pattern;

    #[test]
    fn matches_and_their_context_are_the_same_however_the_log_is_cut() {
        let log = "1\n2\nhit a\n3\n4\nhit b\nhit c\n5\n6\n7\nhit d";
        let expected = "> 2\n> hit a\n> 3\n> 4\n> hit b\n> hit c\n> 5\n> --\n> 7\n> hit d\n";
        for size in 1..=log.len() {
            let mut printer = Printer::new(
                "> ".into(),
                Some(Filter::new(Pattern::regex("^hit").unwrap(), 1)),
                Times::Unused,
            );
            let mut out = Vec::new();
            for (index, part) in log.as_bytes().chunks(size).enumerate() {
                printer.take(str::from_utf8(part).unwrap().to_owned(), (index * size + part.len()) as u64);
            }
            printer.end_line();
            printer.print_all(&mut out).unwrap();
            assert_eq!(str::from_utf8(&out).unwrap(), expected, "parts of {size} bytes");
        }
    }
}
