//! Sessions and their turns.

use std::collections::BTreeMap;
use std::path::Path;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;

use crate::http::extract::{Ids, Named, resolve};
use crate::http::query::Query;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::App;
use crate::json::{Object, encode_cursor};
use crate::opencode::catalog::AGENT_ID;
use crate::opencode::{
    ApiError, Data, Location, MessageId, ModelRef, Revert, SessionEvent, SessionId, SessionInfo,
};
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
    refuse_rules(new.permissions.as_deref())?;
    if !Path::new(&location.directory).is_dir() {
        return Err(ApiError::refused(format!(
            "location.directory: {} is not a directory",
            location.directory
        )));
    }
    Ok(Json(Data { data: app.sessions.create(new, location).await? }))
}

pub async fn list(State(app): App, query: Query) -> Answer<Json<Page<SessionInfo>>> {
    app.sessions.discover(Location { directory: app.directory.clone() });
    let roots_only = query.text("parentID") == Some("null");
    let asked = match query.cursor()? {
        Some(asked) => asked,
        None => SessionQuery {
            real_directory: query
                .text("directory")
                .map(|text| Location { directory: resolve(&app.directory, text) }.real()),
            parent: if roots_only { None } else { query.parse("parentID")? },
            roots_only,
            search: query.parse("search")?,
            archived: query.parse("archived")?,
            project: query.parse("project")?,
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
pub struct Changes {
    title: Option<String>,
    metadata: Option<Object>,
    archived: Option<bool>,
    permissions: Option<Vec<IgnoredAny>>,
}

pub async fn update(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(changes): Json<Changes>,
) -> Answer<StatusCode> {
    refuse_rules(changes.permissions.as_deref())?;
    let session = app.sessions.open(&id).await?;
    changes.title.into_iter().for_each(|title| session.rename(title));
    let metadata = changes.metadata.map(|metadata| SessionEvent::MetadataUpdated { metadata });
    let archived = changes
        .archived
        .map(|archived| if archived { SessionEvent::Archived {} } else { SessionEvent::Unarchived {} });
    metadata.into_iter().chain(archived).for_each(|event| session.announce(event));
    Ok(StatusCode::NO_CONTENT)
}

/// Taking rules that nothing enforces would leave a person believing in them.
fn refuse_rules(rules: Option<&[IgnoredAny]>) -> Answer<()> {
    match rules {
        Some([_, ..]) => Err(ApiError::refused(
            "permissions: the agent's own settings decide these, and backroom cannot set them",
        )),
        _ => Ok(()),
    }
}

pub async fn delete(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    run_to_completion(async move { app.sessions.delete(&id).await }).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct ForkPoint {
    before: Option<MessageId>,
}

pub async fn fork(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(point): Json<ForkPoint>,
) -> Answer<Json<Data<SessionInfo>>> {
    let original = app.sessions.open(&id).await?;
    Ok(Json(Data {
        data: run_to_completion(async move { app.sessions.fork(original, point.before).await }).await?,
    }))
}

pub async fn stage_revert(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(revert): Json<Revert>,
) -> Answer<Json<Data<Revert>>> {
    Ok(Json(Data { data: app.sessions.open(&id).await?.stage_revert(revert.message).await? }))
}

pub async fn clear_revert(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    app.sessions.open(&id).await?.clear_revert().map(|()| StatusCode::NO_CONTENT)
}

pub async fn commit_revert(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    let session = app.sessions.open(&id).await?;
    run_to_completion(async move { session.commit_revert().await }).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct AgentChoice {
    agent: String,
}

/// There is one agent, so choosing it changes nothing.
pub async fn select_agent(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(choice): Json<AgentChoice>,
) -> Answer<StatusCode> {
    let current = app.sessions.record(&id).await?.info.agent;
    match choice.agent == AGENT_ID || current.as_ref() == Some(&choice.agent) {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(ApiError::refused(format!(
            "agent: {} is unknown. The only agent is {AGENT_ID}",
            choice.agent
        ))),
    }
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
    app.sessions.open(&id).await?.announce(SessionEvent::Viewed { idle: view.idle as _ });
    Ok(StatusCode::NO_CONTENT)
}

pub async fn interrupt(State(app): App, Ids(id): Ids<SessionId>) -> Answer<impl IntoResponse> {
    Ok(Json(json!({"interrupted": app.sessions.open(&id).await?.interrupt().await?})))
}

pub async fn background(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    app.sessions.open(&id).await?.release_foreground().map(|()| StatusCode::NO_CONTENT)
}

pub async fn wait(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    app.sessions.open(&id).await?.idle().await;
    Ok(StatusCode::NO_CONTENT)
}
