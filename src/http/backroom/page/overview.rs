//! What the page lists: the running work of all servers, the newest endings, and the sessions that they belong to.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use axum::extract::State;
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::board::Item;
use crate::http::backroom::status::{Plans, SubagentList, endings_query};
use crate::http::backroom::work::{project_root, running_elsewhere};
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::SessionId;
use crate::store::{EndingCounts, EndingsQuery, SessionQuery};
use crate::util::{Millis, folder, now_millis};

/// How many of the newest sessions are searched for a running agent that has no work.
const RECENT_SESSIONS: u32 = 50;
/// How long a failed subagent keeps its session on the page after their agent has ended.
const FAILED_SUBAGENT_MILLIS: Millis = 24 * 3600 * 1000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// This server's work is at least as new as this.
    revision: u64,
    generated_at: Millis,
    work: Vec<Item>,
    endings: EndingCounts,
    sessions: BTreeMap<SessionId, SessionSummary>,
    /// The root of the project of each directory in `work`.
    projects: BTreeMap<String, String>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct SessionSummary {
    title: Option<String>,
    directory: String,
    #[serde(flatten)]
    plans: Plans,
    #[serde(flatten)]
    subagents: SubagentList,
}

/// `filter` applies to endings only. The page has all running work, and filters that itself.
pub async fn overview(State(app): App, query: Query) -> Answer<Json<Overview>> {
    let filter = query.parse("filter")?.unwrap_or_default();
    let wanted = EndingsQuery { filter, ..endings_query(&query, 0)? };
    let revision = *app.board.revision().borrow();

    // Running work is read before the endings, so that work that ends meanwhile is not missed.
    let mut elsewhere = running_elsewhere(&app).await?;
    let mut works = app.board.running(|_| true);
    let (ended, endings) = app.store.endings.matching(wanted).await?;
    works.extend(ended.into_iter().map(Arc::new));
    let mut work = app.board.lists.sampled_items(works).await;
    let listed: HashSet<_> = work.iter().map(|item| &item.id).collect();
    elsewhere.retain(|item| !listed.contains(&item.id));
    work.extend(elsewhere);

    let sessions = sessions_of(&app, &work).await?;
    let projects = projects_of(&work).await;
    Ok(Json(Overview { revision, generated_at: now_millis(), work, endings, sessions, projects }))
}

/// The sessions that have this work, the recent ones whose agent runs, and those with subagents to show.
async fn sessions_of(app: &Services, work: &[Item]) -> Answer<BTreeMap<SessionId, SessionSummary>> {
    let mut roots = app.sessions.subagents.live_roots();
    let failed_since = now_millis() - FAILED_SUBAGENT_MILLIS;
    roots.extend(app.store.subagents.roots_with_failures(failed_since, RECENT_SESSIONS).await?);
    let mut wanted: HashSet<_> = work.iter().filter_map(|item| item.session.as_ref()).collect();
    wanted.extend(&roots);

    let mut records = app.store.sessions.list(SessionQuery::default(), RECENT_SESSIONS).await?;
    for id in &wanted {
        if !records.iter().any(|record| record.info.id == **id) {
            records.extend(app.store.sessions.get(id).await?);
        }
    }
    let mut sessions = BTreeMap::new();
    for record in records {
        let info = record.info;
        let plans = Plans::of(app, &info.id, record.todo);
        let mut subagents = SubagentList::default();
        if roots.contains(&info.id) {
            subagents = SubagentList::of(app, &app.store.sessions.lineage(&info.id).await?).await?;
        }
        if plans.live || wanted.contains(&info.id) {
            let summary =
                SessionSummary { title: info.title, directory: info.location.directory, plans, subagents };
            sessions.insert(info.id, summary);
        }
    }
    Ok(sessions)
}

/// A directory that hangs stands for its own project.
async fn projects_of(work: &[Item]) -> BTreeMap<String, String> {
    let directories: BTreeSet<_> = work.iter().map(|item| item.directory.clone()).collect();
    let folders = directories.iter().map(|directory| (directory.into(), ())).collect();
    let roots = folder::look_each(folders, |folder, ()| project_root(folder).to_string_lossy().into_owned());
    let with_root =
        |(directory, root): (String, Result<String, _>)| (directory.clone(), root.unwrap_or(directory));
    directories.into_iter().zip(roots.await).map(with_root).collect()
}
