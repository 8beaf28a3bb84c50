//! Our own routes, under `/backroom/`. `docs/api.md` describes them.

pub mod logs;
mod page;
mod report;
mod status;
pub mod terminal;
pub mod work;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;

use super::services::Services;

pub(super) fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/backroom/report", post(report::receive))
        .merge(work::routes())
        .merge(logs::routes())
        .merge(terminal::routes())
        .merge(status::routes())
        .merge(page::routes())
}
