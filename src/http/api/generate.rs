//! Text that is generated outside any conversation, such as a commit message or a side question.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::post;
use serde::{Deserialize, Serialize};

use crate::agent::Generated;
use crate::http::extract::{Ids, Place};
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{Data, ModelRef, SessionId, Tokens};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/experimental/generate/text", post(text))
        .route("/api/session/{id}/generate", post(text_in_session))
}

#[derive(Deserialize)]
struct Prompt {
    prompt: String,
    model: Option<ModelRef>,
}

#[derive(Serialize)]
struct Text {
    text: String,
}

#[derive(Serialize)]
struct TextWithUsage {
    text: String,
    tokens: Tokens,
    cost: f64,
}

async fn text(State(app): App, Place(location): Place, Json(body): Json<Prompt>) -> Answer<Json<Data<Text>>> {
    let generated = app.sessions.generator.text(&location, body.prompt, body.model).await?;
    Ok(Json(Data { data: Text { text: generated.text } }))
}

async fn text_in_session(
    State(app): App,
    Ids(id): Ids<SessionId>,
    Json(body): Json<Prompt>,
) -> Answer<Json<Data<TextWithUsage>>> {
    let session = app.sessions.registry.open(&id).await?;
    let Generated { text, tokens, cost } =
        app.sessions.generator.text_in_session(&session, body.prompt).await?;
    Ok(Json(Data { data: TextWithUsage { text, tokens, cost } }))
}
