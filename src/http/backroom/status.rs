//! The work-status routes, which the run token opens.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde::Serialize;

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
use crate::store::JournalPage;
use crate::util::{Millis, now_millis};
use crate::work::todo::Phase;
use crate::work::{Kind, Stopper};

const RECENT_ENDINGS: u32 = 20;
const DEFAULT_JOURNAL_PAGE: u64 = 100;
const MAX_JOURNAL_PAGE: u64 = 500;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/backroom/work-status/{session}", get(snapshot))
        .route("/backroom/work-status/{session}/events", get(journal))
        .route("/backroom/work-status/{session}/goal/fire", post(fire_goal))
        .route("/backroom/work-status/{session}/work/{id}/output", get(output))
        .route("/backroom/work-status/{session}/work/{id}/stop", post(stop))
        .route("/antechamber/work-status/{session}", get(snapshot))
        .route("/antechamber/work-status/{session}/goal/fire", post(fire_goal))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    version: u8,
    #[serde(rename = "sessionID")]
    session: SessionId,
    live: bool,
    generated_at: Millis,
    todo: Vec<Phase>,
    goal: Option<Goal>,
    wake_sources: Vec<WakeSource>,
    work: Vec<Item>,
    monitors: Vec<Item>,
    eval_cells: Vec<Item>,
    background: Vec<Item>,
}

pub async fn snapshot(State(app): App, Ids(session): Ids<SessionId>) -> Answer<Json<Snapshot>> {
    let lineage = lineage(&app, &session).await?;
    let mut works =
        app.board.running(|work| work.session.as_ref().is_some_and(|owner| lineage.contains(owner)));
    works.extend(app.store.endings(Some(&lineage), RECENT_ENDINGS).await?.into_iter().map(Arc::new));
    let work = app.board.sampled_items(works).await;
    let of_kind = |kind| work.iter().filter(|item| item.kind == kind).cloned().collect();
    let todo = app.store.session(&session).await?.map(|record| record.todo).unwrap_or_default();
    let wake_sources = app.sessions.registry.wake_sources(&session).await;
    let live = wake_sources.is_some();
    let wake_sources = wake_sources.unwrap_or_default();
    Ok(Json(Snapshot {
        version: 1,
        session,
        live: live || app.mirror.as_ref().is_some_and(Mirror::is_connected),
        generated_at: now_millis(),
        todo,
        goal: wake_sources.goal,
        wake_sources: wake_sources.sources,
        monitors: of_kind(Kind::Monitor),
        eval_cells: of_kind(Kind::Eval),
        background: of_kind(Kind::Terminal),
        work,
    }))
}

pub async fn journal(
    State(app): App,
    Ids(session): Ids<SessionId>,
    query: Query,
) -> Answer<Json<JournalPage>> {
    let after = query.count("after_seq")?.unwrap_or(0) as i64;
    let limit = query.count("limit")?.unwrap_or(DEFAULT_JOURNAL_PAGE).min(MAX_JOURNAL_PAGE) as u32;
    lineage(&app, &session).await?;
    Ok(Json(app.store.journal_page(&session, after, limit).await?))
}

pub async fn output(
    State(app): App,
    Ids((session, id)): Ids<(SessionId, ShellId)>,
    query: Query,
) -> Answer<Json<OutputPage>> {
    ensure_within(&app, &session, &id).await?;
    shells::page(&app, &id, &query).await.map(Json)
}

pub async fn stop(State(app): App, Ids((session, id)): Ids<(SessionId, ShellId)>) -> Answer<StatusCode> {
    ensure_within(&app, &session, &id).await?;
    app.board.stop(&id, Stopper::User).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn fire_goal(State(app): App, Ids(session): Ids<SessionId>) -> Answer<StatusCode> {
    if app.mirror.is_some() {
        lineage(&app, &session).await?;
        return Err(ApiError::refused("A session of the upstream OpenCode has no goal timer to fire"));
    }
    app.sessions.prompting.fire_goal(&app.sessions.registry.open(&session).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn ensure_within(app: &Services, session: &SessionId, id: &ShellId) -> Answer<()> {
    let (lineage, work) = (lineage(app, session).await?, app.board.get(id).await?);
    work.session
        .as_ref()
        .filter(|owner| lineage.contains(owner))
        .map(drop)
        .ok_or_else(|| ApiError::no_shell(id))
}
