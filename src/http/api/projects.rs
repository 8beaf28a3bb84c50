//! Locations, and the projects and worktrees that they belong to.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Router};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;

use super::workspace::Workspace;
use crate::http::extract::{Named, Place};
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, Frame, Location, Nothing, Project, RequestPart, Worktree};
use crate::util::{Millis, folder};
use crate::workspace::git::{self, Git};
use crate::workspace::watches::Subject;

/// How many directories with sessions are looked at, the most recently used first.
const MAX_DIRECTORIES: u32 = 1000;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/location", get(location))
        .route("/api/location/reload", post(reload))
        .route("/api/debug/location", get(locations).delete(leave))
        .route("/api/project", get(projects))
        .route("/api/worktree", get(worktrees))
        .route("/api/worktree/refresh", post(refresh_worktrees))
}

#[skip_serializing_none]
#[derive(Serialize)]
struct ProjectInfo {
    id: String,
    canonical: String,
    vcs: Option<&'static str>,
    time: ProjectTime,
    sandboxes: [Nothing; 0],
}

#[derive(Serialize)]
struct ProjectTime {
    created: Millis,
    updated: Millis,
    active: Millis,
}

/// Finds a location's project and watches its branch. The first time, it also announces the project.
pub async fn load(app: &Services, workspace: &Workspace, location: &Location) -> Answer<Project> {
    let project = Project::find(location).await?;
    if let Some(git_dir) = &project.git_dir
        && let Err(error) =
            workspace.watches.add(&app.bus, location, Subject::Branch, git_dir.join("HEAD")).await
    {
        tracing::warn!("checkouts in {:?} will not be announced: {error}", location.directory);
    }
    if workspace.open(location)
        && let Some(info) = known_projects(app, workspace).await?.get(&project.id)
    {
        app.bus.publish(&Frame::new("project.updated", Some(location), info));
    }
    Ok(project)
}

async fn location(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    Place(location): Place,
) -> Answer<impl IntoResponse> {
    let Project { id, directory, canonical, .. } = load(&app, &workspace, &location).await?;
    let project = json!({"id": id, "directory": directory, "canonical": canonical});
    Ok(Json(json!({"directory": location.directory, "project": project})))
}

async fn locations(State(app): App, Extension(workspace): Extension<Workspace>) -> Json<Vec<Location>> {
    Json(locations_in_use(&app, &workspace))
}

/// The client has left this directory.
async fn leave(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    Named(location): Named,
) -> StatusCode {
    app.sessions.registry.evict_idle(Some(&location.resolve_or_assume().await)).await;
    workspace.close(&location);
    StatusCode::NO_CONTENT
}

/// Ends idle agents, so that their next start reads their settings again. Turns and work go on.
async fn reload(State(app): App, Extension(workspace): Extension<Workspace>) -> StatusCode {
    let locations = locations_in_use(&app, &workspace);
    app.sessions.registry.evict_idle(None).await;
    app.sessions.catalogs.forget();
    for location in locations {
        app.bus.publish(&Frame::new("location.shutdown", Some(&location), Nothing {}));
    }
    StatusCode::NO_CONTENT
}

async fn projects(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
) -> Answer<Json<Vec<ProjectInfo>>> {
    let mut projects: Vec<_> = known_projects(&app, &workspace).await?.into_values().collect();
    projects.sort_by_key(|project| Reverse(project.time.active));
    Ok(Json(projects))
}

async fn worktrees(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    query: Query,
) -> Answer<Json<Vec<Worktree>>> {
    let id = query
        .text("projectID")
        .ok_or_else(|| ApiError::malformed(RequestPart::Query, "projectID: it is missing"))?;
    let projects = known_projects(&app, &workspace).await?;
    let project = projects.get(id).ok_or_else(|| ApiError::no_project(id))?;
    Ok(Json(git::worktrees(&Git::at(&project.canonical)).await))
}

#[derive(Deserialize)]
struct NamedProject {
    #[serde(rename = "projectID")]
    id: String,
}

/// The list of worktrees is read from git for each request, so that of a known project is always current.
async fn refresh_worktrees(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    Json(NamedProject { id }): Json<NamedProject>,
) -> Answer<StatusCode> {
    if !known_projects(&app, &workspace).await?.contains_key(&id) {
        return Err(ApiError::no_project(&id));
    }
    Ok(StatusCode::NO_CONTENT)
}

/// The locations that a client has opened, or that have an open session or running work.
fn locations_in_use(app: &Services, workspace: &Workspace) -> Vec<Location> {
    let mut directories: BTreeSet<_> = workspace.opened().into_keys().collect();
    directories.extend(app.sessions.registry.all_open().iter().map(|session| session.location().directory));
    directories.extend(app.board.running(|_| true).iter().map(|work| work.location.directory.clone()));
    directories.into_iter().map(|directory| Location { directory }).collect()
}

/// The projects that have sessions or that a client has opened, by id. One whose folder hangs is left out.
async fn known_projects(app: &Services, workspace: &Workspace) -> Answer<IndexMap<String, ProjectInfo>> {
    let mut directories = app.store.sessions.directories(MAX_DIRECTORIES).await?;
    directories.extend(workspace.opened().into_iter().map(|(directory, time)| (directory, time, time)));
    let folders = directories.iter().map(|(directory, ..)| (directory.into(), directory.clone())).collect();
    let found = folder::look_each(folders, |_, directory| Project::of(&Location { directory })).await;
    let mut projects = IndexMap::new();
    for ((_, first_used, last_used), project) in directories.into_iter().zip(found) {
        let Ok(Project { id, canonical, git_dir, .. }) = project else { continue };
        let time = ProjectTime { created: first_used, updated: last_used, active: last_used };
        let vcs = git_dir.is_some().then_some("git");
        let info =
            projects.entry(id.clone()).or_insert(ProjectInfo { id, canonical, vcs, time, sandboxes: [] });
        info.time.created = info.time.created.min(first_used);
        info.time.updated = info.time.updated.max(last_used);
        info.time.active = info.time.updated;
    }
    Ok(projects)
}
