//! Reads a monitor's log as it grows, and picks out the lines that match its filter, off the runtime thread.

use std::time::{Duration, Instant};

use regex::Regex;

use crate::board::{WorkEvent, WorkHandle};
use crate::log::{Chunk, LastLine, LogDir, Reader};
use crate::work::{Change, Work};

/// The pause after the whole log has been read, and the longest that a match waits while more is being read.
const INTERVAL: Duration = Duration::from_millis(200);
/// How much of the matching lines one report passes on. The rest is counted.
const MAX_MATCHED_BYTES: usize = 4 << 10;

/// The filter of a monitor, or `None` for other work. No filter matches every line.
pub fn filter(work: &Work) -> Result<Option<Regex>, regex::Error> {
    work.details
        .monitor()
        .map(|monitor| Regex::new(monitor.filter.as_deref().unwrap_or_default()))
        .transpose()
}

pub struct Monitor {
    filter: Regex,
    reader: Reader,
    unreported: Matches,
    read_at: Instant,
    reported_at: Instant,
}

/// What was found in one stretch of the log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matches {
    count: u64,
    lines: String,
    /// How many matching lines did not fit in `lines`.
    left_out: u64,
    /// How many bytes the log dropped before they could be matched.
    dropped: u64,
    /// Where the stretch ends.
    cursor: u64,
}

impl Monitor {
    /// Goes on after the last match that was reported. `None` if the work is no monitor.
    pub fn of(work: &Work, log: LogDir) -> Option<Self> {
        let filter = filter(work).ok().flatten()?;
        let matching = work.details.monitor()?;
        let cursor = match (matching.matched_to, matching.match_count) {
            (Some(cursor), _) => cursor,
            (None, None) => 0,
            // Records of format 1 have no cursor. Starting at the end reports no match twice.
            (None, Some(_)) => log.page(0, 0).map_or(0, |page| page.size),
        };
        Some(Self::new(filter, Reader::new(log, cursor)))
    }

    fn new(filter: Regex, reader: Reader) -> Self {
        let now = Instant::now();
        Self { filter, reader, unreported: Matches::default(), read_at: now, reported_at: now }
    }

    /// Waits until there is something to report. It is safe to cancel.
    pub async fn next(&mut self) -> Matches {
        loop {
            if self.read_at > Instant::now() {
                tokio::time::sleep_until(self.read_at.into()).await;
            }
            let at_end = self.read(LastLine::Hold).await;
            let now = Instant::now();
            if at_end {
                self.read_at = now + INTERVAL;
            }
            if !self.unreported.is_empty() && (at_end || now >= self.reported_at + INTERVAL) {
                self.reported_at = now;
                return std::mem::take(&mut self.unreported);
            }
        }
    }

    /// Matches all the rest of the log of work that has ended.
    pub async fn finish(mut self) -> Matches {
        while !self.read(LastLine::Take).await {}
        self.unreported
    }

    /// Matches one chunk, and says whether there is nothing more to read for now.
    async fn read(&mut self, last_line: LastLine) -> bool {
        let filter = self.filter.clone();
        let mut matches = self.unreported.clone();
        let scan = move |chunk: Chunk| {
            matches.add(&chunk, &filter);
            (matches, chunk.at_end)
        };
        match self.reader.read_with(last_line, scan).await {
            Ok((matches, at_end)) => {
                self.unreported = matches;
                at_end
            }
            Err(error) => {
                tracing::debug!("could not read the log: {error}");
                true
            }
        }
    }
}

impl Matches {
    /// Stores the count and the cursor in one write, and passes the lines to the work's session.
    pub fn report(self, work: &WorkHandle) {
        if self.is_empty() {
            return;
        }
        work.change(Change::Matched { count: self.count, cursor: self.cursor });
        work.notify(WorkEvent::Matched(self.into_text()));
    }

    fn is_empty(&self) -> bool {
        self.count == 0 && self.dropped == 0
    }

    fn add(&mut self, chunk: &Chunk, filter: &Regex) {
        self.dropped += chunk.dropped;
        self.cursor = chunk.end();
        for line in chunk.text.lines().filter(|line| filter.is_match(line)) {
            self.count += 1;
            match MAX_MATCHED_BYTES.saturating_sub(self.lines.len()) {
                0 => self.left_out += 1,
                room => {
                    self.lines.push_str(&line[..line.floor_char_boundary(room)]);
                    self.lines.push('\n');
                }
            }
        }
    }

    fn into_text(self) -> String {
        let mut text = self.lines;
        if self.left_out > 0 {
            text += &format!("[{} more lines matched]\n", self.left_out);
        }
        if self.dropped > 0 {
            text += &format!("[the log dropped {} bytes before they could be matched]\n", self.dropped);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::LogWriter;

    fn monitor(log_bytes: u64) -> (tempfile::TempDir, LogWriter, Monitor) {
        let folder = tempfile::tempdir().unwrap();
        let log = LogDir::new(folder.path().join("log"));
        let writer = LogWriter::create(log.clone(), log_bytes);
        (folder, writer, Monitor::new(Regex::new("(?i)^error").unwrap(), Reader::new(log, 0)))
    }

    #[tokio::test]
    async fn lines_match_once_whole_and_a_flood_is_counted() {
        let (_folder, mut writer, mut monitor) = monitor(1 << 30);
        writer.write(b"calm\nERROR one\nERROR", Instant::now());
        writer.finish();
        let first = monitor.next().await;
        assert_eq!((first.count, first.cursor, &*first.into_text()), (1, 15, "ERROR one\n"));

        writer.write(&[&b" two\n"[..], &b"error\n".repeat(5000)].concat(), Instant::now());
        let flood = monitor.finish().await;
        assert_eq!(flood.count, 5001);
        let text = flood.into_text();
        assert!(text.starts_with("ERROR two\nerror\n") && text.ends_with("[4319 more lines matched]\n"));
    }

    #[tokio::test]
    async fn output_that_was_dropped_unmatched_is_reported() {
        let (_folder, mut writer, mut monitor) = monitor(1024);
        writer.write(&[&b"error\n"[..], &b"calm\n".repeat(1000)].concat(), Instant::now());
        assert!(monitor.next().await.into_text().starts_with("[the log dropped "));
    }
}
