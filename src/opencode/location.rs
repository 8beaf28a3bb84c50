//! A project's directory, as a client spells it and as the file system does.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::util::folder::{self, Unresponsive};

/// A project directory, spelled as the client spelled it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub directory: String,
}

/// A location that has been looked up.
#[derive(Clone, Debug, PartialEq)]
pub struct Folder {
    pub location: Location,
    /// The directory with symlinks resolved. Locations are the same place when this is equal.
    pub real: String,
}

impl Location {
    /// The directory with symlinks resolved. It blocks, so the runtime thread calls `resolve` instead.
    pub fn real(&self) -> String {
        let real = std::fs::canonicalize(&self.directory).ok();
        real.and_then(|path| path.into_os_string().into_string().ok())
            .unwrap_or_else(|| self.directory.clone())
    }

    /// The directory need not exist.
    pub async fn resolve(&self) -> Result<Folder, Unresponsive> {
        // Nearly every request comes here, and going to another thread would be a third of its cost.
        if folder::is_known_to_be_real(Path::new(&self.directory)) {
            return Ok(Folder { location: self.clone(), real: self.directory.clone() });
        }
        self.look(Folder::of).await
    }

    /// For what must go on while the folder hangs. Its directory is then taken as it is spelled.
    pub async fn resolve_or_assume(&self) -> Folder {
        let assumed = |_| Folder { location: self.clone(), real: self.directory.clone() };
        self.resolve().await.unwrap_or_else(assumed)
    }

    /// `None` if it is no directory.
    pub async fn existing(&self) -> Result<Option<Folder>, Unresponsive> {
        self.look(|location| Path::new(&location.directory).is_dir().then(|| Folder::of(location))).await
    }

    /// Runs a quick call that touches the directory.
    pub async fn look<T: Send + 'static>(&self, call: fn(Self) -> T) -> Result<T, Unresponsive> {
        let location = self.clone();
        folder::look(&self.directory, move || call(location)).await
    }
}

impl Folder {
    /// It blocks.
    pub fn of(location: Location) -> Self {
        Self { real: location.real(), location }
    }
}
