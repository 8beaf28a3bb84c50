//! Reads a session's stored history a few messages at a time, so that a long one is never in memory whole.

use serde_json::value::RawValue;

use crate::http::reply::Answer;
use crate::opencode::{ApiError, MessageId, SessionId};
use crate::store::{Direction, MessageQuery, Store};

const PAGE_MESSAGES: u32 = 16;
/// The share of the common memory that one reader of pages takes.
pub const PAGE_BYTES: usize = 16 << 20;

pub struct Pages {
    store: Store,
    session: SessionId,
    after: Option<MessageId>,
}

impl Pages {
    pub fn new(store: Store, session: SessionId) -> Self {
        Self { store, session, after: None }
    }

    /// The next messages, oldest first. `None` at the end.
    pub async fn next(&mut self) -> Answer<Option<Vec<Box<RawValue>>>> {
        let query = MessageQuery {
            session: self.session.clone(),
            kind: None,
            order: Direction::Asc,
            after: self.after.clone(),
            limit: PAGE_MESSAGES,
        };
        let Some(page) = self.store.messages.page(query).await? else {
            let session = &self.session;
            return Err(ApiError::refused(format!(
                "{session} was cut or deleted while it was read. Try again"
            )));
        };
        let Some((last, _)) = page.last() else { return Ok(None) };
        self.after = Some(last.clone());
        Ok(Some(page.into_iter().map(|(_, body)| body).collect()))
    }
}
