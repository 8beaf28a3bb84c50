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

pub use cleaner::{Cleaner, clean};
pub use files::{LogDir, MAX_PAGE_BYTES};
pub use pattern::{Pattern, PatternError, PatternOptions};
pub use reader::{Chunk, LastLine, MAX_CHUNK_BYTES, Reader, last_lines};
pub use search::{Direction, Excerpt, Search, SearchPage};
pub use times::Stamp;

/// Takes raw output and appends it to a log. It never fails: what cannot be written is counted.
pub struct LogWriter {
    cleaner: Cleaner,
    files: files::Appender,
    text: String,
}

impl LogWriter {
    /// Creates a log that keeps about its newest `limit` bytes. If that fails, it tries again with each write.
    pub fn create(dir: LogDir, limit: u64) -> Self {
        Self { cleaner: Cleaner::default(), files: files::Appender::create(dir, limit), text: String::new() }
    }

    /// Gives the size of the terminal that the output is written to, at the start and at each change.
    pub fn resize(&mut self, rows: u16, columns: u16) {
        self.cleaner.resize(rows, columns);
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
        self.files.append(&self.text);
        self.text.clear();
    }
}
