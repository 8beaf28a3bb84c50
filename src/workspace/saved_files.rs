//! Copies of the files that a revert overwrites or deletes.
//!
//! Each set of copies is a folder, named after its time. `files/` in it has the plain files, at their paths in the
//! project. `directory` has the project's path, and `paths` lists the files, with those that did not exist.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::git::{records, to_records};
use super::mirror;
use crate::store::StateDir;
use crate::util::{blocking, create_private_dir, folder};

/// A revert that would overwrite more than this is refused.
const MAX_SET_BYTES: u64 = 1 << 30;
/// Past this, the oldest sets go before their time.
const MAX_TOTAL_BYTES: u64 = 4 << 30;
/// A set is made before a session names it, so a new one is kept whatever the settings say.
const MIN_AGE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct SavedFiles {
    root: PathBuf,
}

/// What some paths of a project should become.
pub struct Replacement {
    pub directory: PathBuf,
    /// A folder that has the wanted files. A path that is missing from it is to be deleted.
    pub source: PathBuf,
    pub paths: Vec<PathBuf>,
    /// When the project had those files. A folder that is older than this stays, even if it is emptied.
    pub since: SystemTime,
}

impl Replacement {
    pub async fn carry_out(self) -> io::Result<()> {
        let Self { directory, source, paths, since } = self;
        folder::read(directory.clone(), move || mirror::mirror(&source, &directory, &paths, since)).await?
    }
}

impl SavedFiles {
    pub fn new(state: &StateDir) -> Self {
        Self { root: state.path().join("reverted") }
    }

    /// Copies what `replacement` would overwrite, and returns the name of the set.
    pub async fn save(&self, replacement: &Replacement) -> io::Result<String> {
        let (root, directory, paths) =
            (self.root.clone(), replacement.directory.clone(), replacement.paths.clone());
        folder::read(&replacement.directory, move || save(&root, &directory, &paths)).await?
    }

    /// What would put a set back.
    pub async fn load(&self, name: &str) -> io::Result<Replacement> {
        let set = self.root.join(name);
        blocking(move || load(&set)).await
    }

    /// The set's age counts from now.
    pub fn renew(&self, name: &str) {
        let _ = File::open(self.root.join(name)).and_then(|set| set.set_modified(SystemTime::now()));
    }

    pub async fn remove(&self, name: &str) {
        let _ = tokio::fs::remove_dir_all(self.root.join(name)).await;
    }

    pub fn may_have_any(&self) -> bool {
        self.root.exists()
    }

    /// Removes the sets that are too old, or do not fit, unless they are `needed`. It blocks.
    pub fn prune(&self, max_age: Duration, needed: &HashSet<String>) {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let age_of = |entry: &fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        let mut sets: Vec<_> = entries.map(|entry| (age_of(&entry).unwrap_or_default(), entry)).collect();
        sets.sort_by_key(|(age, _)| *age);
        let mut total_bytes = 0;
        for (age, entry) in sets {
            // One that cannot be loaded is still being written, or was cut short.
            total_bytes += load(&entry.path()).map_or(0, |set| mirror::size_of(&set.source, &set.paths));
            let is_needed = needed.contains(&*entry.file_name().to_string_lossy());
            if !is_needed && (age > max_age.max(MIN_AGE) || total_bytes > MAX_TOTAL_BYTES) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

fn save(root: &Path, directory: &Path, paths: &[PathBuf]) -> io::Result<String> {
    if mirror::size_of(directory, paths) > MAX_SET_BYTES {
        return Err(io::Error::other(format!(
            "they hold over {MAX_SET_BYTES} bytes, so no copy can be kept"
        )));
    }
    create_private_dir(root)?;
    let time = jiff::ZonedDateTime::now().strftime("%Y-%m-%d_%H.%M.%S_").to_string();
    let set = tempfile::Builder::new().prefix(&time).tempdir_in(root)?;
    fs::create_dir(set.path().join("files"))?;
    mirror::mirror(directory, &set.path().join("files"), paths, SystemTime::now())?;
    fs::write(set.path().join("paths"), to_records(paths))?;
    fs::write(set.path().join("directory"), directory.as_os_str().as_bytes())?;
    Ok(set.keep().file_name().unwrap_or_default().to_string_lossy().into_owned())
}

fn load(set: &Path) -> io::Result<Replacement> {
    let listed = fs::read(set.join("paths"))?;
    let paths = records(&listed).map(|path| OsStr::from_bytes(path).into()).collect();
    let source = set.join("files");
    // Without this folder, every file would seem to have been absent.
    let since = source.metadata()?.modified()?;
    Ok(Replacement {
        directory: OsStr::from_bytes(&fs::read(set.join("directory"))?).into(),
        source,
        paths,
        since,
    })
}
