//! What lasts: the state directory, its database, and the records of the servers that share it.

mod agent_files;
mod cache;
mod database;
mod endings;
mod journal;
mod messages;
mod migrations;
mod record;
mod repair;
mod run;
mod run_dir;
mod schema;
mod services;
mod session_write;
mod sessions;
mod space;
mod sql;
mod state_dir;
mod subagents;
mod work;
mod write;
mod write_queue;
mod writer;

use std::sync::Arc;

pub use agent_files::AgentFile;
use database::Database;
pub use database::Error;
pub use endings::{EndingCounts, EndingsQuery};
pub use journal::JournalPage;
pub use messages::{CutPoint, MessageQuery, Span, Tail};
pub use record::{
    AgentName, Checkpoint, InboxEntry, Instruction, Instructions, ResumeToken, RevertedFiles, SessionRecord,
    Snapshot, SpanSnapshots, SubagentLink, SubagentRecord, SubagentState,
};
pub use run::{Health, Run};
pub use run_dir::{RunRecord, SUBAGENT_SOCKET_EXTENSION, ServerName};
pub use schema::inspect;
pub use session_write::SessionWrite;
pub use sessions::{Claim, Direction, SessionKey, SessionQuery, StoredSession};
pub use state_dir::StateDir;

/// The state directory, and a handle for each part of its database.
#[derive(Clone)]
pub struct Store {
    pub state: StateDir,
    pub database: Arc<Database>,
    pub agent_files: agent_files::AgentFileTable,
    pub cache: cache::CacheTable,
    pub endings: endings::Endings,
    pub journal: journal::JournalTable,
    pub messages: messages::MessageTable,
    pub services: services::ServiceRuns,
    pub sessions: sessions::SessionTable,
    pub subagents: subagents::SubagentTable,
    pub work: work::WorkTable,
}

impl Store {
    /// Opens and migrates the database. Call it under the start-up lock.
    pub fn open(state: &StateDir, server: ServerName) -> anyhow::Result<Self> {
        let database = Arc::new(Database::open(state, server)?);
        Ok(Self {
            state: state.clone(),
            agent_files: agent_files::AgentFileTable(database.clone()),
            cache: cache::CacheTable(database.clone()),
            endings: endings::Endings(database.clone()),
            journal: journal::JournalTable(database.clone()),
            messages: messages::MessageTable(database.clone()),
            services: services::ServiceRuns(database.clone()),
            sessions: sessions::SessionTable(database.clone()),
            subagents: subagents::SubagentTable(database.clone()),
            work: work::WorkTable(database.clone()),
            database,
        })
    }

    /// The server that this handle writes for.
    pub fn server(&self) -> &ServerName {
        &self.database.server
    }
}
