//! The `messages` table: each session's history, as it is sent.

use rusqlite::{Connection, OptionalExtension};
use serde_json::value::RawValue;

use super::database::bodies;
use super::{Direction, Error, Store};
use crate::json;
use crate::opencode::{Message, MessageId, SessionId};
use crate::util::Millis;

/// A page stops early, after the message that takes it past this size.
const MAX_PAGE_BYTES: usize = 128 << 20;

pub struct MessageQuery {
    pub session: SessionId,
    /// Only messages of this type.
    pub kind: Option<String>,
    pub order: Direction,
    pub after: Option<MessageId>,
    pub limit: u32,
}

/// What cutting history at a message means for the agent's context.
pub enum Anchor {
    /// It is cut before the prompt that has this timestamp.
    Prompt(Millis),
    /// It has nothing from there on.
    End,
    InsideTurn,
    Unknown,
}

impl Store {
    /// Adds a message at the end of history, or replaces it in place.
    pub fn save_message(&self, session: &SessionId, message: &Message) {
        let (session, id, body) = (session.clone(), message.id().clone(), json::encode(message));
        // The type is the body's first key.
        let kind = body.split('"').nth(3).unwrap_or_default().to_owned();
        let sql = "INSERT INTO messages (session, id, kind, body) VALUES (?, ?, ?, ?)
                   ON CONFLICT DO UPDATE SET body = excluded.body";
        self.write(body.len(), move |db| db.prepare_cached(sql)?.execute((&*session, &*id, &kind, &body)));
    }

    pub fn save_anchor(&self, session: &SessionId, id: MessageId, anchor: Millis) {
        let (session, sql) = (session.clone(), "UPDATE messages SET anchor = ? WHERE session = ? AND id = ?");
        self.write(0, move |db| db.prepare_cached(sql)?.execute((anchor, &*session, &*id)));
    }

    pub async fn anchor(&self, session: &SessionId, id: &MessageId) -> Result<Anchor, Error> {
        let (session, id) = (session.clone(), id.clone());
        let sql = "SELECT anchor FROM messages WHERE session = ? AND position >= ?
                   AND (anchor IS NOT NULL OR kind = 'assistant') ORDER BY position LIMIT 1";
        self.read(move |db| {
            let Some(from) = position(db, &session, &id)? else { return Ok(Anchor::Unknown) };
            let next: Option<Option<Millis>> =
                db.query_row(sql, (&*session, from), |row| row.get(0)).optional()?;
            Ok(next.map_or(Anchor::End, |anchor| anchor.map_or(Anchor::InsideTurn, Anchor::Prompt)))
        })
        .await
    }

    pub async fn message(&self, session: &SessionId, id: &MessageId) -> Result<Option<Message>, Error> {
        let (session, id) = (session.clone(), id.clone());
        let sql = "SELECT body FROM messages WHERE session = ? AND id = ?";
        self.read(move |db| Ok(bodies(db, sql, (&*session, &*id))?.pop())).await
    }

    pub async fn last_message(&self, session: &SessionId) -> Result<Option<MessageId>, Error> {
        let session = session.clone();
        let sql = "SELECT json_quote(id) FROM messages WHERE session = ? ORDER BY position DESC LIMIT 1";
        self.read(move |db| Ok(bodies(db, sql, [&*session])?.pop())).await
    }

    /// `None` if `after` is not in the session.
    pub async fn messages(
        &self,
        query: MessageQuery,
    ) -> Result<Option<Vec<(MessageId, Box<RawValue>)>>, Error> {
        self.read(move |db| {
            let (order, later) = query.order.sql();
            let edge = if query.order == Direction::Asc { i64::MIN } else { i64::MAX };
            let after = query.after.as_ref().map_or(Ok(Some(edge)), |id| position(db, &query.session, id))?;
            let Some(after) = after else { return Ok(None) };
            let mut statement = db.prepare_cached(&format!(
                "SELECT id, body FROM messages WHERE session = ?1 AND position {later} ?2 AND (?3 IS NULL OR kind = ?3)
                 ORDER BY position {order} LIMIT ?4"
            ))?;
            let mut rows = statement.query((&*query.session, after, query.kind, query.limit))?;
            let (mut page, mut bytes) = (Vec::new(), 0);
            while let Some(row) = rows.next()?.filter(|_| bytes <= MAX_PAGE_BYTES) {
                let (id, body): (String, String) = (row.get(0)?, row.get(1)?);
                bytes += body.len();
                page.extend(id.parse().ok().zip(RawValue::from_string(body).ok()));
            }
            Ok(Some(page))
        })
        .await
    }

    /// Copies the messages before `before`, but for one that is still being written. Clients key messages by id
    /// alone, so each copy gets a new one that sorts as the old one did.
    pub fn copy_messages(
        &self,
        from: &SessionId,
        to: &SessionId,
        before: Option<MessageId>,
        open: Option<MessageId>,
    ) {
        let (from, to) = (from.clone(), to.clone());
        let sql = "INSERT OR IGNORE INTO messages (session, id, kind, anchor, body)
                   SELECT ?2, new_id, kind, anchor, json_set(body, '$.id', new_id) FROM (
                       SELECT *, printf('%s%s%08d', substr(id, 1, 16), substr(?2, -6), position) AS new_id
                       FROM messages WHERE session = ?1 AND position < ?3 AND id IS NOT ?4
                   ) ORDER BY position";
        self.write(0, move |db| {
            let end = before.as_ref().map_or(Ok(None), |id| position(db, &from, id))?.unwrap_or(i64::MAX);
            db.execute(sql, (&*from, &*to, end, open.as_deref()))
        });
    }

    pub fn delete_messages_from(&self, session: &SessionId, first: &MessageId) {
        let (session, first) = (session.clone(), first.clone());
        let sql = "DELETE FROM messages WHERE session = ? AND position >= ?";
        self.write(0, move |db| db.execute(sql, (&*session, position(db, &session, &first)?)));
    }
}

fn position(db: &Connection, session: &SessionId, id: &MessageId) -> rusqlite::Result<Option<i64>> {
    let mut statement = db.prepare_cached("SELECT position FROM messages WHERE session = ? AND id = ?")?;
    statement.query_row((&**session, &**id), |row| row.get(0)).optional()
}
