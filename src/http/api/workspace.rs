//! A project's files and their changes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;

use crate::http::extract::{Ids, Place, resolve};
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::Services;
use crate::opencode::{ApiError, FileChange, FileEntry, Located, RequestPart, Vcs};
use crate::workspace::files;
use crate::workspace::git::{Git, Mode};

const MAX_FILE_BYTES: usize = 32 << 20;
const DEFAULT_MATCHES: u64 = 50;
const DEFAULT_CONTEXT_LINES: u64 = 3;
/// Git keeps this in an `int`.
const MAX_CONTEXT_LINES: u64 = 1 << 30;

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/fs/list", get(list))
        .route("/api/fs/find", get(find))
        .route("/api/fs/read/{*path}", get(read))
        .route("/api/vcs", get(vcs))
        .route("/api/vcs/branch", get(branches))
        .route("/api/vcs/status", get(status))
        .route("/api/vcs/diff", get(diff))
}

async fn blocking<T: Send + 'static>(read: impl FnOnce() -> T + Send + 'static) -> Answer<T> {
    tokio::task::spawn_blocking(read).await.map_err(ApiError::internal)
}

fn unreadable(path: &str, error: io::Error) -> ApiError {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => ApiError::no_file(path),
        _ => ApiError::refused(format!("{path} cannot be read: {error}")),
    }
}

pub async fn list(Place(location): Place, query: Query) -> Answer<Json<Located<Vec<FileEntry>>>> {
    let asked = query.text("path").unwrap_or_default();
    let folder = PathBuf::from(resolve(&location.directory, asked));
    let shown = relative(&folder, Path::new(&location.directory));
    let data =
        blocking(move || files::list(&folder, &shown)).await?.map_err(|error| unreadable(asked, error))?;
    Ok(Json(Located { location, data }))
}

/// Only what is inside the location.
pub async fn read(Place(location): Place, Ids(asked): Ids<String>) -> Answer<impl IntoResponse> {
    let inside = std::fs::canonicalize(resolve(&location.directory, &asked))
        .ok()
        .filter(|path| path.starts_with(location.real()));
    let path = inside.ok_or_else(|| ApiError::no_file(&asked))?;
    let bytes = blocking(move || files::read(&path, MAX_FILE_BYTES))
        .await?
        .map_err(|error| unreadable(&asked, error))?;
    // Whatever the file holds, a browser must not run it as a page of ours.
    Ok((
        [(header::CONTENT_TYPE, "application/octet-stream"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")],
        bytes,
    ))
}

pub async fn find(Place(location): Place, query: Query) -> Answer<Json<Located<Vec<FileEntry>>>> {
    let (wanted, limit) = (query.choice("type")?, query.count("limit")?.unwrap_or(DEFAULT_MATCHES) as usize);
    let (text, root) =
        (query.text("query").unwrap_or_default().to_owned(), PathBuf::from(&location.directory));
    let known = Git(&location.directory).files().await;
    let data =
        blocking(move || files::find(&known.unwrap_or_else(|| files::walk(&root)), &text, wanted, limit))
            .await?;
    Ok(Json(Located { location, data }))
}

pub async fn vcs(Place(location): Place) -> Json<Located<Vcs>> {
    Json(Located { data: Git(&location.directory).info().await, location })
}

pub async fn branches(Place(location): Place, query: Query) -> Answer<Json<Located<Vec<String>>>> {
    let mut data = Git(&location.directory).branches().await;
    let search = query.text("search").unwrap_or_default().to_lowercase();
    data.retain(|name| name.to_lowercase().contains(&search));
    data.truncate(query.count("limit")?.unwrap_or(u64::MAX) as usize);
    Ok(Json(Located { location, data }))
}

pub async fn status(Place(location): Place) -> Answer<Json<Located<Vec<FileChange>>>> {
    let mut data =
        Git(&location.directory).changes(Mode::Working, None, 0).await.map_err(ApiError::refused)?;
    data.iter_mut().for_each(|change| change.patch = None);
    Ok(Json(Located { location, data }))
}

pub async fn diff(Place(location): Place, query: Query) -> Answer<Json<Located<Vec<FileChange>>>> {
    let mode = query
        .choice("mode")?
        .ok_or_else(|| ApiError::malformed(RequestPart::Query, "mode: it is missing"))?;
    let context = query.count("context")?.unwrap_or(DEFAULT_CONTEXT_LINES).min(MAX_CONTEXT_LINES);
    let data = Git(&location.directory)
        .changes(mode, query.text("base"), context)
        .await
        .map_err(ApiError::refused)?;
    Ok(Json(Located { location, data }))
}

/// The way from `base` to `path`. Both are absolute and resolved.
fn relative(path: &Path, base: &Path) -> PathBuf {
    let shared = path.iter().zip(base).take_while(|(a, b)| a == b).count();
    base.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}
