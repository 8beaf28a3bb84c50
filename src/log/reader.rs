//! Reads a log in order, in chunks of whole lines. Follow, monitors, wait and search all use it.
//!
//! A reader's only state is its cursor. A caller that stores the cursor can go on later, even in another server,
//! and misses nothing that the log still has.

use std::io;

use super::LogDir;

/// The most that one read returns. A longer line comes in parts.
pub const MAX_CHUNK_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct Reader {
    log: LogDir,
    cursor: u64,
}

/// What to do with a last line that has no newline yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LastLine {
    /// Leave the cursor before it, so that it is read again once it is whole.
    Hold,
    /// Read it too. This suits work that has ended, and callers that only pass text on.
    Take,
}

/// The result of one read.
#[derive(Debug, Default, PartialEq)]
pub struct Chunk {
    /// The offset of `text` in the log.
    pub start: u64,
    pub text: String,
    /// The unfinished line after `text`, if it was held.
    pub held: String,
    /// How many bytes before `text` the log dropped before they were read.
    pub dropped: u64,
    /// The size of the log, dropped bytes included.
    pub size: u64,
    /// Whether the log had nothing more to read.
    pub at_end: bool,
}

impl Chunk {
    /// The offset that follows `text`.
    pub fn end(&self) -> u64 {
        self.start + self.text.len() as u64
    }
}

impl Reader {
    pub fn new(log: LogDir, cursor: u64) -> Self {
        Self { log, cursor }
    }

    /// The offset of the first byte that has not been read.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// Reads the next chunk. It blocks on the disk, so the runtime thread calls `read_with` instead.
    pub fn read(&mut self, last_line: LastLine) -> io::Result<Chunk> {
        let page = self.log.page(self.cursor, MAX_CHUNK_BYTES)?;
        let mut text = page.output;
        // A cursor that is past the end stays where it is.
        let start = self.cursor.max(page.cursor - text.len() as u64);
        let at_end = page.size <= start.saturating_add(MAX_CHUNK_BYTES);
        let whole_lines = memchr::memrchr(b'\n', text.as_bytes()).map_or(0, |newline| newline + 1);
        let mut held = String::new();
        if at_end && last_line == LastLine::Hold {
            held = text.split_off(whole_lines);
        } else if !at_end && whole_lines > 0 {
            text.truncate(whole_lines);
        }
        let dropped = if page.truncated { start - self.cursor } else { 0 };
        let chunk = Chunk { start, text, held, dropped, size: page.size, at_end };
        self.cursor = chunk.end();
        Ok(chunk)
    }

    /// Reads the next chunk and passes it to `process`, both on a blocking thread.
    ///
    /// It is safe to cancel: the cursor moves only when the result is returned.
    pub async fn read_with<T: Send + 'static>(
        &mut self,
        last_line: LastLine,
        process: impl FnOnce(Chunk) -> T + Send + 'static,
    ) -> io::Result<T> {
        let mut reader = self.clone();
        let read = move || reader.read(last_line).map(|chunk| (chunk.end(), process(chunk)));
        let (cursor, result) = tokio::task::spawn_blocking(read).await??;
        self.cursor = cursor;
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::files::tests::scratch_log;

    #[test]
    fn a_held_line_is_read_whole_by_a_later_reader_with_the_same_cursor() {
        let (_folder, log, mut appender) = scratch_log(1 << 20);
        appender.append("one\ntw");
        let mut reader = Reader::new(log.clone(), 0);
        let chunk = reader.read(LastLine::Hold).unwrap();
        assert_eq!((&*chunk.text, &*chunk.held, chunk.at_end), ("one\n", "tw", true));
        appender.append("o\nthree");
        let chunk = Reader::new(log, reader.cursor()).read(LastLine::Take).unwrap();
        assert_eq!((chunk.start, &*chunk.text, &*chunk.held), (4, "two\nthree", ""));
    }

    #[tokio::test]
    async fn chunks_join_to_the_log_and_only_an_oversized_line_is_cut() {
        let (_folder, log, mut appender) = scratch_log(1 << 30);
        let text = "a line é\n".repeat(60_000) + &"€".repeat(200_000) + "\nlast\n";
        appender.append(&text);
        let mut reader = Reader::new(log, 0);
        let mut joined = String::new();
        loop {
            let chunk = reader.read_with(LastLine::Hold, |chunk| chunk).await.unwrap();
            assert!(chunk.text.len() as u64 <= MAX_CHUNK_BYTES);
            assert!(chunk.text.ends_with('\n') || !chunk.text.contains('\n'));
            joined += &chunk.text;
            if chunk.at_end {
                break;
            }
        }
        assert!(joined == text);
    }

    #[test]
    fn dropped_output_is_counted_once() {
        let (_folder, log, mut appender) = scratch_log(1024);
        appender.append(&"1234567\n".repeat(1000));
        let mut reader = Reader::new(log, 8);
        let chunk = reader.read(LastLine::Hold).unwrap();
        assert_eq!(8 + chunk.dropped + chunk.text.len() as u64, 8000);
        assert!(chunk.dropped > 0);
        assert_eq!(reader.read(LastLine::Hold).unwrap().dropped, 0);
    }

    #[test]
    fn the_cursor_never_moves_back() {
        let (_folder, log, mut appender) = scratch_log(1024);
        appender.append("text\n");
        let mut reader = Reader::new(log.clone(), 100);
        assert!(reader.read(LastLine::Take).unwrap().at_end);
        log.remove();
        assert!(reader.read(LastLine::Take).unwrap().at_end);
        assert_eq!(reader.cursor(), 100);
    }
}
