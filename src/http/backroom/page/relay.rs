//! Lets the page act on the work and the sessions of every live server, by passing a request on to the one that has them.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Builder;
use axum::http::{Method, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::http::extract::Ids;
use crate::http::peers;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::json;
use crate::opencode::{ApiError, SessionId, ShellId};
use crate::store::ServerName;

/// Longer than a stop takes with the usual grace period. The work's own grace period is added to it.
const RELAY_TIMEOUT: Duration = Duration::from_secs(12);
const MAX_STOPS: usize = 100;

/// The routes under `/backroom/work/{id}/` that only the work's own server can answer.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Stop,
    Restart,
    Input,
    Screen,
}

impl Action {
    fn route(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Restart => "restart",
            Self::Input => "input",
            Self::Screen => "screen",
        }
    }
}

/// The status and the body that the other server answered with.
type Relayed = (StatusCode, Bytes);

pub async fn relay(
    State(app): App,
    Ids((id, action)): Ids<(ShellId, Action)>,
    request: Request,
) -> Answer<impl IntoResponse> {
    ask_about_work(&app, &id, request.method().clone(), action, request.into_body()).await.map(as_json)
}

pub async fn fire_goal(State(app): App, Ids(session): Ids<SessionId>) -> Answer<impl IntoResponse> {
    ask_about_session(&app, &session, "goal/fire").await.map(as_json)
}

fn as_json((status, body): Relayed) -> impl IntoResponse {
    (status, [(header::CONTENT_TYPE, "application/json")], body)
}

#[derive(Deserialize)]
pub struct Stops {
    ids: Vec<ShellId>,
    #[serde(default)]
    subagents: Vec<SessionId>,
}

#[derive(Serialize)]
pub struct FailedStop {
    id: String,
    message: String,
}

/// Stops all at once, which a browser's six connections could not. It answers with the stops that failed.
pub async fn stop_several(State(app): App, Json(stops): Json<Stops>) -> Answer<Json<Vec<FailedStop>>> {
    if stops.ids.len() + stops.subagents.len() > MAX_STOPS {
        return Err(ApiError::refused(format!("One request may stop at most {MAX_STOPS}")));
    }
    let stop_work = async |id: &ShellId| {
        failure(id, ask_about_work(&app, id, Method::POST, Action::Stop, "{}".into()).await)
    };
    let stop_subagent = async |child: &SessionId| failure(child, ask_to_stop_subagent(&app, child).await);
    let (of_work, of_subagents) = tokio::join!(
        join_all(stops.ids.iter().map(stop_work)),
        join_all(stops.subagents.iter().map(stop_subagent))
    );
    Ok(Json(of_work.into_iter().chain(of_subagents).flatten().collect()))
}

fn failure(id: &str, answer: Answer<Relayed>) -> Option<FailedStop> {
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
    }
    let message = match answer {
        Ok((status, _)) if status.is_success() => return None,
        Ok((status, body)) => json::decode(&body).map_or(status.to_string(), |Refusal { message }| message),
        Err(error) => error.to_string(),
    };
    Some(FailedStop { id: id.to_owned(), message })
}

async fn ask_to_stop_subagent(app: &Services, child: &SessionId) -> Answer<Relayed> {
    let link = app.store.sessions.get(child).await?.and_then(|record| record.subagent);
    let root = link.as_ref().map_or(child, |link| &link.root);
    ask_about_session(app, root, &format!("subagents/{child}/stop")).await
}

async fn ask_about_session(app: &Services, session: &SessionId, route: &str) -> Answer<Relayed> {
    let request = Request::post(format!("/backroom/work-status/{session}/{route}"));
    let owner = app.store.sessions.owner(session).await?;
    ask_owner(app, owner, request, Body::empty(), RELAY_TIMEOUT).await.ok_or_else(|| silent(session))
}

async fn ask_about_work(
    app: &Services,
    id: &ShellId,
    method: Method,
    action: Action,
    body: Body,
) -> Answer<Relayed> {
    let (work, owner) = app.store.work.get(id).await?.ok_or_else(|| ApiError::no_shell(id))?;
    let request = Request::builder().method(method).uri(format!("/backroom/work/{id}/{}", action.route()));
    let timeout = RELAY_TIMEOUT + Duration::from_millis(work.options().grace_millis.unwrap_or(0));
    ask_owner(app, owner, request, body, timeout).await.ok_or_else(|| silent(id))
}

/// What has no owner, or a dead one, is ours to answer for.
async fn ask_owner(
    app: &Services,
    owner: Option<ServerName>,
    request: Builder,
    body: Body,
    timeout: Duration,
) -> Option<Relayed> {
    let run = app.store.state.run();
    let server = owner.as_ref().filter(|owner| run.is_alive(owner)).unwrap_or(app.store.server());
    let request = request.header(header::CONTENT_TYPE, "application/json");
    tokio::time::timeout(timeout, peers::ask(&run.socket(server), request, body)).await.ok()?
}

fn silent(id: &str) -> ApiError {
    ApiError::unavailable(format!("The server that runs {id} does not answer")).with_code("server-silent")
}
