//! A client's standing instructions for a session.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, put};
use serde::{Deserialize, Serialize};

use crate::http::extract::Ids;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::json::Raw;
use crate::opencode::{ApiError, Data, RequestPart, SessionId};
use crate::session::Change;

const MAX_KEY_BYTES: usize = 200;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/experimental/session/{id}/instructions/entries", get(list))
        .route("/api/experimental/session/{id}/instructions/entries/{key}", put(set).delete(remove))
}

#[derive(Serialize)]
struct Entry {
    key: String,
    value: Raw,
}

async fn list(State(app): App, Ids(id): Ids<SessionId>) -> Answer<Json<Data<Vec<Entry>>>> {
    app.sessions.registry.record(&id).await?;
    let instructions = app.store.sessions.instructions(&id).await?.into_iter();
    let data = instructions
        .filter_map(|(key, instruction)| Some(Entry { key, value: instruction.value? }))
        .collect();
    Ok(Json(Data { data }))
}

#[derive(Deserialize)]
struct NewValue {
    value: Raw,
}

async fn set(
    State(app): App,
    Ids((id, key)): Ids<(SessionId, String)>,
    Json(body): Json<NewValue>,
) -> Answer<StatusCode> {
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let is_valid = key.starts_with(is_plain)
        && key.chars().all(|character| is_plain(character) || "._-".contains(character))
        && key.len() <= MAX_KEY_BYTES;
    if !is_valid {
        let reason = "key: expected lower-case letters and digits, with . _ or -";
        return Err(ApiError::malformed(RequestPart::Params, reason));
    }
    let value = Some(body.value).filter(|value| value.text() != "null");
    app.sessions.registry.open(&id).await?.change(Change::Instruct { key, value }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn remove(State(app): App, Ids((id, key)): Ids<(SessionId, String)>) -> Answer<StatusCode> {
    app.sessions.registry.open(&id).await?.change(Change::Instruct { key, value: None }).await?;
    Ok(StatusCode::NO_CONTENT)
}
