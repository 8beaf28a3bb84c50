//! The background work of one OmO or senpi process and of its subagents: terminal sessions, monitors and eval cells.
//!
//! `parser`, `notices` and `manifest` turn what the agent says into facts, and `tracker` decides what follows from
//! them. `scanner` looks at processes. A `Watcher` does the rest of the I/O for one session: logs, polls and the
//! board. `subagents` runs one more of those for each subagent, since their ids for work overlap.

mod facts;
#[cfg(fuzzing)]
pub mod fuzz;
mod leftovers;
mod manifest;
mod notices;
pub mod parser;
#[cfg(test)]
mod replay;
mod requests;
mod scanner;
mod subagents;
pub mod tracker;
mod watcher;
pub mod window;

use std::path::Path;
use std::sync::Arc;

use leftovers::PiSigns;
use manifest::{Manifest, Role};
use requests::Peer;
use subagents::SubagentWatchers;
use watcher::{Context, Watcher};

use crate::agent::pi::wire::Event;
use crate::agent::pi::{Agent, CompanionHost, WorkAccess};
use crate::source::Lister;
use crate::work::Outcome;

pub struct PiWork {
    pub signs: Arc<PiSigns>,
    own: Watcher,
    subagents: SubagentWatchers,
}

impl PiWork {
    pub fn new(agent: Arc<Agent>, lister: Lister) -> Self {
        let signs = Arc::new(PiSigns::new(lister.clone()));
        let context = Context { lister, keeper: agent.keeper(), cells: signs.cells.clone() };
        let manifest = match (&agent.state.session_file, &agent.state.session_id) {
            (Some(file), Some(id)) if agent.companion != Some(CompanionHost::Pi) => {
                Manifest::beside(Path::new(file), id, agent.started_at, Role::Supplement)
            }
            _ => None,
        };
        Self {
            signs,
            subagents: SubagentWatchers::new(context.clone(), agent.started_at),
            own: Watcher::new(context, None, Peer::Agent(agent), manifest),
        }
    }

    /// It may wait briefly for a file.
    pub async fn observe(&mut self, event: &Event) {
        self.own.hear(event).await;
    }

    /// Lists the work of the subagent with this id too. It may be called again for the same subagent.
    pub fn watch_subagent(&mut self, id: &str, access: WorkAccess) {
        let session = match &access {
            WorkAccess::Manifest(file) => Some(file.session_id.clone()),
            WorkAccess::Channel(_) => None,
        };
        self.signs.note_subagent(id, session);
        self.subagents.watch(id, access);
    }

    /// Waits for the next thing to do, and does it. It is safe to cancel.
    pub async fn step(&mut self) {
        self.own.step().await;
    }

    /// The agent is gone, and so is all that it started.
    pub async fn finish(self, outcome: &Outcome) {
        self.own.finish(outcome);
        self.subagents.finish(outcome).await;
    }
}
