//! Conversations. This module knows no agent's protocol.
//!
//! Each open session has one task, which owns its state and does all of its I/O. The task drives a `Conversation`,
//! a state machine with no I/O. Everyone else holds a [`SessionHandle`] and sends the task messages. A session is
//! open, and this server is its one writer, for as long as a handle exists: its agent, its running work and each
//! request hold one. The other modules are services that work through handles.

mod agents;
pub mod attachments;
mod branches;
mod catalog;
mod changes;
mod error;
mod generate;
mod handle;
mod import;
mod launch;
mod machine;
mod prompting;
mod registry;
mod relay;
mod revert_files;
mod reverts;
mod subagents;
mod task;
#[cfg(test)]
mod tests;
mod transcript;
mod unconfirmed;
mod upstream;
mod wording;

pub use agents::{AgentLimits, Agents};
pub use branches::Branches;
pub use catalog::{Catalogs, Scope};
pub use changes::Changes;
pub use error::{Error, StartError};
pub use generate::Generator;
use handle::OpenSessions;
pub use handle::SessionHandle;
pub use import::Importer;
pub use machine::{Action, Change, Conversation, Edit, mark_user_command};
pub use prompting::Prompting;
pub use registry::{NewSession, Sessions};
use revert_files::FileReverter;
pub use reverts::Reverts;
pub use subagents::Subagents;
pub use upstream::UpstreamSessions;
pub use wording::{STOP_NOTE_KEY, SUBAGENT_NOTE_KEY};

use crate::board::Board;
use crate::events::Bus;
use crate::opencode::SessionId;
use crate::store::Store;
use crate::util::spawn;

/// The services of this layer, wired to one another.
#[derive(Clone)]
pub struct SessionServices {
    pub agents: Agents,
    pub registry: Sessions,
    pub prompting: Prompting,
    pub branches: Branches,
    pub reverts: Reverts,
    pub catalogs: Catalogs,
    pub changes: Changes,
    pub importer: Importer,
    pub subagents: Subagents,
    pub generator: Generator,
}

impl SessionServices {
    pub fn start(store: Store, bus: Bus, board: Board, agents: Agents, limits: AgentLimits) -> Self {
        let open = OpenSessions::default();
        let catalogs = Catalogs::new(agents.clone(), store.clone(), bus.clone());
        let launcher = launch::Launcher::new(
            agents.clone(),
            catalogs.clone(),
            open.clone(),
            board.clone(),
            limits.count,
        );
        let changes = Changes::new(store.clone());
        let context = task::Context {
            store: store.clone(),
            bus,
            board: board.clone(),
            agents: agents.clone(),
            launcher,
            changes: changes.clone(),
        };
        let registry = Sessions::new(context, open, limits.idle);
        let importer = Importer::new(registry.clone(), catalogs.clone(), agents.clone(), store.clone());
        let subagents = Subagents::new(registry.clone(), board.clone(), store.clone());
        let branches = Branches::new(registry.clone(), importer.clone(), agents.clone(), store.clone());
        let reverts = Reverts {
            sessions: registry.clone(),
            branches: branches.clone(),
            subagents: subagents.clone(),
            importer: importer.clone(),
            files: FileReverter::new(changes.clone(), &store.state),
            agents: agents.clone(),
            board,
            store: store.clone(),
        };
        spawn(reverts.clone().keep_tidy());
        let prompting = Prompting::new(reverts.clone(), subagents.clone(), catalogs.clone(), store.clone());
        let generator = Generator::new(agents.clone(), catalogs.clone(), store);
        Self {
            agents,
            registry,
            prompting,
            branches,
            reverts,
            catalogs,
            changes,
            importer,
            subagents,
            generator,
        }
    }

    /// Deletes a session and all beneath it. A subagent is stopped first, since its agent goes on.
    pub async fn delete(&self, id: &SessionId) -> Result<(), Error> {
        if let Some(link) = self.registry.record(id).await?.subagent {
            self.subagents.stop(id, &link).await?;
        }
        self.registry.delete(id).await
    }
}
