//! Reads a session's history, from the `messages`, `parts` and `checkpoints` tables.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};
use serde_json::value::RawValue;

use super::session_write::position;
use super::sql::{Body, bodies};
use super::{Checkpoint, Database, Direction, Error, SpanSnapshots};
use crate::opencode::{MessageId, SessionId};
use crate::util::Millis;

/// A page stops early, after the message that takes it past this size.
const MAX_PAGE_BYTES: usize = 128 << 20;
/// Where an assistant message's parts belong. Quotes inside JSON strings are escaped, so no text can look like this.
const EMPTY_CONTENT: &str = r#""content":[]"#;
/// A row of `snapshots` as a `SpanSnapshots`.
const SPAN: &str = "json_object('directory', directory, 'before', json(before), 'after', json(after))";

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

/// The part of history that a revert removes.
pub struct Tail {
    pub began_at: Millis,
    /// No prompt comes before it.
    pub has_first_prompt: bool,
    pub spans: Vec<Span>,
}

pub struct Span {
    /// `None` if backroom did not see it begin, as in a session from the agent's own terminal.
    pub snapshots: Option<SpanSnapshots>,
    pub used_tools: bool,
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

    /// The spans of the run that a prompt belongs to, or else the newest prompt. `None` if there is no such prompt.
    pub async fn spans_of_run(
        &self,
        session: &SessionId,
        prompt: Option<MessageId>,
    ) -> Result<Option<Vec<SpanSnapshots>>, Error> {
        let session = session.clone();
        let find_prompt =
            "SELECT position FROM messages WHERE session = ?1 AND kind = 'user' AND (?2 IS NULL OR id = ?2)
             ORDER BY position DESC LIMIT 1";
        let find_spans = format!(
            "SELECT {SPAN} FROM snapshots JOIN messages ON messages.session = snapshots.session AND id = message
             WHERE messages.session = ?1 AND NOT EXISTS (
                 SELECT 1 FROM messages AS idle WHERE idle.session = ?1 AND idle.kind = 'idle'
                 AND idle.position BETWEEN min(messages.position, ?2) AND max(messages.position, ?2))
             ORDER BY position"
        );
        self.0
            .read(move |db| {
                let found =
                    db.query_row(find_prompt, (&*session, prompt.as_deref()), |row| row.get::<_, i64>(0));
                found.optional()?.map(|position| bodies(db, &find_spans, (&*session, position))).transpose()
            })
            .await
    }

    /// What lies from a message to the end of history. `None` if there is no such message.
    pub async fn tail(&self, session: &SessionId, from: &MessageId) -> Result<Option<Tail>, Error> {
        let (session, from) = (session.clone(), from.clone());
        let describe = "SELECT body ->> '$.time.created', NOT EXISTS (
                            SELECT 1 FROM messages WHERE session = ?1 AND kind = 'user' AND position < ?2)
                        FROM messages WHERE position = ?2";
        let list = format!(
            r#"SELECT kind = 'user', iif(message IS NULL, NULL, {SPAN}), EXISTS (
                   SELECT 1 FROM parts WHERE position = messages.position AND parts.body LIKE '{{"type":"tool"%')
               FROM messages LEFT JOIN snapshots ON snapshots.session = messages.session AND message = id
               WHERE messages.session = ? AND position >= ? ORDER BY position"#
        );
        self.0
            .read(move |db| {
                let Some(from) = position(db, &session, &from)? else { return Ok(None) };
                let (began_at, has_first_prompt) =
                    db.query_row(describe, (&*session, from), |row| Ok((row.get(0)?, row.get(1)?)))?;
                let mut spans: Vec<Span> = Vec::new();
                let mut statement = db.prepare_cached(&list)?;
                let mut rows = statement.query((&*session, from))?;
                while let Some(row) = rows.next()? {
                    let snapshots = row.get(1).ok().map(|Body(snapshots)| snapshots);
                    match (spans.last_mut(), row.get(2)?) {
                        (Some(span), used_tools) if snapshots.is_none() && !row.get(0)? => {
                            span.used_tools |= used_tools
                        }
                        (_, used_tools) => spans.push(Span { snapshots, used_tools }),
                    }
                }
                Ok(Some(Tail { began_at, has_first_prompt, spans }))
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
