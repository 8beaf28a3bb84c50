//! The files of a link, in an agent's own folders.

use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::agent::shared::watch::LinkFile;
use crate::agent::shared::watch::link::SIGNATURE;
use crate::util::{read_limited, write_atomically};

/// No file of a link is as large as this.
const MAX_FILE_BYTES: usize = 1 << 20;

pub fn is_ours(file: &Path) -> bool {
    read_limited(file, MAX_FILE_BYTES)
        .is_ok_and(|bytes| memchr::memmem::find(&bytes, SIGNATURE.as_bytes()).is_some())
}

/// Fails if writing there would replace something of the person's.
pub fn ensure_ours(file: &Path) -> anyhow::Result<()> {
    let is_free = file.symlink_metadata().is_err();
    ensure!(
        is_free || is_ours(file),
        "{} is not backroom's, and was left alone. Move it away first",
        file.display()
    );
    Ok(())
}

pub fn write(file: &LinkFile) -> anyhow::Result<()> {
    std::fs::create_dir_all(file.path.parent().unwrap_or(&file.path))?;
    Ok(write_atomically(&file.path, file.content.as_bytes())?)
}

/// The folders that writing the file would create.
pub fn missing_folders(file: &Path) -> impl Iterator<Item = PathBuf> {
    file.ancestors().skip(1).take_while(|folder| folder.symlink_metadata().is_err()).map(Path::to_owned)
}

/// The link's own folder, if it has one, and the folder of the file beneath that.
pub fn own_folders(file: &Path) -> Vec<PathBuf> {
    let nearest: Vec<_> = file.ancestors().skip(1).take(2).map(Path::to_owned).collect();
    let own = nearest.iter().position(|folder| folder.ends_with("backroom"));
    own.map(|own| nearest[..=own].to_vec()).unwrap_or_default()
}
