//! The route table in front of an upstream: work and shells stay ours, and the rest passes through.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::{Method, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use super::api::messages::{Submission, hold_stop_note, stopped_shells};
use super::api::{catalog, shells};
use super::extract::{Ids, MAX_BODY_BYTES, Named};
use super::query::Query;
use super::reply::{Answer, Json};
use super::services::{App, Services};
use super::{auth, owners};
use crate::json;
use crate::opencode::{ApiError, Author, Data, Located, RequestPart, SessionId, ShellId, ShellInfo, VERSION};
use crate::process::own_pid;
use crate::source::upstream::Mirror;

/// These go to our own table, with all that is beneath them.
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
        .route("/api/session/{id}/synthetic", post(synthetic))
        .fallback(pass)
        .method_not_allowed_fallback(pass)
        .layer(from_fn_with_state(services.clone(), auth::guard))
        .layer(from_fn(pass_if_public))
        .layer(Extension(mirror.clone()))
        .with_state(services);
    let tables = Arc::new([own, guarded].map(TowerToHyperService::new));
    Router::new().fallback(async move |request: Request| -> Answer<Response> {
        mirror.upstream.ensure_no_loop(request.headers())?;
        let [own, guarded] = &*tables;
        let table = if OWN_PATHS.iter().any(|path| is_under(path, &request)) { own } else { guarded };
        Ok(table.call(request).await.into_response())
    })
}

fn is_under(path: &str, request: &Request) -> bool {
    request.uri().path().strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

async fn pass(Extension(mirror): Extension<Mirror>, request: Request) -> Answer<Response> {
    Ok(mirror.upstream.forward(request, true).await?)
}

/// What OpenCode serves without a password goes on without one, so the upstream alone decides: its web app, a CORS
/// preflight, and a terminal's socket that comes with a ticket.
async fn pass_if_public(
    Extension(mirror): Extension<Mirror>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let query = Query::of(request.uri());
    let anonymous =
        !request.headers().contains_key(header::AUTHORIZATION) && query.text("auth_token").is_none();
    let public = match *request.method() {
        Method::OPTIONS => true,
        Method::GET | Method::HEAD if !is_under("/api", &request) => true,
        Method::GET => request.uri().path().ends_with("/connect") && query.text("ticket").is_some(),
        _ => false,
    };
    if anonymous && public {
        Ok(mirror.upstream.forward(request, false).await?)
    } else {
        Ok(next.run(request).await)
    }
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

/// The health check is ours and waits on nothing, but clients learn from it what the upstream can do.
async fn info(app: App, Extension(mirror): Extension<Mirror>) -> Response {
    let Some(mut info) = mirror.info() else { return catalog::info(app).await.into_response() };
    let ours = [("version", VERSION.into()), ("pid", own_pid().into()), ("urls", [&*app.url].into())];
    info.extend(ours.map(|(key, value)| (key.to_owned(), value)));
    Json(info).into_response()
}

/// The directory may exist only where the upstream runs.
async fn list_shells(
    State(app): App,
    Extension(mirror): Extension<Mirror>,
    Named(location): Named,
) -> Answer<Json<Located<Vec<ShellInfo>>>> {
    let unmirrored = match mirror.survey(&location).await {
        Ok(None) if !std::path::Path::new(&location.directory).is_dir() => {
            return Err(ApiError::no_location(location));
        }
        surveyed => surveyed.ok().flatten().unwrap_or_default(),
    };
    let real = location.real();
    let ours = app.board.running(|work| work.real_directory == real);
    let data = ours.iter().map(|work| app.board.info(work)).chain(unmirrored).collect();
    Ok(Json(Located { location, data }))
}

/// A stop note is held here until its stop begins. Any other message goes on as it came.
async fn synthetic(State(app): App, mirror: Extension<Mirror>, request: Request) -> Answer<Response> {
    let (mut head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|error| {
        let reason = format!("The body, which may have {MAX_BODY_BYTES} bytes, was not read: {error}");
        ApiError::malformed(RequestPart::Payload, reason)
    })?;
    if let Ok((id, letter, _)) =
        json::decode(&body).map(|body: Submission| body.into_parts(Author::Synthetic))
        && let Some(shells) = stopped_shells(&letter.payload)?
    {
        let Ids(session) = Ids::<SessionId>::from_request_parts(&mut head, &app).await?;
        owners::open(&app, &session).await?;
        return Ok(
            Json(Data { data: hold_stop_note(&app, &session, &shells, id, letter).await? }).into_response()
        );
    }
    pass(mirror, Request::from_parts(head, Body::from(body))).await
}
