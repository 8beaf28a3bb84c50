//! The work-status routes, which the run token opens.

use std::sync::Arc;

use axum::extract::State;
use serde::Serialize;

use super::extract::Ids;
use super::{Answer, App, Json};
use crate::board::Item;
use crate::opencode::{ApiError, Nothing, SessionId};
use crate::util::{Millis, now_millis};
use crate::work::Kind;

const RECENT_ENDINGS: u32 = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    version: u8,
    #[serde(rename = "sessionID")]
    session: SessionId,
    live: bool,
    generated_at: Millis,
    todo: Vec<Nothing>,
    goal: Option<Nothing>,
    wake_sources: Vec<Nothing>,
    work: Vec<Item>,
    monitors: Vec<Item>,
    eval_cells: Vec<Item>,
    background: Vec<Item>,
}

pub async fn snapshot(State(app): App, Ids(session): Ids<SessionId>) -> Answer<Json<Snapshot>> {
    let lineage = app.store.lineage(&session).await?;
    if lineage.is_empty() {
        return Err(ApiError::no_session(&session));
    }
    let mut works =
        app.board.running(|work| work.session.as_ref().is_some_and(|owner| lineage.contains(owner)));
    works.extend(app.store.endings(Some(&lineage), RECENT_ENDINGS).await?.into_iter().map(Arc::new));
    let work = app.board.sampled_items(works).await;
    let of_kind = |kind| work.iter().filter(|item| item.kind == kind).cloned().collect();
    Ok(Json(Snapshot {
        version: 1,
        live: app.sessions.held(&session).is_some_and(|session| session.agent().is_some()),
        session,
        generated_at: now_millis(),
        todo: Vec::new(),
        goal: None,
        wake_sources: Vec::new(),
        monitors: of_kind(Kind::Monitor),
        eval_cells: of_kind(Kind::Eval),
        background: of_kind(Kind::Terminal),
        work,
    }))
}
