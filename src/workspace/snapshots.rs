//! Snapshots of a working tree, from which the changes of a turn are computed.
//!
//! A snapshot is a git tree. Objects that the repository lacks are written to a folder of ours, and the tree is built
//! in a scratch index, so the person's objects, index, refs and files stay as they are.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::files;
use super::git::{self, Detail, Git, ScratchIndex, records};
use crate::opencode::FileChange;
use crate::util::{blocking, create_private_dir, lock};

/// A larger file that differs from the index is left out of a snapshot.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// Limits on all the files that differ from the index.
const MAX_CHANGED_FILES: usize = 10_000;
const MAX_CHANGED_BYTES: u64 = 64 << 20;
const RETENTION: files::Retention =
    files::Retention { max_age: Duration::from_secs(30 * 24 * 3600), max_bytes: 512 << 20 };
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "No snapshot was taken: the uncommitted files number over {MAX_CHANGED_FILES} or hold over \
         {MAX_CHANGED_BYTES} bytes"
    )]
    TooLarge,
    #[error("The snapshots of these changes can no longer be read: {0}")]
    Unreadable(git::Error),
    #[error(transparent)]
    Git(#[from] git::Error),
    #[error("A snapshot could not be stored: {0}")]
    Io(#[from] std::io::Error),
}

/// The id of a git tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotId(String);

#[derive(Clone)]
pub struct Snapshots {
    /// Git's object directory for every project's snapshots.
    objects: PathBuf,
    last_pruned: Arc<Mutex<Option<Instant>>>,
}

impl Snapshots {
    /// `objects` is created when it is first needed.
    pub fn new(objects: PathBuf) -> Self {
        Self { objects, last_pruned: Arc::default() }
    }

    /// Records the working tree that holds `directory`, without ignored files. `None` outside a repository.
    pub async fn take(&self, directory: &str) -> Result<Option<SnapshotId>, Error> {
        let Ok(top) = Git::at(directory).path(&["--show-toplevel"]).await else { return Ok(None) };
        self.prepare_folder().await?;
        let index = ScratchIndex::copy(&self.with_our_objects(Git::at(&top)).await?).await?;
        let list = ["ls-files", "-z", "--modified", "--others", "--exclude-standard", "--deduplicate"];
        let changed = index.git().run(&list).await?;
        let chosen = blocking(move || within_limits(&top, &changed)).await?;
        index.update(&["--add", "--remove", "--replace", "--stdin"], chosen).await?;
        let tree = index.git().run(&["write-tree"]).await?;
        Ok(Some(SnapshotId(String::from_utf8_lossy(tree.trim_ascii()).into_owned())))
    }

    /// The changes beneath `directory`, with paths relative to it. With no `context`, a patch has the whole file.
    pub async fn diff(
        &self,
        directory: &str,
        from: &SnapshotId,
        to: &SnapshotId,
        context: Option<u64>,
    ) -> Result<Vec<FileChange>, Error> {
        if from == to {
            return Ok(Vec::new());
        }
        let git = self.with_our_objects(Git::at(directory)).await.map_err(Error::Unreadable)?;
        git::diff(&git, &[&from.0, &to.0], Detail::Patches { context }).await.map_err(Error::Unreadable)
    }

    /// Has git write objects to our folder, and read them from there and from the repository.
    async fn with_our_objects(&self, git: Git) -> Result<Git, git::Error> {
        let theirs = git.path(&["--git-path", "objects"]).await?;
        Ok(git
            .with_setting("core.sharedRepository=0600".to_owned())
            .with_variable("GIT_OBJECT_DIRECTORY", &self.objects)
            .with_variable("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted(&theirs)))
    }

    async fn prepare_folder(&self) -> std::io::Result<()> {
        let objects = self.objects.clone();
        let last_pruned = self.last_pruned.clone();
        blocking(move || {
            let mut last_pruned = lock(&last_pruned);
            if last_pruned.is_none_or(|time| time.elapsed() > PRUNE_INTERVAL) {
                // Git renews the time of an object whenever a snapshot writes it again.
                files::prune(&objects, RETENTION);
                *last_pruned = Some(Instant::now());
            }
            create_private_dir(&objects)
        })
        .await
    }
}

/// The listed files that belong in a snapshot, each followed by a NUL.
fn within_limits(top: &Path, listing: &[u8]) -> Result<Vec<u8>, Error> {
    let mut chosen = Vec::new();
    let mut total_bytes = 0;
    for (count, path) in records(listing).enumerate() {
        // A deleted file has no size, and is listed so that git removes it.
        let bytes = top.join(OsStr::from_bytes(path)).symlink_metadata().map_or(0, |metadata| metadata.len());
        let is_nested_repository = path.ends_with(b"/");
        if !is_nested_repository && bytes <= MAX_FILE_BYTES {
            total_bytes += bytes;
            chosen.extend([path, b"\0"].concat());
        }
        if count >= MAX_CHANGED_FILES || total_bytes > MAX_CHANGED_BYTES {
            return Err(Error::TooLarge);
        }
    }
    Ok(chosen)
}

/// In git's list of object directories, a colon separates paths unless it is in quotes.
fn quoted(path: &Path) -> OsString {
    let mut quoted = vec![b'"'];
    for &byte in path.as_os_str().as_bytes() {
        if matches!(byte, b'"' | b'\\') {
            quoted.push(b'\\');
        }
        quoted.push(byte);
    }
    quoted.push(b'"');
    OsString::from_vec(quoted)
}
