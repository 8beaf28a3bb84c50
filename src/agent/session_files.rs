//! The files in which an agent keeps its own sessions. We never change one, though a fork may add a new one.

use std::io;
use std::path::{Path, PathBuf};

use super::shared::file_cursor::FileCursor;
use super::{Checkpoint, Content, Error};
use crate::json::Object;
use crate::store::{AgentFile, ResumeToken};
use crate::util::{Millis, millis_of};

/// More files than this in one agent's folder are not listed.
const MAX_FILES: usize = 100_000;

/// The defaults take a resume token for a `FileCursor`. Every method but `identify` may block.
pub trait SessionFiles: Send + Sync {
    /// The session files beneath a catalog's `sessions_root`, which has a folder for each project.
    fn list(&self, root: &Path) -> Vec<AgentFile> {
        list_jsonl_files(root, 1)
    }

    /// Whether the project has settings of its own that may name another `sessions_root`.
    fn may_have_own_root(&self, _project: &Path) -> bool {
        false
    }

    /// Reads what a list of sessions needs. The token that it gives has read nothing yet.
    fn summarize(&self, path: &str) -> io::Result<Summary>;

    /// The file that a token stands for, so that it is not listed as another session.
    fn identify(&self, resume: &ResumeToken) -> Option<FileIdentity>;

    /// Where a session file is, if it exists. A relative path is resolved only when its agent next starts.
    fn find(&self, file: &Path) -> Option<PathBuf> {
        (file.is_absolute() && file.exists()).then(|| file.to_owned())
    }

    /// The same token for a file that has moved.
    fn relocate(&self, resume: &ResumeToken, path: &str) -> ResumeToken {
        let cursor: FileCursor = FileCursor::decode(resume).unwrap_or_else(|| FileCursor::unread(path));
        FileCursor { file: path.to_owned(), ..cursor }.token()
    }

    /// Whether something other than our agent has added to the file.
    fn has_unread(&self, resume: &ResumeToken) -> bool {
        let Some(FileCursor::<Object> { file, read_bytes: Some(read), .. }) = FileCursor::decode(resume)
        else {
            return false;
        };
        std::fs::metadata(file).is_ok_and(|file| file.len() > read)
    }

    /// Passes on what is unread, oldest first, in batches of about a MiB. It stops when `send` returns false.
    fn read(&self, resume: &ResumeToken, send: &mut dyn FnMut(Batch) -> bool) -> io::Result<()>;

    /// How the conversation can be cut before `checkpoint`. It fails if that cannot be done at all.
    fn check_cut(&self, _resume: &ResumeToken, _checkpoint: &Checkpoint) -> Result<Rewind, Error> {
        Ok(Rewind::InPlace)
    }

    /// A token with which `read` gives the whole conversation.
    fn mark_unread(&self, resume: &ResumeToken) -> ResumeToken {
        let from_start = |cursor: FileCursor| FileCursor { read_bytes: Some(0), ..cursor }.token();
        FileCursor::decode(resume).map_or_else(|| resume.clone(), from_start)
    }

    /// Our agent has ended, and all that it wrote came to us as events. A token that was not last given by a
    /// running agent or by a fork is returned as it is.
    fn mark_read(&self, resume: &ResumeToken) -> ResumeToken {
        let mark = |cursor: FileCursor| {
            let file = self.find(Path::new(&cursor.file))?;
            let size = file.metadata().ok()?.len();
            let found = FileCursor::in_use(&file, cursor.written || size > 0);
            Some(FileCursor { read_bytes: Some(size), extra: cursor.extra, ..found }.token())
        };
        let in_use = FileCursor::decode(resume).filter(|cursor| cursor.read_bytes.is_none());
        in_use.and_then(mark).unwrap_or_else(|| resume.clone())
    }
}

#[derive(Debug, PartialEq)]
pub enum Rewind {
    /// A running agent is expected to take `Request::Rewind`.
    InPlace,
    /// Only a new agent, on a copy of the conversation, can go back there.
    ByRestart,
}

pub struct FileIdentity {
    pub path: String,
    /// The agent's own id for the session. It stays the same when the file moves.
    pub id: String,
}

pub struct Summary {
    pub id: String,
    pub directory: String,
    pub created: Option<Millis>,
    /// Its name, or else the person's first words.
    pub title: Option<String>,
    pub resume: ResumeToken,
}

#[derive(Debug)]
pub struct Batch {
    pub entries: Vec<StoredEntry>,
    /// The token that has read up to here.
    pub resume: ResumeToken,
}

/// A turn begins at each prompt, and ends at the next prompt or at the end of the file.
#[derive(Debug)]
pub struct StoredEntry {
    /// `None` means the time of the entry before it.
    pub time: Option<Millis>,
    pub content: Content,
}

/// The `.jsonl` files in a folder and in its subfolders down to `depth`.
pub fn list_jsonl_files(root: &Path, depth: usize) -> Vec<AgentFile> {
    let describe = |entry: ignore::DirEntry| {
        let path = entry.path().to_str()?;
        let file = entry.metadata().ok()?;
        let modified = millis_of(file.modified().ok()?);
        let is_session = file.is_file() && path.ends_with(".jsonl");
        is_session.then(|| AgentFile { path: path.to_owned(), bytes: file.len(), modified })
    };
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(false).follow_links(true).max_depth(Some(depth + 1));
    walk.build().flatten().filter_map(describe).take(MAX_FILES).collect()
}
