//! Reading a session's history.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing;
use axum::{Extension, Router};
use serde::{Deserialize, Serialize};

use super::sessions::{Cursors, Page, page_size};
use super::workspace::Workspace;
use crate::http::extract::Ids;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::json::{self, encode_cursor};
use crate::opencode::{ApiError, Data, Message, MessageId, SessionId};
use crate::store::{Direction, MessageQuery};
use crate::util::blocking;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/session/{id}/message", routing::get(list))
        .route("/api/session/{id}/message/{message}", routing::get(get))
        .route("/api/session/{id}/diff", routing::get(diff))
}

/// OpenChamber builds these itself, so the form is fixed.
#[derive(Serialize, Deserialize)]
struct Cursor {
    id: MessageId,
    order: Direction,
    direction: PageDirection,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PageDirection {
    Next,
    Previous,
}

async fn list(State(app): App, Ids(session): Ids<SessionId>, query: Query) -> Answer<Response> {
    app.sessions.importer.refresh(&app.sessions.registry.record(&session).await?).await;
    wait_for_session(&app, &session).await?;
    let (after, order, way) = match query.cursor::<Cursor>()? {
        Some(Cursor { id, order, direction }) => (Some(id), order, direction),
        None => (None, query.choice("order")?.unwrap_or_default(), PageDirection::Next),
    };
    let scan = if way == PageDirection::Next { order } else { order.reversed() };
    let asked = MessageQuery {
        session: session.clone(),
        kind: query.parse("type")?,
        order: scan,
        after,
        limit: page_size(&query)?,
    };
    let mut messages = app.store.messages.page(asked).await?.ok_or_else(ApiError::invalid_cursor)?;
    if way == PageDirection::Previous {
        messages.reverse();
    }
    // Streamed text is stored only when its part ends.
    if let Some(open) = open_message(&app, &session).await?
        && let Some((_, stored)) = messages.iter_mut().find(|(id, _)| id == open.id())
    {
        *stored = blocking(move || json::raw(&open)).await;
    }
    let cursor =
        |(id, _): &(MessageId, _), direction| encode_cursor(&Cursor { id: id.clone(), order, direction });
    let (previous, next) = (
        messages.first().map(|first| cursor(first, PageDirection::Previous)),
        messages.last().map(|last| cursor(last, PageDirection::Next)),
    );
    let data: Vec<_> = messages.into_iter().map(|(_, body)| body).collect();
    let bytes = data.iter().map(|body| body.get().len()).sum();
    Ok(Json(Page { data, cursor: Cursors { previous, next } }).of_size(bytes).await)
}

async fn get(State(app): App, Ids((session, id)): Ids<(SessionId, MessageId)>) -> Answer<Response> {
    app.sessions.registry.record(&session).await?;
    let data = match open_message(&app, &session).await?.filter(|open| *open.id() == id) {
        Some(open) => Some(blocking(move || json::raw(&open)).await),
        None => app.store.messages.get(&session, &id).await?,
    };
    let data = data.ok_or_else(|| ApiError::no_message(&session, &id))?;
    let bytes = data.get().len();
    Ok(Json(Data { data }).of_size(bytes).await)
}

/// What one run, or a range of runs, changed in the project's files.
async fn diff(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    Ids(session): Ids<SessionId>,
    query: Query,
) -> Answer<Response> {
    app.sessions.registry.record(&session).await?;
    let (from, to, context) = (query.parse("from")?, query.parse("to")?, query.count("context")?);
    let changes = async { Ok(Data { data: app.sessions.changes.diff(&session, from, to, context).await? }) };
    workspace.large_answer(changes).await
}

/// A shell's completion is in history as soon as its `shell.exited` is sent, so the session must have dealt with it.
async fn wait_for_session(app: &Services, id: &SessionId) -> Answer<()> {
    if let Some(session) = app.sessions.registry.get_open(id) {
        session.query(|_| ()).await?;
    }
    Ok(())
}

/// The assistant message that is being written, with the text that has streamed so far.
async fn open_message(app: &Services, id: &SessionId) -> Answer<Option<Message>> {
    let Some(session) = app.sessions.registry.get_open(id) else { return Ok(None) };
    Ok(session
        .query(|conversation| conversation.transcript().open_message().cloned())
        .await?
        .map(Message::Assistant))
}
