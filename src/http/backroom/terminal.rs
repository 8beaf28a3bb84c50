//! Routes for the input and the screen of a piece of work.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};

use crate::http::errors::terminal_error;
use crate::http::extract::Ids;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, ShellId};
use crate::process::terminal::{Client, Keys, StyledSnapshot, TerminalError};
use crate::util::try_blocking;
use crate::work::Kind;

const KEEPER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request for the next screen is held while the screen stays as it is.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(8);

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/backroom/work/{id}/input", post(input))
        .route("/backroom/work/{id}/screen", get(screen))
}

#[derive(Default, Serialize, Deserialize)]
pub struct Typed {
    /// It may be left out if there are keys.
    pub text: Option<String>,
    /// The names of keys to press after the text.
    #[serde(default)]
    pub keys: Vec<String>,
    /// Ends the input after the text and the keys.
    #[serde(default)]
    pub close: bool,
}

pub async fn input(State(app): App, Ids(id): Ids<ShellId>, Json(typed): Json<Typed>) -> Answer<StatusCode> {
    if typed.text.is_none() && typed.keys.is_empty() && !typed.close {
        return Err(ApiError::refused("Nothing to send: give text, keys or close"));
    }
    let keys = Keys::parse(&typed.keys)?;
    let text = typed.text.unwrap_or_default();
    // An agent's own terminal has no keeper to ask, so it gets the keys as text.
    if typed.keys.is_empty() || app.board.get(&id).await?.kind() == Kind::Terminal {
        app.board.send(&id, text + keys.code(false), typed.close).await?;
        return Ok(StatusCode::NO_CONTENT);
    }
    if !text.is_empty() {
        // Nothing may be sent before it is known that the keys can follow.
        with_terminal(&app, &id, |_| Ok(())).await?;
        app.board.send(&id, text, false).await?;
    }
    with_terminal(&app, &id, |client| client.press(keys)).await?;
    if typed.close {
        app.board.send(&id, String::new(), true).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// With `after`, it answers as soon as the screen has another revision. A viewer that asks again at once gets each
/// change as it happens, and a slow one gets the newest screen, where a stream would have queued the older ones.
pub async fn screen(State(app): App, Ids(id): Ids<ShellId>, query: Query) -> Answer<Json<StyledSnapshot>> {
    if let Some(revision) = query.count("after")? {
        let client = with_terminal(&app, &id, Ok).await?;
        // Whatever ends the wait, the snapshot says how things are.
        let _ = tokio::time::timeout(CHANGE_TIMEOUT, client.changed(revision)).await;
    }
    Ok(Json(with_terminal(&app, &id, Client::styled_snapshot).await?))
}

/// Talks to the keeper of a command that runs on a terminal, off the runtime thread.
async fn with_terminal<T: Send + 'static>(
    app: &Services,
    id: &ShellId,
    ask: impl FnOnce(Client) -> Result<T, TerminalError> + Send + 'static,
) -> Answer<T> {
    let failed = |error| terminal_error(id, &error);
    if app.board.get(id).await?.ending.is_some() {
        return Err(failed(TerminalError::Ended));
    }
    let socket = app.store.state.keeper(id).terminal_socket();
    let answer = try_blocking(move || ask(Client::connect(&socket, KEEPER_TIMEOUT)?));
    answer.await.map_err(ApiError::internal)?.map_err(failed)
}
