//! The companion's source, embedded so that it always matches the server.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::PathBuf;

use crate::store::StateDir;
use crate::util::{create_private_dir, write_atomically};

macro_rules! embedded {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../extensions/companion/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &embedded![
    "entry.ts",
    "index.mjs",
    "memory.mjs",
    "omo/index.mjs",
    "omo/terminals.mjs",
    "omo/tap.mjs",
    "omo/roots.mjs",
    "omo/tools.mjs",
    "pi/index.mjs",
    "pi/bash.mjs",
    "pi/server.mjs"
];

/// Writes what is missing, and returns the entry file. Each version has its own folder, as servers share the state.
pub fn install(state: &StateDir) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    let folder = state.companions().join(format!("{:016x}", hasher.finish()));
    for (name, source) in FILES {
        let path = folder.join(name);
        if std::fs::read(&path).ok().as_deref() != Some(source.as_bytes()) {
            create_private_dir(path.parent().unwrap_or(&folder))?;
            write_atomically(&path, source.as_bytes())?;
        }
    }
    Ok(folder.join(FILES[0].0))
}
