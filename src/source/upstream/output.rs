//! Copies the output of an upstream's shell into our log.
//!
//! Where the upstream's file is on this machine we hold it open, which gives exact bytes and outlasts its removal.
//! Otherwise we page through its API.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::board::WorkHandle;
use crate::opencode::{Location, OutputPage, ShellId};
use crate::upstream::Upstream;

/// How much of the file is read before other tasks get their turn.
const CHUNK_BYTES: u64 = 64 << 10;
/// The pause after all has been read: from the file, and through the API.
const FILE_INTERVAL: Duration = Duration::from_millis(100);
const API_INTERVAL: Duration = Duration::from_millis(300);
/// How long reading may hold up a stop or an ending.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Output {
    /// The shell on our board, whose log takes the copy.
    pub work: WorkHandle,
    /// How many of the upstream's bytes have been dealt with.
    pub cursor: u64,
    upstream: Upstream,
    location: Location,
    id: ShellId,
    path: Option<PathBuf>,
    file: Option<File>,
    /// The log keeps no more than this, so a reader that is further behind skips ahead.
    log_bytes: u64,
}

/// How far the copy has come after a read.
#[derive(PartialEq)]
enum Progress {
    Behind,
    CaughtUp,
    /// The upstream no longer has the output, or does not answer.
    CutOff,
}

/// What to copy from.
pub struct Original {
    pub upstream: Upstream,
    pub location: Location,
    pub id: ShellId,
    /// Its file, if that may be on this machine.
    pub path: Option<PathBuf>,
}

impl Output {
    pub fn new(original: Original, cursor: u64, work: WorkHandle, log_bytes: u64) -> Self {
        let Original { upstream, location, id, path } = original;
        let mut output = Self { work, cursor, upstream, location, id, path, file: None, log_bytes };
        output.has_file();
        output
    }

    /// The upstream may create its file only after it has announced the shell.
    fn has_file(&mut self) -> bool {
        if self.file.is_none() {
            self.file =
                self.path.as_ref().filter(|path| path.is_file()).and_then(|path| File::open(path).ok());
        }
        self.file.is_some()
    }

    /// Reads some, and says when to come back.
    pub async fn advance(&mut self) -> Instant {
        let progress = self.read(false).await;
        let now = Instant::now();
        match progress {
            Progress::Behind => now,
            _ if self.file.is_some() => now + FILE_INTERVAL,
            _ => now + API_INTERVAL,
        }
    }

    /// Reads what the upstream is about to discard. An open file will still be there afterwards.
    pub async fn save_before_deletion(&mut self) {
        if !self.has_file() {
            self.catch_up().await;
        }
    }

    /// Reads the rest, and has the log say so if there may have been more.
    pub async fn finish(&mut self) {
        match self.catch_up().await {
            Progress::CaughtUp => {}
            Progress::Behind => self.work.log().remark("the rest of the output came too fast to be copied"),
            Progress::CutOff => {
                self.work.log().remark("OpenCode no longer had the output, so its end may be missing")
            }
        }
    }

    async fn catch_up(&mut self) -> Progress {
        let deadline = Instant::now() + CATCH_UP_TIMEOUT;
        loop {
            let progress = self.read(true).await;
            if progress != Progress::Behind || Instant::now() >= deadline {
                return progress;
            }
            tokio::task::yield_now().await;
        }
    }

    /// It is safe to cancel. `last`: no more is coming, so nothing is to be held back.
    async fn read(&mut self, last: bool) -> Progress {
        let read = if self.has_file() { self.read_file() } else { self.read_page(last).await };
        let Some(Piece { bytes, end, size }) = read else { return Progress::CutOff };
        self.work.write(&bytes);
        let advanced = end > self.cursor;
        self.cursor = self.cursor.max(end);
        let excess = size.saturating_sub(self.cursor).saturating_sub(self.log_bytes);
        if excess > 0 {
            self.work.log().remark(&format!("{excess} bytes were skipped: the log would not have kept them"));
            self.cursor += excess;
        }
        match (self.cursor >= size, advanced) {
            (true, _) => Progress::CaughtUp,
            (false, true) => Progress::Behind,
            (false, false) => Progress::CutOff,
        }
    }

    fn read_file(&self) -> Option<Piece> {
        let file = self.file.as_ref()?;
        let size = file.metadata().ok()?.len();
        let mut bytes = vec![0; size.saturating_sub(self.cursor).min(CHUNK_BYTES) as usize];
        file.read_exact_at(&mut bytes, self.cursor).ok()?;
        Some(Piece { end: self.cursor + bytes.len() as u64, bytes, size })
    }

    async fn read_page(&self, last: bool) -> Option<Piece> {
        let page = self.upstream.api.output(&self.location, &self.id, self.cursor).await.ok()??;
        Some(Piece::of_page(page, self.cursor, last))
    }
}

#[derive(Debug, PartialEq)]
struct Piece {
    bytes: Vec<u8>,
    /// The upstream's offset after `bytes`, and the size of all its output.
    end: u64,
    size: u64,
}

impl Piece {
    /// OpenCode gives U+FFFD for a character that a page's end cuts. That one is left for the next page.
    fn of_page(page: OutputPage, from: u64, last: bool) -> Self {
        let OutputPage { mut output, cursor: mut end, size, .. } = page;
        // An earlier U+FFFD may stand for any number of bytes, and then the place of the cut is not known.
        let whole = output.strip_suffix('\u{fffd}').filter(|whole| !whole.contains('\u{fffd}')).map(str::len);
        if let Some(whole) = whole
            && (end < size || !last)
        {
            output.truncate(whole);
            end = from.saturating_add(whole as u64);
        }
        Self { bytes: output.into_bytes(), end, size }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_a_page_cuts_is_read_again_whole() {
        let piece = |output: &str, cursor, size, last| {
            let page = OutputPage { output: output.to_owned(), cursor, size, truncated: false };
            let Piece { bytes, end, .. } = Piece::of_page(page, 10, last);
            (String::from_utf8(bytes).unwrap(), end)
        };
        assert_eq!(piece("é\u{fffd}", 14, 99, true), ("é".into(), 12));
        assert_eq!(piece("é\u{fffd}", 14, 14, false), ("é".into(), 12));
        assert_eq!(piece("é\u{fffd}", 14, 14, true), ("é\u{fffd}".into(), 14));
        assert_eq!(piece("\u{fffd}a\u{fffd}", 13, 99, false), ("\u{fffd}a\u{fffd}".into(), 13));
    }
}
