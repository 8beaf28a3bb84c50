//! The writes that concern one session. Each costs as much as the one thing that has changed.

use rusqlite::{Connection, OptionalExtension};

use super::sql::execute;
use super::{Checkpoint, ServerName, SessionRecord, SpanSnapshots, SubagentRecord, SubagentState};
use crate::json::{self, Raw, RawObject};
use crate::opencode::{MessageId, SessionId};

#[derive(Clone, Debug)]
pub enum SessionWrite {
    Record(Box<SessionRecord>),
    Metadata(RawObject),
    /// Adds a message at the end of history, or replaces it in place. An assistant message comes without its parts.
    Message {
        id: MessageId,
        kind: &'static str,
        body: Raw,
    },
    Part {
        message: MessageId,
        number: usize,
        body: Raw,
    },
    Checkpoint {
        message: MessageId,
        checkpoint: Checkpoint,
    },
    /// Entries are read back in the order of `place`.
    InboxEntry {
        id: MessageId,
        place: u64,
        body: Raw,
    },
    RemoveInboxEntry(MessageId),
    /// With no body, removes it.
    Instruction {
        key: String,
        body: Option<Raw>,
    },
    /// Stores one subagent of this root session's tree, or with no record forgets it.
    Subagent {
        session: SessionId,
        record: Option<Box<SubagentRecord>>,
    },
    /// Notes that one of the agent's files is this session's.
    AgentFile {
        path: String,
        agent_id: String,
    },
    /// The files before and after the span that this message began.
    Snapshots {
        message: MessageId,
        snapshots: SpanSnapshots,
    },
    /// Removes this message and all after it.
    Truncate(MessageId),
    /// Copies another session's messages before `before`, but for one that is still being written.
    CopyMessages {
        from: SessionId,
        before: Option<MessageId>,
        open: Option<MessageId>,
    },
    /// Lets any server take the session.
    Release,
    Delete,
}

/// Names one of a session's rows.
#[derive(PartialEq, Eq, Hash)]
pub enum SessionRow {
    Record,
    Metadata,
    Message(MessageId),
    Part(MessageId, usize),
    Checkpoint(MessageId),
    InboxEntry(MessageId),
    Instruction(String),
    Subagent(SessionId),
    AgentFile(String),
    Snapshots(MessageId),
}

impl SessionWrite {
    /// `None` for a write that concerns many rows.
    pub(super) fn row(&self) -> Option<SessionRow> {
        Some(match self {
            Self::Record(_) => SessionRow::Record,
            Self::Metadata(_) => SessionRow::Metadata,
            Self::Message { id, .. } => SessionRow::Message(id.clone()),
            Self::Part { message, number, .. } => SessionRow::Part(message.clone(), *number),
            Self::Checkpoint { message, .. } => SessionRow::Checkpoint(message.clone()),
            Self::InboxEntry { id, .. } | Self::RemoveInboxEntry(id) => SessionRow::InboxEntry(id.clone()),
            Self::Instruction { key, .. } => SessionRow::Instruction(key.clone()),
            Self::Subagent { session, .. } => SessionRow::Subagent(session.clone()),
            Self::AgentFile { path, .. } => SessionRow::AgentFile(path.clone()),
            Self::Snapshots { message, .. } => SessionRow::Snapshots(message.clone()),
            Self::Truncate(_) | Self::CopyMessages { .. } | Self::Release | Self::Delete => return None,
        })
    }

    pub(super) fn body_bytes(&self) -> usize {
        match self {
            Self::Record(record) => record.pending_notes.iter().map(String::len).sum(),
            Self::Metadata(metadata) => metadata.text().len(),
            Self::Message { body, .. }
            | Self::Part { body, .. }
            | Self::InboxEntry { body, .. }
            | Self::Instruction { body: Some(body), .. } => body.text().len(),
            _ => 0,
        }
    }

    pub(super) fn run(
        &self,
        db: &Connection,
        session: &SessionId,
        server: &ServerName,
    ) -> rusqlite::Result<()> {
        let session = &**session;
        match self {
            Self::Record(record) => write_record(db, record),
            Self::Metadata(metadata) => {
                execute(db, "REPLACE INTO session_metadata VALUES (?, ?)", (session, metadata.text()))
            }
            Self::Message { id, kind, body } => {
                let sql = "INSERT INTO messages (session, id, kind, body) VALUES (?, ?, ?, ?)
                           ON CONFLICT DO UPDATE SET body = excluded.body";
                execute(db, sql, (session, &**id, kind, body.text()))
            }
            Self::Part { message, number, body } => {
                let sql =
                    "INSERT INTO parts SELECT position, ?3, ?4 FROM messages WHERE session = ?1 AND id = ?2
                           ON CONFLICT DO UPDATE SET body = excluded.body";
                execute(db, sql, (session, &**message, *number as i64, body.text()))
            }
            Self::Checkpoint { message, checkpoint } => {
                let sql = "REPLACE INTO checkpoints SELECT position, ?3 FROM messages WHERE session = ?1 AND id = ?2";
                execute(db, sql, (session, &**message, checkpoint.0.text()))
            }
            Self::InboxEntry { id, place, body } => execute(
                db,
                "REPLACE INTO inbox VALUES (?, ?, ?, ?)",
                (session, &**id, *place as i64, body.text()),
            ),
            Self::RemoveInboxEntry(id) => {
                execute(db, "DELETE FROM inbox WHERE session = ? AND id = ?", (session, &**id))
            }
            Self::Instruction { key, body: Some(body) } => {
                execute(db, "REPLACE INTO instructions VALUES (?, ?, ?)", (session, key, body.text()))
            }
            Self::Instruction { key, body: None } => {
                execute(db, "DELETE FROM instructions WHERE session = ? AND key = ?", (session, key))
            }
            Self::Subagent { session: child, record: Some(record) } => {
                let sql = "INSERT INTO subagents VALUES (?, ?, ?, ?, ?)
                           ON CONFLICT DO UPDATE SET failed_at = excluded.failed_at, body = excluded.body";
                let failed_at = record.ended_at.filter(|_| record.state == SubagentState::Failed);
                execute(db, sql, (&**child, session, &*record.parent, failed_at, json::encode(record)))
            }
            Self::Subagent { session: child, record: None } => {
                execute(db, "DELETE FROM subagents WHERE session = ?", [&**child])
            }
            Self::AgentFile { path, agent_id } => execute(
                db,
                "INSERT OR IGNORE INTO agent_files VALUES (?, ?, 0, ?)",
                (path, session, agent_id),
            ),
            Self::Snapshots { message, snapshots: SpanSnapshots { directory, before, after } } => {
                let sql = "REPLACE INTO snapshots SELECT id, ?2, ?3, ?4, ?5 FROM sessions WHERE id = ?1";
                execute(
                    db,
                    sql,
                    (session, &**message, directory, json::encode(before), after.as_ref().map(json::encode)),
                )
            }
            Self::Truncate(first) => {
                let from = position(db, session, first)?;
                let sql = "DELETE FROM snapshots WHERE session = ?1
                           AND message IN (SELECT id FROM messages WHERE session = ?1 AND position >= ?2)";
                execute(db, sql, (session, from))?;
                execute(db, "DELETE FROM messages WHERE session = ? AND position >= ?", (session, from))
            }
            Self::CopyMessages { from, before, open } => {
                copy_messages(db, from, session, before.as_ref(), open.as_ref())
            }
            Self::Release => execute(
                db,
                "UPDATE sessions SET owner = NULL WHERE id = ? AND owner = ?",
                (session, &server.0),
            ),
            Self::Delete => {
                for table in ["session_metadata", "inbox", "instructions", "messages", "snapshots", "journal"]
                {
                    execute(db, &format!("DELETE FROM {table} WHERE session = ?"), [session])?;
                }
                execute(db, "DELETE FROM subagents WHERE root = ?", [session])?;
                execute(db, "DELETE FROM sessions WHERE id = ?", [session])
            }
        }
    }
}

/// The indexed columns are set only when they differ, since setting one rewrites a page of each of its indexes.
fn write_record(db: &Connection, record: &SessionRecord) -> rusqlite::Result<()> {
    let mut record = record.clone();
    record.info.metadata = None;
    let info = &record.info;
    let upsert =
        "INSERT INTO sessions VALUES (?, ?, ?, ?, NULL, ?) ON CONFLICT DO UPDATE SET body = excluded.body";
    let body = json::encode(&record);
    execute(
        db,
        upsert,
        (&*info.id, info.parent.as_deref(), &record.real_directory, info.time.updated, body),
    )?;
    let reindex =
        "UPDATE sessions SET directory = ?2, updated = ?3 WHERE id = ?1 AND (directory, updated) != (?2, ?3)";
    execute(db, reindex, (&*info.id, &record.real_directory, info.time.updated))
}

/// Clients key messages by id alone, so each copy gets a new id that sorts as the old one did.
fn copy_messages(
    db: &Connection,
    from: &str,
    to: &str,
    before: Option<&MessageId>,
    open: Option<&MessageId>,
) -> rusqlite::Result<()> {
    let end = match before {
        Some(before) => position(db, from, before)?,
        None => None,
    };
    let originals = "WITH originals AS (
        SELECT *, printf('%s%s%08d', substr(id, 1, 16), substr(?2, -6), position) AS new_id
        FROM messages WHERE session = ?1 AND position < ?3 AND id IS NOT ?4)";
    let copies = "FROM originals JOIN messages AS copy ON copy.session = ?2 AND copy.id = new_id";
    for insert in [
        "INSERT OR IGNORE INTO messages (session, id, kind, body)
         SELECT ?2, new_id, kind, json_set(body, '$.id', new_id) FROM originals ORDER BY position"
            .to_owned(),
        format!(
            "INSERT OR IGNORE INTO parts SELECT copy.position, number, parts.body {copies}
             JOIN parts ON parts.position = originals.position"
        ),
        format!(
            "INSERT OR IGNORE INTO checkpoints SELECT copy.position, checkpoints.body {copies}
             JOIN checkpoints ON checkpoints.position = originals.position"
        ),
        "INSERT OR IGNORE INTO snapshots SELECT ?2, new_id, directory, before, after
         FROM originals JOIN snapshots ON snapshots.session = ?1 AND message = originals.id"
            .to_owned(),
    ] {
        execute(
            db,
            &format!("{originals} {insert}"),
            (from, to, end.unwrap_or(i64::MAX), open.map(|id| &**id)),
        )?;
    }
    Ok(())
}

pub(super) fn position(db: &Connection, session: &str, id: &str) -> rusqlite::Result<Option<i64>> {
    let mut statement = db.prepare_cached("SELECT position FROM messages WHERE session = ? AND id = ?")?;
    statement.query_row((session, id), |row| row.get(0)).optional()
}
