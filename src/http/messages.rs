//! Writing to a session, stop notes among it, and reading its history.

use axum::extract::State;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::extract::{Ids, Query, encode_cursor};
use super::sessions::{Cursors, Page, page_size};
use super::{Answer, App, Json, Services, to_the_end};
use crate::board::MAX_RUNNING;
use crate::json::Object;
use crate::opencode::{
    ApiError, Author, Created, Data, Delivery, InboxItem, Letter, Message, MessageId, Payload, RequestPart,
    SessionId, ShellId,
};
use crate::session::STOP_NOTE_KEY;
use crate::store::{Direction, MessageQuery};
use crate::util::now_millis;
use crate::work::Note;

#[derive(Deserialize)]
pub struct Submission {
    id: Option<MessageId>,
    text: String,
    description: Option<String>,
    metadata: Option<Object>,
    delivery: Option<Delivery>,
    resume: Option<bool>,
    #[serde(default)]
    files: Vec<IgnoredAny>,
}

impl Submission {
    fn into_parts(self, author: Author) -> (MessageId, Letter, bool) {
        let description = self.description.filter(|_| author == Author::Synthetic);
        let payload = Payload { text: self.text, description, metadata: self.metadata };
        let letter = Letter { author, payload, delivery: self.delivery.unwrap_or_default() };
        (self.id.unwrap_or_else(MessageId::mint), letter, self.resume.unwrap_or(true))
    }
}

pub async fn prompt(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(body): Json<Submission>,
) -> Answer<Json<Data<InboxItem>>> {
    if !body.files.is_empty() {
        return Err(ApiError::refused("files: backroom cannot pass attachments to the agent"));
    }
    let (session, (id, letter, resume)) = (app.sessions.open(&id).await?, body.into_parts(Author::User));
    Ok(Json(Data { data: to_the_end(async move { session.submit(id, letter, resume).await }).await? }))
}

pub async fn synthetic(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(body): Json<Submission>,
) -> Answer<Json<Data<InboxItem>>> {
    let (session, (id, letter, resume)) = (app.sessions.open(&id).await?, body.into_parts(Author::Synthetic));
    let data = match stopped_shells(&letter.payload)? {
        Some(shells) => hold_stop_note(&app, &session.id, &shells, id, letter).await?,
        None => to_the_end(async move { session.submit(id, letter, resume).await }).await?,
    };
    Ok(Json(Data { data }))
}

/// The shells that a synthetic message says were stopped, if it is a stop note.
fn stopped_shells(payload: &Payload) -> Answer<Option<Vec<ShellId>>> {
    #[derive(Deserialize)]
    struct Named {
        #[serde(default, rename = "shellIDs")]
        many: Vec<String>,
        #[serde(rename = "shellID")]
        one: Option<String>,
    }
    let Some(named) = payload.metadata.as_ref().and_then(|metadata| metadata.get(STOP_NOTE_KEY)) else {
        return Ok(None);
    };
    let malformed = |reason: String| {
        ApiError::malformed(RequestPart::Payload, format!("metadata.{STOP_NOTE_KEY}: {reason}"))
    };
    let Named { many, one } = Named::deserialize(named).map_err(|error| malformed(error.to_string()))?;
    if !(1..=MAX_RUNNING).contains(&(many.len() + one.iter().len())) {
        return Err(malformed(format!("expected 1 to {MAX_RUNNING} ids, in shellIDs or shellID")));
    }
    let parse = |id: String| id.parse().map_err(|error| malformed(format!("{id}: {error}")));
    let mut ids = many.into_iter().chain(one).map(parse).collect::<Answer<Vec<ShellId>>>()?;
    ids.sort();
    ids.dedup();
    Ok(Some(ids))
}

/// The note reaches neither the inbox nor the agent now. The board passes it on when its stop begins.
async fn hold_stop_note(
    app: &Services,
    session: &SessionId,
    shells: &[ShellId],
    id: MessageId,
    letter: Letter,
) -> Answer<InboxItem> {
    let Payload { description, metadata, .. } = letter.payload.clone();
    let mut metadata = metadata.unwrap_or_default();
    metadata.remove(STOP_NOTE_KEY);
    if app.store.message(session, &id).await?.is_some() {
        return Err(ApiError::conflict(format!("The id {id} is already in history")));
    }
    app.board.hold_note(session, shells, Note { id: Some(id.clone()), description, metadata }).await?;
    Ok(InboxItem { id, session: session.clone(), time: Created { created: now_millis() }, letter })
}

pub async fn inbox(State(app): App, Ids(id): Ids<SessionId>) -> Answer<Json<Data<Vec<InboxItem>>>> {
    Ok(Json(Data { data: app.sessions.record(&id).await?.inbox }))
}

/// OpenChamber builds these itself, so the form is fixed.
#[derive(Serialize, Deserialize)]
struct Cursor {
    id: MessageId,
    order: Direction,
    direction: Way,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Way {
    Next,
    Previous,
}

pub async fn list(
    State(app): App,
    Ids(session): Ids<SessionId>,
    query: Query,
) -> Answer<Json<Page<Box<RawValue>>>> {
    app.sessions.record(&session).await?;
    let (after, order, way) = match query.cursor::<Cursor>()? {
        Some(Cursor { id, order, direction }) => (Some(id), order, direction),
        None => (None, query.choice("order")?.unwrap_or_default(), Way::Next),
    };
    let scan = if way == Way::Next { order } else { order.reversed() };
    let asked = MessageQuery { session: session.clone(), order: scan, after, limit: page_size(&query)? };
    let mut messages = app.store.messages(asked).await?.ok_or_else(ApiError::invalid_cursor)?;
    if way == Way::Previous {
        messages.reverse();
    }
    // Streamed text is stored only when its part ends.
    if let Some(open) = open_message(&app, &session)
        && let Some((_, stored)) = messages.iter_mut().find(|(id, _)| id == open.id())
    {
        *stored = to_raw_value(&open).map_err(ApiError::internal)?;
    }
    let cursor =
        |(id, _): &(MessageId, _), direction| encode_cursor(&Cursor { id: id.clone(), order, direction });
    let (previous, next) = (
        messages.first().map(|first| cursor(first, Way::Previous)),
        messages.last().map(|last| cursor(last, Way::Next)),
    );
    Ok(Json(Page {
        data: messages.into_iter().map(|(_, body)| body).collect(),
        cursor: Cursors { previous, next },
    }))
}

pub async fn get(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, MessageId)>,
) -> Answer<Json<Data<Message>>> {
    app.sessions.record(&session).await?;
    let stored = app.store.message(&session, &id).await?;
    let data = open_message(&app, &session).filter(|open| *open.id() == id).or(stored);
    Ok(Json(Data { data: data.ok_or_else(|| ApiError::no_message(&session, &id))? }))
}

fn open_message(app: &Services, session: &SessionId) -> Option<Message> {
    app.sessions.held(session)?.open_message()
}
