//! `GET /api/experimental/session/stats`: activity, usage and tool calls in a range of time.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use jiff::tz::TimeZone;

use super::pages::{PAGE_BYTES, Pages};
use super::totals::{CountedSession, Statistics, ToolDetail, Totals};
use crate::http::api::workspace::Workspace;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::App;
use crate::opencode::{ApiError, Data, RequestPart, SessionId};
use crate::store::{Direction, SessionKey, SessionQuery, Store};
use crate::util::{Millis, blocking, now_millis};

const PAGE_SESSIONS: u32 = 32;
const MAX_SESSIONS: usize = 100_000;
/// OpenChamber gives up after four minutes.
const TIMEOUT: Duration = Duration::from_secs(200);

pub async fn statistics(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    query: Query,
) -> Answer<Json<Data<Statistics>>> {
    let from = query.count("from")?.map(|from| from as Millis);
    let to = query.count("to")?.map_or_else(now_millis, |to| to as Millis);
    if from.is_some_and(|from| from >= to) {
        return Err(ApiError::malformed(RequestPart::Query, "to: the range must end after it starts"));
    }
    let zone = match query.text("timezone") {
        Some(name) => TimeZone::get(name).map_err(|_| {
            ApiError::malformed(RequestPart::Query, format!("timezone: {name} is not known here"))
        })?,
        None => TimeZone::UTC,
    };
    let detail = query.choice("tools")?.unwrap_or(ToolDetail::Summary);
    let project = query.parse("project")?;

    let _permit = workspace.reserve(PAGE_BYTES).await?;
    let count = async {
        let mut totals = Totals::new(from, to, zone);
        for (id, session) in sessions(&app.store, project, from).await? {
            totals = add_session(totals, Pages::new(app.store.clone(), id), session).await?;
        }
        Ok(Json(Data { data: blocking(move || totals.finish(detail)).await }))
    };
    tokio::time::timeout(TIMEOUT, count)
        .await
        .map_err(|_| too_much(format!("took over {} s", TIMEOUT.as_secs())))?
}

/// The sessions that may have a message at or after `from`.
async fn sessions(
    store: &Store,
    project: Option<String>,
    from: Option<Millis>,
) -> Answer<BTreeMap<SessionId, CountedSession>> {
    // Oldest first, so that a session that is updated meanwhile moves ahead of us and is not missed.
    let mut query = SessionQuery { project, order: Direction::Asc, ..SessionQuery::default() };
    let mut sessions = BTreeMap::new();
    loop {
        let page = store.sessions.list(query.clone(), PAGE_SESSIONS).await?;
        let Some(last) = page.last() else { return Ok(sessions) };
        query.after = Some(SessionKey { updated: last.info.time.updated, id: last.info.id.clone() });
        for record in page {
            let info = record.info;
            if record.running || from.is_none_or(|from| info.time.updated >= from) {
                let forked_at = info.fork.is_some().then_some(info.time.created);
                sessions.insert(info.id, CountedSession { is_subagent: info.parent.is_some(), forked_at });
            }
        }
        if sessions.len() > MAX_SESSIONS {
            return Err(too_much(format!("cover over {MAX_SESSIONS} sessions")));
        }
    }
}

async fn add_session(mut totals: Totals, mut pages: Pages, session: CountedSession) -> Answer<Totals> {
    totals.begin_session(session);
    while let Some(page) = pages.next().await? {
        totals = blocking(move || {
            totals.add_messages(&page);
            totals
        })
        .await;
    }
    Ok(totals)
}

fn too_much(reason: String) -> ApiError {
    ApiError::refused(format!("The statistics {reason}. Ask for a shorter range or one project"))
}
