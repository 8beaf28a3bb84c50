//! Routes that read whole histories: a session's export, and statistics over all sessions.

mod export;
mod pages;
mod statistics;
mod totals;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;

use crate::http::services::Services;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/experimental/session/{id}/export", get(export::export))
        .route("/api/experimental/session/stats", get(statistics::statistics))
}
