//! Projects, their files and their changes.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Location;
use super::id::stable_hash;
use crate::util::folder::Unresponsive;

/// The limit on a file of git's that holds one path.
const MAX_POINTER_BYTES: u64 = 8192;

/// A path from the location. A directory's ends in a slash.
#[derive(Debug, PartialEq, Serialize)]
pub struct FileEntry {
    pub path: String,
    #[serde(rename = "type")]
    pub kind: FileKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    Directory,
    File,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileChange {
    pub file: String,
    pub patch: Option<String>,
    pub additions: usize,
    pub deletions: usize,
    pub status: ChangeStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeStatus {
    Added,
    Deleted,
    Modified,
}

impl FileChange {
    /// Reads the counts and the status from one file's unified diff.
    pub fn from_patch(file: String, patch: String) -> Self {
        let header: Vec<_> = patch.lines().take_while(|line| !line.starts_with("@@")).collect();
        let header_has =
            |starts: [&str; 2]| header.iter().any(|line| starts.iter().any(|start| line.starts_with(start)));
        let count = |sign| patch.lines().skip(header.len()).filter(|line| line.starts_with(sign)).count();
        let status = if header_has(["new file", "--- /dev/null"]) {
            ChangeStatus::Added
        } else if header_has(["deleted file", "+++ /dev/null"]) {
            ChangeStatus::Deleted
        } else {
            ChangeStatus::Modified
        };
        Self { file, additions: count('+'), deletions: count('-'), status, patch: Some(patch) }
    }
}

#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Vcs {
    pub provider: Option<&'static str>,
    pub branch: Branches,
}

#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Branches {
    pub current: Option<String>,
    pub default: Option<String>,
}

/// The branch that the current one is reviewed against.
#[derive(Serialize)]
pub struct ReviewBase {
    pub name: String,
    #[serde(rename = "ref")]
    pub reference: String,
    pub source: BaseSource,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BaseSource {
    Reflog,
    Default,
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Worktree {
    pub directory: String,
    /// How a linked worktree was made. The main one has none.
    pub strategy: Option<&'static str>,
}

/// What a location belongs to: a git repository with all its folders and worktrees, or else only itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Project {
    pub id: String,
    /// The top of the working tree that holds the location.
    pub directory: String,
    /// The top of the repository's main working tree.
    pub canonical: String,
    /// Git's own folder for the working tree, which holds `HEAD`. `None` outside a repository.
    pub git_dir: Option<PathBuf>,
}

impl Project {
    pub async fn find(location: &Location) -> Result<Self, Unresponsive> {
        location.look(|location| Self::of(&location)).await
    }

    /// Reads git's files and does not run git, so that it is cheap enough for each new session. It blocks.
    pub fn of(location: &Location) -> Self {
        let real = PathBuf::from(location.real());
        let repository = real.ancestors().find_map(|folder| Some((folder, git_dir_of(folder)?)));
        let top = repository.as_ref().map_or(&*real, |(top, _)| top);
        let git_dir = repository.clone().map(|(_, git_dir)| git_dir);
        let canonical = git_dir.as_deref().and_then(main_worktree).unwrap_or_else(|| top.to_owned());
        let canonical = canonical.to_string_lossy().into_owned();
        // A location that is itself the top keeps the client's spelling.
        let directory =
            if top == real { location.directory.clone() } else { top.to_string_lossy().into_owned() };
        Self { id: format!("{:016x}", stable_hash(&canonical)), directory, canonical, git_dir }
    }
}

/// `.git` is git's folder itself or, in a linked worktree or a submodule, a file that names it.
fn git_dir_of(top: &Path) -> Option<PathBuf> {
    let marker = top.join(".git");
    let git_dir =
        if marker.is_dir() { marker } else { top.join(read_line(&marker)?.strip_prefix("gitdir: ")?) };
    git_dir.canonicalize().ok().filter(|git_dir| git_dir.join("HEAD").exists())
}

/// `None` unless `git_dir` is that of a linked worktree. A bare repository stands for its missing main worktree.
fn main_worktree(git_dir: &Path) -> Option<PathBuf> {
    let common = git_dir.join(read_line(&git_dir.join("commondir"))?).canonicalize().ok()?;
    if common.ends_with(".git") { common.parent().map(Path::to_owned) } else { Some(common) }
}

fn read_line(path: &Path) -> Option<String> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_POINTER_BYTES {
        return None;
    }
    Some(std::fs::read_to_string(path).ok()?.trim_end_matches(['\r', '\n']).to_owned())
}
