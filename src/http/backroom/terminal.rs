//! Routes for the input of a piece of work.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use serde::{Deserialize, Serialize};

use crate::http::extract::Ids;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::ShellId;

pub fn routes() -> Router<Arc<Services>> {
    Router::new().route("/backroom/work/{id}/input", post(input))
}

#[derive(Serialize, Deserialize)]
pub struct Typed {
    pub text: String,
    /// Ends the input after the text.
    #[serde(default)]
    pub close: bool,
}

pub async fn input(State(app): App, Ids(id): Ids<ShellId>, Json(typed): Json<Typed>) -> Answer<StatusCode> {
    app.board.send(&id, typed.text, typed.close).await?;
    Ok(StatusCode::NO_CONTENT)
}
