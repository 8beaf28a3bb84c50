//! Reads an agent's session file, which has one JSON value a line. These calls block.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::path::Path;

use serde::de::IgnoredAny;

use crate::agent::Error;
use crate::json;

/// A longer line is skipped.
pub const MAX_LINE_BYTES: u64 = 64 << 20;
/// How much of a file is in memory at once, besides one long line.
pub const BATCH_BYTES: u64 = 1 << 20;
/// How far into a file its first prompt is looked for. It may have large attachments.
pub const PROMPT_SEARCH_BYTES: u64 = 32 << 20;

pub fn unreadable(error: io::Error) -> Error {
    Error::Refused(format!("its session file cannot be read: {error}"))
}

/// Reads a whole line, and returns its length in the file. An oversized line is left empty. The last line counts
/// without a newline if it is complete JSON.
pub fn next_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<Option<u64>> {
    line.clear();
    let length = reader.take(MAX_LINE_BYTES).read_until(b'\n', line)? as u64;
    if line.ends_with(b"\n") {
        return Ok(Some(length));
    }
    if length == MAX_LINE_BYTES {
        line.clear();
        return Ok(Some(length + reader.skip_until(b'\n')? as u64));
    }
    let is_complete = line.trim_ascii_end().ends_with(b"}") && json::decode::<IgnoredAny>(line).is_ok();
    Ok(is_complete.then_some(length))
}

/// The last `bytes` of a file. The first line may be cut.
pub fn read_end(path: &Path, bytes: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    let mut end = Vec::new();
    file.take(bytes).read_to_end(&mut end)?;
    Ok(end)
}

pub fn mentions(line: &[u8], text: &str) -> bool {
    memchr::memmem::find(line, text.as_bytes()).is_some()
}
