//! Reads a session's history, from the `messages`, `parts` and `checkpoints` tables.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};
use serde_json::value::RawValue;

use super::session_write::position;
use super::sql::{Body, bodies};
use super::{Checkpoint, Database, Direction, Error, RunSnapshots};
use crate::opencode::{MessageId, SessionId};

/// A page stops early, after the message that takes it past this size.
const MAX_PAGE_BYTES: usize = 128 << 20;
/// Where an assistant message's parts belong. Quotes inside JSON strings are escaped, so no text can look like this.
const EMPTY_CONTENT: &str = r#""content":[]"#;

pub struct MessageQuery {
    pub session: SessionId,
    /// Only messages of this type.
    pub kind: Option<String>,
    pub order: Direction,
    pub after: Option<MessageId>,
    pub limit: u32,
}

/// What cutting history before a message means for the agent's context.
pub enum CutPoint {
    At(Checkpoint),
    /// The context has nothing from there on.
    End,
    InsideTurn,
    UnknownMessage,
}

#[derive(Clone)]
pub struct MessageTable(pub(super) Arc<Database>);

impl MessageTable {
    pub async fn cut_point(&self, session: &SessionId, id: &MessageId) -> Result<CutPoint, Error> {
        let (session, id) = (session.clone(), id.clone());
        let sql = "SELECT checkpoints.body FROM messages LEFT JOIN checkpoints USING (position)
                   WHERE session = ? AND position >= ? AND (checkpoints.body IS NOT NULL OR kind = 'assistant')
                   ORDER BY position LIMIT 1";
        self.0
            .read(move |db| {
                let Some(from) = position(db, &session, &id)? else { return Ok(CutPoint::UnknownMessage) };
                Ok(match db.query_row(sql, (&*session, from), |row| row.get(0)).optional()? {
                    Some(Some(Body(checkpoint))) => CutPoint::At(checkpoint),
                    Some(None) => CutPoint::InsideTurn,
                    None => CutPoint::End,
                })
            })
            .await
    }

    /// The snapshots of the run that a prompt belongs to, or else the newest prompt. The outer `None` means that
    /// there is no such prompt, and the inner one that its run has no snapshots.
    pub async fn run_snapshots(
        &self,
        session: &SessionId,
        prompt: Option<MessageId>,
    ) -> Result<Option<Option<RunSnapshots>>, Error> {
        let session = session.clone();
        let find_prompt =
            "SELECT position FROM messages WHERE session = ?1 AND kind = 'user' AND (?2 IS NULL OR id = ?2)
                           ORDER BY position DESC LIMIT 1";
        let find_run =
            "SELECT json_object('directory', directory, 'before', json(before), 'after', json(after))
                        FROM snapshots JOIN messages ON messages.session = snapshots.session AND id = message
                        WHERE messages.session = ?1 AND position <= ?2 AND NOT EXISTS (
                            SELECT 1 FROM messages AS idle WHERE idle.session = ?1 AND idle.kind = 'idle'
                            AND idle.position BETWEEN messages.position AND ?2)
                        ORDER BY position DESC LIMIT 1";
        self.0
            .read(move |db| {
                let found =
                    db.query_row(find_prompt, (&*session, prompt.as_deref()), |row| row.get::<_, i64>(0));
                let Some(position) = found.optional()? else { return Ok(None) };
                Ok(Some(bodies(db, find_run, (&*session, position))?.pop()))
            })
            .await
    }

    /// A message as it is sent.
    pub async fn get(&self, session: &SessionId, id: &MessageId) -> Result<Option<Box<RawValue>>, Error> {
        let (session, id) = (session.clone(), id.clone());
        self.0.read(move |db| body(db, &session, &id)).await
    }

    pub async fn last_id(&self, session: &SessionId) -> Result<Option<MessageId>, Error> {
        let session = session.clone();
        let sql = "SELECT json_quote(id) FROM messages WHERE session = ? ORDER BY position DESC LIMIT 1";
        self.0.read(move |db| Ok(bodies(db, sql, [&*session])?.pop())).await
    }

    /// `None` if `after` is not in the session.
    pub async fn page(&self, query: MessageQuery) -> Result<Option<Vec<(MessageId, Box<RawValue>)>>, Error> {
        self.0
            .read(move |db| {
                let after = match &query.after {
                    Some(id) => position(db, &query.session, id)?,
                    None if query.order == Direction::Asc => Some(i64::MIN),
                    None => Some(i64::MAX),
                };
                let Some(after) = after else { return Ok(None) };
                let (order, later) = query.order.sql();
                let mut statement = db.prepare_cached(&format!(
                    "SELECT position, body, id FROM messages
                 WHERE session = ?1 AND position {later} ?2 AND (?3 IS NULL OR kind = ?3)
                 ORDER BY position {order} LIMIT ?4"
                ))?;
                let mut rows = statement.query((&*query.session, after, query.kind, query.limit))?;
                let mut page = Vec::new();
                let mut bytes = 0;
                while bytes <= MAX_PAGE_BYTES
                    && let Some(row) = rows.next()?
                {
                    if let (Ok(id), Some(body)) = (row.get::<_, String>(2)?.parse(), with_parts(db, row)?) {
                        bytes += body.get().len();
                        page.push((id, body));
                    }
                }
                Ok(Some(page))
            })
            .await
    }
}

pub(super) fn body(db: &Connection, session: &str, id: &str) -> rusqlite::Result<Option<Box<RawValue>>> {
    let mut statement =
        db.prepare_cached("SELECT position, body FROM messages WHERE session = ? AND id = ?")?;
    Ok(statement.query_row((session, id), |row| with_parts(db, row)).optional()?.flatten())
}

/// The whole message of a row that starts with its position and its body. `None` if it is damaged.
fn with_parts(db: &Connection, row: &rusqlite::Row) -> rusqlite::Result<Option<Box<RawValue>>> {
    let mut body: String = row.get(1)?;
    if body.starts_with(r#"{"type":"assistant""#) {
        let mut statement = db.prepare_cached("SELECT body FROM parts WHERE position = ? ORDER BY number")?;
        let parts = statement.query_map([row.get::<_, i64>(0)?], |row| row.get::<_, String>(0))?;
        let parts = parts.collect::<Result<Vec<_>, _>>()?.join(",");
        if let Some(start) = body.find(EMPTY_CONTENT) {
            body.insert_str(start + EMPTY_CONTENT.len() - 1, &parts);
        }
    }
    Ok(RawValue::from_string(body).ok())
}
