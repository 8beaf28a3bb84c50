//! OpenCode's Shell API. Ids are global; only the list goes by directory.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Router, routing};
use serde::Deserialize;

use crate::http::extract::{Ids, Named, resolve};
use crate::http::owners;
use crate::http::query::Query;
use crate::http::reply::{Answer, EncodedJson, Json, run_to_completion};
use crate::http::services::{App, Services};
use crate::json;
use crate::json::RawObject;
use crate::opencode::{ApiError, Folder, Located, OutputPage, ShellId, ShellInfo};
use crate::source::command::{Invocation, Launched, new_command};
use crate::work::{Kind, Stopper, Work};

const DEFAULT_PAGE_BYTES: u64 = 64 << 10;
/// Running work is held in memory, and its metadata is in every list.
const MAX_METADATA_BYTES: usize = 1 << 20;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/shell", routing::get(list).post(create))
        .route("/api/shell/{id}", routing::get(get).delete(stop))
        .route("/api/shell/{id}/output", routing::get(output))
}

#[derive(Deserialize)]
pub struct NewShell {
    command: String,
    cwd: Option<String>,
    /// In milliseconds.
    timeout: Option<u64>,
    metadata: Option<RawObject>,
}

pub async fn list(State(app): App, Folder { location, real }: Folder) -> impl IntoResponse {
    Json(Located { data: app.board.lists.shells(real), location })
}

pub async fn create(
    State(app): App,
    folder: Folder,
    Json(new): Json<NewShell>,
) -> Answer<Json<Located<ShellInfo>>> {
    let invocation = Invocation::in_shell(&new.command, new.timeout);
    let location = folder.location.clone();
    let mut work = new_command(Kind::Command, new.command, folder, None);
    work.cwd = resolve(&location.directory, &new.cwd.unwrap_or_default());
    work.metadata = new.metadata.unwrap_or_default();
    if work.metadata.text().len() > MAX_METADATA_BYTES {
        return Err(ApiError::refused(format!("metadata: it may have {MAX_METADATA_BYTES} bytes")));
    }
    work.session = work.metadata.get("sessionID");
    let work = start(app.clone(), work, invocation).await?.work;
    Ok(Json(Located { location, data: app.board.info(&work) }))
}

/// Starts a command. Work that has a session is listed under that session's directory.
pub async fn start(app: Arc<Services>, mut work: Work, invocation: Invocation) -> Answer<Launched> {
    run_to_completion(async move {
        let owner = match &work.session {
            Some(id) => owners::find(&app, id).await?,
            None => None,
        };
        let observer = owner.map(|owner| owner.take_on(&mut work));
        Answer::Ok(app.commands.start(work, invocation, observer).await?)
    })
    .await
}

pub async fn get(
    State(app): App,
    Named(location): Named,
    Ids(id): Ids<ShellId>,
) -> Answer<Json<Located<ShellInfo>>> {
    let work = app.board.get(&id).await?;
    Ok(Json(Located { location, data: app.board.info(&work) }))
}

pub async fn output(
    State(app): App,
    Named(location): Named,
    Ids(id): Ids<ShellId>,
    query: Query,
) -> Answer<EncodedJson> {
    let OutputPage { output, cursor, size, truncated } = page(&app, &id, &query).await?;
    // Clients poll this route, and `serde_json` would spend half of its time escaping the output byte by byte.
    let (location, output) = (json::encode(&location), json_escape_simd::escape(&output));
    Ok(EncodedJson(format!(
        r#"{{"location":{location},"data":{{"output":{output},"cursor":{cursor},"size":{size},"truncated":{truncated}}}}}"#
    )))
}

pub async fn page(app: &Services, id: &ShellId, query: &Query) -> Answer<OutputPage> {
    let cursor = query.count("cursor")?.unwrap_or(0);
    let limit = query.count("limit")?.unwrap_or(DEFAULT_PAGE_BYTES);
    Ok(app.board.page(&*app.board.get(id).await?, cursor, limit)?)
}

pub async fn stop(State(app): App, Ids(id): Ids<ShellId>) -> Answer<StatusCode> {
    app.board.stop(&id, Stopper::User).await?;
    Ok(StatusCode::NO_CONTENT)
}
