//! OpenCode 2's wire types. Its clients decode strictly: no extra keys, and no `null` for an absent field.

pub mod catalog;
mod dialog;
mod error;
mod event;
mod id;
mod message;
mod session;
mod shell;
mod workspace;

use serde::{Deserialize, Serialize};

pub use dialog::*;
pub use error::{ApiError, RequestPart};
pub use event::*;
pub use id::*;
pub use message::*;
pub use session::*;
pub use shell::*;
pub use workspace::*;

/// The version that we give OpenCode's clients. OpenChamber needs major 2 and keeps raising its floor.
pub const VERSION: &str = concat!("2.999.0+backroom.", env!("CARGO_PKG_VERSION"));

/// A project directory, spelled as the client spelled it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub directory: String,
}

impl Location {
    /// The directory with symlinks resolved. Locations are the same place when this is equal.
    pub fn real(&self) -> String {
        let real = std::fs::canonicalize(&self.directory).ok();
        real.and_then(|path| path.into_os_string().into_string().ok())
            .unwrap_or_else(|| self.directory.clone())
    }

    /// The id of the repository that holds it, or else of the directory itself.
    pub fn project_id(&self) -> String {
        Project::of(self).id
    }
}

/// The answer of a session route.
#[derive(Serialize, Deserialize)]
pub struct Data<T> {
    pub data: T,
}

/// The answer of a route that belongs to a location.
#[derive(Serialize, Deserialize)]
pub struct Located<T> {
    pub location: Location,
    pub data: T,
}
