//! What the page lists: the running work of all servers, the newest endings, and the sessions that they belong to.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use axum::extract::State;
use serde::Serialize;

use super::projects::roots_of;
use super::sessions::{self, Summaries};
use crate::board::Item;
use crate::http::backroom::status::endings_query;
use crate::http::backroom::work::running_elsewhere;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::store::{EndingCounts, EndingsQuery};
use crate::util::{Millis, now_millis};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// This server's work is at least as new as this.
    revision: u64,
    generated_at: Millis,
    work: Vec<Item>,
    /// Those that the filters let through.
    endings: EndingCounts,
    /// The same for each directory.
    endings_by_directory: BTreeMap<String, EndingCounts>,
    /// How much work has failed, whatever the filters.
    failures: usize,
    sessions: Summaries,
    /// The root of the project of each directory that is named above.
    projects: BTreeMap<String, String>,
}

/// `filter` and `project` apply to endings only. The page has all running work, and filters that itself.
pub async fn overview(State(app): App, query: Query) -> Answer<Json<Overview>> {
    let filter: String = query.parse("filter")?.unwrap_or_default();
    let project = query.text("project").filter(|root| !root.is_empty());
    let mut wanted = EndingsQuery { newest_runs_only: true, ..endings_query(&query, 0)? };
    let revision = *app.board.revision().borrow();

    // Running work is read before the endings, so that work that ends meanwhile is not missed.
    let (elsewhere, live_elsewhere) = tokio::join!(running_elsewhere(&app), sessions::live_elsewhere(&app));
    let mut elsewhere = elsewhere?;
    let mut works = app.board.running(|_| true);
    let mut unfiltered = None;
    if !filter.is_empty() || project.is_some() {
        let counts = count_all(&app).await?;
        unfiltered = Some(EndingCounts::sum(&counts));
        wanted.filter = filter;
        if let Some(project) = project {
            let mut roots = roots_of(counts.into_keys().collect()).await;
            roots.retain(|_, root| root == project);
            wanted.directories = Some(roots.into_keys().collect());
        }
    }
    let (ended, endings_by_directory) = app.store.endings.matching(wanted).await?;
    let endings = EndingCounts::sum(&endings_by_directory);
    works.extend(ended.into_iter().map(Arc::new));
    let mut work = app.board.lists.sampled_items(works).await;
    let listed: HashSet<_> = work.iter().map(|item| &item.id).collect();
    elsewhere.retain(|item| !listed.contains(&item.id));
    work.extend(elsewhere);

    let mut sessions = sessions::known_here(&app, &work).await?;
    sessions.extend(live_elsewhere);
    let directories = work.iter().map(|item| &item.directory).chain(endings_by_directory.keys());
    let projects = roots_of(directories.cloned().collect()).await;
    Ok(Json(Overview {
        revision,
        generated_at: now_millis(),
        work,
        failures: unfiltered.unwrap_or(endings).failed,
        endings,
        endings_by_directory,
        sessions,
        projects,
    }))
}

async fn count_all(app: &Services) -> Answer<BTreeMap<String, EndingCounts>> {
    Ok(app.store.endings.matching(EndingsQuery::default()).await?.1)
}
