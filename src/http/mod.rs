//! The route table. One service answers on TCP and on the Unix socket.

mod api;
mod auth;
mod bulk;
mod catalog;
mod chores;
mod dialogs;
mod events;
mod extract;
mod front;
mod jobs;
mod listen;
mod messages;
mod owners;
mod page;
mod report;
mod sessions;
mod shells;
mod status;
pub mod work;
mod workspace;

use std::sync::Arc;

pub use auth::Credentials;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
pub use listen::{serve_tcp, serve_unix};
use serde::Serialize;

use crate::board::Board;
use crate::events::Bus;
use crate::json;
use crate::opencode::ApiError;
use crate::session::Sessions;
use crate::source::command::Commands;
use crate::source::upstream::Mirror;
use crate::store::Store;

/// What handlers work with. They keep no state of their own.
pub struct Services {
    pub board: Board,
    pub bus: Bus,
    pub commands: Commands,
    pub sessions: Sessions,
    /// The upstream, if we front one.
    pub mirror: Option<Mirror>,
    pub store: Store,
    pub credentials: Credentials,
    pub url: String,
    /// The location of a request that names none.
    pub directory: String,
}

type App = axum::extract::State<Arc<Services>>;
type Answer<T> = Result<T, ApiError>;

pub fn router(services: Services) -> Router {
    let services = Arc::new(services);
    match services.mirror.clone() {
        Some(mirror) => front::router(services.clone(), mirror, own_routes(services)),
        None => own_routes(services),
    }
}

fn own_routes(services: Arc<Services>) -> Router {
    Router::new()
        .route("/api/info", get(catalog::info))
        .route("/api/event", get(events::stream))
        .merge(api::routes())
        .route("/api/shell", get(shells::list).post(shells::create))
        .route("/api/shell/{id}", get(shells::get).delete(shells::stop))
        .route("/api/shell/{id}/output", get(shells::output))
        .route("/backroom/report", post(report::receive))
        .route("/backroom/work", get(work::list).post(work::run))
        .route("/backroom/work/{id}", get(work::find).delete(work::remove))
        .route("/backroom/work/{id}/output", get(work::output))
        .route("/backroom/work/{id}/follow", get(work::follow))
        .route("/backroom/work/{id}/wait", post(work::wait))
        .route("/backroom/work/{id}/input", post(work::input))
        .route("/backroom/work/{id}/stop", post(work::stop))
        .route("/backroom/work-status/{session}", get(status::snapshot))
        .route("/backroom/work-status/{session}/events", get(status::journal))
        .route("/backroom/work-status/{session}/goal/fire", post(status::fire_goal))
        .route("/backroom/work-status/{session}/work/{id}/output", get(status::output))
        .route("/backroom/work-status/{session}/work/{id}/stop", post(status::stop))
        .route("/antechamber/work-status/{session}", get(status::snapshot))
        .route("/antechamber/work-status/{session}/goal/fire", post(status::fire_goal))
        .merge(page::routes())
        .fallback(api::unsupported)
        .method_not_allowed_fallback(api::unsupported)
        .layer(axum::middleware::from_fn_with_state(services.clone(), auth::guard))
        .with_state(services)
}

/// A JSON body.
pub struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], json::encode(&self.0)).into_response()
    }
}

/// The one place where errors become responses.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        // A client with no password does not get to keep its connection.
        let challenge =
            [(header::WWW_AUTHENTICATE, "Basic realm=\"Secure Area\""), (header::CONNECTION, "close")];
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some(challenge);
        (status, challenge, Json(self)).into_response()
    }
}

/// Finishes a change even if the client hangs up.
async fn run_to_completion<T: Send + 'static>(
    change: impl Future<Output = Answer<T>> + Send + 'static,
) -> Answer<T> {
    tokio::spawn(change).await.map_err(ApiError::internal)?
}
