//! The password and the run token, and which requests each one admits.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::HeaderMap;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::passes::{Passes, same};
use super::query::Query;

/// The run token opens these and nothing else. Paths are matched as sent, so `..` leads nowhere.
const TOKEN_PREFIXES: [&str; 2] = ["/backroom/work-status/", "/antechamber/work-status/"];

pub struct Credentials {
    password: String,
    token: String,
    pub(super) passes: Arc<Passes>,
}

impl Credentials {
    pub fn new(password: String, token: String, passes: Arc<Passes>) -> Self {
        Self { password, token, passes }
    }

    pub(super) fn admit(&self, request: &Request) -> bool {
        match header_text(request.headers(), "authorization").and_then(|header| header.split_once(' ')) {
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
        basic_password(encoded).is_some_and(|password| same(&password, &self.password))
    }
}

/// The password in the base64 of `opencode:PASSWORD`.
pub fn basic_password(encoded: &str) -> Option<Vec<u8>> {
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    pair.strip_prefix(b"opencode:").map(<[u8]>::to_vec)
}

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
