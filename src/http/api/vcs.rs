//! A project's git repository: its branches and its changes.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};

use super::projects;
use super::workspace::Workspace;
use crate::http::extract::Place;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, Frame, Located, Nothing, RequestPart, ReviewBase, Vcs};
use crate::workspace::git::{self, Detail, Git, Mode};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/vcs", get(info))
        .route("/api/vcs/base", get(base))
        .route("/api/vcs/branch", get(branches))
        .route("/api/vcs/status", get(status))
        .route("/api/vcs/diff", get(diff))
        .route("/api/vcs/init", post(init))
}

/// A client that has asked for the branch is told when it changes.
async fn info(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    Place(location): Place,
) -> Answer<Json<Located<Vcs>>> {
    projects::load(&app, &workspace, &location).await?;
    Ok(Json(Located { data: git::info(&Git::at(&location.directory)).await, location }))
}

async fn base(Place(location): Place) -> Answer<Json<Located<Option<ReviewBase>>>> {
    Ok(Json(Located { data: git::review_base(&Git::at(&location.directory)).await?, location }))
}

async fn branches(Place(location): Place, query: Query) -> Answer<Json<Located<Vec<String>>>> {
    let mut data = git::branches(&Git::at(&location.directory)).await;
    let search = query.text("search").unwrap_or_default().to_lowercase();
    data.retain(|name| name.to_lowercase().contains(&search));
    data.truncate(query.count("limit")?.unwrap_or(u64::MAX) as usize);
    Ok(Json(Located { location, data }))
}

async fn status(Extension(workspace): Extension<Workspace>, Place(location): Place) -> Answer<Response> {
    let changes = async {
        let data = git::changes(&Git::at(&location.directory), Mode::Working, None, Detail::Counts).await?;
        Ok(Located { location, data })
    };
    workspace.large_answer(changes).await
}

async fn diff(
    Extension(workspace): Extension<Workspace>,
    Place(location): Place,
    query: Query,
) -> Answer<Response> {
    let mode = query
        .choice("mode")?
        .ok_or_else(|| ApiError::malformed(RequestPart::Query, "mode: it is missing"))?;
    let detail = Detail::Patches { context: query.count("context")? };
    let changes = async {
        let data = git::changes(&Git::at(&location.directory), mode, query.text("base"), detail).await?;
        Ok(Located { location, data })
    };
    workspace.large_answer(changes).await
}

async fn init(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    Place(location): Place,
    query: Query,
) -> Answer<StatusCode> {
    if query.text("provider").is_some_and(|provider| provider != "git") {
        return Err(ApiError::malformed(RequestPart::Query, "provider: backroom supports only git"));
    }
    git::init(&Git::at(&location.directory)).await?;
    // Loading the location anew announces its project, and this frame has clients read the rest again.
    workspace.close(&location);
    projects::load(&app, &workspace, &location).await?;
    app.bus.publish(&Frame::new("location.shutdown", Some(&location), Nothing {}));
    Ok(StatusCode::NO_CONTENT)
}
