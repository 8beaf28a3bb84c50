//! Routes that read the output of a piece of work, or wait for it.

mod blocking;
mod search;
pub mod until;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};

use crate::board::Item;
use crate::http::api::shells;
use crate::http::extract::Ids;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::json;
use crate::log::{Chunk, LastLine, Reader};
use crate::opencode::{OutputPage, ShellId};
use crate::work::Role;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/backroom/work/{id}/output", get(output))
        .route("/backroom/work/{id}/follow", get(follow))
        .route("/backroom/work/{id}/wait", post(wait))
        .route("/backroom/work/{id}/until", get(until::until))
        .merge(search::routes())
}

/// A line of `follow`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Followed {
    Page(OutputPage),
    /// It has moved from the foreground to the background.
    Released(Box<Item>),
    Ended(Box<Item>),
}

pub async fn output(State(app): App, Ids(id): Ids<ShellId>, query: Query) -> Answer<Json<OutputPage>> {
    shells::page(&app, &id, &query).await.map(Json)
}

/// Streams the output from `cursor` as JSON lines, and then the ending.
pub async fn follow(State(app): App, Ids(id): Ids<ShellId>, query: Query) -> Answer<impl IntoResponse> {
    let work = app.board.get(&id).await?;
    let cursor = query.count("cursor")?.unwrap_or(0);
    // Once the stream has begun, it cannot say that the log is unreadable.
    app.board.page(&work, cursor, 1)?;
    let reader = Reader::new(app.board.log(&id), cursor);
    let foreground = query.text("foreground").is_some();
    let lines = futures_util::stream::unfold(Some(reader), move |reader| {
        let app = app.clone();
        let id = id.clone();
        async move {
            let mut reader = reader?;
            let line = next_line(&app, &id, &mut reader, foreground).await.ok()?;
            let goes_on = matches!(line, Followed::Page(_));
            Some((Ok::<_, Infallible>(json::line(&line)), goes_on.then_some(reader)))
        }
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

async fn next_line(app: &Services, id: &ShellId, reader: &mut Reader, foreground: bool) -> Answer<Followed> {
    loop {
        // Work ends after its last output, so the state must be read first.
        let work = app.board.get(id).await?;
        if foreground && work.role != Role::Foreground {
            return Ok(Followed::Released(app.board.item(&work).into()));
        }
        let mut page = reader
            .read_with(LastLine::Take, page_of)
            .await
            .map_err(|error| blocking::unreadable(id, error))?;
        let lost_the_rest = work.ending.as_ref().is_some_and(|ending| ending.discarded > 0);
        page.truncated |= lost_the_rest && page.cursor == page.size;
        if !page.output.is_empty() {
            return Ok(Followed::Page(page));
        }
        if work.ending.is_some() {
            return Ok(Followed::Ended(app.board.item(&work).into()));
        }
        if let Ok(ended) = tokio::time::timeout(FOLLOW_INTERVAL, app.board.ended(id)).await {
            ended?;
        }
    }
}

fn page_of(chunk: Chunk) -> OutputPage {
    OutputPage { cursor: chunk.end(), size: chunk.size, truncated: chunk.dropped > 0, output: chunk.text }
}

pub async fn wait(State(app): App, Ids(id): Ids<ShellId>) -> Answer<Json<Item>> {
    Ok(Json(app.board.item(&*app.board.ended(&id).await?)))
}
