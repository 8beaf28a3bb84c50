//! The sessions that the page lists, with their plans and subagents. Each is described by the server that runs its agent.

use std::collections::{BTreeMap, HashSet};

use axum::extract::State;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;

use super::projects::roots_of;
use crate::board::Item;
use crate::http::backroom::status::{Plans, SubagentList};
use crate::http::peers;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::json;
use crate::opencode::SessionId;
use crate::store::SessionQuery;
use crate::util::{Millis, now_millis};

pub const LIVE_PATH: &str = "/backroom/page/sessions";
/// How many of the newest sessions are searched for a running agent that has no work.
const RECENT_SESSIONS: u32 = 50;
/// How long a failed subagent keeps its session on the page after their agent has ended.
const FAILED_SUBAGENT_MILLIS: Millis = 24 * 3600 * 1000;

/// Each value is an encoded `Summary`.
pub type Summaries = BTreeMap<SessionId, Box<RawValue>>;

#[skip_serializing_none]
#[derive(Serialize)]
struct Summary<'a> {
    title: Option<String>,
    directory: &'a str,
    /// The root of the directory's project.
    project: &'a str,
    #[serde(flatten)]
    plans: Plans,
    #[serde(flatten)]
    subagents: SubagentList,
}

/// The sessions whose agents run in this server, for the page of another.
pub async fn live(State(app): App) -> Answer<Json<Summaries>> {
    Ok(Json(summaries(&app, app.sessions.subagents.live_roots(), &[]).await?))
}

pub async fn live_elsewhere(app: &Services) -> Summaries {
    let answers = peers::ask_others::<Summaries>(&app.store, LIVE_PATH).await;
    answers.into_iter().filter_map(|(_, answer)| answer).flatten().collect()
}

/// The sessions that have this work, those whose agent runs here, and those with subagents to show.
pub async fn known_here(app: &Services, work: &[Item]) -> Answer<Summaries> {
    let mut roots = app.sessions.subagents.live_roots();
    let failed_since = now_millis() - FAILED_SUBAGENT_MILLIS;
    roots.extend(app.store.subagents.roots_with_failures(failed_since, RECENT_SESSIONS).await?);
    summaries(app, roots, work).await
}

/// The `roots` with their subagents, the sessions of `work`, and the recent sessions whose agent runs here.
async fn summaries(app: &Services, roots: Vec<SessionId>, work: &[Item]) -> Answer<Summaries> {
    let wanted: HashSet<_> = work.iter().filter_map(|item| item.session.as_ref()).chain(&roots).collect();
    let mut records = app.store.sessions.list(SessionQuery::default(), RECENT_SESSIONS).await?;
    for id in &wanted {
        if !records.iter().any(|record| record.info.id == **id) {
            records.extend(app.store.sessions.get(id).await?);
        }
    }
    let listed: Vec<_> = records
        .into_iter()
        .map(|record| (Plans::of(app, &record.info.id, record.todo), record.info))
        .filter(|(plans, info)| plans.live || wanted.contains(&info.id))
        .collect();
    let projects = roots_of(listed.iter().map(|(_, info)| info.location.directory.clone()).collect()).await;
    let mut sessions = BTreeMap::new();
    for (plans, info) in listed {
        let mut subagents = SubagentList::default();
        if roots.contains(&info.id) {
            subagents = SubagentList::of(app, &app.store.sessions.lineage(&info.id).await?).await?;
        }
        let directory = &info.location.directory;
        let summary =
            Summary { title: info.title, directory, project: &projects[directory], plans, subagents };
        sessions.insert(info.id, json::raw(&summary));
    }
    Ok(sessions)
}
