//! The background work of one OmO or senpi process and of its subagents: terminal sessions, monitors and eval cells.
//!
//! `parser`, `notices` and `manifest` turn what the agent says into facts, and `tracker` decides what follows from
//! them. `scanner` looks at processes. A `Watcher` does the rest of the I/O for one session: logs, polls and the
//! board. `subagents` runs one more of those for each subagent, since their ids for work overlap.

mod facts;
#[cfg(fuzzing)]
pub mod fuzz;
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

use async_trait::async_trait;
use manifest::{Manifest, Role};
use requests::Peer;
use subagents::SubagentWatchers;
use watcher::{Context, Watcher};

use crate::agent::Start;
use crate::agent::pi::wire::Event;
use crate::agent::pi::{Agent, Host, WorkAccess, WorkSource};
use crate::board::{Board, WorkObserver};
use crate::work::Outcome;

pub struct OmoSource {
    own: Watcher,
    subagents: SubagentWatchers,
}

impl OmoSource {
    pub fn new(agent: Arc<Agent>, board: Board, start: &Start, observer: Arc<dyn WorkObserver>) -> Self {
        let context = Context { board, location: start.location.clone(), observer, keeper: agent.keeper };
        let manifest = match (&agent.state.session_file, &agent.state.session_id) {
            (Some(file), Some(id)) if agent.companion != Some(Host::Pi) => {
                Manifest::beside(Path::new(file), id, agent.started_at, Role::Supplement)
            }
            _ => None,
        };
        Self {
            subagents: SubagentWatchers::new(context.clone(), start.session.clone(), agent.started_at),
            own: Watcher::new(context, start.session.clone(), Peer::Agent(agent), manifest),
        }
    }
}

#[async_trait]
impl WorkSource for OmoSource {
    async fn observe(&mut self, event: &Event) {
        self.own.hear(event).await;
    }

    fn watch_subagent(&mut self, id: &str, access: WorkAccess) {
        self.subagents.watch(id, access);
    }

    async fn step(&mut self) {
        self.own.step().await;
    }

    async fn finish(self: Box<Self>, outcome: &Outcome) {
        self.own.finish(outcome);
        self.subagents.finish(outcome).await;
    }
}
