//! Who may ask what. The guard wraps the whole table, so a new route starts out closed.

use axum::extract::{Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use super::App;
use super::extract::Query;
use super::listen::Peer;
use crate::opencode::ApiError;

/// The run token opens these and nothing else. Paths are matched as sent, so `..` leads nowhere.
const TOKEN_PREFIXES: [&str; 2] = ["/backroom/work-status/", "/antechamber/work-status/"];

pub struct Credentials {
    password: String,
    token: String,
}

impl Credentials {
    pub fn new(password: String, token: String) -> Self {
        Self { password, token }
    }

    fn admit(&self, request: &Request) -> bool {
        let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        match header.and_then(|header| header.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                let opened = TOKEN_PREFIXES.iter().any(|prefix| request.uri().path().starts_with(prefix));
                opened && same(token.as_bytes(), &self.token)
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

fn same(given: &[u8], secret: &str) -> bool {
    given.ct_eq(secret.as_bytes()).into()
}

pub async fn guard(State(app): App, request: Request, next: Next) -> Response {
    let trusted = request.extensions().get::<Peer>().is_some_and(|peer| peer.trusted);
    if trusted || app.credentials.admit(&request) {
        next.run(request).await
    } else {
        ApiError::unauthorized().into_response()
    }
}
