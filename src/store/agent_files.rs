//! The `agent_files` table: the agent's session files that we know of. A deleted session's file stays in it, so
//! that it is not taken for a new one.

use std::collections::HashMap;

use super::{Error, Store};
use crate::opencode::SessionId;
use crate::util::Millis;

/// A session file as it is now.
pub struct AgentFile {
    pub path: String,
    pub bytes: u64,
    pub modified: Millis,
}

impl Store {
    pub fn register_file(&self, path: &str, session: &SessionId) {
        let (path, session) = (path.to_owned(), session.clone());
        let sql = "INSERT OR IGNORE INTO agent_files VALUES (?, ?, 0)";
        self.write(0, move |db| db.prepare_cached(sql)?.execute((&path, &*session)));
    }

    /// Keeps the files that are new, or that have changed since the last call. The latter come with their session.
    pub async fn changed_files(
        &self,
        mut files: Vec<AgentFile>,
    ) -> Result<Vec<(AgentFile, Option<SessionId>)>, Error> {
        self.transact(move |db| {
            let read = |row: &rusqlite::Row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?)));
            let known: HashMap<String, (String, i64)> =
                db.prepare("SELECT * FROM agent_files")?.query_map([], read)?.collect::<Result<_, _>>()?;
            files.retain(|file| known.get(&file.path).is_none_or(|(_, bytes)| *bytes != file.bytes as i64));
            let mut changed = Vec::new();
            for file in files {
                db.prepare_cached("UPDATE agent_files SET bytes = ? WHERE path = ?")?
                    .execute((file.bytes as i64, &file.path))?;
                let session = known.get(&file.path).and_then(|(session, _)| session.parse().ok());
                changed.push((file, session));
            }
            Ok(changed)
        })
        .await
    }
}
