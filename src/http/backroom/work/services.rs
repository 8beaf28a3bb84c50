//! The routes for services: the list of them, `up`, and the runs that one name stands for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};

use super::Started;
use super::list::keep_those_asked_for;
use crate::board::Item;
use crate::http::extract::{Ids, resolve};
use crate::http::query::Query;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::{App, Services};
use crate::opencode::ShellId;
use crate::process::{Attributes, WindowSize};
use crate::source::command::Invocation;
use crate::source::service::BroughtUp;
use crate::work::{RestartPolicy, Work, representative};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/backroom/services", get(list))
        .route("/backroom/services/up", post(up))
        .route("/backroom/work/{id}/runs", get(runs))
        .route("/backroom/work/{id}/next", get(next))
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Up {
    pub procfile: String,
    /// If it is empty, all the file's services are meant.
    pub names: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub attributes: Attributes,
    pub size: Option<WindowSize>,
    pub restart: Option<RestartPolicy>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpResult {
    #[serde(flatten)]
    pub started: Started,
    pub was_running: bool,
}

/// What comes after a piece of work in its service.
#[derive(Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "lowercase")]
pub enum Next {
    /// A leftover of the same run, or the next run.
    Found {
        item: Box<Item>,
    },
    /// A restart is under way or due. Ask again.
    Coming,
    Nothing,
}

/// One item for each service, which says how its newest run is doing.
async fn list(State(app): App, query: Query) -> Answer<Json<Vec<Item>>> {
    let runs = app.store.services.all_newest().await?;
    let mut items =
        runs.iter().filter_map(|run| representative(run)).map(|work| app.board.item(work)).collect();
    keep_those_asked_for(&app, &query, &mut items).await?;
    Ok(Json(items))
}

async fn up(State(app): App, Json(up): Json<Up>) -> Answer<Json<Vec<UpResult>>> {
    let file = resolve(&app.directory, &up.procfile).into();
    let shared = Invocation {
        environment: up.environment,
        attributes: up.attributes,
        tty: Some(up.size.unwrap_or_default()),
        keep: Some(true),
        ..Invocation::default()
    };
    let manager = app.service_manager.clone();
    let results =
        run_to_completion(async move { manager.up(file, &up.names, shared, up.restart).await }).await?;
    let describe = |result| match result {
        BroughtUp::Started(launched) => {
            UpResult { started: Started::of(&app, *launched).0, was_running: false }
        }
        BroughtUp::AlreadyRunning(work) => UpResult {
            started: Started { item: app.board.item(&work), warnings: Vec::new() },
            was_running: true,
        },
    };
    Ok(Json(results.into_iter().map(describe).collect()))
}

/// The command and the leftovers of the work's own run, or with `all` those of every run of its name. Oldest first.
async fn runs(State(app): App, Ids(id): Ids<ShellId>, query: Query) -> Answer<Json<Vec<Item>>> {
    let work = app.board.get(&id).await?;
    let works = if query.parse("all")? == Some(true) {
        app.store.services.history(&work).await?
    } else {
        let mut works = around(&app, &work).await?;
        works.retain(|other| other.keeper() == work.keeper());
        works
    };
    if works.is_empty() {
        return Ok(Json(vec![app.board.item(&work)]));
    }
    Ok(Json(works.iter().map(|work| app.board.item(work)).collect()))
}

/// While a restart is coming, it waits a moment for that.
async fn next(State(app): App, Ids(id): Ids<ShellId>) -> Answer<Json<Next>> {
    const LONGEST_WAIT: Duration = Duration::from_millis(500);
    let work = app.board.get(&id).await?;
    let mut revision = app.board.revision();
    let next = look_for_next(&app, &work).await?;
    if !matches!(next, Next::Coming) {
        return Ok(Json(next));
    }
    let _ = tokio::time::timeout(LONGEST_WAIT, revision.changed()).await;
    look_for_next(&app, &work).await.map(Json)
}

async fn look_for_next(app: &Services, work: &Work) -> Answer<Next> {
    // A restart is recorded before it is over, so this must be read first.
    let is_restarting = work.keeper().is_some_and(|command| app.service_manager.is_restarting(command));
    let works = around(app, work).await?;
    let later = works.iter().skip_while(|other| other.id != work.id).nth(1);
    Ok(match later {
        // It is being launched, and its record goes again if that fails.
        Some(later) if later.ending.is_none() && later.pid.is_none() => Next::Coming,
        Some(later) => Next::Found { item: app.board.item(later).into() },
        None if is_restarting || works.iter().any(|other| other.restart_at().is_some()) => Next::Coming,
        None => Next::Nothing,
    })
}

/// Work of the same service, oldest first: at least the run of `work` and all since. It is empty for unnamed work.
async fn around(app: &Services, work: &Work) -> Answer<Vec<Work>> {
    let newest = app.store.services.newest(work).await?;
    if work.options().name.is_none() || newest.iter().any(|other| other.id == work.id) {
        return Ok(newest);
    }
    Ok(app.store.services.history(work).await?)
}
