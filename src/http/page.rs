//! The status page at `/backroom/`.

use std::sync::Arc;

use axum::Router;

use super::Services;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
}
