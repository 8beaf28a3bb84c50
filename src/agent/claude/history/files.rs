//! The format of the agent's session files. These calls block.
//!
//! A session is `<root>/<its directory, with dashes>/<its id>.jsonl`. Some of its lines form a tree of messages, and
//! the rest are bookkeeping. A rewind leaves the messages that it drops in the file: it adds a line that names the
//! new last message, and the next prompt is a child of that one.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::agent::shared::file_cursor::FileCursor;
use crate::agent::shared::jsonl::{mentions, next_line, unreadable};
use crate::agent::{Checkpoint, Error};
use crate::json::{self, Object, lenient};
use crate::util::create_private_dir;

/// The agent shortens a longer name for a project's folder, in a way that we cannot predict.
const MAX_FOLDER_NAME: usize = 200;

pub type Resume = FileCursor;

impl Resume {
    /// The agent's id for the session.
    pub fn id(&self) -> Option<&str> {
        Path::new(&self.file).file_stem()?.to_str()
    }
}

/// What our checkpoint holds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cut {
    /// Before the prompt with this uuid.
    Before(String),
    /// Before the first prompt or notice after the reply with this uuid. No frame gives a notice's own uuid.
    After(String),
}

impl Cut {
    pub fn decode(checkpoint: &Checkpoint) -> Result<Self, Error> {
        checkpoint.0.decode().map_err(|error| Error::Malformed(error.to_string()))
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(json::Raw::new(self))
    }
}

/// A line's place in the tree.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    #[serde(rename = "type")]
    kind: String,
    subtype: Option<String>,
    uuid: Option<String>,
    parent_uuid: Option<String>,
    #[serde(default)]
    is_sidechain: bool,
    /// The agent wrote it for its model.
    #[serde(default)]
    is_meta: bool,
    #[serde(rename = "sourceToolAssistantUUID")]
    answered_call: Option<IgnoredAny>,
    tool_use_result: Option<IgnoredAny>,
    #[serde(default, deserialize_with = "lenient")]
    attachment: Option<Steer>,
    /// With `explicit`, the last message after a rewind.
    leaf_uuid: Option<String>,
    #[serde(default)]
    explicit: bool,
}

/// A prompt that entered in the middle of a turn is an attachment.
#[derive(Deserialize)]
struct Steer {
    source_uuid: String,
}

/// A line of the conversation.
pub struct Line {
    pub offset: u64,
    /// For a prompt, the uuid under which it was sent.
    uuid: String,
    /// It is a prompt, or a notice that stands where a prompt would.
    is_prompt: bool,
    is_steer: bool,
    is_compaction: bool,
}

pub struct Branch {
    pub lines: Vec<Line>,
    /// The offset after the last whole line. A torn line may still be being written.
    pub end: u64,
    /// How many lines could not be read.
    pub skipped: usize,
}

pub fn sessions_root(settings_folder: &Path) -> PathBuf {
    settings_folder.join("projects")
}

/// Where the agent would keep a session of this directory.
pub fn expected(root: &Path, directory: &str, id: &str) -> PathBuf {
    let dashed =
        directory.chars().map(|character| if character.is_ascii_alphanumeric() { character } else { '-' });
    root.join(dashed.take(MAX_FOLDER_NAME).collect::<String>()).join(format!("{id}.jsonl"))
}

/// The file of another session of the same directory.
pub fn beside(file: &Path, id: &str) -> PathBuf {
    file.with_file_name(format!("{id}.jsonl"))
}

/// Finds a session file where it was, or else under its name in another project's folder. The agent cannot resume a
/// file that has no message, so such a file is not found.
pub fn find(file: &Path) -> Option<PathBuf> {
    if has_message(file) {
        return Some(file.to_owned());
    }
    let name = file.file_name()?;
    let projects = std::fs::read_dir(file.parent()?.parent()?).ok()?;
    projects.flatten().map(|project| project.path().join(name)).find(|other| has_message(other))
}

fn has_message(path: &Path) -> bool {
    let Ok(mut reader) = open(path) else { return false };
    let mut text = Vec::new();
    while let Ok(Some(_)) = next_line(&mut reader, &mut text) {
        if json::decode::<Node>(&text).is_ok_and(|node| node.kind == "user") {
            return true;
        }
    }
    false
}

pub fn open(path: &Path) -> io::Result<BufReader<File>> {
    Ok(BufReader::with_capacity(1 << 16, File::open(path)?))
}

/// The lines past `from` that no rewind has dropped, in the file's order. Following parents from the last line would
/// not do: the results of calls that ran side by side are on branches of their own.
pub fn branch(reader: &mut (impl BufRead + Seek), from: u64) -> io::Result<Branch> {
    let mut branch = Branch { lines: Vec::new(), end: from, skipped: 0 };
    // For each message, how many lines the conversation has if that message is its last.
    let mut lengths: HashMap<String, usize> = HashMap::new();
    let mut text = Vec::new();
    reader.seek(SeekFrom::Start(from))?;
    while let Some(length) = next_line(reader, &mut text)? {
        let offset = branch.end;
        branch.end += length;
        let Ok(node) = json::decode::<Node>(&text) else {
            let is_blank = length == text.len() as u64 && text.trim_ascii().is_empty();
            branch.skipped += usize::from(!is_blank);
            continue;
        };
        if node.is_sidechain {
            continue;
        }
        let is_user_text =
            node.kind == "user" && node.answered_call.is_none() && node.tool_use_result.is_none();
        if node.explicit || is_user_text {
            let last = if node.explicit { &node.leaf_uuid } else { &node.parent_uuid };
            let kept = last.as_ref().map_or(Some(0), |last| lengths.get(last).copied());
            branch.lines.truncate(kept.unwrap_or(usize::MAX));
        }
        let Some(uuid) = node.uuid else { continue };
        match node.attachment {
            Some(Steer { source_uuid }) => branch.lines.push(Line {
                offset,
                uuid: source_uuid,
                is_prompt: true,
                is_steer: true,
                is_compaction: false,
            }),
            None if node.kind == "attachment" && !mentions(&text, r#""hookName""#) => {}
            None => branch.lines.push(Line {
                offset,
                uuid: uuid.clone(),
                is_prompt: is_user_text && !node.is_meta,
                is_steer: false,
                is_compaction: node.subtype.as_deref() == Some("compact_boundary"),
            }),
        }
        lengths.insert(uuid, branch.lines.len());
    }
    Ok(branch)
}

/// Where a cut lies in a file.
pub struct Place {
    /// The uuid of the first prompt to go.
    pub prompt: String,
    pub newest_prompt: String,
    /// A running agent rewinds only to a prompt that started a turn, and that it has not compacted.
    pub is_within_reach: bool,
    /// The offset of that prompt, if another one comes before it.
    kept_bytes: Option<u64>,
}

pub fn locate(path: &Path, cut: &Cut) -> Result<Place, Error> {
    let lines = open(path).and_then(|mut reader| branch(&mut reader, 0)).map_err(unreadable)?.lines;
    let (Cut::Before(uuid) | Cut::After(uuid)) = cut;
    let mut dropped = lines.iter().skip_while(|line| line.uuid != *uuid).filter(|line| line.is_prompt);
    let first = dropped.next().ok_or(Error::NotInContext)?;
    let keeps_prompt = lines.iter().any(|line| line.is_prompt && line.offset < first.offset);
    Ok(Place {
        prompt: first.uuid.clone(),
        newest_prompt: dropped.last().unwrap_or(first).uuid.clone(),
        is_within_reach: !first.is_steer
            && !lines.iter().any(|line| line.is_compaction && line.offset > first.offset),
        kept_bytes: keeps_prompt.then_some(first.offset),
    })
}

/// Copies a session up to the cut, as a new session of `directory`. Returns `None`, and copies nothing, if no prompt
/// comes before the cut.
pub fn fork(original: &Path, cut: Option<&Cut>, directory: &Path) -> Result<Option<PathBuf>, Error> {
    let kept_bytes = match cut {
        Some(cut) => locate(original, cut)?.kept_bytes,
        None => Some(u64::MAX),
    };
    let Some(kept_bytes) = kept_bytes else { return Ok(None) };
    let copied = copy(original, kept_bytes, directory);
    copied.map(Some).map_err(|error| Error::Refused(format!("its session file was not copied: {error}")))
}

fn copy(original: &Path, kept_bytes: u64, directory: &Path) -> io::Result<PathBuf> {
    let id = uuid::Uuid::new_v4().to_string();
    let directory = directory.canonicalize()?.to_string_lossy().into_owned();
    let path = expected(original.ancestors().nth(2).unwrap_or(original), &directory, &id);
    let folder = path.parent().unwrap_or(&path);
    create_private_dir(folder)?;
    let mut draft = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
    let mut reader = io::Read::take(open(original)?, kept_bytes);
    let mut text = Vec::new();
    while next_line(&mut reader, &mut text)?.is_some() {
        let Ok(mut line) = json::decode::<Object>(&text) else { continue };
        // The bookkeeping, such as the title and the cost, belongs to the original.
        if line.contains_key("parentUuid") || line.contains_key("leafUuid") {
            line.insert("sessionId".to_owned(), id.clone().into());
            line.entry("cwd").and_modify(|cwd| *cwd = directory.clone().into());
            draft.write_all(json::line(&line).as_bytes())?;
        }
    }
    draft.into_inner()?.persist(&path)?;
    Ok(path)
}
