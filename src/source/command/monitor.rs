//! Reads a monitor's log as it grows, and picks out the lines that match its filter.

use regex::Regex;

use crate::log::{LogDir, MAX_PAGE_BYTES};
use crate::work::{Kind, Work};

/// A longer line is matched in parts.
const MAX_LINE_BYTES: usize = 64 << 10;
/// How much of the matching lines one reading passes on. The rest is counted.
const MAX_MATCHED_BYTES: usize = 4 << 10;
/// How much one reading covers, so that a flood does not hold up the server.
const MAX_PAGES: usize = 4;

/// The filter of a monitor. No filter matches every line.
pub fn filter(work: &Work) -> Result<Option<Regex>, regex::Error> {
    (work.kind == Kind::Monitor)
        .then(|| Regex::new(work.details.filter.as_deref().unwrap_or_default()))
        .transpose()
}

pub struct Monitor {
    filter: Regex,
    log: LogDir,
    cursor: u64,
    unfinished: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Matches {
    pub count: u64,
    pub text: String,
}

impl Monitor {
    pub fn new(filter: Regex, log: LogDir, cursor: u64) -> Self {
        Self { filter, log, cursor, unfinished: String::new() }
    }

    /// The matches since the last call. `ended`: an unfinished line counts too.
    pub fn read(&mut self, ended: bool) -> Matches {
        let (mut matches, mut left_out, mut unread) = (Matches::default(), 0, false);
        for _ in 0..MAX_PAGES {
            let Ok(page) = self.log.page(self.cursor, MAX_PAGE_BYTES) else { break };
            self.cursor = page.cursor.max(self.cursor);
            let at_end = page.cursor >= page.size;
            unread = page.truncated || ended && !at_end;
            self.unfinished.push_str(&page.output);
            let whole = match self.unfinished.rfind('\n') {
                _ if ended && at_end => self.unfinished.len(),
                Some(newline) => newline + 1,
                None if self.unfinished.len() > MAX_LINE_BYTES => self.unfinished.len(),
                None => 0,
            };
            for line in self.unfinished[..whole].lines().filter(|line| self.filter.is_match(line)) {
                matches.count += 1;
                match MAX_MATCHED_BYTES.saturating_sub(matches.text.len()) {
                    0 => left_out += 1,
                    room => matches.text.extend([&line[..line.floor_char_boundary(room)], "\n"]),
                }
            }
            self.unfinished.drain(..whole);
            if at_end {
                break;
            }
        }
        if left_out > 0 {
            matches.text += &format!("[{left_out} more lines matched]\n");
        }
        if unread && matches.count > 0 {
            matches.text += "[some output came too fast to be matched]\n";
        }
        matches
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::log::LogWriter;

    #[test]
    fn lines_match_once_whole_and_a_flood_is_counted() {
        let folder = tempfile::tempdir().unwrap();
        let log = LogDir::new(folder.path().join("log"));
        let mut writer = LogWriter::create(log.clone(), 1 << 30);
        let mut monitor = Monitor::new(Regex::new("(?i)^error").unwrap(), log, 0);
        writer.write(b"calm\nERROR one\nERR", Instant::now());
        writer.finish();
        assert_eq!(monitor.read(false), Matches { count: 1, text: "ERROR one\n".into() });
        writer.write(&[&b"OR two\n"[..], &b"error\n".repeat(5000)].concat(), Instant::now());
        let flood = monitor.read(true);
        assert_eq!(flood.count, 5001);
        assert!(
            flood.text.starts_with("ERROR two\nerror\n")
                && flood.text.ends_with("[4319 more lines matched]\n")
        );
    }
}
