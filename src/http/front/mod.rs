//! The route table in front of an upstream: work and shells stay ours, and the rest passes through.

mod access;
mod stops;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use super::api::{catalog, shells};
use super::auth;
use super::extract::{Ids, Named};
use super::reply::{Answer, Json};
use super::services::{App, Services};
use crate::opencode::{ApiError, Located, ShellId, ShellInfo};
use crate::process::own_pid;
use crate::source::upstream::Mirror;

/// These paths, and everything beneath them, go to our own table.
const OWN_PATHS: [&str; 3] = ["/backroom", "/antechamber", "/api/event"];

/// `own` is the table that serves when there is no upstream.
pub fn router(services: Arc<Services>, mirror: Mirror, own: Router) -> Router {
    let if_recorded = from_fn_with_state(services.clone(), pass_unless_recorded);
    let guarded = Router::new()
        .route("/api/shell/{id}", get(shells::get).delete(shells::stop))
        .route("/api/shell/{id}/output", get(shells::output))
        .route_layer(if_recorded)
        .route("/api/shell", get(list_shells).post(shells::create))
        .route("/api/info", get(info))
        .route("/api/session/{id}/synthetic", post(stops::synthetic))
        .route("/api/session/{id}/interrupt", post(stops::interrupt))
        .route("/api/experimental/job/{id}/cancel", post(stops::cancel_job))
        .fallback(pass)
        .method_not_allowed_fallback(pass)
        .layer(from_fn_with_state(services.clone(), auth::guard))
        .layer(from_fn(access::pass_if_public))
        .layer(Extension(mirror.clone()))
        .with_state(services.clone());
    let tables = Arc::new([own, guarded].map(TowerToHyperService::new));
    Router::new().fallback(async move |request: Request| -> Answer<Response> {
        mirror.upstream.client.ensure_no_loop(request.headers())?;
        let request = access::admit_if_paired(&services, &mirror.upstream, request).await?;
        let [own, guarded] = &*tables;
        let table = if OWN_PATHS.iter().any(|path| access::is_under(path, &request)) { own } else { guarded };
        Ok(table.call(request).await.into_response())
    })
}

async fn pass(Extension(mirror): Extension<Mirror>, request: Request) -> Answer<Response> {
    Ok(mirror.upstream.proxy.forward(request, true).await?)
}

/// The upstream may still have a shell that ended before we came.
async fn pass_unless_recorded(
    State(app): App,
    mirror: Extension<Mirror>,
    Ids(id): Ids<ShellId>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    match app.board.find(&id).await? {
        Some(_) => Ok(next.run(request).await),
        None => pass(mirror, request).await,
    }
}

/// The health check is ours and waits on nothing, but clients learn from it the upstream's version and abilities.
async fn info(app: App, Extension(mirror): Extension<Mirror>) -> Response {
    let Some(mut info) = mirror.info() else { return catalog::info(app).await.into_response() };
    info.insert("pid".to_owned(), own_pid().into());
    info.insert("urls".to_owned(), [&*app.url].into());
    Json(info).into_response()
}

/// The directory may exist only where the upstream runs.
async fn list_shells(
    State(app): App,
    Extension(mirror): Extension<Mirror>,
    Named(location): Named,
) -> Answer<Json<Located<Vec<ShellInfo>>>> {
    let unmirrored = match mirror.survey(&location).await {
        Ok(None) if location.existing().await?.is_none() => {
            return Err(ApiError::no_location(location));
        }
        surveyed => surveyed.ok().flatten().unwrap_or_default(),
    };
    let real = location.resolve_or_assume().await.real;
    let ours = app.board.running(|work| work.real_directory == real);
    let data = ours.iter().map(|work| app.board.info(work)).chain(unmirrored).collect();
    Ok(Json(Located { location, data }))
}
