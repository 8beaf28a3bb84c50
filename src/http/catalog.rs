//! What a client asks at start-up: who we are, where it is, and what it may choose from.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::response::IntoResponse;
use serde_json::json;

use super::extract::Place;
use super::{App, Json};
use crate::opencode::catalog::{Agent, Provider};
use crate::opencode::{Located, VERSION};
use crate::process::own_pid;

/// This is the health check, so it waits on nothing.
pub async fn info(State(app): App) -> impl IntoResponse {
    let paths = json!({"tmp": std::env::temp_dir().to_string_lossy()});
    Json(
        json!({"version": VERSION, "pid": own_pid(), "urls": [app.url], "paths": paths, "capabilities": {"persistentPty": false}}),
    )
}

pub async fn location(Place(location): Place) -> impl IntoResponse {
    let project =
        json!({"id": location.project_id(), "directory": location.directory, "canonical": location.real()});
    Json(json!({"directory": location.directory, "project": project}))
}

pub async fn agents(State(app): App, Place(location): Place) -> impl IntoResponse {
    Json(Located {
        location,
        data: [Agent::new(app.sessions.agent_name().unwrap_or_else(|| "No agent".to_owned()))],
    })
}

pub async fn models(State(app): App, Place(location): Place) -> impl IntoResponse {
    Json(Located { data: app.sessions.catalog(&location).await.models, location })
}

pub async fn providers(State(app): App, Place(location): Place) -> impl IntoResponse {
    let models = app.sessions.catalog(&location).await.models;
    let ids: BTreeSet<_> = models.iter().map(|model| &*model.provider).collect();
    Json(Located { location, data: ids.into_iter().map(Provider::new).collect::<Vec<_>>() })
}

/// We hold no data of OpenCode 1, so nothing is left to migrate.
pub async fn migration() -> impl IntoResponse {
    Json(json!({"status": "completed"}))
}
