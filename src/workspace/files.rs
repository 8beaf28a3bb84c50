//! Listing, opening and pruning files. All but `stream` block.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use futures_util::{Stream, stream};

use crate::opencode::{FileEntry, FileKind};
use crate::util::folder;

/// The most entries of one folder, and the most files that a search or a list of changes looks at.
pub const MAX_FILES: usize = 200_000;
/// A file takes up whole blocks of this size.
pub const BLOCK_BYTES: u64 = 4096;
const CHUNK_BYTES: usize = 64 << 10;

/// How long the files in a folder of ours are kept, and how much they may hold together.
#[derive(Clone, Copy)]
pub struct Retention {
    pub max_age: Duration,
    pub max_bytes: u64,
}

/// Folders come first. `shown` is the folder's path from the client's location.
pub fn list(folder: &Path, shown: &Path) -> io::Result<Vec<FileEntry>> {
    let entry = |found: fs::DirEntry| {
        let path = shown.join(found.file_name()).to_string_lossy().into_owned();
        if found.path().is_dir() { (FileKind::Directory, path + "/") } else { (FileKind::File, path) }
    };
    let sorted: BTreeSet<_> = fs::read_dir(folder)?.flatten().take(MAX_FILES).map(entry).collect();
    Ok(sorted.into_iter().map(|(kind, path)| FileEntry { path, kind }).collect())
}

/// A file that is closed off the runtime thread, since closing can hang too.
struct OpenFile(Option<File>);

impl Drop for OpenFile {
    fn drop(&mut self) {
        let file = self.0.take();
        tokio::task::spawn_blocking(move || drop(file));
    }
}

/// The size of a regular file of at most `limit` bytes, and that much of its content.
pub async fn stream(
    path: PathBuf,
    limit: usize,
) -> io::Result<(usize, impl Stream<Item = io::Result<Vec<u8>>>)> {
    let opened = path.clone();
    let opening = move || open(&opened, limit).map(|(file, size)| (OpenFile(Some(file)), size));
    let (file, size) = folder::read(&path, opening).await??;
    let next = move |(file, left): (OpenFile, usize)| {
        let reading = folder::read(path.clone(), move || {
            let mut chunk = Vec::with_capacity(left.min(CHUNK_BYTES));
            let source = file.0.as_ref().expect("it is open until it is dropped");
            let length = source.take(left.min(CHUNK_BYTES) as u64).read_to_end(&mut chunk)?;
            Ok((length > 0).then_some((chunk, (file, left - length))))
        });
        async { reading.await? }
    };
    Ok((size, stream::try_unfold((file, size), next)))
}

/// Opens a regular file of at most `limit` bytes, and gives its size. Anything else, such as a pipe, could block a
/// reader for ever.
fn open(path: &Path, limit: usize) -> io::Result<(File, usize)> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it is not a regular file"));
    }
    if metadata.len() > limit as u64 {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over the limit of {limit} bytes"),
        ));
    }
    Ok((File::open(path)?, metadata.len() as usize))
}

/// Deletes the files beneath `folder` that are too old, and then the oldest until the rest fit.
pub fn prune(folder: &Path, retention: Retention) {
    let mut files: Vec<_> = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .build()
        .flatten()
        .filter_map(|entry| {
            let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            let age = SystemTime::now().duration_since(metadata.modified().ok()?).unwrap_or_default();
            Some((age, metadata.len().next_multiple_of(BLOCK_BYTES), entry.into_path()))
        })
        .collect();
    files.sort_unstable();

    let mut total_bytes = 0;
    for (age, bytes, path) in files {
        total_bytes += bytes;
        if age > retention.max_age || total_bytes > retention.max_bytes {
            let _ = fs::remove_file(&path);
            if let Some(parent) = path.parent()
                && parent != folder
            {
                // This fails, as it should, while the folder has other files.
                let _ = fs::remove_dir(parent);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_keeps_the_newest_files_that_fit() {
        let folder = tempfile::tempdir().unwrap();
        let names = ["new", "middle", "old", "ancient"];
        for (hours, name) in names.into_iter().enumerate() {
            let path = folder.path().join(name).join("file");
            fs::create_dir(path.parent().unwrap()).unwrap();
            fs::write(&path, [0; 10]).unwrap();
            let time = SystemTime::now() - Duration::from_secs(3600 * hours as u64);
            File::open(path).unwrap().set_modified(time).unwrap();
        }
        let kept = || names.map(|name| folder.path().join(name).exists());

        prune(folder.path(), Retention { max_age: Duration::from_secs(9000), max_bytes: 1 << 20 });
        assert_eq!(kept(), [true, true, true, false]);
        prune(folder.path(), Retention { max_age: Duration::MAX, max_bytes: 3 * BLOCK_BYTES - 1 });
        assert_eq!(kept(), [true, true, false, false]);
    }
}
