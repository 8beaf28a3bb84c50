//! What the page reads: an overview of all sessions, and a stream that says when to read it again.

use std::collections::BTreeMap;
use std::convert::Infallible;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::agent::{Goal, WakeSource};
use crate::board::Item;
use crate::http::api::events;
use crate::http::backroom::work;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::json;
use crate::opencode::SessionId;
use crate::store::{SessionQuery, SessionRecord};
use crate::util::{Millis, now_millis};
use crate::work::todo::Phase;

/// How many of the newest sessions are searched for a running agent that has no work.
const RECENT_SESSIONS: u32 = 50;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// The work is at least as new as this.
    revision: u64,
    generated_at: Millis,
    work: Vec<Item>,
    sessions: BTreeMap<SessionId, Plans>,
}

/// What a session's snapshot has besides its work.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plans {
    title: Option<String>,
    directory: String,
    live: bool,
    todo: Vec<Phase>,
    goal: Option<Goal>,
    wake_sources: Vec<WakeSource>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Signal<'a> {
    Hello { run: &'a str, revision: u64 },
    Changed { revision: u64 },
    Heartbeat { revision: u64 },
}

/// The work of `GET /backroom/work`, with those of its sessions that we know, and those whose agent runs.
pub async fn overview(State(app): App, query: Query) -> Answer<Json<Overview>> {
    let revision = *app.board.revision().borrow();
    let Json(work) = work::list(State(app.clone()), query).await?;
    let recent = app.store.sessions(SessionQuery::default(), RECENT_SESSIONS).await?;
    let mut sessions = BTreeMap::new();
    for record in recent {
        sessions.extend([plans(&app, record).await]);
    }
    sessions.retain(|_, plans| plans.live);
    for id in work.iter().filter_map(|item| item.session.as_ref()) {
        if !sessions.contains_key(id)
            && let Some(record) = app.store.session(id).await?
        {
            sessions.extend([plans(&app, record).await]);
        }
    }
    Ok(Json(Overview { revision, generated_at: now_millis(), work, sessions }))
}

async fn plans(app: &Services, SessionRecord { info, todo, .. }: SessionRecord) -> (SessionId, Plans) {
    let wake_sources = app.sessions.registry.wake_sources(&info.id).await;
    let live = wake_sources.is_some();
    let wake_sources = wake_sources.unwrap_or_default();
    let plans = Plans {
        title: info.title,
        directory: info.location.directory,
        live,
        todo,
        goal: wake_sources.goal,
        wake_sources: wake_sources.sources,
    };
    (info.id, plans)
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
