//! Typed parts of a request. Each refusal names the field at fault.

use std::convert::Infallible;
use std::fmt::Display;
use std::path::{Component, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{Uri, header};
use percent_encoding::percent_decode;
use serde::de::DeserializeOwned;

use super::{Answer, Json, Services};
use crate::json;
pub use crate::json::encode_cursor;
use crate::opencode::{ApiError, Location, RequestPart};

pub const MAX_BODY_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// The largest integer that a JavaScript client can hold.
const MAX_COUNT: f64 = 9_007_199_254_740_991.0;

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let malformed = |reason: String| ApiError::malformed(RequestPart::Payload, reason);
        // A page of another site can post a form or plain text, but not JSON.
        let media = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if !media.is_some_and(|media| media.to_ascii_lowercase().starts_with("application/json")) {
            return Err(malformed("content-type: expected application/json".to_owned()));
        }
        let body =
            tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES))
                .await;
        let body = body
            .map_err(|_| malformed(format!("The body did not arrive within {} s", BODY_TIMEOUT.as_secs())))?
            .map_err(|error| {
                malformed(format!("The body, which may have {MAX_BODY_BYTES} bytes, was not read: {error}"))
            })?;
        json::decode(&body).map(Json).map_err(|error| malformed(error.to_string()))
    }
}

/// The ids in the path.
pub struct Ids<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Ids<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let ids = axum::extract::Path::from_request_parts(parts, state).await;
        ids.map(|ids| Self(ids.0))
            .map_err(|error| ApiError::malformed(RequestPart::Params, error.body_text()))
    }
}

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn of(uri: &Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| &**value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Answer<Option<T>> {
        match self.all(name).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [value] => value.parse().map(Some).map_err(|error| Self::fault(name, error)),
            _ => Err(Self::fault(name, "it is given more than once")),
        }
    }

    /// A whole number, written as JavaScript may write it.
    pub fn count(&self, name: &str) -> Answer<Option<u64>> {
        match self.parse::<f64>(name) {
            Ok(None) => Ok(None),
            Ok(Some(number)) if (0.0..=MAX_COUNT).contains(&number) && number.fract() == 0.0 => {
                Ok(Some(number as u64))
            }
            _ => Err(Self::fault(name, "expected one whole number, from 0 to 2^53-1")),
        }
    }

    /// One of an enum's names.
    pub fn choice<T: DeserializeOwned>(&self, name: &str) -> Answer<Option<T>> {
        let read =
            |word: String| serde_json::from_value(word.into()).map_err(|error| Self::fault(name, error));
        self.parse(name)?.map(read).transpose()
    }

    pub fn cursor<T: DeserializeOwned>(&self) -> Answer<Option<T>> {
        self.text("cursor")
            .map(|text| json::decode_cursor(text).ok_or_else(ApiError::invalid_cursor))
            .transpose()
    }

    fn fault(name: &str, reason: impl Display) -> ApiError {
        ApiError::malformed(RequestPart::Query, format!("{name}: {reason}"))
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(&parts.uri))
    }
}

/// The directory that a request names, which may not exist.
pub struct Named(pub Location);

impl FromRequestParts<Arc<Services>> for Named {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<Services>) -> Result<Self, Infallible> {
        let by_query = Query::of(&parts.uri)
            .text("location[directory]")
            .filter(|text| !text.is_empty())
            .map(str::to_owned);
        let by_header = || {
            // The header may arrive already decoded, and then a "%41" in it is part of the name.
            let raw = parts.headers.get("x-opencode-directory")?.as_bytes();
            let (literal, decoded) = (String::from_utf8_lossy(raw), percent_decode(raw).decode_utf8_lossy());
            let is_literal =
                literal != decoded && literal.starts_with('/') && PathBuf::from(&*literal).is_dir();
            Some(if is_literal { literal } else { decoded }.into_owned())
        };
        Ok(Self(Location {
            directory: resolve(&app.directory, &by_query.or_else(by_header).unwrap_or_default()),
        }))
    }
}

/// The directory that a request names, which exists.
pub struct Place(pub Location);

impl FromRequestParts<Arc<Services>> for Place {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<Services>) -> Answer<Self> {
        let Ok(Named(location)) = Named::from_request_parts(parts, app).await;
        match PathBuf::from(&location.directory).is_dir() {
            true => Ok(Self(location)),
            false => Err(ApiError::no_location(location)),
        }
    }
}

/// `path` from `base`, without `.`, `..` or a trailing slash. Symlinks stay as they are.
pub fn resolve(base: &str, path: &str) -> String {
    let mut resolved = PathBuf::new();
    for component in PathBuf::from(base).join(path).components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
    }
    resolved.to_string_lossy().into_owned()
}
