//! The `sessions` and `bulk` tables.

use std::collections::BTreeMap;

use rusqlite::{OptionalExtension, named_params};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::database::{Body, bodies};
use super::{Error, ServerName, Store};
use crate::json;
use crate::opencode::{InboxItem, MessageId, SessionId, SessionInfo};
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
    pub titled_by_user: bool,
    /// The `seq` of its next durable frame.
    pub seq: u64,
    /// A turn is in progress.
    pub running: bool,
    /// The assistant message that is being written.
    pub open_message: Option<MessageId>,
    /// This and `instructions` are stored apart, and are empty in a record that was only read.
    #[serde(skip)]
    pub inbox: Vec<InboxItem>,
    #[serde(skip)]
    pub instructions: Instructions,
    /// The agent's own file for the session, from which it resumes.
    pub agent_file: Option<String>,
    /// The identity of its latest agent's process.
    pub agent_process: Option<String>,
    /// How much of that file history reflects. `None` while our own agent writes it.
    pub file_bytes: Option<u64>,
    pub task: Option<TaskLink>,
    /// What the agent must hear before its next prompt.
    pub untold: Vec<String>,
    pub todo: Vec<Phase>,
}

pub type Instructions = BTreeMap<String, Instruction>;

/// A client's standing instruction. With no value, it was removed and the agent does not know yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instruction {
    pub value: Option<serde_json::Value>,
    pub told: bool,
}

/// Links a child session to a subagent of its parent's agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskLink {
    pub parent: SessionId,
    pub id: String,
}

impl SessionRecord {
    pub fn new(info: SessionInfo) -> Self {
        Self {
            real_directory: info.location.real(),
            info,
            titled_by_user: false,
            seq: 0,
            running: false,
            open_message: None,
            inbox: Vec::new(),
            instructions: Instructions::new(),
            agent_file: None,
            agent_process: None,
            file_bytes: None,
            task: None,
            untold: Vec::new(),
            todo: Vec::new(),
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
        self.read(move |db| Ok(bodies(db, "SELECT body FROM sessions WHERE id = ?", [&*id])?.pop())).await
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
        self.read(move |db| {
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
        self.read(move |db| bodies(db, sql, [&*id])).await
    }

    /// Makes this server the session's one writer, unless another living server is.
    pub async fn claim_session(&self, id: &SessionId) -> Result<Claim, Error> {
        let (id, state, server) = (id.clone(), self.state.clone(), self.server.clone());
        self.transact(move |db| {
            let read =
                |row: &rusqlite::Row| Ok((row.get::<_, Body<_>>(0)?.0, row.get::<_, Option<String>>(1)?));
            let found =
                db.query_row("SELECT body, owner FROM sessions WHERE id = ?", [&*id], read).optional()?;
            let Some((record, owner)) = found else { return Ok(Claim::Unknown) };
            match owner.map(ServerName).filter(|owner| *owner != server) {
                Some(owner) if state.is_alive(&owner) => Ok(Claim::HeldBy(owner)),
                owner => {
                    db.execute("UPDATE sessions SET owner = ? WHERE id = ?", (&server.0, &*id))?;
                    Ok(Claim::Granted { record, abandoned: owner.is_some() })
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
        self.read(move |db| bodies(db, sql, [&server.0])).await
    }

    pub fn save_bulk(&self, record: &SessionRecord) {
        let (id, body) = (record.info.id.clone(), json::encode(&(&record.inbox, &record.instructions)));
        self.write(body.len(), move |db| {
            db.prepare_cached("REPLACE INTO bulk VALUES (?, ?)")?.execute((&*id, &body))
        });
    }

    pub async fn bulk(&self, id: &SessionId) -> Result<(Vec<InboxItem>, Instructions), Error> {
        let id = id.clone();
        self.read(move |db| {
            Ok(bodies(db, "SELECT body FROM bulk WHERE session = ?", [&*id])?.pop().unwrap_or_default())
        })
        .await
    }

    /// Each directory that has sessions, and when its first and its last were updated. Newest first.
    pub async fn directories(&self, limit: u32) -> Result<Vec<(String, Millis, Millis)>, Error> {
        let sql = "SELECT json_array(directory, min(updated), max(updated)) FROM sessions
                   GROUP BY directory ORDER BY max(updated) DESC LIMIT ?";
        self.read(move |db| bodies(db, sql, [limit])).await
    }

    pub fn delete_session(&self, id: &SessionId) {
        for rows in
            ["sessions WHERE id", "bulk WHERE session", "messages WHERE session", "journal WHERE session"]
        {
            let id = id.clone();
            self.write(0, move |db| db.execute(&format!("DELETE FROM {rows} = ?"), [&*id]));
        }
    }
}
