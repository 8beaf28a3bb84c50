//! The work-status routes, which the run token opens.

mod subagents;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde::Serialize;
pub use subagents::SubagentList;

use super::terminal;
use crate::agent::{Goal, WakeSource};
use crate::board::Item;
use crate::http::api::shells;
use crate::http::extract::Ids;
use crate::http::owners::lineage;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, OutputPage, SessionId, ShellId};
use crate::source::upstream::Mirror;
use crate::store::{EndingCounts, EndingsQuery, JournalPage};
use crate::util::{Millis, now_millis};
use crate::work::todo::Phase;
use crate::work::{Kind, Stopper, Work};

const DEFAULT_ENDINGS: u64 = 20;
const MAX_ENDINGS: u64 = 10_000;
const DEFAULT_JOURNAL_PAGE: u64 = 100;
const MAX_JOURNAL_PAGE: u64 = 500;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/backroom/work-status/{session}", get(snapshot))
        .route("/backroom/work-status/{session}/events", get(journal))
        .route("/backroom/work-status/{session}/goal/fire", post(fire_goal))
        .route("/backroom/work-status/{session}/work/{id}", get(item))
        .route("/backroom/work-status/{session}/work/{id}/output", get(output))
        .route("/backroom/work-status/{session}/work/{id}/screen", get(screen))
        .route("/backroom/work-status/{session}/work/{id}/stop", post(stop))
        .route("/backroom/work-status/{session}/subagents/{child}/stop", post(subagents::stop))
        .route("/antechamber/work-status/{session}", get(snapshot))
        .route("/antechamber/work-status/{session}/goal/fire", post(fire_goal))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Snapshot {
    version: u8,
    #[serde(rename = "sessionID")]
    session: SessionId,
    generated_at: Millis,
    #[serde(flatten)]
    plans: Plans,
    #[serde(flatten)]
    subagents: SubagentList,
    work: Vec<Item>,
    endings: EndingCounts,
    monitors: Vec<Item>,
    eval_cells: Vec<Item>,
    background: Vec<Item>,
}

/// What a session's agent has planned, and what will wake it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plans {
    /// The agent is running in this server.
    pub live: bool,
    todo: Vec<Phase>,
    goal: Option<Goal>,
    wake_sources: Vec<WakeSource>,
}

impl Plans {
    pub fn of(app: &Services, session: &SessionId, todo: Vec<Phase>) -> Self {
        let wake_sources = app.sessions.registry.wake_sources(session);
        let live = wake_sources.is_some();
        let wake_sources = Arc::unwrap_or_clone(wake_sources.unwrap_or_default());
        Self { live, todo, goal: wake_sources.goal, wake_sources: wake_sources.sources }
    }
}

/// The endings that `ended` and `failed` ask for.
pub fn endings_query(query: &Query, default_limit: u64) -> Answer<EndingsQuery> {
    let bounded = |count: u64| count.min(MAX_ENDINGS) as usize;
    Ok(EndingsQuery {
        limit: bounded(query.count("ended")?.unwrap_or(default_limit)),
        failed_limit: query.count("failed")?.map(bounded),
        ..EndingsQuery::default()
    })
}

async fn snapshot(State(app): App, Ids(session): Ids<SessionId>, query: Query) -> Answer<Json<Snapshot>> {
    let wanted = endings_query(&query, DEFAULT_ENDINGS)?;
    let lineage = lineage(&app, &session).await?;
    let subagents = SubagentList::of(&app, &lineage).await?;
    let mut works = app.board.running(|work| belongs_to(work, &lineage));
    let (ended, endings) =
        app.store.endings.matching(EndingsQuery { sessions: Some(lineage), ..wanted }).await?;
    works.extend(ended.into_iter().map(Arc::new));
    let work = app.board.lists.sampled_items(works).await;
    let of_kind = |kind| work.iter().filter(|item| item.details.kind() == kind).cloned().collect();
    let todo = app.store.sessions.get(&session).await?.map(|record| record.todo).unwrap_or_default();
    let mut plans = Plans::of(&app, &session, todo);
    plans.live |= app.mirror.as_ref().is_some_and(Mirror::is_connected);
    Ok(Json(Snapshot {
        version: 1,
        session,
        generated_at: now_millis(),
        plans,
        subagents,
        monitors: of_kind(Kind::Monitor),
        eval_cells: of_kind(Kind::Eval),
        background: of_kind(Kind::Terminal),
        work,
        endings: EndingCounts::sum(&endings),
    }))
}

async fn journal(State(app): App, Ids(session): Ids<SessionId>, query: Query) -> Answer<Json<JournalPage>> {
    let after = query.count("after_seq")?.unwrap_or(0) as i64;
    let limit = query.count("limit")?.unwrap_or(DEFAULT_JOURNAL_PAGE).min(MAX_JOURNAL_PAGE) as u32;
    lineage(&app, &session).await?;
    Ok(Json(app.store.journal.page(&session, after, limit).await?))
}

async fn item(State(app): App, Ids((session, id)): Ids<(SessionId, ShellId)>) -> Answer<Json<Item>> {
    let work = work_within(&app, &session, &id).await?;
    Ok(Json(app.board.item(&work)))
}

async fn screen(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, ShellId)>,
    query: Query,
) -> Answer<impl IntoResponse> {
    work_within(&app, &session, &id).await?;
    terminal::screen(State(app), Ids(id), query).await
}

async fn output(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, ShellId)>,
    query: Query,
) -> Answer<Json<OutputPage>> {
    work_within(&app, &session, &id).await?;
    shells::page(&app, &id, &query).await.map(Json)
}

async fn stop(State(app): App, Ids((session, id)): Ids<(SessionId, ShellId)>) -> Answer<StatusCode> {
    work_within(&app, &session, &id).await?;
    app.board.stop(&id, Stopper::User).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn fire_goal(State(app): App, Ids(session): Ids<SessionId>) -> Answer<StatusCode> {
    if app.mirror.is_some() {
        lineage(&app, &session).await?;
        return Err(ApiError::refused("A session of the upstream OpenCode has no goal timer to fire"));
    }
    app.sessions.prompting.fire_goal(&app.sessions.registry.open(&session).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The work, if it belongs to the session or to one beneath it.
async fn work_within(app: &Services, session: &SessionId, id: &ShellId) -> Answer<Arc<Work>> {
    let lineage = lineage(app, session).await?;
    let work = app.board.get(id).await?;
    if !belongs_to(&work, &lineage) {
        return Err(ApiError::no_shell(id));
    }
    Ok(work)
}

fn belongs_to(work: &Work, sessions: &[SessionId]) -> bool {
    work.session.as_ref().is_some_and(|owner| sessions.contains(owner))
}
