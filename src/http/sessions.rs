//! Sessions and their turns.

use std::collections::BTreeMap;
use std::path::Path;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;

use super::extract::{Ids, Named, Query, encode_cursor, resolve};
use super::{Answer, App, Json};
use crate::opencode::{ApiError, Data, Location, ModelRef, SessionId, SessionInfo};
use crate::session::NewSession;
use crate::store::{SessionKey, SessionQuery};

const DEFAULT_PAGE_ITEMS: u64 = 100;
const MAX_PAGE_ITEMS: u64 = 1000;

#[derive(Serialize)]
pub struct Page<T> {
    pub data: Vec<T>,
    pub cursor: Cursors,
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Cursors {
    pub previous: Option<String>,
    pub next: Option<String>,
}

pub fn page_size(query: &Query) -> Answer<u32> {
    Ok(query.count("limit")?.unwrap_or(DEFAULT_PAGE_ITEMS).clamp(1, MAX_PAGE_ITEMS) as u32)
}

pub async fn create(
    State(app): App,
    Named(named): Named,
    Json(mut new): Json<NewSession>,
) -> Answer<Json<Data<SessionInfo>>> {
    let location = new
        .location
        .take()
        .map_or(named, |given| Location { directory: resolve(&app.directory, &given.directory) });
    if !Path::new(&location.directory).is_dir() {
        return Err(ApiError::refused(format!(
            "location.directory: {} is not a directory",
            location.directory
        )));
    }
    Ok(Json(Data { data: app.sessions.create(new, location).await? }))
}

pub async fn list(State(app): App, query: Query) -> Answer<Json<Page<SessionInfo>>> {
    let roots_only = query.text("parentID") == Some("null");
    let asked = match query.cursor()? {
        Some(asked) => asked,
        None => SessionQuery {
            real_directory: query
                .text("directory")
                .map(|text| Location { directory: resolve(&app.directory, text) }.real()),
            parent: if roots_only { None } else { query.parse("parentID")? },
            roots_only,
            order: query.choice("order")?.unwrap_or_default(),
            after: None,
        },
    };
    let limit = page_size(&query)?;
    let data: Vec<_> =
        app.store.sessions(asked.clone(), limit).await?.into_iter().map(|record| record.info).collect();
    let last = data.last().filter(|_| data.len() == limit as usize);
    let after = last.map(|last| SessionKey { updated: last.time.updated, id: last.id.clone() });
    let next = after.is_some().then(|| encode_cursor(&SessionQuery { after, ..asked }));
    Ok(Json(Page { data, cursor: Cursors { previous: None, next } }))
}

pub async fn active(State(app): App) -> impl IntoResponse {
    let running = app.sessions.active().into_iter().map(|id| (id, json!({"type": "running"})));
    Json(Data { data: running.collect::<BTreeMap<_, _>>() })
}

pub async fn get(State(app): App, Ids(id): Ids<SessionId>) -> Answer<Json<Data<SessionInfo>>> {
    Ok(Json(Data { data: app.sessions.record(&id).await?.info }))
}

#[derive(Deserialize)]
pub struct ModelChoice {
    model: ModelRef,
}

pub async fn select_model(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(choice): Json<ModelChoice>,
) -> Answer<StatusCode> {
    app.sessions.open(&id).await?.select_model(choice.model);
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct View {
    idle: f64,
}

pub async fn view(State(app): App, Ids(id): Ids<SessionId>, Json(view): Json<View>) -> Answer<StatusCode> {
    app.sessions.open(&id).await?.mark_viewed(view.idle as _);
    Ok(StatusCode::NO_CONTENT)
}

pub async fn interrupt(State(app): App, Ids(id): Ids<SessionId>) -> Answer<impl IntoResponse> {
    Ok(Json(json!({"interrupted": app.sessions.open(&id).await?.interrupt().await})))
}

pub async fn background(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    app.sessions.open(&id).await?.release_foreground().map(|()| StatusCode::NO_CONTENT)
}

pub async fn wait(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    app.sessions.open(&id).await?.idle().await;
    Ok(StatusCode::NO_CONTENT)
}
