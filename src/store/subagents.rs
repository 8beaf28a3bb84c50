//! The `subagents` table: the tree of each root session, which only that session writes.

use std::sync::Arc;

use rusqlite::Connection;

use super::sql::bodies;
use super::{Database, Error, SubagentRecord};
use crate::json;
use crate::opencode::SessionId;
use crate::util::Millis;

#[derive(Clone)]
pub struct SubagentTable(pub(super) Arc<Database>);

impl SubagentTable {
    /// The subagents that these sessions have started, oldest first, but for the trees of the roots in `except`.
    pub async fn started_by(
        &self,
        parents: &[SessionId],
        except: &[SessionId],
    ) -> Result<Vec<SubagentRecord>, Error> {
        let sql = "SELECT body FROM subagents WHERE parent IN (SELECT value FROM json_each(?1))
                   AND root NOT IN (SELECT value FROM json_each(?2)) ORDER BY rowid";
        let lists = (json::encode(&parents), json::encode(&except));
        self.0.read(move |db| bodies(db, sql, lists)).await
    }

    /// The root sessions of the subagents that have failed since this time, newest failure first.
    pub async fn roots_with_failures(&self, since: Millis, limit: u32) -> Result<Vec<SessionId>, Error> {
        let sql =
            "SELECT json_quote(root) FROM subagents INDEXED BY subagents_by_failure WHERE failed_at >= ?
                   GROUP BY root ORDER BY max(failed_at) DESC LIMIT ?";
        self.0.read(move |db| bodies(db, sql, (since, limit))).await
    }
}

/// Oldest first.
pub(super) fn of_root(db: &Connection, root: &str) -> rusqlite::Result<Vec<SubagentRecord>> {
    bodies(db, "SELECT body FROM subagents WHERE root = ? ORDER BY rowid", [root])
}
