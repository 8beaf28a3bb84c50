//! The status page at `/backroom/`: its embedded files, and the links that open it.

mod changes;
mod overview;
mod projects;
mod relay;
mod sessions;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::{HeaderName, header};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Extension, Router};
use include_dir::{Dir, File, include_dir};

use crate::http::passes::SpentTicket;
use crate::http::paths::{PAGE, PAGE_SCRIPT, PAGE_STYLE};
use crate::http::reply::Json;
use crate::http::services::{App, Services};

/// Whatever a command prints, the page runs only its own script, talks only to us, and cannot be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

static SHARED_FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/extensions/view");
static PAGE_FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/extensions/status-page");

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/backroom", get(async || Redirect::permanent(PAGE)))
        .route(PAGE, get(document))
        .route(PAGE_STYLE, get(async || (headers("text/css; charset=utf-8"), join_files("css"))))
        .route(PAGE_SCRIPT, get(async || (headers("text/javascript; charset=utf-8"), join_files("js"))))
        .route("/backroom/link", post(link))
        .route("/backroom/page/overview", get(overview::overview))
        .route("/backroom/page/changes", get(changes::changes))
        .route(sessions::LIVE_PATH, get(sessions::live))
        .route("/backroom/page/sessions/{session}/goal/fire", post(relay::fire_goal))
        .route("/backroom/page/stop", post(relay::stop_several))
        .route("/backroom/page/relay/{id}/{action}", get(relay::relay).post(relay::relay))
}

/// The text of all files with this extension: the shared ones and then the page's own, each in the order of names.
fn join_files(extension: &str) -> String {
    let files = SHARED_FILES.files().chain(PAGE_FILES.files());
    files
        .filter(|file| file.path().extension().is_some_and(|found| found == extension))
        .filter_map(File::contents_utf8)
        .collect()
}

/// A visitor who came by a link gets the cookie and the key with it.
async fn document(State(app): App, ticket: Option<Extension<SpentTicket>>) -> impl IntoResponse {
    let passes = &app.credentials.passes;
    // A browser keeps one set of cookies for all ports of a host, so the name has the port.
    let port = app.url.rsplit(':').next().unwrap_or_default();
    let cookie = format!("backroom-{port}={}; Path={PAGE}; HttpOnly; SameSite=Lax", passes.secrets.cookie);
    let key = if ticket.is_some() { &*passes.secrets.key } else { "" };
    (
        headers("text/html; charset=utf-8"),
        ticket.map(|_| [(header::SET_COOKIE, cookie)]),
        join_files("html")
            .replace("{run}", &passes.run)
            .replace("{issuer}", &passes.secrets.issuer)
            .replace("{key}", key),
    )
}

/// Answers with the link, as a JSON string.
async fn link(State(app): App) -> Json<String> {
    // A browser cannot connect to the unspecified address, so the link names loopback.
    let url = app.url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:");
    Json(format!("{url}{PAGE}?ticket={}", app.credentials.passes.issue(Instant::now())))
}

fn headers(media: &'static str) -> [(HeaderName, &'static str); 5] {
    [
        (header::CONTENT_TYPE, media),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ]
}
