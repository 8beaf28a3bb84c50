//! Snapshots of a working tree, from which the changes of a turn are computed.
//!
//! A snapshot is a git tree. Objects that the repository lacks are written to a folder of ours, and the tree is built
//! in a scratch index, so the person's objects, index, refs and files stay as they are.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::files;
use super::git::{self, Detail, Git, ScratchIndex, records};
use crate::opencode::FileChange;
use crate::util::{blocking, create_private_dir, folder, lock};

/// A larger file that differs from the index is left out of a snapshot.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// Limits on all the files that differ from the index.
const MAX_CHANGED_FILES: usize = 10_000;
const MAX_CHANGED_BYTES: u64 = 64 << 20;
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_STORED_BYTES: u64 = 512 << 20;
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
    room: Arc<Mutex<Room>>,
}

/// Prunes the folder before snapshots could take it past its limit.
struct Room {
    max_bytes: u64,
    /// What may still be written before the next pruning.
    free_bytes: u64,
    last_pruned: Option<Instant>,
    /// The most that each unfinished snapshot will write.
    reserved: Vec<Weak<u64>>,
}

impl Snapshots {
    /// `objects` is created when it is first needed.
    pub fn new(objects: PathBuf) -> Self {
        Self::with_limit(objects, MAX_STORED_BYTES)
    }

    fn with_limit(objects: PathBuf, max_bytes: u64) -> Self {
        let room = Room { max_bytes, free_bytes: 0, last_pruned: None, reserved: Vec::new() };
        Self { objects, room: Arc::new(Mutex::new(room)) }
    }

    /// Records the working tree that holds `directory`, without ignored files. `None` outside a repository.
    pub async fn take(&self, directory: &str) -> Result<Option<SnapshotId>, Error> {
        let Ok(top) = Git::at(directory).path(&["--show-toplevel"]).await else { return Ok(None) };
        create_private_dir(&self.objects)?;
        let index = ScratchIndex::copy(&self.with_our_objects(Git::at(&top)).await?).await?;
        let list = ["ls-files", "-z", "--modified", "--others", "--exclude-standard", "--deduplicate"];
        let changed = index.git().run(&list).await?;
        let measured = folder::read(top.clone(), move || within_limits(&top, &changed));
        let (chosen, bytes) = measured.await.map_err(git::Error::from)??;
        let Self { objects, room } = self.clone();
        let _reserved = blocking(move || lock(&room).reserve(&objects, bytes)).await;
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
}

impl Room {
    /// The bytes stay reserved until the result is dropped. It blocks.
    fn reserve(&mut self, objects: &Path, bytes: u64) -> Arc<u64> {
        let reservation = Arc::new(bytes);
        self.reserved.retain(|other| other.strong_count() > 0);
        self.reserved.push(Arc::downgrade(&reservation));
        if bytes <= self.free_bytes && self.last_pruned.is_some_and(|time| time.elapsed() < PRUNE_INTERVAL) {
            self.free_bytes -= bytes;
            return reservation;
        }
        let unfinished: u64 = self.reserved.iter().filter_map(Weak::upgrade).map(|bytes| *bytes).sum();
        self.free_bytes = self.max_bytes / 8;
        // As much again is left for another server.
        let max_bytes = self.max_bytes.saturating_sub(unfinished + 2 * self.free_bytes);
        // Git renews the time of an object whenever a snapshot writes it again.
        files::prune(objects, files::Retention { max_age: MAX_AGE, max_bytes });
        self.last_pruned = Some(Instant::now());
        reservation
    }
}

/// The listed files that belong in a snapshot, each followed by a NUL, and the space that they may take up there.
fn within_limits(top: &Path, listing: &[u8]) -> Result<(Vec<u8>, u64), Error> {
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
    // Each file fills its last block, and may change the tree of each folder above it.
    let objects: HashSet<_> =
        records(&chosen).flat_map(|path| Path::new(OsStr::from_bytes(path)).ancestors()).collect();
    let space = total_bytes + objects.len() as u64 * files::BLOCK_BYTES;
    Ok((chosen, space))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshots_that_are_written_together_never_take_the_folder_past_its_limit() {
        let (folder, limit) = (tempfile::tempdir().unwrap(), 1 << 20);
        let snapshots = Snapshots::with_limit(folder.path().into(), limit);
        let stored = || -> u64 {
            std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
        };
        for round in 0..20 {
            let sizes = [40 << 10, 200 << 10, 100 << 10];
            let reserved = sizes.map(|bytes| lock(&snapshots.room).reserve(folder.path(), bytes));
            for bytes in &reserved {
                std::fs::write(folder.path().join(format!("{round}-{bytes}")), vec![0; **bytes as usize])
                    .unwrap();
            }
            assert!(stored() <= limit, "{}", stored());
        }
        assert!(stored() > limit / 2);
    }
}
