//! The companion's source, embedded so that it always matches the server.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::PathBuf;

use include_dir::{Dir, File, include_dir};

use crate::store::StateDir;
use crate::util::{create_private_dir, write_atomically};

static SOURCE: Dir = include_dir!("$CARGO_MANIFEST_DIR/extensions/companion");

/// Writes what is missing, and returns the folder. Each version has its own folder, as servers share the state.
pub fn install(state: &StateDir) -> io::Result<PathBuf> {
    let files = files_in(&SOURCE);
    let mut hasher = DefaultHasher::new();
    for file in &files {
        (file.path(), file.contents()).hash(&mut hasher);
    }
    let folder = state.companions().join(format!("{:016x}", hasher.finish()));
    for file in files {
        let path = folder.join(file.path());
        if std::fs::read(&path).ok().as_deref() != Some(file.contents()) {
            create_private_dir(path.parent().unwrap_or(&folder))?;
            write_atomically(&path, file.contents())?;
        }
    }
    Ok(folder)
}

fn files_in(folder: &'static Dir) -> Vec<&'static File<'static>> {
    folder.files().chain(folder.dirs().flat_map(files_in)).collect()
}
