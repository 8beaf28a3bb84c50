//! Access control. The guard wraps the whole table, so a new route starts out closed.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::credentials::header_text;
use super::listen::Peer;
use super::paths;
use super::services::App;
use crate::opencode::ApiError;
use crate::upstream::is_from_a_script;

/// Not the realm of `/api/*`, so that a browser that was given the password for the page never sends it there.
const OWN_CHALLENGE: &str = "Basic realm=\"backroom\"";

const HOW_TO_ENTER: &str = "This page opens by the server's password, with the user name opencode, \
    or by a link from `backroom open`. A link works once, and for ten minutes.\n";

/// Marks a request that the upstream has accepted by its pairing cookie or token.
#[derive(Clone)]
pub struct Paired;

pub async fn guard(State(app): App, mut request: Request, next: Next) -> Response {
    // `/api/*` is not checked, because OpenChamber's proxy may pass on the headers of its own pages.
    let own = paths::is_own(request.uri().path());
    if own && !request.method().is_safe() && is_from_another_site(request.headers()) {
        let refusal = ApiError::refused("A request from another site may change nothing");
        return (StatusCode::FORBIDDEN, refusal.with_code("cross-site")).into_response();
    }
    let trusted = request.extensions().get::<Peer>().is_some_and(|peer| peer.trusted);
    let paired = request.extensions().get::<Paired>().is_some();
    if trusted
        || paired
        || app.credentials.passes.admit_visitor(&mut request)
        || app.credentials.admit(&request)
    {
        return next.run(request).await;
    }
    tracing::info!("refused a request that lacks valid credentials");
    let mut refusal = match request.uri().path() {
        paths::PAGE => (StatusCode::UNAUTHORIZED, HOW_TO_ENTER).into_response(),
        _ => ApiError::unauthorized().into_response(),
    };
    if own {
        refusal.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(OWN_CHALLENGE));
    } else if is_from_a_script(request.headers()) {
        // A challenge would open the browser's password dialog in place of the web app's own login page.
        refusal.headers_mut().remove(header::WWW_AUTHENTICATE);
    }
    refusal
}

/// Another port of this host is another site too: the work that we list may be serving there.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    match (header_text(headers, "sec-fetch-site"), headers.contains_key(header::ORIGIN)) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        // Over plain HTTP to another machine, a browser sends only its origin.
        (None, true) => header_text(headers, "origin")
            .and_then(|origin| origin.split_once("://"))
            .is_none_or(|(_, host)| Some(host) != header_text(headers, "host")),
        (None, false) => false,
    }
}
