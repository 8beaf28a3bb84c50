//! The `agent_files` table: the agents' session files that we know of. A deleted session's file stays in it, so
//! that it is not taken for a new one.

use std::collections::HashMap;
use std::sync::Arc;

use super::sql::{bodies, execute};
use super::{Database, Error};
use crate::opencode::SessionId;
use crate::util::Millis;

/// A session file as it is now.
#[derive(Clone)]
pub struct AgentFile {
    pub path: String,
    pub bytes: u64,
    pub modified: Millis,
}

#[derive(Clone)]
pub struct AgentFileTable(pub(super) Arc<Database>);

impl AgentFileTable {
    /// Keeps the files that are new, or whose size is not the one last noted. The latter come with their session.
    pub async fn changed(&self, files: Vec<AgentFile>) -> Result<Vec<(AgentFile, Option<SessionId>)>, Error> {
        self.0
            .read(move |db| {
                let sql = "SELECT json_array(path, json_array(session, bytes)) FROM agent_files";
                let mut known: HashMap<String, (SessionId, u64)> =
                    HashMap::from_iter(bodies::<(_, _)>(db, sql, [])?);
                let changed = files.into_iter().filter_map(|file| match known.remove(&file.path) {
                    Some((_, bytes)) if bytes == file.bytes => None,
                    known => Some((file, known.map(|(session, _)| session))),
                });
                Ok(changed.collect())
            })
            .await
    }

    pub async fn note_sizes(&self, files: Vec<AgentFile>) -> Result<(), Error> {
        let sql = "UPDATE agent_files SET bytes = ? WHERE path = ?";
        self.0
            .transact(move |db| {
                files.iter().try_for_each(|file| execute(db, sql, (file.bytes as i64, &file.path)))
            })
            .await
    }

    /// The known files that hold the agent's session of this id, each with our session.
    pub async fn of_agent_session(&self, agent_id: String) -> Result<Vec<(String, SessionId)>, Error> {
        let sql = "SELECT json_array(path, session) FROM agent_files WHERE agent_id = ?";
        self.0.read(move |db| bodies(db, sql, [agent_id])).await
    }
}
