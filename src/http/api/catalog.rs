//! What a client asks at start-up: who we are, where it is, and what it may choose from.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use crate::http::extract::{Named, Place};
use crate::http::reply::{Answer, Json};
use crate::http::services::App;
use crate::opencode::catalog::{AGENT_ID, Agent, Provider};
use crate::opencode::{ApiError, Data, Located, Location, Nothing, VERSION};
use crate::process::own_pid;

const MAX_PROJECTS: u32 = 1000;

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
        data: [Agent::new(app.sessions.launcher().map_or("No agent".to_owned(), |launcher| launcher.name()))],
    })
}

pub async fn models(State(app): App, Place(location): Place) -> impl IntoResponse {
    Json(Located { data: app.sessions.catalog(&location, false).await.models, location })
}

pub async fn providers(State(app): App, Place(location): Place) -> impl IntoResponse {
    let models = app.sessions.catalog(&location, false).await.models;
    let ids: BTreeSet<_> = models.iter().map(|model| &*model.provider).collect();
    Json(Located { location, data: ids.into_iter().map(Provider::new).collect::<Vec<_>>() })
}

pub async fn default_model(State(app): App, Place(location): Place) -> Answer<impl IntoResponse> {
    let first = app.sessions.catalog(&location, false).await.models.into_iter().next();
    Ok(Json(Located { location, data: first.ok_or_else(|| ApiError::refused("The agent has no model"))? }))
}

pub async fn commands(State(app): App, Place(location): Place) -> impl IntoResponse {
    Json(Located { data: app.sessions.catalog(&location, true).await.commands, location })
}

pub async fn skills(State(app): App, Place(location): Place) -> impl IntoResponse {
    Json(Located { data: app.sessions.catalog(&location, true).await.skills, location })
}

pub async fn config(_: Place) -> impl IntoResponse {
    Json(
        json!([{"type": "document", "info": {"default_agent": AGENT_ID, "share": "disabled", "snapshots": false}}]),
    )
}

/// Each directory that has sessions is a project.
pub async fn projects(State(app): App) -> Answer<impl IntoResponse> {
    let project = |(directory, first, last)| {
        let (location, time) =
            (Location { directory }, json!({"created": first, "updated": last, "active": last}));
        json!({"id": location.project_id(), "canonical": location.directory, "time": time, "sandboxes": []})
    };
    Ok(Json(app.store.directories(MAX_PROJECTS).await?.into_iter().map(project).collect::<Vec<_>>()))
}

/// A catalogue of things that we have none of, such as plugins.
pub async fn none_here(Place(location): Place) -> impl IntoResponse {
    Json(Located { location, data: [Nothing {}; 0] })
}

pub async fn none_at_all() -> impl IntoResponse {
    Json(Data { data: [Nothing {}; 0] })
}

pub async fn no_resources(Place(location): Place) -> impl IntoResponse {
    Json(Located { location, data: json!({"resources": [], "templates": []}) })
}

/// The client has left this directory.
pub async fn leave(State(app): App, Named(location): Named) -> StatusCode {
    app.sessions.rest(&location);
    StatusCode::NO_CONTENT
}

/// We hold no data of OpenCode 1, so nothing is left to migrate.
pub async fn migration() -> impl IntoResponse {
    Json(json!({"status": "completed"}))
}
