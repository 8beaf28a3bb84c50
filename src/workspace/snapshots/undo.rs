//! What it takes to undo the changes between snapshots.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Error;
use super::listing::{Entry, Listing, path_of};
use crate::util::blocking;
use crate::workspace::git::Git;
use crate::workspace::mirror::create_parents;

pub struct Undo {
    directory: String,
    /// What each changed path was before its first change. `None` if there was no such file.
    earlier: BTreeMap<PathBuf, Option<Entry>>,
}

impl Undo {
    pub fn new(directory: String) -> Self {
        Self { directory, earlier: BTreeMap::new() }
    }

    pub fn directory(&self) -> &str {
        &self.directory
    }

    /// The paths that can be put back.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.earlier.iter().filter(|(_, entry)| is_kept(entry)).map(|(path, _)| path.clone()).collect()
    }

    /// The changed paths whose earlier content no snapshot has.
    pub fn unkept(&self) -> Vec<PathBuf> {
        self.earlier.iter().filter(|(_, entry)| !is_kept(entry)).map(|(path, _)| path.clone()).collect()
    }

    pub fn leave_out(&mut self, is_spared: impl Fn(&Path) -> bool) {
        self.earlier.retain(|path, _| !is_spared(path));
    }

    pub(super) fn add(&mut self, changes: Vec<(PathBuf, Option<Entry>)>) {
        for (path, entry) in changes {
            self.earlier.entry(path).or_insert(entry);
        }
    }

    pub(super) async fn write_out(&self, git: &Git, parent: &Path) -> Result<TempDir, Error> {
        let stored = self.earlier.iter().filter_map(|(path, entry)| match entry {
            Some(Entry::File { blob, mode }) => Some((blob.as_str(), (path.clone(), Some(*mode)))),
            Some(Entry::Link { blob }) => Some((blob.as_str(), (path.clone(), None))),
            _ => None,
        });
        let (blobs, files): (Vec<_>, Vec<_>) = stored.unzip();
        let contents = git.read_blobs(&blobs).await.map_err(Error::Unreadable)?;
        let parent = parent.to_owned();
        blocking(move || {
            let (folder, mut contents) = (tempfile::tempdir_in(parent)?, BufReader::new(contents));
            for (path, mode) in files {
                create_parents(folder.path(), &path)?;
                write_next(&mut contents, &folder.path().join(path), mode)?;
            }
            Ok(folder)
        })
        .await
    }
}

/// The paths that differ, each with what it was before.
pub(super) fn changes(before: &Listing, after: &Listing) -> Vec<(PathBuf, Option<Entry>)> {
    let change = |path: &Path| {
        let earlier = match (before.get(path), after.get(path)) {
            (earlier, later) if earlier == later => return None,
            // A file that only stopped being ignored was there all along.
            (Some(Entry::Ignored), _) | (None, Some(Entry::Ignored)) => return None,
            // A new repository is not deleted, since no copy of it could be saved.
            (None, Some(Entry::Repository)) => Some(&Entry::Repository),
            (earlier, _) => earlier,
        };
        Some((path.to_owned(), earlier.cloned()))
    };
    before.paths().chain(after.paths()).filter_map(change).collect()
}

fn is_kept(entry: &Option<Entry>) -> bool {
    matches!(entry, None | Some(Entry::File { .. } | Entry::Link { .. }))
}

/// Makes a file of the next blob that `git cat-file --batch` wrote, or with no mode a link.
fn write_next(contents: &mut impl BufRead, path: &Path, mode: Option<u32>) -> io::Result<()> {
    let mut heading = String::new();
    contents.read_line(&mut heading)?;
    let size = heading.split_ascii_whitespace().nth(2).and_then(|size| size.parse().ok());
    let size =
        size.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "a file's earlier content is gone"))?;
    let mut content = contents.take(size);
    match mode {
        Some(mode) => {
            let mut file = File::create_new(path)?;
            io::copy(&mut content, &mut file)?;
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        None => {
            let mut target = Vec::new();
            content.read_to_end(&mut target)?;
            std::os::unix::fs::symlink(path_of(&target), path)?;
        }
    }
    contents.skip_until(b'\n').map(drop)
}
