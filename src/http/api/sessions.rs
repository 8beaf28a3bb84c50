//! Sessions and their runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{self, post};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;

use crate::http::extract::{Ids, Named, resolve};
use crate::http::query::Query;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::{App, Services};
use crate::json::{RawObject, encode_cursor};
use crate::opencode::{ApiError, Data, Folder, Location, ModelRef, SessionId, SessionInfo};
use crate::session::{Change, Edit, NewSession};
use crate::store::{SessionKey, SessionQuery};
use crate::util::spawn;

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

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/session", routing::get(list).post(create))
        .route("/api/session/active", routing::get(active))
        .route("/api/session/{id}", routing::get(get).patch(update).delete(delete))
        .route("/api/session/{id}/model", post(select_model))
        .route("/api/session/{id}/agent", post(select_agent))
        .route("/api/session/{id}/view", post(view))
        .route("/api/session/{id}/interrupt", post(interrupt))
        .route("/api/session/{id}/background", post(background))
        .route("/api/experimental/session/{id}/wait", post(wait))
}

/// `path` from `base`. A refusal names `field`.
pub async fn existing_directory(base: &str, path: &str, field: &str) -> Answer<Folder> {
    let location = Location { directory: resolve(base, path) };
    let folder = location.existing().await?;
    folder.ok_or_else(|| ApiError::refused(format!("{field}: {} is not a directory", location.directory)))
}

async fn create(
    State(app): App,
    Named(named): Named,
    Json(mut new): Json<NewSession>,
) -> Answer<Json<Data<SessionInfo>>> {
    refuse_rules(new.permissions.as_deref())?;
    let given = new.location.take().unwrap_or(named);
    let folder = existing_directory(&app.directory, &given.directory, "location.directory").await?;
    let data = run_to_completion(async move { app.sessions.registry.create(new, folder).await }).await?;
    Ok(Json(Data { data }))
}

async fn list(State(app): App, Named(named): Named, query: Query) -> Answer<Json<Page<SessionInfo>>> {
    let project =
        query.text("directory").map_or(named, |text| Location { directory: resolve(&app.directory, text) });
    app.sessions.importer.discover(Location { directory: app.directory.clone() }, project);
    let roots_only = query.text("parentID") == Some("null");
    let asked = match query.cursor()? {
        Some(asked) => asked,
        None => SessionQuery {
            real_directory: match query.text("directory") {
                Some(text) => {
                    Some(Location { directory: resolve(&app.directory, text) }.resolve().await?.real)
                }
                None => None,
            },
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
        app.store.sessions.list(asked.clone(), limit).await?.into_iter().map(|record| record.info).collect();
    let last = if data.len() == limit as usize { data.last() } else { None };
    let after = last.map(|last| SessionKey { updated: last.time.updated, id: last.id.clone() });
    let next = after.is_some().then(|| encode_cursor(&SessionQuery { after, ..asked }));
    Ok(Json(Page { data, cursor: Cursors { previous: None, next } }))
}

async fn active(State(app): App) -> impl IntoResponse {
    let busy = app.sessions.registry.all_open().into_iter().filter(|session| session.status().busy);
    let data: BTreeMap<_, _> =
        busy.map(|session| (session.id().clone(), json!({"type": "running"}))).collect();
    Json(Data { data })
}

async fn get(State(app): App, Ids(id): Ids<SessionId>) -> Answer<Json<Data<SessionInfo>>> {
    Ok(Json(Data { data: app.sessions.registry.record(&id).await?.info }))
}

#[derive(Deserialize)]
struct Update {
    title: Option<String>,
    metadata: Option<RawObject>,
    archived: Option<bool>,
    permissions: Option<Vec<IgnoredAny>>,
}

async fn update(State(app): App, Ids(id): Ids<SessionId>, Json(update): Json<Update>) -> Answer<StatusCode> {
    let Update { title, metadata, archived, permissions } = update;
    refuse_rules(permissions.as_deref())?;
    let session = app.sessions.registry.open(&id).await?;
    let needs_title = title.as_ref().is_some_and(String::is_empty);
    session.change(Change::Edit(Edit::Update { title, metadata, archived })).await?;
    if needs_title {
        spawn(async move { app.sessions.generator.regenerate_title(&session).await });
    }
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

async fn delete(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    run_to_completion(async move { app.sessions.delete(&id).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct AgentChoice {
    agent: String,
}

/// What clients call an agent is a mode of the session's coding agent.
async fn select_agent(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(choice): Json<AgentChoice>,
) -> Answer<StatusCode> {
    let session = app.sessions.registry.open(&id).await?;
    app.sessions.prompting.select_mode(&session, choice.agent).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct ModelChoice {
    model: ModelRef,
}

async fn select_model(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(choice): Json<ModelChoice>,
) -> Answer<StatusCode> {
    let session = app.sessions.registry.open(&id).await?;
    app.sessions.prompting.select_model(&session, choice.model).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct View {
    idle: f64,
}

async fn view(State(app): App, Ids(id): Ids<SessionId>, Json(view): Json<View>) -> Answer<StatusCode> {
    app.sessions.registry.open(&id).await?.change(Change::Edit(Edit::Viewed(view.idle as _))).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn interrupt(State(app): App, Ids(id): Ids<SessionId>, query: Query) -> Answer<impl IntoResponse> {
    let resume = query.parse("resume")?.unwrap_or(false);
    let session = app.sessions.registry.open(&id).await?;
    let interrupted =
        run_to_completion(async move { app.sessions.prompting.interrupt(&session, resume).await }).await?;
    Ok(Json(json!({"interrupted": interrupted})))
}

async fn background(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    let session = app.sessions.registry.open(&id).await?;
    app.sessions.prompting.move_to_background(&session).await?;
    app.sessions.registry.release_foreground_work(&id);
    Ok(StatusCode::NO_CONTENT)
}

async fn wait(State(app): App, Ids(id): Ids<SessionId>) -> Answer<StatusCode> {
    app.sessions.registry.open(&id).await?.wait_until(|status| !status.busy).await;
    Ok(StatusCode::NO_CONTENT)
}
