//! A copy of a repository's index, which git may change while the person's own stays as it is.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tempfile::TempDir;

use super::command::{Error, Git, input_file, records};
use super::objects::object_id;
use crate::util::folder;
use crate::workspace::files::MAX_FILES;

/// Git reads each untracked file that it compares. The smallest are taken first, up to these limits.
const MAX_COMPARED_FILES: usize = 10_000;
const MAX_COMPARED_BYTES: u64 = 512 << 20;

pub struct ScratchIndex {
    git: Git,
    _folder: TempDir,
}

/// Untracked files, divided into those that git is to compare and the rest.
#[derive(Default)]
struct Untracked {
    /// Input for `git update-index --index-info`.
    index_entries: Vec<u8>,
    uncompared: Vec<String>,
}

impl ScratchIndex {
    pub async fn copy(git: &Git) -> Result<Self, Error> {
        let original = git.path(&["--git-path", "index"]).await?;
        let folder = folder::read(git.directory(), move || {
            let folder = tempfile::tempdir()?;
            copy_with_time(&original, &folder.path().join("index"))?;
            io::Result::Ok(folder)
        })
        .await??;
        Ok(Self { git: git.with_variable("GIT_INDEX_FILE", folder.path().join("index")), _folder: folder })
    }

    /// Git, set to use this index.
    pub fn git(&self) -> &Git {
        &self.git
    }

    /// Enters untracked files with no content, so that one diff shows them as added and no object is written.
    /// Returns the files that were left out: nested repositories, and those past the limits.
    pub async fn mark_untracked(&self) -> Result<Vec<String>, Error> {
        let listing = self.git.run(&["ls-files", "-z", "--others", "--exclude-standard"]).await?;
        if listing.is_empty() {
            return Ok(Vec::new());
        }
        let empty_blob = empty_object(&self.git, "blob").await?;
        // Entries are named from the top of the working tree.
        let prefix = self.git.prefix().await?;
        let directory = self.git.directory().to_owned();
        let entry_start = [format!("100644 {empty_blob}\t").as_bytes(), &prefix].concat();
        let untracked =
            folder::read(self.git.directory(), move || divide(&directory, &listing, &entry_start)).await?;
        self.update(&["--index-info"], untracked.index_entries).await?;
        Ok(untracked.uncompared)
    }

    /// Runs `git update-index` on records that each end in a NUL.
    pub async fn update(&self, options: &[&str], input: Vec<u8>) -> Result<(), Error> {
        self.git
            .run_with_input(&[&["update-index", "-z"], options].concat(), input_file(input).await?)
            .await?;
        Ok(())
    }
}

/// The id of the empty blob or tree, which depends on the repository's hash function.
pub(super) async fn empty_object(git: &Git, kind: &str) -> Result<String, Error> {
    Ok(object_id(&git.run(&["hash-object", "-t", kind, "--stdin"]).await?))
}

/// Git uses the index's own time to notice a file that changed in the same second as it was staged.
fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    let mut original = match File::open(from) {
        // A new repository has no index yet.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let mut copy = File::create(to)?;
    io::copy(&mut original, &mut copy)?;
    copy.set_modified(original.metadata()?.modified()?)
}

fn divide(directory: &Path, listing: &[u8], entry_start: &[u8]) -> Untracked {
    let size = |path: &[u8]| {
        fs::symlink_metadata(directory.join(OsStr::from_bytes(path))).map_or(0, |metadata| metadata.len())
    };
    let mut files: Vec<_> = records(listing).take(MAX_FILES).map(|path| (size(path), path)).collect();
    files.sort_unstable();

    let mut untracked = Untracked::default();
    let mut total_bytes: u64 = 0;
    for (count, (bytes, path)) in files.into_iter().enumerate() {
        total_bytes = total_bytes.saturating_add(bytes);
        let is_nested_repository = path.ends_with(b"/");
        if is_nested_repository || count >= MAX_COMPARED_FILES || total_bytes > MAX_COMPARED_BYTES {
            untracked.uncompared.push(String::from_utf8_lossy(path).into_owned());
        } else {
            untracked.index_entries.extend([entry_start, path, b"\0"].concat());
        }
    }
    untracked
}
