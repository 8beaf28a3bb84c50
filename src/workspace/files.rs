//! Listing, reading and finding files. These calls block.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::opencode::{FileEntry, FileKind};

/// The most entries of one folder, and the most files that a search looks at.
pub const MAX_FILES: usize = 200_000;
/// Skipped when there is no git to say what is ignored.
const NEVER_SEARCHED: [&str; 3] = [".git", "node_modules", "target"];

/// Folders first. `shown` is how the client named the folder, from its location.
pub fn list(folder: &Path, shown: &Path) -> io::Result<Vec<FileEntry>> {
    let entry = |found: std::fs::DirEntry| {
        let path = shown.join(found.file_name()).to_string_lossy().into_owned();
        if found.path().is_dir() { (FileKind::Directory, path + "/") } else { (FileKind::File, path) }
    };
    let sorted: BTreeSet<_> = std::fs::read_dir(folder)?.flatten().take(MAX_FILES).map(entry).collect();
    Ok(sorted.into_iter().map(|(kind, path)| FileEntry { path, kind }).collect())
}

/// A regular file of at most `limit` bytes. Anything else, such as a pipe, could keep a reader for ever.
pub fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it is not a regular file"));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    match bytes.len() > limit {
        true => {
            Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over the limit of {limit} bytes")))
        }
        false => Ok(bytes),
    }
}

/// The files beneath a folder that is not in a repository, nearest first.
pub fn walk(root: &Path) -> Vec<String> {
    let (mut files, mut folders, mut seen) = (Vec::new(), VecDeque::from([PathBuf::new()]), 0);
    while let Some(folder) = folders.pop_front() {
        for entry in
            std::fs::read_dir(root.join(&folder)).into_iter().flatten().flatten().take(MAX_FILES - seen)
        {
            seen += 1;
            match entry.file_type() {
                Ok(kind) if !kind.is_dir() => {
                    files.push(folder.join(entry.file_name()).to_string_lossy().into_owned())
                }
                _ if NEVER_SEARCHED.iter().any(|name| entry.file_name() == *name) => {}
                _ => folders.push_back(folder.join(entry.file_name())),
            }
        }
    }
    files
}

/// The files, and the folders above them, that have the query's characters in order. The closest fits come first.
pub fn find(files: &[String], query: &str, wanted: Option<FileKind>, limit: usize) -> Vec<FileEntry> {
    let folders: BTreeSet<_> =
        files.iter().flat_map(|file| file.match_indices('/').map(|(at, _)| &file[..=at])).collect();
    let folders = folders.into_iter().map(|path| (path, FileKind::Directory));
    let all = folders.chain(files.iter().map(|path| (&**path, FileKind::File)));
    let query = query.to_lowercase();
    let mut fits: Vec<_> = all
        .filter(|(_, kind)| wanted.is_none_or(|wanted| wanted == *kind))
        .filter_map(|(path, kind)| Some((distance(&path.to_lowercase(), &query)?, path.len(), path, kind)))
        .collect();
    fits.sort_unstable();
    fits.into_iter().take(limit).map(|(.., path, kind)| FileEntry { path: path.to_owned(), kind }).collect()
}

fn distance(path: &str, query: &str) -> Option<usize> {
    let name = path.trim_end_matches('/').rsplit('/').next().unwrap_or(path);
    let scattered = |text: &str| {
        let mut characters = text.chars();
        query.chars().all(|wanted| characters.any(|character| character == wanted))
    };
    scattered(path).then(|| {
        let tests = [name.starts_with(query), name.contains(query), path.contains(query), scattered(name)];
        tests.iter().take_while(|passed| !**passed).count()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_match_in_the_name_beats_one_scattered_over_the_path() {
        let files = ["my/api/index.js", "src/domain.rs", "src/deep/Main.rs", "README.md"].map(str::to_owned);
        let found: Vec<_> =
            super::find(&files, "main", None, 9).into_iter().map(|entry| entry.path).collect();
        assert_eq!(found, ["src/deep/Main.rs", "src/domain.rs", "my/api/index.js"]);
    }
}
