//! The stream that tells the page when to read its overview again.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde::Serialize;

use crate::http::api::events;
use crate::http::services::App;
use crate::json;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Signal<'a> {
    Hello { run: &'a str, revision: u64 },
    Changed { revision: u64 },
    Heartbeat { revision: u64 },
}

/// Server-sent events. Nothing is queued for a slow reader: it gets the newest revision when it reads again.
pub async fn changes(State(app): App) -> impl IntoResponse {
    let mut revisions = app.board.revision();
    let revision = *revisions.borrow_and_update();
    let hello = event(&Signal::Hello { run: &app.credentials.passes.run, revision });
    let later = stream::unfold(revisions, async |mut revisions| {
        let changed = tokio::time::timeout(events::HEARTBEAT_INTERVAL, revisions.changed()).await;
        let revision = *revisions.borrow_and_update();
        let signal = match changed {
            Ok(Ok(())) => Signal::Changed { revision },
            Ok(Err(_)) => return None,
            Err(_) => Signal::Heartbeat { revision },
        };
        Some((event(&signal), revisions))
    });
    (events::HEADERS, Body::from_stream(stream::iter([hello]).chain(later).map(Ok::<_, Infallible>)))
}

fn event(signal: &Signal) -> String {
    format!("data: {}\n\n", json::encode(signal))
}
