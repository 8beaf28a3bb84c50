//! Writing to a session, stop notes among it, and reading its history.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::sessions::{Cursors, Page, page_size};
use crate::board::MAX_RUNNING;
use crate::http::extract::Ids;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::{App, Services};
use crate::json::{Object, encode_cursor};
use crate::opencode::{
    ApiError, AttachedSkill, Author, Created, Data, Delivery, InboxItem, InboxMessage, Message, MessageId,
    Payload, RequestPart, SessionId, ShellId,
};
use crate::session::{STOP_NOTE_KEY, Session, attachments};
use crate::store::{Direction, MessageQuery};
use crate::util::now_millis;
use crate::work::Note;

#[derive(Deserialize)]
pub struct Submission {
    id: Option<MessageId>,
    /// Of a slash command.
    name: Option<String>,
    text: String,
    description: Option<String>,
    metadata: Option<Object>,
    delivery: Option<Delivery>,
    resume: Option<bool>,
    files: Option<Vec<attachments::Named>>,
    skills: Option<Vec<NamedSkill>>,
}

#[derive(Deserialize)]
struct NamedSkill {
    id: String,
}

impl Submission {
    pub fn into_parts(self, author: Author) -> (MessageId, InboxMessage, bool) {
        let description = self.description.filter(|_| author == Author::Synthetic);
        let payload = Payload { text: self.text, description, metadata: self.metadata, ..Payload::default() };
        let letter = InboxMessage { author, payload, delivery: self.delivery.unwrap_or_default() };
        (self.id.unwrap_or_else(MessageId::mint), letter, self.resume.unwrap_or(true))
    }
}

pub async fn prompt(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(body): Json<Submission>,
) -> Answer<Json<Data<InboxItem>>> {
    Ok(Json(Data { data: submit_prompt(&app, app.sessions.open(&id).await?, body).await? }))
}

pub async fn command(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(mut body): Json<Submission>,
) -> Answer<StatusCode> {
    let name =
        body.name.take().ok_or_else(|| ApiError::malformed(RequestPart::Payload, "missing field `name`"))?;
    let session = app.sessions.open(&id).await?;
    session.ensure_command(&name).await?;
    body.text = format!("/{name} {}", body.text).trim_end().to_owned();
    submit_prompt(&app, session, body).await.map(|_| StatusCode::NO_CONTENT)
}

async fn submit_prompt(app: &Services, session: Arc<Session>, mut body: Submission) -> Answer<InboxItem> {
    let (files, skills) = (body.files.take().unwrap_or_default(), body.skills.take().unwrap_or_default());
    let (id, mut letter, resume) = body.into_parts(Author::User);
    if !files.is_empty() {
        letter.payload.files =
            tokio::task::spawn_blocking(|| attachments::load(files)).await.map_err(ApiError::internal)??;
    }
    for NamedSkill { id } in skills {
        let known = app
            .sessions
            .catalog(&session.location, true)
            .await
            .skills
            .into_iter()
            .find(|skill| skill.id == id);
        // OpenChamber looks for these words, and then sends the prompt again without its skills.
        let skill = known.ok_or_else(|| ApiError::refused(format!("Skill not found: {id}")))?;
        let text = format!("Its file is {}.\n\n{}", skill.path, skill.content);
        letter.payload.skills.push(AttachedSkill { id, name: skill.name, text });
    }
    run_to_completion(async move { session.submit(id, letter, resume).await }).await
}

pub async fn synthetic(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(body): Json<Submission>,
) -> Answer<Json<Data<InboxItem>>> {
    let (session, (id, letter, resume)) = (app.sessions.open(&id).await?, body.into_parts(Author::Synthetic));
    let data = match stopped_shells(&letter.payload)? {
        Some(shells) => hold_stop_note(&app, &session.id, &shells, id, letter).await?,
        None => run_to_completion(async move { session.submit(id, letter, resume).await }).await?,
    };
    Ok(Json(Data { data }))
}

/// The shells that a synthetic message says were stopped, if it is a stop note.
pub fn stopped_shells(payload: &Payload) -> Answer<Option<Vec<ShellId>>> {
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
pub async fn hold_stop_note(
    app: &Services,
    session: &SessionId,
    shells: &[ShellId],
    id: MessageId,
    letter: InboxMessage,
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
    app.sessions.record(&id).await?;
    Ok(Json(Data { data: app.store.bulk(&id).await?.0 }))
}

pub async fn take_back(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, MessageId)>,
) -> Answer<StatusCode> {
    app.sessions.open(&session).await?.amend(id, None).map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct Redelivery {
    delivery: Delivery,
}

pub async fn redeliver(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, MessageId)>,
    Json(body): Json<Redelivery>,
) -> Answer<StatusCode> {
    app.sessions.open(&session).await?.amend(id, Some(body.delivery)).map(|()| StatusCode::NO_CONTENT)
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
    app.sessions.refresh(&app.sessions.record(&session).await?).await;
    let (after, order, way) = match query.cursor::<Cursor>()? {
        Some(Cursor { id, order, direction }) => (Some(id), order, direction),
        None => (None, query.choice("order")?.unwrap_or_default(), Way::Next),
    };
    let scan = if way == Way::Next { order } else { order.reversed() };
    let asked = MessageQuery {
        session: session.clone(),
        kind: query.parse("type")?,
        order: scan,
        after,
        limit: page_size(&query)?,
    };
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
