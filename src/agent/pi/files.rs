//! The agent's session files. We only ever read them. These calls block.
//!
//! A file is a header and then a tree of entries, one a line. The conversation is the branch that ends at the last.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::wire::{Entry, EntryBody, Message};
use crate::json;
use crate::store::AgentFile;
use crate::util::{Millis, millis_of};

/// A longer line is skipped.
const MAX_LINE_BYTES: u64 = 64 << 20;
/// How much of each end of a file is read to find its title.
const SUMMARY_BYTES: u64 = 128 << 10;
const MAX_FILES: usize = 100_000;

/// What a list of sessions needs to know of a file.
pub struct Summary {
    pub id: String,
    pub cwd: String,
    pub created: Option<Millis>,
    /// Its name, or else its first prompt.
    pub title: Option<String>,
}

#[derive(Deserialize)]
struct Header {
    id: String,
    cwd: String,
    timestamp: Option<String>,
}

/// An entry's place in the tree.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: String,
    parent_id: Option<String>,
    /// Only the header has this.
    cwd: Option<serde::de::IgnoredAny>,
}

/// The folder that holds all sessions, given one. Unless the user chose it, it has a subfolder for each project.
pub fn sessions_root(session_file: &str) -> Option<PathBuf> {
    let folder = Path::new(session_file).parent()?;
    let of_one_project = folder.file_name()?.to_string_lossy().starts_with("--");
    Some(if of_one_project { folder.parent()? } else { folder }.to_owned())
}

pub fn list(root: &Path) -> Vec<AgentFile> {
    let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let describe = |entry: std::fs::DirEntry| {
        let path =
            entry.path().into_os_string().into_string().ok().filter(|path| path.ends_with(".jsonl"))?;
        let file = entry.metadata().ok().filter(|file| file.is_file())?;
        Some(AgentFile { path, bytes: file.len(), modified: millis_of(file.modified().ok()?) })
    };
    entries(root)
        .chain(entries(root).flat_map(|project| entries(&project.path())))
        .filter_map(describe)
        .take(MAX_FILES)
        .collect()
}

pub fn summarize(path: &str) -> io::Result<Summary> {
    let mut file = File::open(path)?;
    let (mut head, mut tail) = (Vec::new(), Vec::new());
    (&mut file).take(SUMMARY_BYTES).read_to_end(&mut head)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(SUMMARY_BYTES).max(head.len() as u64)))?;
    file.take(SUMMARY_BYTES).read_to_end(&mut tail)?;
    let mut lines = [&head, &tail].into_iter().flat_map(|bytes| bytes.split(|&byte| byte == b'\n'));
    let header: Header = json::decode(lines.next().unwrap_or_default()).map_err(io::Error::other)?;
    let (mut name, mut prompt) = (None, None);
    for line in lines {
        let worth_reading = prompt.is_none() || memchr::memmem::find(line, b"session_info").is_some();
        match worth_reading.then(|| json::decode::<Entry>(line).ok()).flatten().map(|entry| entry.body) {
            Some(EntryBody::SessionInfo { name: given }) => name = given,
            Some(EntryBody::Message { message: Message::User { content, .. } }) => {
                prompt = prompt.or(Some(content.text()))
            }
            _ => {}
        }
    }
    Ok(Summary {
        id: header.id,
        cwd: header.cwd,
        created: header.timestamp.as_deref().and_then(millis),
        title: name.or(prompt),
    })
}

pub fn millis(timestamp: &str) -> Option<Millis> {
    timestamp.parse::<jiff::Timestamp>().ok().map(|time| time.as_millisecond())
}

/// Visits the entries of the conversation that lie past `from`, oldest first, each with the offset after it.
/// Returns the offset after the last whole line: a torn one may still be being written.
pub fn read_branch(path: &str, from: u64, mut visit: impl FnMut(Entry, u64) -> bool) -> io::Result<u64> {
    let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
    let (mut nodes, mut order, mut line, mut end) = (HashMap::new(), Vec::new(), Vec::new(), from);
    reader.seek(SeekFrom::Start(from))?;
    while let Some(length) = next_line(&mut reader, &mut line)? {
        if let Ok(Node { id, parent_id, cwd: None }) = json::decode(&line) {
            nodes.insert(id, order.len());
            order.push((parent_id, end));
        }
        end += length;
    }
    let mut branch = Vec::new();
    let mut at = order.len().checked_sub(1);
    while let Some(index) = at {
        let (parent, offset) = &order[index];
        branch.push(*offset);
        // A parent on a damaged line must not hide all that came before it, so the line above stands in.
        at = parent.as_ref().and_then(|parent| {
            nodes.get(parent).copied().filter(|&above| above < index).or(index.checked_sub(1))
        });
    }
    reader.seek(SeekFrom::Start(from))?;
    let mut position = from;
    for offset in branch.into_iter().rev() {
        reader.seek_relative((offset - position) as i64)?;
        position = offset + next_line(&mut reader, &mut line)?.unwrap_or(0);
        if json::decode(&line).is_ok_and(|entry| !visit(entry, position)) {
            return Ok(position);
        }
    }
    Ok(end)
}

/// The entry of the prompt that has this timestamp, and the last entry.
pub fn locate_prompt(path: &str, timestamp: Millis) -> io::Result<Option<(String, String)>> {
    let (mut found, mut last) = (None, String::new());
    read_branch(path, 0, |entry, _| {
        if matches!(entry.body, EntryBody::Message { message: Message::User { timestamp: at, .. } } if at == Some(timestamp))
        {
            found.get_or_insert(entry.id.clone());
        }
        last = entry.id;
        true
    })?;
    Ok(found.map(|found| (found, last)))
}

/// Reads a whole line, and returns its length in the file. An oversized one is left empty.
fn next_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<Option<u64>> {
    let mut length = 0;
    loop {
        line.clear();
        let read = reader.take(MAX_LINE_BYTES).read_until(b'\n', line)? as u64;
        length += read;
        if line.ends_with(b"\n") {
            line.truncate(if length > read { 0 } else { line.len() });
            return Ok(Some(length));
        }
        if read < MAX_LINE_BYTES {
            return Ok(None);
        }
    }
}
