//! Writing to a session: prompts, commands, notes and compactions, and the inbox in which they wait.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{jobs, shells};
use crate::board::MAX_RUNNING;
use crate::http::extract::Ids;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::{App, Services};
use crate::json::RawObject;
use crate::opencode::{
    ApiError, AttachedSkill, Author, Created, Data, Delivery, InboxItem, InboxMessage, MessageId, Payload,
    RequestPart, SessionId, ShellId,
};
use crate::session::{Change, STOP_NOTE_KEY, SessionHandle, attachments, mark_user_command};
use crate::source::command::{Invocation, new_command};
use crate::store::InboxEntry;
use crate::util::now_millis;
use crate::work::{Kind, Note};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/session/{id}/prompt", post(prompt))
        .route("/api/session/{id}/command", post(command))
        .route("/api/session/{id}/synthetic", post(synthetic))
        .route("/api/session/{id}/shell", post(user_command))
        .route("/api/session/{id}/compact", post(compact))
        .route("/api/session/{id}/inbox", get(inbox))
        .route("/api/session/{id}/inbox/{message}", delete(take_back).patch(change_delivery))
}

#[derive(Deserialize)]
pub struct Submission {
    id: Option<MessageId>,
    /// Of a slash command.
    name: Option<String>,
    text: String,
    description: Option<String>,
    metadata: Option<RawObject>,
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
    /// The message's id, the message, and whether it starts a run.
    pub fn into_parts(self, author: Author) -> (MessageId, InboxMessage, bool) {
        let description = if author == Author::Synthetic { self.description } else { None };
        let payload = Payload { text: self.text, description, metadata: self.metadata, ..Payload::default() };
        let message = InboxMessage { author, payload, delivery: self.delivery.unwrap_or_default() };
        (self.id.unwrap_or_else(MessageId::mint), message, self.resume.unwrap_or(true))
    }
}

async fn prompt(State(app): App, Ids(id): Ids<SessionId>, Json(body): Json<Submission>) -> Answer<Response> {
    let session = app.sessions.registry.open(&id).await?;
    Ok(accepted(submit_prompt(app, session, body).await?).await)
}

async fn command(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(mut body): Json<Submission>,
) -> Answer<StatusCode> {
    let name =
        body.name.take().ok_or_else(|| ApiError::malformed(RequestPart::Payload, "missing field `name`"))?;
    let session = app.sessions.registry.open(&id).await?;
    body.text = format!("/{name} {}", body.text).trim_end().to_owned();
    app.sessions.prompting.ensure_command(&session, name).await?;
    submit_prompt(app, session, body).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn submit_prompt(
    app: Arc<Services>,
    session: SessionHandle,
    mut body: Submission,
) -> Answer<Arc<InboxItem>> {
    let files = body.files.take().unwrap_or_default();
    let skills = body.skills.take().unwrap_or_default();
    let (id, mut message, starts_run) = body.into_parts(Author::User);
    message.payload.files = attachments::load(files).await?;
    for NamedSkill { id } in skills {
        message.payload.skills.push(find_skill(&app, session.id(), id).await?);
    }
    run_to_completion(async move { app.sessions.prompting.submit(&session, id, message, starts_run).await })
        .await
}

async fn find_skill(app: &Services, session: &SessionId, id: String) -> Answer<AttachedSkill> {
    let catalog = app.sessions.catalogs.of_session(&app.sessions.registry.record(session).await?).await;
    // OpenChamber looks for these words, and then sends the prompt again without its skills.
    let not_found = || ApiError::refused(format!("Skill not found: {id}"));
    let skill = catalog.skills.into_iter().find(|skill| skill.id == id).ok_or_else(not_found)?;
    Ok(AttachedSkill {
        id,
        name: skill.name,
        text: format!("Its file is {}.\n\n{}", skill.path, skill.content),
    })
}

async fn synthetic(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(body): Json<Submission>,
) -> Answer<Response> {
    let session = app.sessions.registry.open(&id).await?;
    let (id, message, starts_run) = body.into_parts(Author::Synthetic);
    let item = if let Some(shells) = stopped_shells(&message.payload)? {
        Arc::new(hold_stop_note(&app, session.id(), &shells, id, message).await?)
    } else if let Some(child) = jobs::stopped_subagent(&message.payload)? {
        let note = stop_note(&app, session.id(), &id, &message.payload).await?;
        app.sessions.subagents.hold_note(session.id(), child, note).await?;
        Arc::new(held_item(session.id(), id, message))
    } else {
        run_to_completion(
            async move { app.sessions.prompting.submit(&session, id, message, starts_run).await },
        )
        .await?
    };
    Ok(accepted(item).await)
}

async fn accepted(item: Arc<InboxItem>) -> Response {
    let bytes = item.message.payload.bytes();
    Json(Data { data: item }).of_size(bytes).await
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
    let Some(named) = payload.metadata.as_ref().and_then(|metadata| metadata.get::<Value>(STOP_NOTE_KEY))
    else {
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
    message: InboxMessage,
) -> Answer<InboxItem> {
    app.board.hold_note(session, shells, stop_note(app, session, &id, &message.payload).await?).await?;
    Ok(held_item(session, id, message))
}

/// What is kept of a client's stop note.
async fn stop_note(app: &Services, session: &SessionId, id: &MessageId, payload: &Payload) -> Answer<Note> {
    if app.store.messages.get(session, id).await?.is_some() {
        return Err(ApiError::conflict(format!("The id {id} is already in history")));
    }
    let metadata = payload.metadata.clone().unwrap_or_default().without(STOP_NOTE_KEY);
    Ok(Note { id: Some(id.clone()), description: payload.description.clone(), metadata })
}

fn held_item(session: &SessionId, id: MessageId, message: InboxMessage) -> InboxItem {
    InboxItem { id, session: session.clone(), time: Created { created: now_millis() }, message }
}

#[derive(Deserialize)]
struct UserCommand {
    id: Option<MessageId>,
    command: String,
}

/// Runs a command that the person typed after `!`, and answers once it has ended.
async fn user_command(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(body): Json<UserCommand>,
) -> Answer<StatusCode> {
    let session = app.sessions.registry.open(&id).await?;
    let invocation = Invocation::in_shell(&body.command, None);
    let mut work = new_command(Kind::Command, body.command, session.folder(), None);
    work.session = Some(id);
    mark_user_command(&mut work, body.id.unwrap_or_else(MessageId::mint));
    let (reverts, reverted) = (app.sessions.reverts.clone(), session.clone());
    run_to_completion(async move { reverts.commit(&reverted).await }).await?;
    let work = shells::start(app.clone(), work, invocation).await?.work;
    app.board.ended(&work.id).await?;
    // Its result is in history when this returns.
    session.query(|_| ()).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Compact {
    id: Option<MessageId>,
}

async fn compact(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(body): Json<Compact>,
) -> Answer<impl IntoResponse> {
    let session = app.sessions.registry.open(&id).await?;
    let message = body.id.unwrap_or_else(MessageId::mint);
    let time = Created { created: now_millis() };
    let item = json!({"id": message, "sessionID": id, "time": time, "type": "compaction", "payload": {}, "delivery": "queue"});
    run_to_completion(async move { app.sessions.prompting.compact(&session, message).await }).await?;
    Ok(Json(Data { data: item }))
}

async fn inbox(State(app): App, Ids(id): Ids<SessionId>) -> Answer<Response> {
    app.sessions.registry.record(&id).await?;
    let messages = app.store.sessions.inbox(&id).await?.into_iter().filter_map(|(_, entry)| match entry {
        InboxEntry::Message(item) => Some(item),
        InboxEntry::Compaction(_) => None,
    });
    let data: Vec<_> = messages.collect();
    let bytes = data.iter().map(|item| item.message.payload.bytes()).sum();
    Ok(Json(Data { data }).of_size(bytes).await)
}

async fn take_back(State(app): App, Ids((session, id)): Ids<(SessionId, MessageId)>) -> Answer<StatusCode> {
    app.sessions.registry.open(&session).await?.change(Change::Amend { id, delivery: None }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct NewDelivery {
    delivery: Delivery,
}

async fn change_delivery(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, MessageId)>,
    Json(body): Json<NewDelivery>,
) -> Answer<StatusCode> {
    app.sessions
        .registry
        .open(&session)
        .await?
        .change(Change::Amend { id, delivery: Some(body.delivery) })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
