//! `GET /api/event`: every location's frames, as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use bytes::Bytes;

use crate::http::listen::Peer;
use crate::http::query::Query;
use crate::http::services::App;

/// OpenChamber reconnects after 20 s without a byte.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// The headers of an event stream, which tell proxies not to buffer it.
pub const HEADERS: [(header::HeaderName, &str); 3] = [
    (header::CONTENT_TYPE, "text/event-stream"),
    (header::CACHE_CONTROL, "no-cache, no-transform"),
    (header::HeaderName::from_static("x-accel-buffering"), "no"),
];

pub async fn stream(State(app): App, Extension(peer): Extension<Peer>, query: Query) -> impl IntoResponse {
    let subscriber = app.bus.subscribe(query.all("types").map(str::to_owned).collect(), peer.hang_up);
    let mut heartbeat = tokio::time::interval(HEARTBEAT_INTERVAL);
    heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let chunks =
        futures_util::stream::unfold((subscriber, heartbeat), async |(subscriber, mut heartbeat)| {
            let chunk = tokio::select! {
                biased;
                frame = subscriber.next() => frame,
                _ = heartbeat.tick() => Bytes::from_static(b": heartbeat\n\n"),
            };
            Some((Ok::<_, Infallible>(chunk), (subscriber, heartbeat)))
        });
    (HEADERS, Body::from_stream(chunks))
}
