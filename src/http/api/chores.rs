//! `!` commands, compaction and instruction entries.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};

use super::shells;
use crate::http::extract::Ids;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::App;
use crate::opencode::{ApiError, Data, MessageId, RequestPart, SessionId};
use crate::session::mark_typed;
use crate::source::command::{Invocation, new_command};
use crate::util::now_millis;
use crate::work::Kind;

const MAX_KEY_BYTES: usize = 200;

#[derive(Deserialize)]
pub struct Typed {
    id: Option<MessageId>,
    command: String,
}

/// Answers once the command has ended.
pub async fn shell(State(app): App, Ids(id): Ids<SessionId>, Json(typed): Json<Typed>) -> Answer<StatusCode> {
    let (session, invocation) = (app.sessions.open(&id).await?, Invocation::in_shell(&typed.command, None));
    let mut work = new_command(Kind::Command, typed.command, session.location.clone());
    work.session = Some(id);
    mark_typed(&mut work, typed.id.unwrap_or_else(MessageId::mint));
    run_to_completion(async move { session.commit_revert().await }).await?;
    let work = shells::start(app.clone(), work, invocation).await?;
    app.board.ended(&work.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct Compact {
    id: Option<MessageId>,
}

pub async fn compact(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(body): Json<Compact>,
) -> Answer<impl IntoResponse> {
    let (session, message) = (app.sessions.open(&id).await?, body.id.unwrap_or_else(MessageId::mint));
    let time = json!({"created": now_millis()});
    let item = json!({"id": message, "sessionID": id, "time": time, "type": "compaction", "payload": {}, "delivery": "queue"});
    run_to_completion(async move { session.compact(message).await }).await?;
    Ok(Json(Data { data: item }))
}

pub async fn instructions(State(app): App, Ids(id): Ids<SessionId>) -> Answer<impl IntoResponse> {
    app.sessions.record(&id).await?;
    let entries = app.store.bulk(&id).await?.1.into_iter();
    Ok(Json(Data {
        data: entries
            .filter_map(|(key, entry)| Some(json!({"key": key, "value": entry.value?})))
            .collect::<Vec<_>>(),
    }))
}

#[derive(Deserialize)]
pub struct Entry {
    value: Value,
}

pub async fn instruct(
    State(app): App,
    Ids((id, key)): Ids<(SessionId, String)>,
    Json(entry): Json<Entry>,
) -> Answer<StatusCode> {
    let plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    if !key.starts_with(plain)
        || !key.chars().all(|it| plain(it) || "._-".contains(it))
        || key.len() > MAX_KEY_BYTES
    {
        return Err(ApiError::malformed(
            RequestPart::Params,
            "key: expected lower-case letters and digits, with . _ or -",
        ));
    }
    let value = Some(entry.value).filter(|value| !value.is_null());
    app.sessions.open(&id).await?.instruct(key, value).map(|()| StatusCode::NO_CONTENT)
}

pub async fn retract(State(app): App, Ids((id, key)): Ids<(SessionId, String)>) -> Answer<StatusCode> {
    app.sessions.open(&id).await?.instruct(key, None).map(|()| StatusCode::NO_CONTENT)
}
