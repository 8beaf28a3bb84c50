//! The subagents beneath a session, as the snapshot and the page list them, and the route that stops one.

use std::cmp::Reverse;
use std::collections::HashSet;

use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::agent::SubagentState;
use crate::http::extract::Ids;
use crate::http::owners::lineage;
use crate::http::reply::{Answer, run_to_completion};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, SessionId};
use crate::session::KnownSubagent;
use crate::util::Millis;

const MAX_LISTED: usize = 200;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SubagentList {
    subagents: Vec<SubagentItem>,
    /// How many there are, whether or not they are listed.
    subagent_count: usize,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SubagentItem {
    #[serde(rename = "sessionID")]
    session: SessionId,
    #[serde(rename = "parentID")]
    parent: SessionId,
    name: String,
    kind: String,
    state: SubagentState,
    stoppable: bool,
    started_at: Millis,
    ended_at: Option<Millis>,
    cost: Option<f64>,
    activity: Option<String>,
    waits_for: Vec<SessionId>,
}

impl SubagentList {
    /// Those of `known` that a session of `lineage` started, oldest first. If there are too many, the oldest of those
    /// that have ended are left out.
    pub async fn of(app: &Services, known: &[KnownSubagent], lineage: &[SessionId]) -> Answer<Self> {
        let lineage: HashSet<_> = lineage.iter().collect();
        let mut listed: Vec<_> =
            known.iter().filter(|known| lineage.contains(&known.parent)).enumerate().collect();
        let subagent_count = listed.len();
        listed.sort_by_key(|(place, known)| {
            (known.subagent.state.has_ended(), Reverse((known.started_at, *place)))
        });
        listed.truncate(MAX_LISTED);
        listed.sort_by_key(|(place, known)| (known.started_at, *place));
        let mut subagents = Vec::new();
        for (_, one) in listed {
            subagents.push(item(app, one.clone(), known).await?);
        }
        Ok(Self { subagents, subagent_count })
    }
}

async fn item(app: &Services, known: KnownSubagent, all: &[KnownSubagent]) -> Answer<SubagentItem> {
    let subagent = known.subagent;
    let waits_for = all
        .iter()
        .filter(|other| other.parent == known.parent && subagent.waits_for.contains(&other.subagent.id))
        .map(|other| other.session.clone())
        .collect();
    let mut cost = subagent.cost;
    if cost.is_none() {
        // The session adds up the costs of its steps. Zero means that none was reported.
        let record = app.store.sessions.get(&known.session).await?;
        cost = record.map(|record| record.info.cost).filter(|cost| *cost > 0.0);
    }
    Ok(SubagentItem {
        session: known.session,
        parent: known.parent,
        name: subagent.title,
        kind: subagent.kind,
        state: subagent.state,
        stoppable: subagent.state.is_active(),
        started_at: known.started_at,
        ended_at: known.ended_at,
        cost,
        activity: subagent.activity,
        waits_for,
    })
}

/// Answers once the subagent and its work are gone. It stops no session that is not a subagent's.
pub async fn stop(State(app): App, Ids((session, child)): Ids<(SessionId, SessionId)>) -> Answer<StatusCode> {
    if !lineage(&app, &session).await?.contains(&child) {
        return Err(ApiError::no_session(&child));
    }
    if !app.sessions.subagents.list().await.iter().any(|known| known.session == child) {
        let reason = format!("{child} is not a subagent of an agent that runs in this server");
        return Err(ApiError::refused(reason).with_code("not-a-subagent"));
    }
    let child = app.sessions.registry.open(&child).await?;
    run_to_completion(async move { app.sessions.prompting.interrupt(&child, false).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}
