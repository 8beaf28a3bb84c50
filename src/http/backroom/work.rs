//! Our own routes for work, which the command line and pi's companion use.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};

use crate::board::{self, Item};
use crate::http::api::shells;
use crate::http::extract::{Ids, resolve};
use crate::http::owners;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, Location, SessionId, ShellId};
use crate::source::command::{Invocation, new_command};
use crate::store::ServerName;
use crate::work::{Details, Kind, Role, StopError, Stopper};

const MAX_LISTED_ENDINGS: u64 = 10_000;
/// How many candidates the refusal of an ambiguous id names.
const MAX_CANDIDATES: u32 = 5;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/backroom/work", get(list).post(run))
        .route("/backroom/work/{id}", get(find).delete(remove))
        .route("/backroom/work/{id}/stop", post(stop))
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub argv: Vec<String>,
    /// What to list it as. By default, `argv` as a shell would read it.
    pub command: Option<String>,
    pub cwd: String,
    pub environment: BTreeMap<String, String>,
    #[serde(rename = "sessionID")]
    pub session: Option<SessionId>,
    pub timeout_millis: Option<u64>,
    pub role: Role,
    pub monitor: Option<Watch>,
}

#[derive(Serialize, Deserialize)]
pub struct Watch {
    filter: Option<String>,
    description: Option<String>,
}

/// An item, and the server that holds it while it runs.
#[derive(Serialize, Deserialize)]
pub struct Found {
    pub item: Item,
    pub server: Option<ServerName>,
}

#[derive(Serialize, Deserialize)]
pub struct Stop {
    /// The session on whose behalf the caller acts. A session's stop of its own work is the agent's.
    #[serde(rename = "sessionID")]
    pub session: Option<SessionId>,
}

/// This server's running work, and then the `ended` newest endings of all servers.
pub async fn list(State(app): App, query: Query) -> Answer<Json<Vec<Item>>> {
    let session: Option<SessionId> = query.parse("session")?;
    let ended = query.count("ended")?.unwrap_or(0).min(MAX_LISTED_ENDINGS) as u32;
    let mut works = app.board.running(|work| session.is_none() || work.session == session);
    works.extend(
        app.store.endings(session.as_ref().map(std::slice::from_ref), ended).await?.into_iter().map(Arc::new),
    );
    Ok(Json(app.board.sampled_items(works).await))
}

pub async fn run(State(app): App, Json(run): Json<Run>) -> Answer<Json<Item>> {
    let command = run.command.unwrap_or_else(|| shell_words::join(&run.argv));
    let kind = if run.monitor.is_some() { Kind::Monitor } else { Kind::Command };
    let mut work = new_command(kind, command, Location { directory: resolve(&app.directory, &run.cwd) });
    let (filter, description) = run.monitor.map_or((None, None), |watch| (watch.filter, watch.description));
    // A foreground command that asked for input would hold up its turn for ever.
    work.details = Details {
        takes_input: Some(run.role != Role::Foreground),
        filter,
        description,
        ..Details::default()
    };
    (work.session, work.role) = (run.session, run.role);
    if let Some(session) = &work.session {
        owners::open(&app, session).await?;
    }
    let invocation =
        Invocation { argv: run.argv, environment: run.environment, timeout_millis: run.timeout_millis };
    Ok(Json(app.board.item(&shells::start(app.clone(), work, invocation).await?)))
}

/// Takes a unique prefix or suffix for an id.
pub async fn find(State(app): App, Ids(part): Ids<String>) -> Answer<Json<Found>> {
    let id = match &app.store.work_ids_like(part.clone(), MAX_CANDIDATES).await?[..] {
        [] => part
            .parse()
            .map_err(|_| ApiError::refused(format!("No work has an id that starts or ends with {part}")))?,
        [id] => id.clone(),
        several => {
            let several = several.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            return Err(ApiError::refused(format!("{part} fits more than one id, among them {several}")));
        }
    };
    let server = app.store.work(&id).await?.and_then(|(_, server)| server);
    Ok(Json(Found { item: app.board.item(&*app.board.get(&id).await?), server }))
}

pub async fn stop(State(app): App, Ids(id): Ids<ShellId>, Json(stop): Json<Stop>) -> Answer<Json<Item>> {
    let own = stop.session.is_some() && app.board.get(&id).await?.session == stop.session;
    app.board.stop(&id, if own { Stopper::Agent } else { Stopper::User }).await?;
    Ok(Json(app.board.item(&*app.board.get(&id).await?)))
}

pub async fn remove(State(app): App, Ids(id): Ids<ShellId>) -> Answer<StatusCode> {
    app.board.remove(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

// ERROR MAPPING

impl From<board::Error> for ApiError {
    fn from(error: board::Error) -> Self {
        use board::Error;
        let code = match error {
            Error::Unknown(id) => return Self::no_shell(&id),
            Error::Store(error) => return error.into(),
            Error::Elsewhere { .. } | Error::Left(_) => "other-server",
            Error::StillRunning(_) => "still-running",
            Error::Full => "too-much-work",
            Error::Stop(StopError::Unstoppable { .. }) => "unstoppable",
            Error::Stop(StopError::Failed { .. }) => "stop-failed",
            Error::Input { .. } => "input-refused",
            Error::InputUnconfirmed(_) => "input-unconfirmed",
            Error::Note(_) => "note-refused",
            Error::UnreadableLog { .. } => "log-unreadable",
        };
        Self::refused(error).with_code(code)
    }
}
