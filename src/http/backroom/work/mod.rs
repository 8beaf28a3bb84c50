//! Our own routes for work, which the command line and pi's companion use.

mod find;
mod list;
mod port;
pub mod services;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use find::id_or_name;
pub use find::{Found, Scope, project_root};
pub use list::{list, running_elsewhere};
use serde::{Deserialize, Serialize};

use crate::board::Item;
use crate::http::api::shells;
use crate::http::extract::{Ids, resolve};
use crate::http::owners;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::{App, Services};
use crate::opencode::{Location, SessionId};
use crate::process::{Attributes, WindowSize};
use crate::source::command::{Invocation, Launched, new_command};
use crate::source::service::begin_series;
use crate::work::{Details, Kind, RestartPolicy, Role, Stopper, Work};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/backroom/work", get(list).post(run))
        .route("/backroom/work/{id}", get(find::find).delete(remove))
        .route("/backroom/work/{id}/stop", post(stop))
        .route("/backroom/work/{id}/restart", post(restart))
        .merge(services::routes())
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub argv: Vec<String>,
    /// What to list it as. By default, `argv` as a shell would read it.
    pub command: Option<String>,
    pub cwd: String,
    pub environment: BTreeMap<String, String>,
    pub attributes: Attributes,
    #[serde(rename = "sessionID")]
    pub session: Option<SessionId>,
    pub timeout_millis: Option<u64>,
    pub role: Role,
    pub monitor: Option<MonitorOptions>,
    pub name: Option<String>,
    pub tty: bool,
    /// The size of the terminal, with `tty`.
    pub size: Option<WindowSize>,
    pub keep: Option<bool>,
    pub restart: Option<RestartPolicy>,
    pub grace_millis: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct MonitorOptions {
    filter: Option<String>,
    description: Option<String>,
}

/// The answer to a start or a restart.
#[derive(Serialize, Deserialize)]
pub struct Started {
    #[serde(flatten)]
    pub item: Item,
    /// The attributes that the command could not be given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Started {
    fn of(app: &Services, Launched { work, warnings }: Launched) -> Json<Self> {
        Json(Self { item: app.board.item(&work), warnings })
    }
}

/// The body of a stop or a restart.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stop {
    /// The session on whose behalf the caller acts. A session's stop of its own work is the agent's.
    #[serde(rename = "sessionID")]
    pub session: Option<SessionId>,
    /// The time between SIGTERM and SIGKILL for this stop.
    pub grace_millis: Option<u64>,
}

impl Stop {
    fn stopper(&self, work: &Work) -> Stopper {
        if self.session.is_some() && work.session == self.session { Stopper::Agent } else { Stopper::User }
    }
}

pub async fn run(State(app): App, Json(run): Json<Run>) -> Answer<Json<Started>> {
    let command = run.command.unwrap_or_else(|| shell_words::join(&run.argv));
    let kind = if run.monitor.is_some() { Kind::Monitor } else { Kind::Command };
    let MonitorOptions { filter, description } = run.monitor.unwrap_or_default();
    let folder = Location { directory: resolve(&app.directory, &run.cwd) }.resolve().await?;
    let mut work = Work {
        session: run.session,
        role: run.role,
        details: Details {
            // A foreground command that asked for input would hold up its turn for ever.
            takes_input: Some(run.role != Role::Foreground),
            description,
            ..Details::with_filter(kind, filter)
        },
        ..new_command(kind, command, folder, run.name)
    };
    begin_series(&mut work, run.restart);
    if let Some(session) = &work.session {
        owners::open(&app, session).await?;
    }
    let invocation = Invocation {
        argv: run.argv,
        environment: run.environment,
        attributes: run.attributes,
        timeout_millis: run.timeout_millis,
        grace_millis: run.grace_millis,
        tty: run.tty.then(|| run.size.unwrap_or_default()),
        keep: run.keep,
        ..Invocation::default()
    };
    Ok(Started::of(&app, shells::start(app.clone(), work, invocation).await?))
}

pub async fn stop(
    State(app): App,
    Ids(text): Ids<String>,
    query: Query,
    Json(stop): Json<Stop>,
) -> Answer<Json<Item>> {
    let id = id_or_name(&app, &text, &query).await?;
    let work = app.board.get(&id).await?;
    if let Some(grace_millis) = stop.grace_millis {
        app.commands.set_grace(&id, grace_millis).await?;
    }
    app.board.stop(&id, stop.stopper(&work)).await?;
    Ok(Json(app.board.item(&*app.board.get(&id).await?)))
}

/// Answers with the new work. For a leftover, the command that left it is restarted.
pub async fn restart(
    State(app): App,
    Ids(text): Ids<String>,
    query: Query,
    Json(stop): Json<Stop>,
) -> Answer<Json<Started>> {
    let id = id_or_name(&app, &text, &query).await?;
    let work = app.board.get(&id).await?;
    let command = app.board.get(work.keeper().unwrap_or(&id)).await?;
    app.board.ensure_ours(&id).await?;
    run_to_completion(async move {
        let owner = match &command.session {
            Some(session) => owners::find(&app, session).await?,
            None => None,
        };
        if let Some(grace_millis) = stop.grace_millis {
            app.commands.set_grace(&id, grace_millis).await?;
        }
        let observer = owner.map(|owner| owner.observer);
        let restarted = app.service_manager.restart(&command, stop.stopper(&command), observer).await?;
        Answer::Ok(Started::of(&app, restarted))
    })
    .await
}

pub async fn remove(State(app): App, Ids(text): Ids<String>, query: Query) -> Answer<StatusCode> {
    app.board.remove(&id_or_name(&app, &text, &query).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}
