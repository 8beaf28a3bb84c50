//! The subagents beneath a session, as the snapshot and the page list them, and the route that stops one.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::http::extract::Ids;
use crate::http::owners::lineage;
use crate::http::reply::{Answer, run_to_completion};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, SessionId};
use crate::store::{SubagentRecord, SubagentState};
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
    reason: Option<String>,
    stoppable: bool,
    waiting_for_input: bool,
    started_at: Millis,
    ended_at: Option<Millis>,
    cost: Option<f64>,
    activity: Option<String>,
    waits_for: Vec<SessionId>,
}

impl SubagentList {
    /// Those that a session of `lineage` started, oldest first. If there are too many, the oldest of those that have
    /// nothing running are left out.
    pub async fn of(app: &Services, lineage: &[SessionId]) -> Answer<Self> {
        let mut known = app.sessions.subagents.started_by(lineage).await?;
        // A subagent's session may have been deleted, or may be about to be created.
        let sessions: HashSet<_> = lineage.iter().collect();
        known.retain(|subagent| sessions.contains(&subagent.session));
        let stoppable = with_something_running(app, &known);
        let mut listed: Vec<_> = known.iter().enumerate().collect();
        listed.sort_by_key(|(place, subagent)| {
            let is_over = subagent.state.has_ended() && !stoppable.contains(&subagent.session);
            (is_over, Reverse((subagent.started_at, *place)))
        });
        listed.truncate(MAX_LISTED);
        listed.sort_by_key(|(place, subagent)| (subagent.started_at, *place));
        let mut subagents = Vec::new();
        for (_, subagent) in listed {
            let mut item = item(app, subagent, stoppable.contains(&subagent.session)).await?;
            item.waits_for.retain(|other| sessions.contains(other));
            subagents.push(item);
        }
        Ok(Self { subagents, subagent_count: known.len() })
    }
}

/// The sessions of the subagents that are at work or have running work, and of all above those.
fn with_something_running(app: &Services, known: &[Arc<SubagentRecord>]) -> HashSet<SessionId> {
    let parents: HashMap<_, _> = known.iter().map(|subagent| (&subagent.session, &subagent.parent)).collect();
    let work = app.board.running(|work| work.unstoppable.is_none());
    let active = known.iter().filter(|subagent| subagent.state.is_active()).map(|subagent| &subagent.session);
    let mut found = HashSet::new();
    for mut session in active.chain(work.iter().filter_map(|work| work.session.as_ref())) {
        while let Some(parent) = parents.get(session)
            && found.insert(session.clone())
        {
            session = parent;
        }
    }
    found
}

async fn item(app: &Services, subagent: &SubagentRecord, stoppable: bool) -> Answer<SubagentItem> {
    let subagent = subagent.clone();
    let mut cost = subagent.cost;
    if cost.is_none() {
        // The session adds up the costs of its steps. Zero means that none was reported.
        let record = app.store.sessions.get(&subagent.session).await?;
        cost = record.map(|record| record.info.cost).filter(|cost| *cost > 0.0);
    }
    Ok(SubagentItem {
        session: subagent.session,
        parent: subagent.parent,
        name: subagent.title,
        kind: subagent.kind,
        state: subagent.state,
        reason: subagent.reason,
        stoppable,
        waiting_for_input: subagent.waits_for_input,
        started_at: subagent.started_at,
        ended_at: subagent.ended_at,
        cost,
        activity: subagent.activity,
        waits_for: subagent.waits_for,
    })
}

/// Answers once the subagent, those beneath it and their work are gone. It stops no session that is not a subagent's.
pub async fn stop(State(app): App, Ids((session, child)): Ids<(SessionId, SessionId)>) -> Answer<StatusCode> {
    if !lineage(&app, &session).await?.contains(&child) {
        return Err(ApiError::no_session(&child));
    }
    let Some(link) = app.store.sessions.get(&child).await?.and_then(|record| record.subagent) else {
        let reason = format!("{child} is not a subagent of an agent that backroom started");
        return Err(ApiError::refused(reason).with_code("not-a-subagent"));
    };
    run_to_completion(async move { app.sessions.subagents.stop(&child, &link).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}
