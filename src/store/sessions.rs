//! The `sessions` table, with each session's metadata, inbox and instructions.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, named_params};
use serde::{Deserialize, Serialize};

use super::sql::{Body, bodies, execute};
use super::write::Write;
use super::{
    Database, Error, InboxEntry, Instructions, ServerName, SessionRecord, SessionWrite, SubagentRecord,
    messages, subagents,
};
use crate::json;
use crate::opencode::{Assistant, Message, SessionId};
use crate::util::Millis;

const SELECT_RECORD: &str =
    "SELECT body, (SELECT body FROM session_metadata WHERE session = id) FROM sessions";

/// All that the server which holds a session needs of it.
pub struct StoredSession {
    pub record: SessionRecord,
    /// Oldest first, each with its place.
    pub inbox: Vec<(u64, InboxEntry)>,
    pub instructions: Instructions,
    /// Oldest first.
    pub subagents: Vec<SubagentRecord>,
    pub open_message: Option<Assistant>,
    /// The server that held it before has died.
    pub abandoned: bool,
}

pub enum Claim {
    Granted(Box<StoredSession>),
    HeldBy(ServerName),
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Asc,
    #[default]
    Desc,
}

impl Direction {
    pub fn reversed(self) -> Self {
        if self == Self::Asc { Self::Desc } else { Self::Asc }
    }

    /// The keyword, and the comparison that means "later in this order".
    pub(super) fn sql(self) -> (&'static str, char) {
        if self == Self::Asc { ("ASC", '>') } else { ("DESC", '<') }
    }
}

/// A session's place in the list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionKey {
    pub updated: Millis,
    pub id: SessionId,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SessionQuery {
    pub real_directory: Option<String>,
    pub parent: Option<SessionId>,
    pub roots_only: bool,
    pub search: Option<String>,
    pub archived: Option<bool>,
    pub project: Option<String>,
    pub order: Direction,
    pub after: Option<SessionKey>,
}

#[derive(Clone)]
pub struct SessionTable(pub(super) Arc<Database>);

impl SessionTable {
    /// Queues writes to a session that this server holds.
    pub fn save(&self, id: &SessionId, writes: Vec<SessionWrite>) {
        self.0.queue(self.of_session(id, writes));
    }

    /// Stores all of the writes now, or fails and stores none of them.
    pub async fn commit(&self, id: &SessionId, writes: Vec<SessionWrite>) -> Result<(), Error> {
        self.0.commit(self.of_session(id, writes)).await
    }

    /// Stores a new session that no server holds yet, with `more` writes. Returns false if the id is taken.
    pub async fn create(&self, record: SessionRecord, more: Vec<SessionWrite>) -> Result<bool, Error> {
        let id = record.info.id.clone();
        let mut writes = Vec::from_iter(record.info.metadata.clone().map(SessionWrite::Metadata));
        writes.push(SessionWrite::Record(Box::new(record)));
        writes.extend(more);
        let writes = Arc::new(self.of_session(&id, writes));
        self.0
            .transact(move |db| {
                if db.prepare_cached("SELECT 1 FROM sessions WHERE id = ?")?.exists([&*id])? {
                    return Ok(false);
                }
                writes.iter().try_for_each(|write| write.run(db))?;
                Ok(true)
            })
            .await
    }

    pub async fn get(&self, id: &SessionId) -> Result<Option<SessionRecord>, Error> {
        let id = id.clone();
        self.0.read(move |db| record(db, &id)).await
    }

    pub async fn list(&self, query: SessionQuery, limit: u32) -> Result<Vec<SessionRecord>, Error> {
        let (order, later) = query.order.sql();
        // A condition that is left out still names its parameter, so that one list of values fits all.
        let filter = |given: bool, condition: &str, name: &str| {
            if given { condition.to_owned() } else { format!("{name} IS NULL") }
        };
        let sql = format!(
            "{SELECT_RECORD} WHERE {} AND {} AND {} AND (NOT :roots OR parent IS NULL)
             AND (:search IS NULL OR instr(lower(body ->> '$.info.title'), lower(:search)))
             AND (:archived IS NULL OR (body ->> '$.info.time.archived' IS NOT NULL) = :archived)
             AND (:project IS NULL OR body ->> '$.info.projectID' = :project)
             ORDER BY updated {order}, id {order} LIMIT :limit",
            filter(query.real_directory.is_some(), "directory = :directory", ":directory"),
            filter(query.parent.is_some(), "parent = :parent", ":parent"),
            filter(
                query.after.is_some(),
                &format!("(updated, id) {later} (:updated, :id)"),
                "coalesce(:updated, :id)"
            ),
        );
        self.0
            .read(move |db| {
                let params = named_params! {
                    ":directory": query.real_directory,
                    ":parent": query.parent.as_deref(),
                    ":roots": query.roots_only,
                    ":search": query.search,
                    ":archived": query.archived,
                    ":project": query.project,
                    ":updated": query.after.as_ref().map(|key| key.updated),
                    ":id": query.after.as_ref().map(|key| &*key.id),
                    ":limit": limit,
                };
                records(db, &sql, params)
            })
            .await
    }

    /// The session and all beneath it. Empty if it is unknown.
    pub async fn lineage(&self, id: &SessionId) -> Result<Vec<SessionId>, Error> {
        let sql = "WITH RECURSIVE line (id) AS (
                       SELECT id FROM sessions WHERE id = ?
                       UNION SELECT sessions.id FROM sessions JOIN line ON parent = line.id
                   ) SELECT json_quote(id) FROM line";
        let id = id.clone();
        self.0.read(move |db| bodies(db, sql, [&*id])).await
    }

    /// The server that last claimed it, and has not let it go.
    pub async fn owner(&self, id: &SessionId) -> Result<Option<ServerName>, Error> {
        let sql = "SELECT json_quote(owner) FROM sessions WHERE id = ? AND owner IS NOT NULL";
        let id = id.clone();
        self.0.read(move |db| Ok(bodies(db, sql, [&*id])?.pop())).await
    }

    /// Makes this server the session's one writer, unless another living server is.
    pub async fn claim(&self, id: &SessionId) -> Result<Claim, Error> {
        // Looking needs no write, so an unknown session is reported as such on a full disk too.
        if self.get(id).await?.is_none() {
            return Ok(Claim::Unknown);
        }
        let (id, state, server) = (id.clone(), self.0.state.clone(), self.0.server.clone());
        self.0
            .transact(move |db| {
                let Some(record) = record(db, &id)? else { return Ok(Claim::Unknown) };
                let owner = db.query_row("SELECT owner FROM sessions WHERE id = ?", [&*id], |row| row.get(0));
                let other = owner.optional()?.flatten().map(ServerName).filter(|owner| *owner != server);
                let abandoned = match other {
                    Some(owner) if state.run().is_alive(&owner) => return Ok(Claim::HeldBy(owner)),
                    other => other.is_some(),
                };
                execute(db, "UPDATE sessions SET owner = ? WHERE id = ?", (&server.0, &*id))?;
                let open_message = match &record.open_message {
                    Some(open) => assistant_message(db, &id, open)?,
                    None => None,
                };
                let (inbox, instructions) = (inbox(db, &id)?, instructions(db, &id)?);
                Ok(Claim::Granted(Box::new(StoredSession {
                    record,
                    inbox,
                    instructions,
                    subagents: subagents::of_root(db, &id)?,
                    open_message,
                    abandoned,
                })))
            })
            .await
    }

    /// The sessions that dead servers held.
    pub async fn abandoned(&self) -> Result<Vec<SessionId>, Error> {
        let sql = "SELECT json_array(id, owner) FROM sessions WHERE owner != ?";
        let (state, server) = (self.0.state.clone(), self.0.server.clone());
        self.0
            .read(move |db| {
                let held: Vec<(SessionId, ServerName)> = bodies(db, sql, [&server.0])?;
                Ok(held
                    .into_iter()
                    .filter(|(_, owner)| !state.run().is_alive(owner))
                    .map(|(id, _)| id)
                    .collect())
            })
            .await
    }

    /// The sessions whose reverts have replaced files and may have to put them back.
    pub async fn with_reverted_files(&self) -> Result<Vec<SessionRecord>, Error> {
        let sql = "SELECT body FROM sessions WHERE iif(json_valid(body), body -> 'revertedFiles', NULL) IS NOT NULL";
        self.0.read(move |db| bodies(db, sql, [])).await
    }

    pub async fn inbox(&self, id: &SessionId) -> Result<Vec<(u64, InboxEntry)>, Error> {
        let id = id.clone();
        self.0.read(move |db| inbox(db, &id)).await
    }

    pub async fn instructions(&self, id: &SessionId) -> Result<Instructions, Error> {
        let id = id.clone();
        self.0.read(move |db| instructions(db, &id)).await
    }

    /// Each directory that has sessions, and when its first and its last were updated. Newest first.
    pub async fn directories(&self, limit: u32) -> Result<Vec<(String, Millis, Millis)>, Error> {
        let sql = "SELECT json_array(directory, min(updated), max(updated)) FROM sessions
                   GROUP BY directory ORDER BY max(updated) DESC LIMIT ?";
        self.0.read(move |db| bodies(db, sql, [limit])).await
    }

    fn of_session(&self, id: &SessionId, writes: Vec<SessionWrite>) -> Vec<Write> {
        writes
            .into_iter()
            .map(|write| Write::Session { id: id.clone(), server: self.0.server.clone(), write })
            .collect()
    }
}

fn record(db: &Connection, id: &str) -> rusqlite::Result<Option<SessionRecord>> {
    Ok(records(db, &format!("{SELECT_RECORD} WHERE id = ?"), [id])?.pop())
}

/// A row that cannot be decoded costs only itself.
fn records(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
) -> rusqlite::Result<Vec<SessionRecord>> {
    let decode = |row: &rusqlite::Row| -> rusqlite::Result<SessionRecord> {
        let Body(mut record): Body<SessionRecord> = row.get(0)?;
        record.info.metadata = row.get::<_, Option<_>>(1)?.map(|Body(metadata)| metadata);
        Ok(record)
    };
    let mut statement = db.prepare_cached(sql)?;
    let mut rows = statement.query(params)?;
    let mut records = Vec::new();
    while let Some(row) = rows.next()? {
        match decode(row) {
            Ok(record) => records.push(record),
            Err(error) => tracing::warn!("skipped an unreadable session: {error}"),
        }
    }
    Ok(records)
}

fn assistant_message(db: &Connection, session: &str, id: &str) -> rusqlite::Result<Option<Assistant>> {
    let body = messages::body(db, session, id)?;
    Ok(match body.and_then(|body| json::decode_record(body.get().as_bytes()).ok()) {
        Some(Message::Assistant(message)) => Some(message),
        _ => None,
    })
}

fn inbox(db: &Connection, id: &str) -> rusqlite::Result<Vec<(u64, InboxEntry)>> {
    let sql = "SELECT '[' || place || ',' || body || ']' FROM inbox WHERE session = ?";
    let mut entries: Vec<(u64, InboxEntry)> = bodies(db, sql, [id])?;
    // SQLite would sort large entries by writing them to a temporary file.
    entries.sort_by_key(|(place, _)| *place);
    Ok(entries)
}

fn instructions(db: &Connection, id: &str) -> rusqlite::Result<Instructions> {
    let sql = "SELECT json_array(key, json(body)) FROM instructions WHERE session = ?";
    Ok(Instructions::from_iter(bodies::<(_, _)>(db, sql, [id])?))
}
