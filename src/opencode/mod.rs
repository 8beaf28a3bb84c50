//! OpenCode 2's wire types. Its clients decode strictly: no extra keys, and no `null` for an absent field.

pub mod catalog;
mod error;
mod event;
mod id;
mod message;
mod session;
mod shell;

use serde::{Deserialize, Serialize};

pub use error::{ApiError, RequestPart};
pub use event::*;
pub use id::*;
pub use message::*;
pub use session::*;
pub use shell::*;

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

    /// A stable id for the place: the FNV-1a hash of its real path.
    pub fn project_id(&self) -> String {
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        format!("{:016x}", self.real().bytes().fold(0xcbf2_9ce4_8422_2325, step))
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
