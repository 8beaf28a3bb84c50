//! What takes the place of `/proc/self` and pidfds on macOS, and on Linux with the feature `macos-limits`.

use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

pub use super::signal_by_pid as signal;
use crate::util::lock;

/// This program's file, held open, and a path at which the same bytes were last found.
static PROGRAM: LazyLock<Mutex<Option<Program>>> = LazyLock::new(|| Mutex::new(Program::open().ok()));

struct Program {
    file: File,
    path: PathBuf,
}

impl Program {
    fn open() -> io::Result<Self> {
        let path = std::env::current_exe()?.canonicalize()?;
        Ok(Self { file: File::open(&path)?, path })
    }

    fn is_in_place(&self) -> bool {
        let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
        self.path.metadata().map(identity).ok() == self.file.metadata().map(identity).ok()
    }

    /// The system removes the copy once it has gone unused for some days.
    fn copy(&mut self) -> io::Result<Self> {
        let mut copy = tempfile::Builder::new().prefix("backroom-").tempfile()?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut copy)?;
        copy.as_file().set_permissions(Permissions::from_mode(0o500))?;
        let path = copy.into_temp_path().keep()?;
        Ok(Self { file: File::open(&path)?, path })
    }
}

/// Opens this program's file, before an upgrade can replace it.
pub fn pin_executable() {
    LazyLock::force(&PROGRAM);
}

/// This very program. If an upgrade has replaced or removed its file, that is a temporary copy.
pub fn own_executable() -> io::Result<PathBuf> {
    let mut program = lock(&PROGRAM);
    let program = program.as_mut().ok_or_else(|| io::Error::other("this program's file cannot be read"))?;
    if !program.is_in_place() {
        *program = program.copy()?;
    }
    Ok(program.path.clone())
}

/// Calls `use_path` with a short path to `folder`.
pub fn short_path<T>(folder: &Path, use_path: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let short = tempfile::tempdir_in("/tmp")?;
    let link = short.path().join("link");
    std::os::unix::fs::symlink(std::path::absolute(folder)?, &link)?;
    use_path(&link)
}
