//! Where work comes from. Each source knows its own ids, and how to stop its own work.

pub mod command;
pub mod leftover;
mod lister;
pub mod recovery;
pub mod report;
pub mod service;
pub mod upstream;

use std::sync::Arc;

pub use lister::Lister;

use crate::board::WorkObserver;
use crate::opencode::{Folder, SessionId, ShellId};
use crate::util::now_millis;
use crate::work::{Kind, Origin, Work};

/// Describes work that starts now, under a new id.
pub fn new_work(origin: Origin, kind: Kind, command: String, folder: Folder) -> Work {
    Work::new(ShellId::mint(), origin, kind, command, folder.location, folder.real, now_millis())
}

/// The session that a piece of work belongs to.
#[derive(Clone)]
pub struct Owner {
    pub session: SessionId,
    /// Not known for a session of an upstream that is down.
    pub folder: Option<Folder>,
    pub observer: Arc<dyn WorkObserver>,
}

impl Owner {
    /// Makes the work this session's, and lists it under the session's directory.
    pub fn take_on(self, work: &mut Work) -> Arc<dyn WorkObserver> {
        work.session = Some(self.session);
        if let Some(Folder { location, real }) = self.folder {
            work.real_directory = real;
            work.location = location;
        }
        self.observer
    }
}
