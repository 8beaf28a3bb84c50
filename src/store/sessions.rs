//! The `sessions` and `messages` tables.

use rusqlite::{OptionalExtension, TransactionBehavior, named_params};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;

use super::database::{Body, bodies};
use super::{Error, ServerName, Store};
use crate::json;
use crate::opencode::{InboxItem, Message, MessageId, SessionId, SessionInfo};
use crate::util::Millis;
use crate::work::todo::Phase;

/// All that is kept of a session besides its messages.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionRecord {
    pub info: SessionInfo,
    /// Its directory with symlinks resolved: what it is listed under.
    pub real_directory: String,
    /// The `seq` of its next durable frame.
    pub seq: u64,
    /// A turn is in progress.
    pub running: bool,
    /// The assistant message that is being written.
    pub open_message: Option<MessageId>,
    pub inbox: Vec<InboxItem>,
    /// The agent's own file for the session, from which it resumes.
    pub agent_file: Option<String>,
    /// What the agent must hear before its next prompt.
    pub untold: Vec<String>,
    pub todo: Vec<Phase>,
}

impl SessionRecord {
    pub fn new(info: SessionInfo, real_directory: String) -> Self {
        let (inbox, untold, todo) = Default::default();
        Self {
            info,
            real_directory,
            seq: 0,
            running: false,
            open_message: None,
            inbox,
            agent_file: None,
            untold,
            todo,
        }
    }
}

pub enum Claim {
    Granted { record: Box<SessionRecord>, abandoned: bool },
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
    fn sql(self) -> (&'static str, char) {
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
    pub order: Direction,
    pub after: Option<SessionKey>,
}

pub struct MessageQuery {
    pub session: SessionId,
    pub order: Direction,
    pub after: Option<MessageId>,
    pub limit: u32,
}

impl Store {
    /// Saves a session that this server holds.
    pub fn save_session(&self, record: &SessionRecord) {
        let SessionInfo { id, parent, time, .. } = &record.info;
        let (id, parent, updated) = (id.clone(), parent.clone(), time.updated);
        let (directory, owner, body) =
            (record.real_directory.clone(), self.server.0.clone(), json::encode(record));
        self.write(body.len(), move |db| {
            let row = (&*id, parent.as_deref(), &directory, updated, &owner, &body);
            db.prepare_cached("REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?)")?.execute(row)
        });
    }

    pub async fn session(&self, id: &SessionId) -> Result<Option<SessionRecord>, Error> {
        let id = id.clone();
        self.call(move |db| Ok(bodies(db, "SELECT body FROM sessions WHERE id = ?", [&*id])?.pop())).await
    }

    pub async fn sessions(&self, query: SessionQuery, limit: u32) -> Result<Vec<SessionRecord>, Error> {
        let (order, later) = query.order.sql();
        // A condition that is left out still names its parameter, so that one list of values fits all.
        let filter = |given: bool, condition: &str, name: &str| match given {
            true => condition.to_owned(),
            false => format!("{name} IS NULL"),
        };
        let sql = format!(
            "SELECT body FROM sessions WHERE {} AND {} AND {} AND (NOT :roots OR parent IS NULL)
             ORDER BY updated {order}, id {order} LIMIT :limit",
            filter(query.real_directory.is_some(), "directory = :directory", ":directory"),
            filter(query.parent.is_some(), "parent = :parent", ":parent"),
            filter(
                query.after.is_some(),
                &format!("(updated, id) {later} (:updated, :id)"),
                "coalesce(:updated, :id)"
            ),
        );
        self.call(move |db| {
            let params = named_params! {
                ":directory": query.real_directory,
                ":parent": query.parent.as_deref(),
                ":roots": query.roots_only,
                ":updated": query.after.as_ref().map(|key| key.updated),
                ":id": query.after.as_ref().map(|key| &*key.id),
                ":limit": limit,
            };
            bodies(db, &sql, params)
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
        self.call(move |db| bodies(db, sql, [&*id])).await
    }

    /// Makes this server the session's one writer, unless another living server is.
    pub async fn claim_session(&self, id: &SessionId) -> Result<Claim, Error> {
        let (id, state, server) = (id.clone(), self.state.clone(), self.server.clone());
        self.call(move |db| {
            let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let read =
                |row: &rusqlite::Row| Ok((row.get::<_, Body<_>>(0)?.0, row.get::<_, Option<String>>(1)?));
            let found =
                db.query_row("SELECT body, owner FROM sessions WHERE id = ?", [&*id], read).optional()?;
            let Some((record, owner)) = found else { return Ok(Claim::Unknown) };
            match owner.map(ServerName).filter(|owner| *owner != server) {
                Some(owner) if state.is_alive(&owner) => Ok(Claim::HeldBy(owner)),
                owner => {
                    db.execute("UPDATE sessions SET owner = ? WHERE id = ?", (&server.0, &*id))?;
                    db.commit().map(|()| Claim::Granted { record, abandoned: owner.is_some() })
                }
            }
        })
        .await
    }

    pub fn release_session(&self, id: &SessionId) {
        let (id, server) = (id.clone(), self.server.clone());
        let sql = "UPDATE sessions SET owner = NULL WHERE id = ? AND owner = ?";
        self.write(0, move |db| db.prepare_cached(sql)?.execute((&*id, &server.0)));
    }

    /// The sessions that other servers hold, or held when they died.
    pub async fn sessions_held_elsewhere(&self) -> Result<Vec<SessionId>, Error> {
        let (sql, server) = ("SELECT json_quote(id) FROM sessions WHERE owner != ?", self.server.clone());
        self.call(move |db| bodies(db, sql, [&server.0])).await
    }

    /// Adds a message at the end of history, or replaces it in place.
    pub fn save_message(&self, session: &SessionId, message: &Message) {
        let (session, id, body) = (session.clone(), message.id().clone(), json::encode(message));
        let sql = "INSERT INTO messages (session, id, body) VALUES (?, ?, ?)
                   ON CONFLICT DO UPDATE SET body = excluded.body";
        self.write(body.len(), move |db| db.prepare_cached(sql)?.execute((&*session, &*id, &body)));
    }

    pub async fn message(&self, session: &SessionId, id: &MessageId) -> Result<Option<Message>, Error> {
        let (session, id) = (session.clone(), id.clone());
        let sql = "SELECT body FROM messages WHERE session = ? AND id = ?";
        self.call(move |db| Ok(bodies(db, sql, (&*session, &*id))?.pop())).await
    }

    /// A page of messages, as they are sent. `None` if `after` is not in the session.
    pub async fn messages(
        &self,
        query: MessageQuery,
    ) -> Result<Option<Vec<(MessageId, Box<RawValue>)>>, Error> {
        self.call(move |db| {
            let (order, later) = query.order.sql();
            let edge = if query.order == Direction::Asc { i64::MIN } else { i64::MAX };
            let find = |id: &MessageId| {
                let sql = "SELECT position FROM messages WHERE session = ? AND id = ?";
                db.query_row(sql, (&*query.session, &**id), |row| row.get(0)).optional()
            };
            let Some(after) = query.after.as_ref().map_or(Ok(Some(edge)), find)? else { return Ok(None) };
            let sql = format!(
                "SELECT '[\"' || id || '\",' || body || ']' FROM messages
                 WHERE session = ? AND position {later} ? ORDER BY position {order} LIMIT ?"
            );
            bodies(db, &sql, (&*query.session, after, query.limit)).map(Some)
        })
        .await
    }
}
