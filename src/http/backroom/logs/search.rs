//! The routes that search a log and page backwards through it, under the password and under the run token.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::routing::get;
use serde::{Deserialize, Serialize};

use super::blocking::{Matchers, unreadable};
use crate::http::extract::Ids;
use crate::http::owners::lineage;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::log::{Direction, MAX_PAGE_BYTES, PatternOptions, Reader, Search, SearchPage};
use crate::opencode::{ApiError, RequestPart, SessionId, ShellId};
use crate::util::try_blocking;

const DEFAULT_MATCHES: u64 = 100;
const MAX_MATCHES: u64 = 1000;
const MAX_CONTEXT_LINES: u64 = 100;
const DEFAULT_TAIL_BYTES: u64 = 64 << 10;
/// A search that has not been answered after this long, because others came before it, is refused.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(30);

static SEARCHES: Matchers = Matchers::new();

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/backroom/work/{id}/search", get(search))
        .route("/backroom/work/{id}/tail", get(tail))
        .route("/backroom/work-status/{session}/work/{id}/search", get(search))
        .route("/backroom/work-status/{session}/work/{id}/tail", get(tail))
}

/// The work that a path names. If the path names a session too, the work belongs to that session's lineage.
struct NamedWork(ShellId);

#[derive(Deserialize)]
struct WorkPath {
    session: Option<SessionId>,
    id: ShellId,
}

impl FromRequestParts<Arc<Services>> for NamedWork {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<Services>) -> Answer<Self> {
        let Ids(WorkPath { session, id }) = Ids::from_request_parts(parts, app).await?;
        let work = app.board.get(&id).await?;
        if let Some(session) = session {
            let lineage = lineage(app, &session).await?;
            if !work.session.as_ref().is_some_and(|owner| lineage.contains(owner)) {
                return Err(ApiError::no_shell(&id));
            }
        }
        Ok(Self(id))
    }
}

async fn search(State(app): App, NamedWork(id): NamedWork, query: Query) -> Answer<Json<SearchPage>> {
    let pattern: String = query
        .parse("pattern")?
        .ok_or_else(|| ApiError::malformed(RequestPart::Query, "pattern: it is missing"))?;
    let options = PatternOptions {
        literal: query.parse("literal")?.unwrap_or(false),
        ignore_case: query.parse("ignoreCase")?.unwrap_or(false),
    };
    let direction = query.choice("direction")?.unwrap_or(Direction::Forward);
    let default_cursor = if direction == Direction::Forward { 0 } else { u64::MAX };
    let answer = async {
        let search = Search {
            log: app.board.log(&id),
            direction,
            cursor: query.count("cursor")?.unwrap_or(default_cursor),
            limit: query.count("limit")?.unwrap_or(DEFAULT_MATCHES).min(MAX_MATCHES) as usize,
            context: query.count("context")?.unwrap_or(0).min(MAX_CONTEXT_LINES) as usize,
            count: query.parse("count")?.unwrap_or(false),
            pattern: SEARCHES.compile(pattern, options).await?,
        };
        let pattern = search.pattern.clone();
        SEARCHES.run(&pattern, move || search.run()).await?.map_err(|error| unreadable(&id, error))
    };
    match tokio::time::timeout(SEARCH_TIMEOUT, answer).await {
        Ok(page) => page.map(Json),
        Err(_) => Err(ApiError::unavailable("Too many searches are running. Try again").with_code("busy")),
    }
}

/// The text of a log from `start` to `cursor`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TailPage {
    output: String,
    start: u64,
    cursor: u64,
    size: u64,
    kept_from: u64,
}

async fn tail(State(app): App, NamedWork(id): NamedWork, query: Query) -> Answer<Json<TailPage>> {
    let before = query.count("before")?.unwrap_or(u64::MAX);
    let limit = query.count("limit")?.unwrap_or(DEFAULT_TAIL_BYTES).min(MAX_PAGE_BYTES);
    let lines = query.count("lines")?;
    let log = app.board.log(&id);
    let read = move || {
        let kept_from = log.kept_range()?.start;
        let mut chunk = Reader::new(log, before).read_back(limit)?;
        if let Some(lines) = lines {
            chunk.keep_last_lines(lines as usize);
        }
        Ok(TailPage {
            start: chunk.start,
            cursor: chunk.end(),
            size: chunk.size,
            kept_from,
            output: chunk.text,
        })
    };
    let page = try_blocking(read).await.map_err(ApiError::internal)?;
    page.map(Json).map_err(|error| unreadable(&id, error))
}
