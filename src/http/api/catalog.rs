//! What a client asks at start-up: who we are, and what it may choose from.

use axum::extract::State;
use axum::response::IntoResponse;
use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::workspace::temporary_folder;
use crate::http::extract::{Ids, Place};
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::catalog::{AGENT_ID, Agent, Provider};
use crate::opencode::{ApiError, Data, Located, Location, Nothing, VERSION};
use crate::process::own_pid;
use crate::session::Scope;

/// This is the health check, so it waits on nothing.
pub async fn info(State(app): App) -> impl IntoResponse {
    let paths = json!({"tmp": temporary_folder(&app).to_string_lossy()});
    Json(
        json!({"version": VERSION, "pid": own_pid(), "urls": [app.url], "paths": paths, "capabilities": {"persistentPty": false}}),
    )
}

pub async fn agents(State(app): App, Place(location): Place) -> impl IntoResponse {
    Json(Located { data: modes(&app, &location).await, location })
}

pub async fn agent(
    State(app): App,
    Place(location): Place,
    Ids(id): Ids<String>,
) -> Answer<impl IntoResponse> {
    let found = modes(&app, &location).await.into_iter().find(|mode| mode.id == id);
    Ok(Json(Located { location, data: found.ok_or_else(|| ApiError::no_agent(&id))? }))
}

/// OpenCode's agents are the coding agents' modes. The default mode is named after the agent, if there is just one.
async fn modes(app: &Services, location: &Location) -> Vec<Agent> {
    let name = match app.sessions.agents.all() {
        [] => "No agent".to_owned(),
        [only] => only.program().name.to_string(),
        _ => "Build".to_owned(),
    };
    let others = app.sessions.catalogs.merged(location, Scope::Anywhere).await.modes.into_iter();
    let mut modes = vec![Agent::new(AGENT_ID.to_owned(), name, None)];
    modes.extend(others.map(|mode| Agent::new(mode.id, mode.name, Some(mode.description))));
    modes
}

/// An agent's models are all of the type `chat`, which is also the default.
pub async fn models(State(app): App, Place(location): Place, query: Query) -> impl IntoResponse {
    let wants_chat = query.text("types").is_none() || query.all("types").any(|kind| kind == "chat");
    let data = if wants_chat {
        app.sessions.catalogs.merged(&location, Scope::Anywhere).await.models
    } else {
        Vec::new()
    };
    Json(Located { location, data })
}

/// The provider of the agent's default model comes first, since OpenCode's web app starts with the first.
pub async fn providers(State(app): App, Place(location): Place) -> impl IntoResponse {
    let models = app.sessions.catalogs.merged(&location, Scope::Anywhere).await.models;
    let ids: IndexSet<_> = models.iter().map(|model| &*model.provider).collect();
    Json(Located { location, data: ids.into_iter().map(Provider::new).collect::<Vec<_>>() })
}

pub async fn default_model(State(app): App, Place(location): Place) -> Answer<impl IntoResponse> {
    let first = app.sessions.catalogs.merged(&location, Scope::Anywhere).await.models.into_iter().next();
    Ok(Json(Located { location, data: first.ok_or_else(|| ApiError::refused("The agent has no model"))? }))
}

pub async fn commands(State(app): App, Place(location): Place) -> impl IntoResponse {
    Json(Located { data: app.sessions.catalogs.merged(&location, Scope::Project).await.commands, location })
}

pub async fn skills(State(app): App, Place(location): Place) -> impl IntoResponse {
    Json(Located { data: app.sessions.catalogs.merged(&location, Scope::Project).await.skills, location })
}

pub async fn config(_: Place) -> impl IntoResponse {
    let info = json!({"default_agent": AGENT_ID, "share": "disabled", "snapshots": true, "experimental": {"todo": true}});
    Json(json!([{"type": "document", "info": info}]))
}

/// OpenChamber takes an empty list to mean that the server is not ready, and asks for no models.
pub async fn plugins(Place(location): Place) -> impl IntoResponse {
    let backroom = json!({
        "id": "backroom",
        "source": {"type": "builtin"},
        "features": {"server": true},
        "state": {"status": "active"},
    });
    Json(Located { location, data: [backroom] })
}

#[derive(Deserialize)]
pub struct PluginCheck {
    target: Option<String>,
}

/// Only a plugin from a package can have an update, and there is none.
pub async fn check_plugins(place: Place, Json(check): Json<PluginCheck>) -> Answer<impl IntoResponse> {
    match check.target {
        Some(target) => Err(ApiError::refused(format!("target: backroom has no plugin package {target}"))),
        None => Ok(plugins(place).await),
    }
}

/// Limits belong to an OpenCode Console workspace. `null` says that we are signed in to none.
pub async fn usage_limits(Place(location): Place) -> impl IntoResponse {
    Json(Located { location, data: Value::Null })
}

/// A catalogue of things that we have none of, such as MCP servers.
pub async fn empty_at_location(Place(location): Place) -> impl IntoResponse {
    Json(Located { location, data: [Nothing {}; 0] })
}

pub async fn empty() -> impl IntoResponse {
    Json(Data { data: [Nothing {}; 0] })
}

pub async fn no_resources(Place(location): Place) -> impl IntoResponse {
    Json(Located { location, data: json!({"resources": [], "templates": []}) })
}

/// We hold no data of OpenCode 1, so nothing is left to migrate.
pub async fn migration() -> impl IntoResponse {
    Json(json!({"status": "completed"}))
}
