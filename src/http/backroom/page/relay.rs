//! Lets the page act on the work of every live server, by passing a request on to the server that runs the work.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::http::extract::Ids;
use crate::http::peers;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::json;
use crate::opencode::{ApiError, ShellId};

/// Longer than a stop takes with the usual grace period. The work's own grace period is added to it.
const RELAY_TIMEOUT: Duration = Duration::from_secs(12);
const MAX_ANSWER_BYTES: usize = 4 << 20;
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

pub async fn relay(
    State(app): App,
    Ids((id, action)): Ids<(ShellId, Action)>,
    request: Request,
) -> Answer<impl IntoResponse> {
    let (status, body) = ask_owner(&app, &id, request.method().clone(), action, request.into_body()).await?;
    Ok((status, [(header::CONTENT_TYPE, "application/json")], body))
}

#[derive(Deserialize)]
pub struct Stops {
    ids: Vec<ShellId>,
}

#[derive(Serialize)]
pub struct FailedStop {
    id: ShellId,
    message: String,
}

/// Stops all at once, which a browser's six connections could not. It answers with the stops that failed.
pub async fn stop_several(State(app): App, Json(stops): Json<Stops>) -> Answer<Json<Vec<FailedStop>>> {
    if stops.ids.len() > MAX_STOPS {
        return Err(ApiError::refused(format!("ids: one request may stop at most {MAX_STOPS}")));
    }
    let failures = join_all(stops.ids.into_iter().map(|id| try_stop(&app, id))).await;
    Ok(Json(failures.into_iter().flatten().collect()))
}

async fn try_stop(app: &Services, id: ShellId) -> Option<FailedStop> {
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
    }
    let message = match ask_owner(app, &id, Method::POST, Action::Stop, "{}".into()).await {
        Ok((status, _)) if status.is_success() => return None,
        Ok((status, body)) => json::decode(&body).map_or(status.to_string(), |Refusal { message }| message),
        Err(error) => error.to_string(),
    };
    Some(FailedStop { id, message })
}

/// Work that has ended, or whose server is dead, is ours to answer for.
async fn ask_owner(
    app: &Services,
    id: &ShellId,
    method: Method,
    action: Action,
    body: Body,
) -> Answer<(StatusCode, Bytes)> {
    let (work, owner) = app.store.work.get(id).await?.ok_or_else(|| ApiError::no_shell(id))?;
    let state = &app.store.state;
    let server = owner.as_ref().filter(|owner| state.run().is_alive(owner)).unwrap_or(app.store.server());
    let request = Request::builder()
        .method(method)
        .uri(format!("/backroom/work/{id}/{}", action.route()))
        .header(header::HOST, "localhost")
        .header(header::CONTENT_TYPE, "application/json")
        .body(body)
        .map_err(ApiError::internal)?;
    let exchange = async {
        let stream = peers::connect(&state.run().socket(server)).ok()?;
        let (head, body) = peers::exchange(stream, request).await.ok()?.into_parts();
        let body = axum::body::to_bytes(Body::new(body), MAX_ANSWER_BYTES).await.ok()?;
        Some((head.status, body))
    };
    let timeout = RELAY_TIMEOUT + Duration::from_millis(work.options().grace_millis.unwrap_or(0));
    tokio::time::timeout(timeout, exchange).await.ok().flatten().ok_or_else(|| {
        ApiError::unavailable(format!("The server that runs {id} does not answer")).with_code("server-silent")
    })
}
