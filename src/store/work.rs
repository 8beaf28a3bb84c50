//! The `work` table.

use std::sync::Arc;

use rusqlite::OptionalExtension;

use super::sql::{Body, bodies};
use super::write::{WorkRow, Write};
use super::{Database, Error, ServerName};
use crate::json;
use crate::opencode::{SessionId, ShellId};
use crate::util::Millis;
use crate::work::{Outcome, Role, Work};

/// Whether a row is running work that a takeover wants. `?1` leaves out the shells of an upstream. Watched work
/// is always left out, since it goes to the one server that watches.
const TO_TAKE_OVER: &str = "ended_at IS NULL AND body ->> '$.origin.type' IS NOT 'watched'
                            AND NOT (?1 AND body ->> '$.origin.type' = 'upstream')";

#[derive(Clone)]
pub struct WorkTable(pub(super) Arc<Database>);

impl WorkTable {
    /// Queues the record. It is stored as soon as the database can be written.
    pub fn save(&self, work: &Work) {
        self.0.queue([self.work_row(work)]);
    }

    /// Stores the record now, or fails and stores nothing.
    pub async fn commit(&self, work: &Work) -> Result<(), Error> {
        self.0.commit(vec![self.work_row(work)]).await
    }

    pub(super) fn work_row(&self, work: &Work) -> Write {
        Write::Work(WorkRow {
            id: work.id.clone(),
            session: work.session.clone(),
            owner: work.ending.is_none().then(|| self.0.server.clone()),
            ended_at: work.ending.as_ref().map(|ending| ending.at),
            // What a person has stopped stays among the endings.
            foreground: work.role == Role::Foreground && work.outcome() != Some(&Outcome::User),
            log: self.0.state.log(&work.id),
            body: json::encode(work),
        })
    }

    /// The work, and the server that holds it if it is running.
    pub async fn get(&self, id: &ShellId) -> Result<Option<(Work, Option<ServerName>)>, Error> {
        let id = id.clone();
        self.0
            .read(move |db| {
                let read = |row: &rusqlite::Row| {
                    Ok((row.get::<_, Body<Work>>(0)?.0, row.get::<_, Option<String>>(1)?.map(ServerName)))
                };
                db.prepare_cached("SELECT body, owner FROM work WHERE id = ?")?
                    .query_row([&*id], read)
                    .optional()
            })
            .await
    }

    /// The id, the real directory and the `cwd` of all work with this name, newest first.
    pub async fn named(&self, name: &str) -> Result<Vec<(ShellId, [String; 2])>, Error> {
        // Looking for the text first spares parsing most bodies.
        let sql = "SELECT json_array(id, json_array(body ->> 'realDirectory', body ->> 'cwd')) FROM work
                   WHERE instr(body, '\"name\":' || json_quote(?1)) AND body ->> '$.origin.options.name' = ?1
                   ORDER BY body ->> 'startedAt' DESC, id DESC";
        let name = name.to_owned();
        self.0.read(move |db| bodies(db, sql, [name])).await
    }

    /// The ids that start or end with `part`.
    pub async fn ids_like(&self, part: String, limit: u32) -> Result<Vec<ShellId>, Error> {
        let sql = "SELECT json_quote(id) FROM work
                   WHERE instr(id, ?1) IN (1, 4) OR substr(id, -length(?1)) = ?1 LIMIT ?2";
        self.0.read(move |db| bodies(db, sql, (part, limit))).await
    }

    /// The servers that have running work on record.
    pub async fn owners(&self, without_upstream: bool) -> Result<Vec<ServerName>, Error> {
        let sql = format!("SELECT DISTINCT json_quote(owner) FROM work WHERE {TO_TAKE_OVER}");
        self.0.read(move |db| bodies(db, &sql, [without_upstream])).await
    }

    /// Takes over the running work of servers that are dead.
    pub async fn claim_abandoned(&self, without_upstream: bool) -> Result<Vec<Work>, Error> {
        let mut dead = self.owners(without_upstream).await?;
        dead.retain(|owner| *owner != self.0.server && !self.0.state.run().is_alive(owner));
        if dead.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "UPDATE work SET owner = ?2 WHERE {TO_TAKE_OVER} AND owner IN (SELECT value FROM json_each(?3))
             RETURNING body"
        );
        let parameters = (without_upstream, self.0.server.0.clone(), json::encode(&dead));
        self.0.transact(move |db| bodies(db, &sql, parameters)).await
    }

    /// Takes over the running work of connected agents. The caller must be the one server that watches.
    pub async fn claim_watched(&self) -> Result<Vec<Work>, Error> {
        let sql = "UPDATE work SET owner = ? WHERE ended_at IS NULL AND body ->> '$.origin.type' = 'watched'
                   RETURNING body";
        let server = self.0.server.0.clone();
        self.0.transact(move |db| bodies(db, sql, [server])).await
    }

    /// Whether a server has mirrored a shell of this session from an upstream.
    pub async fn has_upstream_work(&self, session: &SessionId) -> Result<bool, Error> {
        let sql = "SELECT 1 FROM work WHERE session = ? AND body ->> '$.origin.type' = 'upstream'";
        let session = session.to_string();
        self.0.read(move |db| db.prepare_cached(sql)?.exists([session])).await
    }

    /// The running work of all servers but these, each with its server.
    pub async fn running_except(&self, servers: &[ServerName]) -> Result<Vec<(Work, ServerName)>, Error> {
        let sql = "SELECT '[' || body || ',' || json_quote(owner) || ']' FROM work
                   WHERE ended_at IS NULL AND owner NOT IN (SELECT value FROM json_each(?)) ORDER BY id";
        let servers = json::encode(&servers);
        self.0.read(move |db| bodies(db, sql, [servers])).await
    }

    /// The commands whose keepers hold running work.
    pub async fn running_keepers(&self) -> Result<Vec<ShellId>, Error> {
        let sql = "SELECT body -> '$.origin.keeper' AS keeper FROM work WHERE ended_at IS NULL AND keeper IS NOT NULL";
        self.0.read(|db| bodies(db, sql, [])).await
    }

    /// What still runs of a command and its leftovers.
    pub async fn running_of_keeper(&self, keeper: &ShellId) -> Result<Vec<ShellId>, Error> {
        let sql = "SELECT json_quote(id) FROM work WHERE ended_at IS NULL AND body ->> '$.origin.keeper' = ?";
        let keeper = keeper.to_string();
        self.0.read(move |db| bodies(db, sql, [keeper])).await
    }

    /// The ended work that does not fit: too old, or past the newest `count`, or past `log_bytes` of logs.
    pub async fn excess(&self, since: Millis, count: u32, log_bytes: u64) -> Result<Vec<ShellId>, Error> {
        let sql = "SELECT json_quote(id) FROM work WHERE rowid IN (
                       SELECT rowid FROM (
                           SELECT rowid, ended_at, count(*) OVER newer AS place, sum(log_bytes) OVER newer AS bytes
                           FROM work WHERE ended_at IS NOT NULL
                           WINDOW newer AS (ORDER BY ended_at DESC ROWS UNBOUNDED PRECEDING)
                       ) WHERE ended_at < ? OR place > ? OR bytes > ?)";
        self.0
            .read(move |db| bodies(db, sql, (since, count, i64::try_from(log_bytes).unwrap_or(i64::MAX))))
            .await
    }

    /// The running work of all servers.
    pub async fn running_ids(&self) -> Result<Vec<ShellId>, Error> {
        self.0.read(|db| bodies(db, "SELECT json_quote(id) FROM work WHERE ended_at IS NULL", [])).await
    }

    /// Those of `ids` that have no record.
    pub async fn unrecorded(&self, ids: &[ShellId]) -> Result<Vec<ShellId>, Error> {
        let sql = "SELECT json_quote(value) FROM json_each(?) WHERE value NOT IN (SELECT id FROM work)";
        let ids = json::encode(&ids);
        self.0.read(move |db| bodies(db, sql, [ids])).await
    }

    pub fn delete(&self, id: &ShellId) {
        self.0.queue([Write::DeleteWork(id.clone())]);
    }
}
