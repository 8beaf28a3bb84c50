//! The format of the agent's session files. These calls block.
//!
//! A file is a header and then a tree of entries, one a line. The conversation is the branch that ends at the last
//! entry. In the first format entries have no ids, and each one follows the line above it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::agent::pi::wire::{Entry, EntryBody, Message};
use crate::agent::shared::file_cursor::FileCursor;
use crate::agent::shared::jsonl::{MAX_LINE_BYTES, next_line, unreadable};
use crate::agent::{Checkpoint, Error, list_jsonl_files};
use crate::json;
use crate::util::Millis;

pub type Resume = FileCursor<FirstFormat>;

#[skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FirstFormat {
    /// How many entries history shows, in a file of the first format. The agent rewrites such a file when it
    /// opens it, which moves every entry.
    pub read_entries: Option<u64>,
}

/// What our checkpoint holds: the timestamp of the message to cut before. Events carry no entry ids.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cut {
    Prompt(Millis),
    /// A message of an extension's that started a run.
    Notice(Millis),
}

impl Cut {
    pub fn decode(checkpoint: &Checkpoint) -> Result<Self, Error> {
        checkpoint.0.decode().map_err(|error| Error::Malformed(error.to_string()))
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(json::Raw::new(self))
    }

    fn is_at(self, entry: &Entry) -> bool {
        match (self, &entry.body) {
            (Self::Prompt(time), EntryBody::Message { message: Message::User { timestamp, .. } }) => {
                *timestamp == Some(time)
            }
            // Its entry has only the time at which it was written, which can be later.
            (Self::Notice(time), EntryBody::CustomMessage { .. }) => entry.time() >= Some(time),
            _ => false,
        }
    }
}

#[derive(Deserialize)]
pub struct Header {
    pub id: String,
    pub cwd: String,
    pub timestamp: Option<String>,
    /// The first format has none.
    pub version: Option<u32>,
}

/// An entry's place in the tree.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    #[serde(rename = "type")]
    kind: String,
    id: Option<String>,
    parent_id: Option<String>,
}

/// The folder that holds all sessions, given one. Unless the user chose it, it has a subfolder for each project.
pub fn sessions_root(session_file: &Path) -> Option<PathBuf> {
    let folder = session_file.parent()?;
    let of_one_project = folder.file_name()?.to_string_lossy().starts_with("--");
    Some(if of_one_project { folder.parent()? } else { folder }.to_owned())
}

/// Finds a session file where it was, or else under its name in the folder of sessions that holds `neighbour`.
pub fn find(file: &Path, neighbour: &Path) -> Option<PathBuf> {
    if file.exists() {
        return Some(file.to_owned());
    }
    let others = list_jsonl_files(&sessions_root(neighbour)?, 1);
    others
        .into_iter()
        .map(|other| PathBuf::from(other.path))
        .find(|path| path.file_name() == file.file_name())
}

pub fn header(path: &Path) -> io::Result<Header> {
    let mut line = Vec::new();
    next_line(&mut BufReader::new(File::open(path)?), &mut line)?;
    json::decode(&line).map_err(io::Error::other)
}

pub struct BranchEnd {
    /// The offset after the last whole line. A torn line may still be being written.
    pub offset: u64,
    /// How many lines could not be read.
    pub skipped: usize,
}

/// Visits the entries of the conversation that lie past `from`, oldest first, each with the offset after it.
/// Stops early when `visit` returns false.
pub fn read_branch(
    path: &Path,
    from: u64,
    mut visit: impl FnMut(Entry, u64) -> bool,
) -> io::Result<BranchEnd> {
    let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
    let (branch, mut end) = find_branch(&mut reader, from)?;
    reader.seek(SeekFrom::Start(from))?;
    let mut position = from;
    let mut line = Vec::new();
    for offset in branch {
        reader.seek_relative(offset as i64 - position as i64)?;
        position = offset + next_line(&mut reader, &mut line)?.unwrap_or(0);
        match json::decode(&line).map(|entry| visit(entry, position)) {
            Ok(true) => {}
            Ok(false) => return Ok(BranchEnd { offset: position, ..end }),
            Err(_) => end.skipped += 1,
        }
    }
    Ok(end)
}

/// The offsets of the entries that lead to the last one, oldest first.
fn find_branch(reader: &mut BufReader<File>, from: u64) -> io::Result<(Vec<u64>, BranchEnd)> {
    struct Line {
        offset: u64,
        /// Its place in `lines`.
        parent: Option<usize>,
    }
    let mut lines: Vec<Line> = Vec::new();
    let mut places = HashMap::new();
    let mut end = BranchEnd { offset: from, skipped: 0 };
    let mut text = Vec::new();
    reader.seek(SeekFrom::Start(from))?;
    while let Some(length) = next_line(reader, &mut text)? {
        match json::decode::<Node>(&text) {
            Ok(Node { kind, .. }) if kind == "session" => {}
            Ok(Node { id, parent_id, .. }) => {
                let line_above = lines.len().checked_sub(1);
                let parent = match (&id, parent_id) {
                    (None, _) => line_above,
                    (_, None) => None,
                    // A parent on a damaged line must not hide all that came before it.
                    (_, Some(parent)) => places.get(&parent).copied().or(line_above),
                };
                places.extend(id.map(|id| (id, lines.len())));
                lines.push(Line { offset: end.offset, parent });
            }
            Err(_) if length <= MAX_LINE_BYTES && text.trim_ascii().is_empty() => {}
            Err(_) => end.skipped += 1,
        }
        end.offset += length;
    }
    let newest_first = std::iter::successors(lines.last(), |line| Some(&lines[line.parent?]));
    let mut branch: Vec<_> = newest_first.map(|line| line.offset).collect();
    branch.reverse();
    Ok((branch, end))
}

/// Where a cut lies in a file.
pub struct Place {
    /// The id of the first entry to go.
    pub entry: String,
    /// The offset after the last entry to stay, if any message stays.
    kept_bytes: Option<u64>,
    pub last_entry: String,
}

pub fn locate(path: &Path, cut: Cut) -> Result<Place, Error> {
    let mut found = None;
    let mut kept_bytes = None;
    let mut last_entry = String::new();
    let visit = |entry: Entry, end| {
        if found.is_none() && cut.is_at(&entry) {
            found = Some(entry.id.clone());
        }
        let is_prompt = matches!(entry.body, EntryBody::Message { message: Message::User { .. } });
        if found.is_none() && (is_prompt || kept_bytes.is_some()) {
            kept_bytes = Some(end);
        }
        last_entry = entry.id;
        true
    };
    read_branch(path, 0, visit).map_err(unreadable)?;
    let entry = found.ok_or(Error::NotInContext)?;
    Ok(Place { entry, kept_bytes, last_entry })
}

/// Copies a file up to the cut. Returns false, and copies nothing, if no message comes before the cut.
pub fn copy(from: &Path, to: &Path, cut: Option<Cut>) -> Result<bool, Error> {
    let kept_bytes = match cut {
        Some(cut) => locate(from, cut)?.kept_bytes,
        None => Some(u64::MAX),
    };
    let Some(kept_bytes) = kept_bytes else { return Ok(false) };
    let mut source = File::open(from).map_err(unreadable)?.take(kept_bytes);
    let copied = File::create(to).and_then(|mut copy| io::copy(&mut source, &mut copy));
    copied.map_err(|error| Error::Refused(format!("its session file was not copied: {error}")))?;
    Ok(true)
}
