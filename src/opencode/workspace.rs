//! Files and their changes.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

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
#[derive(Debug, Serialize)]
pub struct FileChange {
    pub file: String,
    pub patch: Option<String>,
    pub additions: usize,
    pub deletions: usize,
    pub status: ChangeStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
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
        let says =
            |starts: [&str; 2]| header.iter().any(|line| starts.iter().any(|start| line.starts_with(start)));
        let count = |sign| patch.lines().skip(header.len()).filter(|line| line.starts_with(sign)).count();
        let status = match (says(["new file", "--- /dev/null"]), says(["deleted file", "+++ /dev/null"])) {
            (true, _) => ChangeStatus::Added,
            (_, true) => ChangeStatus::Deleted,
            _ => ChangeStatus::Modified,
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
