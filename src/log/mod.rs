//! The output of one piece of work: cleaned into readable text, and kept in bounded files.
//!
//! Writing is synchronous, because keepers have no async runtime.

mod cleaner;
mod files;
mod pattern;
mod reader;
mod search;
mod times;

use std::time::Instant;

use memchr::memmem::Finder;

pub use cleaner::{Cleaner, clean};
pub use files::{LogDir, MAX_PAGE_BYTES};
pub use pattern::{Pattern, PatternError, PatternOptions};
pub use reader::{Chunk, LastLine, MAX_CHUNK_BYTES, Reader, last_lines};
pub use search::{Direction, Excerpt, Search, SearchPage};
pub use times::Stamp;

const MIN_BLANK_SCREEN_LINES: usize = 10;

/// Takes raw output and appends it to a log. It never fails: what cannot be written is counted.
pub struct LogWriter {
    cleaner: Cleaner,
    files: files::Appender,
    text: String,
    /// On a terminal, finds about as many newlines as it has rows.
    blank_screen: Option<Finder<'static>>,
}

impl LogWriter {
    /// Creates a log that keeps about its newest `limit` bytes. If that fails, it tries again with each write.
    pub fn create(dir: LogDir, limit: u64) -> Self {
        let files = files::Appender::create(dir, limit);
        Self { cleaner: Cleaner::default(), files, text: String::new(), blank_screen: None }
    }

    /// Gives the size of the terminal that the output is written to, at the start and at each change.
    pub fn resize(&mut self, rows: u16, columns: u16) {
        self.cleaner.resize(rows, columns);
        let newlines = "\n".repeat(usize::from(rows.saturating_sub(2)).max(MIN_BLANK_SCREEN_LINES));
        self.blank_screen = Some(Finder::new(&newlines).into_owned());
    }

    pub fn write(&mut self, bytes: &[u8], now: Instant) {
        self.cleaner.push(bytes, now, &mut self.text);
        self.append();
    }

    /// Adds a line that comes from backroom, not from the work.
    pub fn remark(&mut self, remark: &str) {
        self.cleaner.finish(&mut self.text);
        self.append();
        self.files.remark(remark);
    }

    /// When `tick` next has something to show.
    pub fn deadline(&self) -> Option<Instant> {
        self.cleaner.deadline()
    }

    pub fn tick(&mut self, now: Instant) {
        self.cleaner.tick(now, &mut self.text);
        self.append();
    }

    /// Writes what is held back. Returns how many bytes were lost without the log being able to say so.
    pub fn finish(&mut self) -> u64 {
        self.cleaner.finish(&mut self.text);
        self.append();
        self.files.write_gap_marker()
    }

    fn append(&mut self) {
        // Vite and others clear a terminal by printing a screenful of empty lines. One is enough for a log.
        let mut rest = &*self.text;
        while let Some(start) = self.blank_screen.as_ref().and_then(|finder| finder.find(rest.as_bytes())) {
            self.files.append(&rest[..start + if start == 0 { 1 } else { 2 }]);
            rest = rest[start..].trim_start_matches('\n');
        }
        self.files.append(rest);
        self.text.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_screenful_of_empty_lines_on_a_terminal_becomes_one() {
        let log_of = |rows: Option<u16>, empty_lines| {
            let folder = tempfile::tempdir().unwrap();
            let log = LogDir::new(folder.path().to_owned());
            let mut writer = LogWriter::create(log.clone(), 1 << 20);
            rows.inspect(|&rows| writer.resize(rows, 80));
            writer.write(format!("old\r\n{}new\r\n", "\r\n".repeat(empty_lines)).as_bytes(), Instant::now());
            writer.finish();
            log.page(0, 999).unwrap().output
        };
        assert_eq!(log_of(Some(24), 23), "old\n\nnew\n");
        assert_eq!([log_of(Some(24), 5), log_of(None, 23)].map(|log| log.lines().count()), [7, 25]);
    }
}
