//! The `work` table.

use rusqlite::OptionalExtension;

use super::database::{Body, bodies};
use super::write::{WorkRow, Write};
use super::{Error, ServerName, Store};
use crate::json;
use crate::opencode::{SessionId, ShellId};
use crate::util::Millis;
use crate::work::{Role, Work};

impl Store {
    /// Queues the record. It is stored as soon as the database can be written.
    pub fn save_work(&self, work: &Work) {
        self.queue([self.work_row(work)]);
    }

    /// Stores the record now, or fails and stores nothing.
    pub async fn commit_work(&self, work: &Work) -> Result<(), Error> {
        self.commit(vec![self.work_row(work)]).await
    }

    fn work_row(&self, work: &Work) -> Write {
        Write::Work(WorkRow {
            id: work.id.clone(),
            session: work.session.clone(),
            owner: work.ending.is_none().then(|| self.server.clone()),
            ended_at: work.ending.as_ref().map(|ending| ending.at),
            foreground: work.role == Role::Foreground,
            log: self.state.log(&work.id),
            body: json::encode(work),
        })
    }

    /// The work, and the server that holds it if it is running.
    pub async fn work(&self, id: &ShellId) -> Result<Option<(Work, Option<ServerName>)>, Error> {
        let id = id.clone();
        self.read(move |db| {
            let read = |row: &rusqlite::Row| {
                Ok((row.get::<_, Body<Work>>(0)?.0, row.get::<_, Option<String>>(1)?.map(ServerName)))
            };
            db.prepare_cached("SELECT body, owner FROM work WHERE id = ?")?.query_row([&*id], read).optional()
        })
        .await
    }

    /// The newest endings of background work: of these sessions, or of all work.
    pub async fn endings(&self, sessions: Option<&[SessionId]>, limit: u32) -> Result<Vec<Work>, Error> {
        let among =
            if sessions.is_some() { "session IN (SELECT value FROM json_each(?1))" } else { "?1 = 'null'" };
        let sql = format!(
            "SELECT body FROM work WHERE {among} AND ended_at IS NOT NULL AND NOT foreground
             ORDER BY ended_at DESC LIMIT ?2"
        );
        let sessions = json::encode(&sessions);
        self.read(move |db| bodies(db, &sql, (sessions, limit))).await
    }

    /// The ids that start or end with `part`.
    pub async fn work_ids_like(&self, part: String, limit: u32) -> Result<Vec<ShellId>, Error> {
        let sql = "SELECT json_quote(id) FROM work
                   WHERE instr(id, ?1) IN (1, 4) OR substr(id, -length(?1)) = ?1 LIMIT ?2";
        self.read(move |db| bodies(db, sql, (part, limit))).await
    }

    /// Takes over the running work of servers that are dead.
    pub async fn claim_abandoned_work(&self) -> Result<Vec<Work>, Error> {
        let (state, server) = (self.state.clone(), self.server.clone());
        self.transact(move |db| {
            let owners = "SELECT DISTINCT json_quote(owner) FROM work WHERE ended_at IS NULL";
            let mut claimed = Vec::new();
            for owner in
                bodies(db, owners, [])?.into_iter().filter(|owner: &ServerName| !state.is_alive(owner))
            {
                let claim = "UPDATE work SET owner = ? WHERE ended_at IS NULL AND owner = ? RETURNING body";
                claimed.extend(bodies(db, claim, (&server.0, &owner.0))?);
            }
            Ok(claimed)
        })
        .await
    }

    /// The ended work that does not fit: too old, or past the newest `count`, or past `log_bytes` of logs.
    pub async fn excess_work(
        &self,
        since: Millis,
        count: u32,
        log_bytes: u64,
    ) -> Result<Vec<ShellId>, Error> {
        let sql = "SELECT json_quote(id) FROM work WHERE rowid IN (
                       SELECT rowid FROM (
                           SELECT rowid, ended_at, count(*) OVER newer AS place, sum(log_bytes) OVER newer AS bytes
                           FROM work WHERE ended_at IS NOT NULL
                           WINDOW newer AS (ORDER BY ended_at DESC ROWS UNBOUNDED PRECEDING)
                       ) WHERE ended_at < ? OR place > ? OR bytes > ?)";
        self.read(move |db| bodies(db, sql, (since, count, i64::try_from(log_bytes).unwrap_or(i64::MAX))))
            .await
    }

    /// The running work of all servers.
    pub async fn running_work_ids(&self) -> Result<Vec<ShellId>, Error> {
        self.read(|db| bodies(db, "SELECT json_quote(id) FROM work WHERE ended_at IS NULL", [])).await
    }

    /// Those of `ids` that have no record.
    pub async fn unrecorded(&self, ids: &[ShellId]) -> Result<Vec<ShellId>, Error> {
        let sql = "SELECT json_quote(value) FROM json_each(?) WHERE value NOT IN (SELECT id FROM work)";
        let ids = json::encode(&ids);
        self.read(move |db| bodies(db, sql, [ids])).await
    }

    pub fn delete_work(&self, id: &ShellId) {
        self.queue([Write::DeleteWork(id.clone())]);
    }
}
