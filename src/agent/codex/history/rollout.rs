//! The format of Codex's session files, which it calls rollouts. These calls block.
//!
//! A file is a header and then one record a line, and is only ever added to. A fork or a revert starts a new file,
//! whose header names the part of an earlier file that it inherits.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::agent::codex::item::{self, Action, Body, Change, ChangeKind, Command, Item, Part, Status};
use crate::agent::codex::wire::{Problem, ThreadUsage};
use crate::agent::list_jsonl_files;
use crate::agent::shared::jsonl::{mentions, next_line, read_end};
use crate::json::{self, Object, lenient};

/// Files are in folders named for the year, the month and the day.
pub const FOLDER_DEPTH: usize = 3;
const ID_LENGTH: usize = 36;
/// The length of `rollout-2026-01-31T12-00-00-`.
const NAME_PREFIX_LENGTH: usize = 28;
/// A conversation that was forked or reverted more often than this is shown without its beginning.
const MAX_INHERITED_FILES: usize = 256;
/// How much of the end of Codex's list of names is searched.
const NAME_SEARCH_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
pub struct Header {
    pub id: String,
    pub cwd: String,
    pub timestamp: Option<String>,
    /// A word for a thread that a person began, and an object for one that Codex began, such as a subagent's.
    #[serde(default)]
    pub source: serde_json::Value,
    history_base: Option<Base>,
}

#[derive(Deserialize)]
struct Base {
    /// The id with which the earlier file's name ends.
    thread_id: String,
    end_byte_offset: u64,
}

#[derive(Deserialize)]
pub struct Line {
    pub timestamp: Option<String>,
    #[serde(rename = "type")]
    kind: String,
    #[serde(default, deserialize_with = "lenient")]
    payload: Object,
}

/// Current files have `ItemCompleted` where older ones have `UserMessage`, `AgentMessage` and `AgentReasoning`.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record {
    TaskStarted {
        turn_id: Option<String>,
    },
    TaskComplete {
        error: Option<Problem>,
    },
    TurnAborted {},
    ThreadRolledBack {
        num_turns: usize,
    },
    TurnContext {
        model: String,
        effort: Option<String>,
    },
    ItemCompleted {
        turn_id: Option<String>,
        item: StoredItem,
    },
    /// A message as the model gets it.
    Message {
        role: String,
        content: Vec<Part>,
    },
    UserMessage {
        message: String,
        client_id: Option<String>,
        #[serde(default, deserialize_with = "lenient")]
        images: Vec<String>,
    },
    AgentMessage {
        message: String,
    },
    AgentReasoning {
        text: String,
    },
    #[serde(alias = "custom_tool_call")]
    FunctionCall(Call),
    #[serde(alias = "custom_tool_call_output")]
    FunctionCallOutput {
        call_id: String,
        output: CallOutput,
    },
    TokenCount {
        info: Option<ThreadUsage>,
    },
    Compacted {
        message: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Call {
    pub call_id: String,
    pub name: String,
    /// JSON, or the text of a free-form tool.
    #[serde(alias = "input")]
    pub arguments: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum CallOutput {
    Text(String),
    Parts(Vec<Part>),
}

impl CallOutput {
    pub fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Parts(parts) => item::text_of(&parts),
        }
    }
}

impl Line {
    /// A record's kind is in its payload, or else beside it.
    pub fn into_record(mut self) -> Option<Record> {
        self.payload.entry("type").or_insert(self.kind.into());
        Record::deserialize(self.payload).ok()
    }
}

/// The items whose stored shape differs from the one on the wire.
#[derive(Deserialize)]
#[serde(tag = "type")]
pub enum StoredItem {
    AgentMessage {
        id: String,
        content: Vec<Part>,
    },
    CommandExecution {
        id: String,
        command: Vec<String>,
        status: Status,
        #[serde(default, deserialize_with = "lenient")]
        parsed_cmd: Vec<Action>,
        aggregated_output: Option<String>,
        exit_code: Option<i32>,
    },
    FileChange {
        id: String,
        changes: BTreeMap<String, StoredChange>,
        status: Status,
    },
    #[serde(untagged)]
    Same(Item),
}

#[derive(Deserialize)]
pub struct StoredChange {
    #[serde(flatten)]
    kind: ChangeKind,
    #[serde(alias = "content")]
    unified_diff: String,
}

impl From<StoredItem> for Item {
    fn from(stored: StoredItem) -> Self {
        match stored {
            StoredItem::AgentMessage { id, content } => {
                Self { id, body: Body::AgentMessage { text: item::text_of(&content) } }
            }
            StoredItem::CommandExecution {
                id,
                command,
                status,
                parsed_cmd,
                aggregated_output,
                exit_code,
            } => {
                let command = Command {
                    command: shell_words::join(command),
                    status,
                    command_actions: parsed_cmd,
                    aggregated_output,
                    exit_code,
                    ..Command::default()
                };
                Self { id, body: Body::CommandExecution(command) }
            }
            StoredItem::FileChange { id, changes, status } => {
                let change =
                    |(path, StoredChange { kind, unified_diff })| Change { path, kind, diff: unified_diff };
                Self {
                    id,
                    body: Body::FileChange { changes: changes.into_iter().map(change).collect(), status },
                }
            }
            StoredItem::Same(item) => item,
        }
    }
}

pub fn header(path: &Path) -> io::Result<Header> {
    #[derive(Deserialize)]
    struct First {
        payload: Header,
    }
    let mut line = Vec::new();
    next_line(&mut BufReader::new(File::open(path)?), &mut line)?;
    let first: First =
        json::decode(&line).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    Ok(first.payload)
}

/// A file is named `rollout-<time>-<thread id>.jsonl`, with `_<file id>` added after a revert.
pub fn thread_of(path: &str) -> Option<&str> {
    Path::new(path).file_name()?.to_str()?.get(NAME_PREFIX_LENGTH..NAME_PREFIX_LENGTH + ID_LENGTH)
}

/// The earlier files that this one continues, oldest first, each with the number of its bytes that count.
/// The second value is false if the oldest of them could not be found.
pub fn inherited(path: &Path) -> (Vec<(PathBuf, u64)>, bool) {
    let base_of = |path: &Path| header(path).ok()?.history_base;
    let mut parts = Vec::new();
    let mut base = base_of(path);
    let files = match codex_home(path) {
        Some(home) if base.is_some() => ["sessions", "archived_sessions"]
            .map(|folder| list_jsonl_files(&home.join(folder), FOLDER_DEPTH))
            .concat(),
        _ => Vec::new(),
    };
    while let Some(Base { thread_id, end_byte_offset }) = &base
        && parts.len() < MAX_INHERITED_FILES
        && let Some(file) = files.iter().find(|file| file.path.ends_with(&format!("{thread_id}.jsonl")))
        && parts.iter().all(|(seen, _)| seen != Path::new(&file.path))
    {
        parts.push((PathBuf::from(&file.path), *end_byte_offset));
        base = base_of(Path::new(&file.path));
    }
    parts.reverse();
    (parts, base.is_none())
}

/// The name that the thread of this file was last given.
pub fn name(path: &Path, thread: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Named {
        id: String,
        thread_name: String,
    }
    let names = read_end(&codex_home(path)?.join("session_index.jsonl"), NAME_SEARCH_BYTES).ok()?;
    let candidates = names.rsplit(|&byte| byte == b'\n').filter(|line| mentions(line, thread));
    let named =
        candidates.filter_map(|line| json::decode::<Named>(line).ok()).find(|named| named.id == thread)?;
    Some(named.thread_name)
}

fn codex_home(session_file: &Path) -> Option<&Path> {
    session_file.ancestors().nth(FOLDER_DEPTH + 2)
}
