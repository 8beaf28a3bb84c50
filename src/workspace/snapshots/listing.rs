//! What a snapshot says of each file.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::json;
use crate::store::Snapshot;
use crate::util::blocking;
use crate::workspace::git::{self, Git, records};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    /// `blob` has its exact bytes.
    File {
        blob: String,
        mode: u32,
    },
    Link {
        blob: String,
    },
    /// Its size and its time show whether it has changed.
    TooLarge {
        bytes: u64,
        modified: (i64, i64),
    },
    /// A repository within the project. The entry stands for all that is beneath it.
    Repository,
    /// A file or a whole folder that snapshots leave alone.
    Ignored,
}

/// By path, relative to the snapshot's directory.
#[derive(Default)]
pub struct Listing(BTreeMap<PathBuf, Entry>);

/// One record of `git ls-tree`.
pub struct TreeEntry<'a> {
    pub path: &'a Path,
    git_mode: &'a str,
    blob: &'a str,
    /// The size of the blob, if it was asked for.
    pub bytes: Option<u64>,
}

impl<'a> TreeEntry<'a> {
    /// The files and links of a listing. Submodules are left out.
    pub fn all(listing: &'a [u8]) -> impl Iterator<Item = Self> {
        records(listing).filter_map(|record| {
            let tab = record.iter().position(|byte| *byte == b'\t')?;
            let mut fields = str::from_utf8(&record[..tab]).ok()?.split_ascii_whitespace();
            let (git_mode, kind, blob) = (fields.next()?, fields.next()?, fields.next()?);
            let bytes = fields.next().and_then(|bytes| bytes.parse().ok());
            (kind == "blob").then_some(Self { path: path_of(&record[tab + 1..]), git_mode, blob, bytes })
        })
    }

    pub fn is_link(&self) -> bool {
        self.git_mode == "120000"
    }

    /// Of a file's mode, git keeps only whether it can be run.
    pub fn mode(&self, usual_mode: u32) -> u32 {
        if self.git_mode == "100755" { usual_mode | (usual_mode & 0o444) >> 2 } else { usual_mode }
    }

    pub fn with_mode(&self, mode: u32) -> Entry {
        let blob = self.blob.to_owned();
        if self.is_link() { Entry::Link { blob } } else { Entry::File { blob, mode } }
    }
}

impl Listing {
    /// The snapshot must be exact.
    pub async fn read(git: &Git, snapshot: &Snapshot) -> Result<Self, git::Error> {
        let tree = git.run(&["ls-tree", "-r", "-z", &snapshot.tree]).await?;
        let exceptions = match &snapshot.exceptions {
            Some(blob) => git.run(&["cat-file", "blob", blob]).await?,
            None => Vec::new(),
        };
        let usual_mode = snapshot.usual_mode.unwrap_or_default();
        let decode = move || {
            let of_tree = |entry: TreeEntry| (entry.path.to_owned(), entry.with_mode(entry.mode(usual_mode)));
            let mut entries: BTreeMap<_, _> = TreeEntry::all(&tree).map(of_tree).collect();
            let mut fields = records(&exceptions);
            while let (Some(path), Some(Ok(entry))) = (fields.next(), fields.next().map(json::decode)) {
                entries.insert(path_of(path).to_owned(), entry);
            }
            Self(entries)
        };
        Ok(blocking(decode).await)
    }

    /// Each path and then its entry, all ended by a NUL. A path need not be UTF-8.
    pub fn encode(&self) -> Vec<u8> {
        let record = |(path, entry): (&PathBuf, &Entry)| {
            [path.as_os_str().as_bytes(), b"\0", json::encode(entry).as_bytes(), b"\0"].concat()
        };
        self.0.iter().flat_map(record).collect()
    }

    pub fn insert(&mut self, path: PathBuf, entry: Entry) {
        self.0.insert(path, entry);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }

    /// The path's own entry, or that of a folder which stands for it. `None` if there was no such file.
    pub fn get(&self, path: &Path) -> Option<&Entry> {
        let mut above = path.ancestors().filter_map(|folder| self.0.get(folder));
        self.0.get(path).or_else(|| above.find(|entry| matches!(entry, Entry::Repository | Entry::Ignored)))
    }
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
