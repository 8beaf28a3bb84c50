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
use crate::session::{Change, Edit};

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

async fn stage_revert(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(revert): Json<Revert>,
) -> Answer<Json<Data<Revert>>> {
    let session = app.sessions.registry.open(&id).await?;
    app.sessions.branches.stage_revert(&session, revert.message.clone()).await?;
    Ok(Json(Data { data: revert }))
}

async fn clear_revert(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    app.sessions.registry.open(&id).await?.change(Change::Edit(Edit::StageRevert(None))).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn commit_revert(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    let session = app.sessions.registry.open(&id).await?;
    run_to_completion(async move { app.sessions.branches.commit_revert(&session).await }).await?;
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
