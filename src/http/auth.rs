//! Who may ask what. The guard wraps the whole table, so a new route starts out closed.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use super::extract::Query;
use super::listen::Peer;
use super::page::{self, Passes};
use super::{App, Json};
use crate::opencode::ApiError;

/// The run token opens these and nothing else. Paths are matched as sent, so `..` leads nowhere.
const TOKEN_PREFIXES: [&str; 2] = ["/backroom/work-status/", "/antechamber/work-status/"];
/// Where our own routes are. The rest is OpenCode's.
const OWN_PREFIXES: [&str; 2] = ["/backroom", "/antechamber"];
/// Not the realm of `/api/*`, so that a browser that was given the password for the page never sends it there.
const OWN_CHALLENGE: &str = "Basic realm=\"backroom\"";

pub struct Credentials {
    password: String,
    token: String,
    pub(super) passes: Passes,
}

impl Credentials {
    pub fn new(password: String, token: String) -> Self {
        Self { password, token, passes: Passes::new() }
    }

    fn admit(&self, request: &Request) -> bool {
        match text(request.headers(), "authorization").and_then(|header| header.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                let opened = TOKEN_PREFIXES.iter().any(|prefix| request.uri().path().starts_with(prefix));
                (opened && same(token.as_bytes(), &self.token)) || self.passes.admit_key(token, request)
            }
            Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => self.admit_basic(pair),
            // For clients that cannot set a header. An unescaped "+" has been read as a space.
            _ => Query::of(request.uri())
                .text("auth_token")
                .is_some_and(|pair| self.admit_basic(&pair.replace(' ', "+"))),
        }
    }

    fn admit_basic(&self, encoded: &str) -> bool {
        let pair = BASE64_STANDARD.decode(encoded.trim()).unwrap_or_default();
        pair.strip_prefix(b"opencode:").is_some_and(|password| same(password, &self.password))
    }
}

pub fn same(given: &[u8], secret: &str) -> bool {
    given.ct_eq(secret.as_bytes()).into()
}

pub async fn guard(State(app): App, mut request: Request, next: Next) -> Response {
    // `/api/*` is spared, because OpenChamber's proxy may pass on the headers of its own pages.
    let own = OWN_PREFIXES.iter().any(|prefix| request.uri().path().starts_with(prefix));
    if own && !request.method().is_safe() && is_from_another_site(request.headers()) {
        let refusal = ApiError::refused("A request from another site may change nothing");
        return (StatusCode::FORBIDDEN, Json(refusal)).into_response();
    }
    let trusted = request.extensions().get::<Peer>().is_some_and(|peer| peer.trusted);
    if trusted || app.credentials.passes.admit_visitor(&mut request) || app.credentials.admit(&request) {
        return next.run(request).await;
    }
    let challenge = own.then_some([(header::WWW_AUTHENTICATE, OWN_CHALLENGE)]);
    match request.uri().path() {
        page::PATH => (StatusCode::UNAUTHORIZED, challenge, page::HOW_TO_ENTER).into_response(),
        _ => (challenge, ApiError::unauthorized()).into_response(),
    }
}

/// Another port of this host is another site too: the work that we list may be serving there.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), headers.contains_key(header::ORIGIN)) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        // Over plain HTTP to another machine, a browser sends only its origin.
        (None, true) => text(headers, "origin")
            .and_then(|origin| origin.split_once("://"))
            .is_none_or(|(_, host)| Some(host) != text(headers, "host")),
        (None, false) => false,
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
