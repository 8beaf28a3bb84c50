//! The status page at `/backroom/`: its embedded files, and the links that open it.

mod feed;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::{HeaderName, header};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Extension, Router};

use crate::http::passes::Invited;
use crate::http::paths::{PAGE, PAGE_SCRIPT, PAGE_STYLE};
use crate::http::reply::Json;
use crate::http::services::{App, Services};

/// Whatever a command prints, the page runs only its own script, talks only to us, and cannot be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! joined {
    ($($name:literal),*) => { concat!($(include_str!(concat!("../../../../extensions/", $name))),*) };
}

struct File {
    path: &'static str,
    media: &'static str,
    text: &'static str,
}

const DOCUMENT: &str = joined!("status-page/index.html");
const FILES: [File; 2] = [
    File {
        path: PAGE_STYLE,
        media: "text/css; charset=utf-8",
        text: joined!("work-status/view/view.css", "work-status/view/work.css", "status-page/page.css"),
    },
    File {
        path: PAGE_SCRIPT,
        media: "text/javascript; charset=utf-8",
        text: joined!(
            "work-status/view/dom.js",
            "work-status/view/format.js",
            "work-status/view/polling.js",
            "work-status/view/actions.js",
            "work-status/view/log.js",
            "work-status/view/journal.js",
            "work-status/view/plans.js",
            "work-status/view/work.js",
            "status-page/server.js",
            "status-page/page.js"
        ),
    },
];

pub fn routes() -> Router<Arc<Services>> {
    let routes = Router::new()
        .route("/backroom", get(async || Redirect::permanent(PAGE)))
        .route(PAGE, get(document))
        .route("/backroom/link", post(link))
        .route("/backroom/page/overview", get(feed::overview))
        .route("/backroom/page/changes", get(feed::changes));
    FILES.iter().fold(routes, |routes, &File { path, media, text }| {
        routes.route(path, get(async move || (headers(media), text)))
    })
}

/// A visitor who came by a link gets the cookie and the key with it.
async fn document(State(app): App, invited: Option<Extension<Invited>>) -> impl IntoResponse {
    let passes = &app.credentials.passes;
    // Servers on one host share a jar, so each names its cookie by its port.
    let port = app.url.rsplit(':').next().unwrap_or_default();
    let cookie = format!("backroom-{port}={}; Path={PAGE}; HttpOnly; SameSite=Lax", passes.cookie);
    let key = if invited.is_some() { &*passes.key } else { "" };
    (
        headers("text/html; charset=utf-8"),
        invited.map(|_| [(header::SET_COOKIE, cookie)]),
        DOCUMENT.replace("{run}", &passes.run).replace("{key}", key),
    )
}

/// Answers with the link, as a JSON string.
async fn link(State(app): App) -> Json<String> {
    // A browser will not go to the address that stands for all addresses.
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
