//! `POST /backroom/report`: execution events come in, and rejections and stops go out, both as they happen.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};

use crate::http::extract::Named;
use crate::http::owners;
use crate::http::query::Query;
use crate::http::reply::Answer;
use crate::http::services::{App, Services};
use crate::json;
use crate::lines::Lines;
use crate::opencode::{ApiError, SessionId};
use crate::source::Owner;
use crate::source::report::{self, MAX_LINE_BYTES, Owners, Terms};

pub async fn receive(
    State(app): App,
    Named(location): Named,
    query: Query,
    headers: HeaderMap,
    body: Body,
) -> Answer<impl IntoResponse> {
    let stoppable = query.parse("stoppable")?.unwrap_or(false);
    let owner = match query.parse("session")? {
        Some(session) => Some(owners::open(&app, &session).await?),
        None => None,
    };
    let folder = location.resolve().await?;
    let mut chunks = body.into_data_stream().peekable();
    if headers.contains_key(header::EXPECT) {
        // Reading sends "100 Continue". A client that gets our answer first may never send its body.
        std::pin::Pin::new(&mut chunks).peek().await;
    }
    let lines = Lines::of_body(Body::from_stream(report::decode(chunks)), MAX_LINE_BYTES);
    let mut replies = report::follow(app.board.clone(), app, Terms { owner, folder, stoppable }, lines);
    let answer = stream::poll_fn(move |context| replies.poll_recv(context));
    let answer = answer.map(|reply| Ok::<_, Infallible>(json::line(&reply)));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(answer)))
}

impl Owners for Arc<Services> {
    type Error = ApiError;

    async fn open(&self, session: &SessionId) -> Answer<Owner> {
        owners::open(self, session).await
    }
}
