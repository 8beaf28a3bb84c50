//! A project's files: listing, searching, reading, writing and watching them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use super::workspace::{Workspace, temporary_folder};
use crate::http::credentials::header_text;
use crate::http::extract::{Ids, MAX_BODY_BYTES, Named, Place, read_body, resolve};
use crate::http::query::Query;
use crate::http::reply::{Answer, Json, run_to_completion};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, FileEntry, Located, Location, Project, RequestPart};
use crate::util::folder;
use crate::workspace::search::{self, Search};
use crate::workspace::watches::Subject;
use crate::workspace::{files, uploads};

const MAX_FILE_BYTES: usize = 32 << 20;
/// About how much of a streamed file waits in a connection's buffers.
const READ_BUFFER_BYTES: usize = 512 << 10;
/// About how much a search holds when every path matches.
const SEARCH_BYTES: usize = 32 << 20;
const DEFAULT_MATCHES: u64 = 50;
const BINARY: &str = "application/octet-stream";

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/fs/list", get(list))
        .route("/api/fs/find", get(find))
        .route("/api/fs/read/{*path}", get(read))
        .route("/api/experimental/fs/write", post(write))
        .route("/api/experimental/fs/watch", post(watch).delete(unwatch))
}

#[derive(Serialize, Deserialize)]
struct FilePath {
    path: String,
}

async fn list(Place(location): Place, query: Query) -> Answer<Json<Located<Vec<FileEntry>>>> {
    let asked = query.text("path").unwrap_or_default();
    let path = PathBuf::from(resolve(&location.directory, asked));
    let shown = relative(&path, Path::new(&location.directory));
    let data = folder::read(path.clone(), move || files::list(&path, &shown))
        .await?
        .map_err(|error| unreadable(asked, error))?;
    Ok(Json(Located { location, data }))
}

async fn find(
    Extension(workspace): Extension<Workspace>,
    Place(location): Place,
    query: Query,
) -> Answer<Json<Located<Vec<FileEntry>>>> {
    let search = Search {
        query: query.text("query").unwrap_or_default().to_owned(),
        kind: query.choice("type")?,
        limit: query.count("limit")?.unwrap_or(DEFAULT_MATCHES) as usize,
    };
    let permit = workspace.reserve(SEARCH_BYTES).await?;
    let root = PathBuf::from(&location.directory);
    // A client drops its search at the next keystroke, but the walk goes on, and so must its permit.
    let data = run_to_completion(async move {
        let _permit = permit;
        search::find(root, search).await
    })
    .await?;
    Ok(Json(Located { location, data }))
}

async fn read(
    Extension(workspace): Extension<Workspace>,
    Place(location): Place,
    Ids(asked): Ids<String>,
) -> Answer<impl IntoResponse> {
    let path = file_inside(&location, &asked).await?;
    let permit = workspace.reserve(READ_BUFFER_BYTES).await?;
    let (size, chunks) =
        files::stream(path, MAX_FILE_BYTES).await.map_err(|error| unreadable(&asked, error))?;
    let chunks = chunks.inspect(move |_| {
        // The stream owns the permit until the answer has been sent.
        let _permit = &permit;
    });
    // Whatever the file holds, a browser must not run it as a page of ours.
    let headers = [(header::CONTENT_TYPE, BINARY), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, [(header::CONTENT_LENGTH, size)], Body::from_stream(chunks)))
}

async fn write(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    Place(location): Place,
    query: Query,
    request: Request,
) -> Answer<Json<Located<FilePath>>> {
    let asked =
        query.text("path").ok_or_else(|| ApiError::malformed(RequestPart::Query, "path: it is missing"))?;
    // A page of another site can post a form or plain text, but not this type.
    if !header_text(request.headers(), "content-type").is_some_and(|media| media.starts_with(BINARY)) {
        return Err(ApiError::malformed(RequestPart::Payload, format!("content-type: expected {BINARY}")));
    }
    let _permit = workspace.reserve(MAX_BODY_BYTES).await?;
    let content = read_body(request.into_body()).await?;

    let path = resolve(&location.directory, asked);
    let target = PathBuf::from(&path);
    let place = location.clone();
    let saved = folder::read(&location.directory, move || {
        uploads::save(&target, &content, Path::new(&Project::of(&place).directory), &temporary_folder(&app))
    });
    saved.await?.map_err(|error| ApiError::refused(format!("{path} cannot be written: {error}")))?;
    Ok(Json(Located { location, data: FilePath { path } }))
}

async fn watch(
    State(app): App,
    Extension(workspace): Extension<Workspace>,
    Place(location): Place,
    Json(FilePath { path }): Json<FilePath>,
) -> Answer<StatusCode> {
    let real = file_inside(&location, &path).await?;
    let subject = Subject::File(resolve(&location.directory, &path));
    workspace.watches.add(&app.bus, &location, subject, real).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn unwatch(
    Extension(workspace): Extension<Workspace>,
    Named(location): Named,
    Json(FilePath { path }): Json<FilePath>,
) -> Answer<StatusCode> {
    let subject = Subject::File(resolve(&location.directory, &path));
    workspace.watches.remove(&location, subject).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The real path of a regular file inside the location.
async fn file_inside(location: &Location, asked: &str) -> Answer<PathBuf> {
    let path = resolve(&location.directory, asked);
    let location = location.clone();
    let inside = folder::look(path.clone(), move || {
        std::fs::canonicalize(path).ok().filter(|real| real.starts_with(location.real()) && real.is_file())
    });
    inside.await?.ok_or_else(|| ApiError::no_file(asked))
}

/// The way from `base` to `path`. Both are absolute and resolved.
fn relative(path: &Path, base: &Path) -> PathBuf {
    let shared = path.iter().zip(base).take_while(|(a, b)| a == b).count();
    base.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}

fn unreadable(path: &str, error: io::Error) -> ApiError {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => ApiError::no_file(path),
        _ => ApiError::refused(format!("{path} cannot be read: {error}")),
    }
}
