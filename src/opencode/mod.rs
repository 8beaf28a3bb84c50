//! OpenCode 2's wire types. Its clients decode strictly: no extra keys, and no `null` for an absent field.

pub mod catalog;
mod dialog;
mod error;
mod event;
mod id;
mod location;
mod message;
mod session;
mod shell;
mod workspace;

use serde::{Deserialize, Serialize};

pub use dialog::*;
pub use error::{ApiError, RequestPart};
pub use event::*;
pub use id::*;
pub use location::{Folder, Location};
pub use message::*;
pub use session::*;
pub use shell::*;
pub use workspace::*;

/// The version that we give OpenCode's clients. OpenChamber needs major 2 and keeps raising its floor.
pub const VERSION: &str = concat!("2.999.0+backroom.", env!("CARGO_PKG_VERSION"));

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
