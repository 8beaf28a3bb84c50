//! Reads an agent's session file, which has one JSON value a line. These calls block.

use std::io::{self, BufRead, Read};

use serde::de::IgnoredAny;

use crate::agent::Error;
use crate::json;

/// A longer line is skipped.
pub const MAX_LINE_BYTES: u64 = 64 << 20;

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
