//! Decides what goes into a snapshot, from git's view of a directory and from the files themselves. These calls block.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Error;
use super::listing::{Entry, Listing, TreeEntry, path_of};
use crate::workspace::files::BLOCK_BYTES;
use crate::workspace::git::records;
use crate::workspace::mirror::look_at;

/// A larger file is left out, unless the repository has its exact bytes.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// Limits on all the files whose bytes the repository does not have.
pub const MAX_STORED_FILES: usize = 10_000;
pub const MAX_STORED_BYTES: u64 = 64 << 20;
/// About how much a path's entry adds to the list of exceptions.
const EXCEPTION_BYTES: u64 = 100;

/// Each record is two letters, a space and a path from the top of the working tree.
pub const STATUS: [&str; 9] = [
    "status",
    "--porcelain",
    "-z",
    "--untracked-files=all",
    "--ignored=matching",
    "--ignore-submodules=all",
    "--no-renames",
    "--",
    ".",
];

pub struct Survey {
    directory: PathBuf,
    /// The files that differ from the index, and those of the index that are gone.
    pub changed: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
    changed_bytes: u64,
    exceptions: Listing,
}

/// Where the files differ from their tree.
pub struct Inspection {
    /// The permissions that most files have, apart from the right to run them.
    pub usual_mode: u32,
    pub exceptions: Listing,
    /// The files that git has stored with other bytes, such as other line ends. Each comes with its mode.
    pub converted: Vec<(PathBuf, u32)>,
    /// What storing all this may take up.
    pub space: u64,
}

impl Survey {
    /// `prefix` leads from the top of the working tree to `directory`. Returns `None` if git ignores that directory.
    pub fn of(directory: PathBuf, prefix: &[u8], status: &[u8], state: &Path) -> Result<Option<Self>, Error> {
        let real_directory = directory.canonicalize()?;
        let within =
            |path: &Path| Some(path.canonicalize().ok()?.strip_prefix(&real_directory).ok()?.to_owned());
        let (state, home) = (within(state), std::env::home_dir().and_then(|home| within(&home)));
        let mut survey = Self {
            directory,
            changed: Vec::new(),
            deleted: Vec::new(),
            changed_bytes: 0,
            exceptions: Listing::default(),
        };
        for (code, path) in records(status).filter_map(|record| record.split_at_checked(3)) {
            let Some(name) = path.strip_prefix(prefix).filter(|name| !name.is_empty()) else {
                return Ok(None);
            };
            let path = path_of(name);
            let private = state.clone().filter(|state| path.starts_with(state));
            let private =
                private.or_else(|| hidden_in_home(path, home.as_deref()?).filter(|_| code == b"?? "));
            match (private, code) {
                (Some(folder), _) => survey.exceptions.insert(folder, Entry::Ignored),
                (None, b"!! ") => survey.exceptions.insert(path.to_owned(), Entry::Ignored),
                (None, _) if name.ends_with(b"/") => {
                    survey.exceptions.insert(path.to_owned(), Entry::Repository)
                }
                // It differs only from the last commit.
                (None, [_, b' ', _]) => {}
                (None, _) => survey.add_changed(path)?,
            }
        }
        Ok(Some(survey))
    }

    /// Each file fills its last block, and may change the tree of each folder above it.
    pub fn space(&self) -> u64 {
        let objects: HashSet<_> =
            self.changed.iter().chain(&self.deleted).flat_map(|path| path.ancestors()).collect();
        self.changed_bytes + objects.len() as u64 * BLOCK_BYTES
    }

    /// Compares each file with its entry in the tree. A conversion is recognised by the size that it changes.
    pub fn inspect(self, tree_listing: &[u8]) -> Inspection {
        let Self { directory, mut exceptions, .. } = self;
        let excepted: HashSet<_> = exceptions.paths().map(Path::to_owned).collect();
        let files: Vec<_> = TreeEntry::all(tree_listing)
            .filter(|entry| !entry.is_link() && !excepted.contains(entry.path))
            .filter_map(|entry| Some((directory.join(entry.path).symlink_metadata().ok()?, entry)))
            .filter(|(metadata, _)| metadata.is_file())
            .collect();
        let usual_mode =
            most_common(files.iter().map(|(metadata, _)| metadata.mode() & 0o666)).unwrap_or(0o644);
        let (mut converted, mut space) = (Vec::new(), 0);
        for (metadata, entry) in files {
            let (path, mode, bytes) = (entry.path.to_owned(), metadata.mode() & 0o7777, metadata.len());
            let has_room = converted.len() < MAX_STORED_FILES && space + bytes <= MAX_STORED_BYTES;
            if entry.bytes == Some(bytes) {
                if mode != entry.mode(usual_mode) {
                    exceptions.insert(path, entry.with_mode(mode));
                }
            } else if bytes <= MAX_FILE_BYTES && has_room {
                space += bytes;
                converted.push((path, mode));
            } else {
                exceptions.insert(path, too_large(&metadata));
            }
        }
        let paths = exceptions.paths().chain(converted.iter().map(|(path, _)| &**path));
        space += paths.map(|path| path.as_os_str().len() as u64 + EXCEPTION_BYTES).sum::<u64>();
        space += (converted.len() as u64 + 1) * BLOCK_BYTES;
        Inspection { usual_mode, exceptions, converted, space }
    }

    fn add_changed(&mut self, path: &Path) -> Result<(), Error> {
        match look_at(&self.directory, path) {
            Some(metadata) if metadata.len() > MAX_FILE_BYTES => {
                self.exceptions.insert(path.to_owned(), too_large(&metadata));
            }
            Some(metadata) => {
                self.changed_bytes += metadata.len();
                self.changed.push(path.to_owned());
            }
            None => self.deleted.push(path.to_owned()),
        }
        let is_too_large = self.changed.len() + self.deleted.len() > MAX_STORED_FILES
            || self.changed_bytes > MAX_STORED_BYTES;
        if is_too_large { Err(Error::TooLarge) } else { Ok(()) }
    }
}

/// The hidden file or folder of the home directory that holds `path`. Programs, and agents among them, keep their
/// state in those all the time, so what is untracked there is no turn's work.
fn hidden_in_home(path: &Path, home: &Path) -> Option<PathBuf> {
    let first = path.strip_prefix(home).ok()?.iter().next()?;
    first.as_bytes().starts_with(b".").then(|| home.join(first))
}

fn too_large(metadata: &Metadata) -> Entry {
    Entry::TooLarge { bytes: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
}

fn most_common(values: impl Iterator<Item = u32>) -> Option<u32> {
    let mut counts = HashMap::<u32, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|&(value, count)| (count, value)).map(|(value, _)| value)
}
