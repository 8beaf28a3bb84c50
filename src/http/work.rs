//! Our own routes for work, which the command line and pi's companion use.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};

use super::extract::{Ids, Query, resolve};
use super::{Answer, App, Json, Services, owners, shells};
use crate::board::Item;
use crate::json;
use crate::opencode::{ApiError, Location, OutputPage, SessionId, ShellId};
use crate::source::command::Invocation;
use crate::store::ServerName;
use crate::util::now_millis;
use crate::work::{Details, Kind, Role, Stopper, Work};

const MAX_LISTED_ENDINGS: u64 = 10_000;
/// How many candidates the refusal of an ambiguous id names.
const MAX_CANDIDATES: u32 = 5;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);
const FOLLOW_PAGE_BYTES: u64 = 256 << 10;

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
pub struct Typed {
    pub text: String,
    /// Ends the input after the text.
    #[serde(default)]
    pub close: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Stop {
    /// The session on whose behalf the caller acts. A session's stop of its own work is the agent's.
    #[serde(rename = "sessionID")]
    pub session: Option<SessionId>,
}

/// A line of `follow`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Followed {
    Page(OutputPage),
    /// It has moved from the foreground to the background.
    Released(Box<Item>),
    Ended(Box<Item>),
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
    let mut work =
        Work::new(kind, command, Location { directory: resolve(&app.directory, &run.cwd) }, now_millis());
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

pub async fn output(State(app): App, Ids(id): Ids<ShellId>, query: Query) -> Answer<Json<OutputPage>> {
    shells::page(&app, &id, &query).await.map(Json)
}

/// Streams the output from `cursor` as JSON lines, and then the ending.
pub async fn follow(State(app): App, Ids(id): Ids<ShellId>, query: Query) -> Answer<impl IntoResponse> {
    app.board.get(&id).await?;
    let (cursor, foreground) = (query.count("cursor")?.unwrap_or(0), query.text("foreground").is_some());
    let lines = futures_util::stream::unfold(Some(cursor), move |cursor| {
        let (app, id) = (app.clone(), id.clone());
        async move {
            let line = next_line(&app, &id, cursor?, foreground).await.ok()?;
            let next = if let Followed::Page(page) = &line { Some(page.cursor) } else { None };
            Some((Ok::<_, Infallible>(json::line(&line)), next))
        }
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

async fn next_line(app: &Services, id: &ShellId, cursor: u64, foreground: bool) -> Answer<Followed> {
    loop {
        // Work ends after its last output, so the state must be read first.
        let work = app.board.get(id).await?;
        if foreground && work.role != Role::Foreground {
            return Ok(Followed::Released(app.board.item(&work).into()));
        }
        let page = app.board.page(&work, cursor, FOLLOW_PAGE_BYTES)?;
        if !page.output.is_empty() {
            return Ok(Followed::Page(page));
        }
        if work.ending.is_some() {
            return Ok(Followed::Ended(app.board.item(&work).into()));
        }
        tokio::time::timeout(FOLLOW_INTERVAL, app.board.ended(id)).await.ok().transpose()?;
    }
}

pub async fn wait(State(app): App, Ids(id): Ids<ShellId>) -> Answer<Json<Item>> {
    Ok(Json(app.board.item(&*app.board.ended(&id).await?)))
}

pub async fn input(State(app): App, Ids(id): Ids<ShellId>, Json(typed): Json<Typed>) -> Answer<StatusCode> {
    app.board.send(&id, typed.text, typed.close).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn stop(State(app): App, Ids(id): Ids<ShellId>, Json(stop): Json<Stop>) -> Answer<Json<Item>> {
    let own = stop.session.is_some() && app.board.get(&id).await?.session == stop.session;
    app.board.stop(&id, if own { Stopper::Agent } else { Stopper::User }).await?;
    Ok(Json(app.board.item(&*app.board.get(&id).await?)))
}

pub async fn remove(State(app): App, Ids(id): Ids<ShellId>) -> Answer<StatusCode> {
    app.board.remove(&id).await.map(|()| StatusCode::NO_CONTENT)
}
