//! Saves a file that a client sends, inside the project or our temporary folder. These calls block.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::files::{self, Retention};
use crate::util::create_private_dir;

/// Applies to the temporary folder. Files in a project are the person's, and stay.
const RETENTION: Retention = Retention { max_age: Duration::from_secs(7 * 24 * 3600), max_bytes: 1 << 30 };

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is outside the project and backroom's temporary folder, or a link leads out of them")]
    Outside,
    #[error("it exists, and is not a regular file")]
    NotAFile,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Writes `content` to `path`, which is absolute and has no `..`. The file appears whole or not at all.
pub fn save(path: &Path, content: &[u8], project: &Path, temporary: &Path) -> Result<(), Error> {
    create_private_dir(temporary)?;
    let temporary = temporary.canonicalize()?;
    let target = resolve_links(path)?;
    let folder = target.parent().ok_or(Error::NotAFile)?;
    let is_temporary = folder.starts_with(&temporary);
    if is_temporary {
        files::prune(&temporary, RETENTION);
        create_private_dir(folder)?;
    } else if !target.starts_with(project.canonicalize()?) {
        return Err(Error::Outside);
    }
    let existing = target.metadata().ok();
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return Err(Error::NotAFile);
    }

    fs::create_dir_all(folder)?;
    // The umask applies to this mode, as it does to any new file.
    let mode = if is_temporary { 0o600 } else { 0o666 };
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    if let Some(metadata) = existing {
        file.as_file().set_permissions(metadata.permissions())?;
    }
    file.write_all(content)?;
    file.persist(&target).map_err(io::Error::from)?;
    Ok(())
}

/// Resolves the part of the path that exists, and appends the rest. A link that leads nowhere is an error.
fn resolve_links(path: &Path) -> Result<PathBuf, Error> {
    let existing =
        path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).ok_or(Error::Outside)?;
    let mut resolved = existing.canonicalize().map_err(|_| Error::Outside)?;
    resolved.extend(path.iter().skip(existing.iter().count()));
    Ok(resolved)
}
