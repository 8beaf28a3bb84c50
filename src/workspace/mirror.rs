//! Makes some paths beneath one folder what they are beneath another: bytes, modes, links and absence.
//!
//! Only files and links count. No link is followed, so nothing outside the two folders is read or written. These calls
//! block.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::opencode::ChangeStatus;

/// What `mirror` would do to each of `paths`. Those that it would leave are not listed.
pub fn differences(from: &Path, to: &Path, paths: &[PathBuf]) -> io::Result<Vec<(PathBuf, ChangeStatus)>> {
    let mut differences = Vec::new();
    for path in paths {
        let status = match (look_at(from, path), look_at(to, path)) {
            (None, None) => continue,
            (Some(_), None) => ChangeStatus::Added,
            (None, Some(_)) => ChangeStatus::Deleted,
            (Some(wanted), Some(present)) => {
                let is_alike = (wanted.mode(), wanted.len()) == (present.mode(), present.len());
                if is_alike && has_same_content(&from.join(path), &to.join(path)).map_err(naming(path))? {
                    continue;
                }
                ChangeStatus::Modified
            }
        };
        differences.push((path.clone(), status));
    }
    Ok(differences)
}

/// Each file is replaced in one step. A folder that was made after `since` goes with the last file in it.
pub fn mirror(from: &Path, to: &Path, paths: &[PathBuf], since: SystemTime) -> io::Result<()> {
    let differences = differences(from, to, paths)?;
    let (removed, written): (Vec<_>, Vec<_>) =
        differences.iter().partition(|(_, status)| *status == ChangeStatus::Deleted);
    // Removals come first, since a file may have to make way for a folder.
    for (path, _) in &removed {
        fs::remove_file(to.join(path)).map_err(naming(path))?;
    }
    for (path, _) in written {
        create_parents(to, path)?;
        replace(&from.join(path), &to.join(path)).map_err(naming(path))?;
    }
    let is_new = |folder: &PathBuf| created_at(folder).is_some_and(|made| made >= since);
    for (path, _) in removed {
        for folder in parents(path).map(|folder| to.join(folder)).filter(is_new) {
            // This fails, as it should, while the folder has other files.
            let _ = fs::remove_dir(folder);
        }
    }
    Ok(())
}

/// The standard library does not give this with musl.
#[cfg(target_os = "linux")]
fn created_at(path: &Path) -> Option<SystemTime> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    let found = statx(CWD, path, AtFlags::empty(), StatxFlags::BTIME).ok()?;
    let since_epoch =
        std::time::Duration::new(found.stx_btime.tv_sec.try_into().ok()?, found.stx_btime.tv_nsec);
    let is_known = found.stx_mask & StatxFlags::BTIME.bits() != 0;
    SystemTime::UNIX_EPOCH.checked_add(since_epoch).filter(|_| is_known)
}

#[cfg(not(target_os = "linux"))]
fn created_at(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|found| found.created()).ok()
}

/// The size of those of `paths` that are there.
pub fn size_of(root: &Path, paths: &[PathBuf]) -> u64 {
    paths.iter().filter_map(|path| look_at(root, path)).map(|metadata| metadata.len()).sum()
}

/// Fails if a file or a link stands where a folder above `path` belongs.
pub fn create_parents(root: &Path, path: &Path) -> io::Result<()> {
    for folder in Vec::from_iter(parents(path)).into_iter().rev() {
        if !is_folder(&root.join(folder)) {
            fs::create_dir(root.join(folder)).map_err(naming(folder))?;
        }
    }
    Ok(())
}

/// `None` unless `path` is a file or a link, with only folders above it.
pub fn look_at(root: &Path, path: &Path) -> Option<Metadata> {
    let metadata =
        root.join(path).symlink_metadata().ok().filter(|found| found.is_file() || found.is_symlink());
    metadata.filter(|_| parents(path).all(|folder| is_folder(&root.join(folder))))
}

/// The folders above a relative path, nearest first.
fn parents(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty())
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// The two are both files or both links.
fn has_same_content(first: &Path, second: &Path) -> io::Result<bool> {
    if first.is_symlink() {
        return Ok(first.read_link()?.as_os_str() == second.read_link()?.as_os_str());
    }
    let (mut first, mut second) = (BufReader::new(File::open(first)?), BufReader::new(File::open(second)?));
    loop {
        let (ours, theirs) = (first.fill_buf()?, second.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        first.consume(length);
        second.consume(length);
    }
}

fn replace(source: &Path, target: &Path) -> io::Result<()> {
    let copy = |draft: &Path| match source.is_symlink() {
        true => std::os::unix::fs::symlink(source.read_link()?, draft),
        false => fs::copy(source, draft).map(drop).inspect_err(|_| drop(fs::remove_file(draft))),
    };
    let draft = tempfile::Builder::new().make_in(target.parent().unwrap_or(target), copy)?;
    if is_folder(target) {
        remove_empty_folders(target)?;
    }
    Ok(draft.persist(target)?)
}

/// Fails if there is anything but folders beneath `folder`.
fn remove_empty_folders(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten().filter(|entry| is_folder(&entry.path())) {
        remove_empty_folders(&entry.path())?;
    }
    fs::remove_dir(folder)
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
