//! Fork, revert and move.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{delete, post};
use serde::Deserialize;

use super::sessions::existing_directory;
use crate::http::extract::Ids;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::{App, Services};
use crate::opencode::{Data, MessageId, Revert, SessionId, SessionInfo};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/session/{id}/fork", post(fork))
        .route("/api/session/{id}/revert", delete(clear_revert))
        .route("/api/session/{id}/revert/stage", post(stage_revert))
        .route("/api/session/{id}/revert/commit", post(commit_revert))
        .route("/api/session/{id}/move", post(move_session))
}

#[derive(Deserialize)]
struct ForkPoint {
    before: Option<MessageId>,
}

async fn fork(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(point): Json<ForkPoint>,
) -> Answer<Json<Data<SessionInfo>>> {
    let original = app.sessions.registry.open(&id).await?;
    let data =
        run_to_completion(async move { app.sessions.branches.fork(&original, point.before).await }).await?;
    Ok(Json(Data { data }))
}

#[derive(Deserialize)]
struct RevertPoint {
    #[serde(rename = "messageID")]
    message: MessageId,
    files: Option<bool>,
}

async fn stage_revert(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(point): Json<RevertPoint>,
) -> Answer<Json<Data<Revert>>> {
    let session = app.sessions.registry.open(&id).await?;
    let restores_files = point.files.unwrap_or(true);
    let data = run_to_completion(async move {
        app.sessions.reverts.stage(&session, point.message, restores_files).await
    })
    .await?;
    Ok(Json(Data { data }))
}

async fn clear_revert(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    let session = app.sessions.registry.open(&id).await?;
    run_to_completion(async move { app.sessions.reverts.clear(&session).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn commit_revert(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    let session = app.sessions.registry.open(&id).await?;
    run_to_completion(async move { app.sessions.reverts.commit(&session).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Destination {
    directory: String,
}

async fn move_session(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(to): Json<Destination>,
) -> Answer<StatusCode> {
    let session = app.sessions.registry.open(&id).await?;
    let folder = existing_directory(&session.location().directory, &to.directory, "directory").await?;
    run_to_completion(async move { app.sessions.branches.move_to(&session, folder).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}
