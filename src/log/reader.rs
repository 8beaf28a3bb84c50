//! Reads a log in order, in chunks of whole lines. Follow, monitors, wait and search all use it.
//!
//! A reader's only state is its cursor. A caller that stores the cursor can go on later, even in another server,
//! and misses nothing that the log still has.

use std::io;

use super::LogDir;
use crate::util::try_blocking;

/// The most that one read returns. A longer line comes in parts.
pub const MAX_CHUNK_BYTES: u64 = 256 << 10;
/// A backward read of this many bytes holds a whole character, wherever it ends.
const MIN_BACKWARD_BYTES: u64 = 8;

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
    /// Whether the log had nothing more to read in this direction.
    pub at_end: bool,
}

impl Chunk {
    /// The offset that follows `text`.
    pub fn end(&self) -> u64 {
        self.start + self.text.len() as u64
    }

    /// Cuts `text` to its last `count` lines, and returns how many lines it then has.
    pub fn keep_last_lines(&mut self, count: usize) -> usize {
        let (kept, lines) = last_lines(&self.text, count);
        let removed = self.text.len() - kept.len();
        self.text.drain(..removed);
        self.start += removed as u64;
        lines
    }
}

/// The last `count` lines of `text`, and how many there are. An unfinished line counts as one.
pub fn last_lines(text: &str, count: usize) -> (&str, usize) {
    let mut start = text.len();
    let mut lines = 0;
    while lines < count && start > 0 {
        start = memchr::memrchr(b'\n', &text.as_bytes()[..start - 1]).map_or(0, |newline| newline + 1);
        lines += 1;
    }
    (&text[start..], lines)
}

impl Reader {
    pub fn new(log: LogDir, cursor: u64) -> Self {
        Self { log, cursor }
    }

    /// The offset of the first byte that has not been read.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    pub fn seek(&mut self, cursor: u64) {
        self.cursor = cursor;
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

    /// Reads up to `limit` bytes that end at the cursor, and moves the cursor to their start. That is the start of a
    /// line, unless one line fills the chunk. It blocks.
    pub fn read_back(&mut self, limit: u64) -> io::Result<Chunk> {
        let kept = self.log.kept_range()?;
        let end = self.cursor.clamp(kept.start, kept.end);
        let from = end.saturating_sub(limit.max(MIN_BACKWARD_BYTES)).max(kept.start);
        let page = self.log.page(from, end - from)?;
        let mut text = page.output;
        let mut start = page.cursor - text.len() as u64;
        text.truncate(text.floor_char_boundary(end.saturating_sub(start) as usize));
        let at_end = from == kept.start || page.truncated;
        if !at_end
            && let Some(newline) = text.find('\n')
            && newline + 1 < text.len()
        {
            text.drain(..=newline);
            start += newline as u64 + 1;
        }
        self.cursor = start;
        Ok(Chunk { start, text, size: page.size, at_end, ..Chunk::default() })
    }

    /// Moves the cursor back by `count` lines. If the log has fewer, the cursor goes to 0, and this says how many were
    /// missing. It blocks.
    pub fn rewind_lines(&mut self, mut count: usize) -> io::Result<usize> {
        while count > 0 {
            let mut chunk = self.read_back(MAX_CHUNK_BYTES)?;
            // A chunk inside a very long line does not have that line's start.
            let has_line_start = chunk.at_end || self.log.page(chunk.start - 1, 1)?.output == "\n";
            if has_line_start {
                count -= chunk.keep_last_lines(count);
                self.cursor = chunk.start;
            }
            if chunk.at_end && count > 0 {
                self.cursor = 0;
                break;
            }
        }
        Ok(count)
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
        let (cursor, result) = try_blocking(read).await??;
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
    fn backward_chunks_of_any_size_join_to_the_log() {
        let (_folder, log, mut appender) = scratch_log(1024);
        let text = "a\n\n🙂🙂🙂🙂🙂 é\nshort\n€€€";
        appender.append(text);
        for limit in 0..40 {
            let mut reader = Reader::new(log.clone(), u64::MAX);
            let mut joined = String::new();
            while joined.len() < text.len() {
                let chunk = reader.read_back(limit).unwrap();
                assert!(!chunk.text.is_empty());
                joined.insert_str(0, &chunk.text);
                assert_eq!(joined, text[chunk.start as usize..]);
                assert_eq!(chunk.at_end, chunk.start == 0);
            }
        }
    }

    #[test]
    fn a_line_longer_than_a_chunk_is_rewound_as_one_line() {
        let (_folder, log, mut appender) = scratch_log(1 << 30);
        appender.append(&format!("one\ntwo\n{}\nfour", "x".repeat(600_000)));
        for (lines, expected) in [(0, 600_013), (1, 600_009), (2, 8), (3, 4), (4, 0), (5, 0)] {
            let mut reader = Reader::new(log.clone(), 600_013);
            reader.rewind_lines(lines).unwrap();
            assert_eq!(reader.cursor(), expected, "{lines} lines");
        }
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
