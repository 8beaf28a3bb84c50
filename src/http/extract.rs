//! Typed parts of a request. Each refusal names the field at fault.

use std::convert::Infallible;
use std::path::{Component, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header;
use axum::http::request::Parts;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Limited};
use percent_encoding::percent_decode;
use serde::de::DeserializeOwned;

use super::query::Query;
use super::reply::{Answer, Json};
use super::services::Services;
use crate::json;
use crate::opencode::{ApiError, Folder, Location, RequestPart};
use crate::util::{blocking_if_large, folder};

pub const MAX_BODY_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

impl<T: DeserializeOwned + Send + 'static, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let malformed = |reason: String| ApiError::malformed(RequestPart::Payload, reason);
        // A page of another site can post a form or plain text, but not JSON.
        let media = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if !media.is_some_and(|media| media.to_ascii_lowercase().starts_with("application/json")) {
            return Err(malformed("content-type: expected application/json".to_owned()));
        }
        let body = read_body(request.into_body()).await?;
        let decoded = blocking_if_large(body.len(), move || json::decode_request(&body)).await;
        decoded.map(Json).map_err(|error| malformed(error.to_string()))
    }
}

/// Reads a whole body, within the limits on its size and its time.
pub async fn read_body(body: axum::body::Body) -> Answer<Bytes> {
    let pieces = Limited::new(body, MAX_BODY_BYTES).into_data_stream().try_collect::<Vec<_>>();
    let reason = match tokio::time::timeout(BODY_TIMEOUT, pieces).await {
        Ok(Ok(pieces)) => {
            let bytes = pieces.iter().map(Bytes::len).sum();
            return Ok(blocking_if_large(bytes, move || pieces.concat().into()).await);
        }
        Ok(Err(error)) => format!("The body, which may have {MAX_BODY_BYTES} bytes, was not read: {error}"),
        Err(_) => format!("The body did not arrive within {} s", BODY_TIMEOUT.as_secs()),
    };
    Err(ApiError::malformed(RequestPart::Payload, reason))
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

/// The directory that a request names, which may not exist.
pub struct Named(pub Location);

impl FromRequestParts<Arc<Services>> for Named {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<Services>) -> Result<Self, Infallible> {
        let query = Query::of(&parts.uri);
        let by_query = query.text("location[directory]").filter(|text| !text.is_empty());
        let named = match (by_query, parts.headers.get("x-opencode-directory")) {
            (None, Some(header)) => directory_in_header(header.as_bytes()).await,
            _ => by_query.unwrap_or_default().to_owned(),
        };
        Ok(Self(Location { directory: resolve(&app.directory, &named) }))
    }
}

/// The header may arrive already decoded, and then a "%41" in it is part of the name.
async fn directory_in_header(raw: &[u8]) -> String {
    let (literal, decoded) = (String::from_utf8_lossy(raw), percent_decode(raw).decode_utf8_lossy());
    let is_literal =
        literal != decoded && literal.starts_with('/') && folder::is_dir(&*literal).await.unwrap_or(true);
    if is_literal { literal } else { decoded }.into_owned()
}

/// The directory that a request names, which exists.
pub struct Place(pub Location);

impl FromRequestParts<Arc<Services>> for Place {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<Services>) -> Answer<Self> {
        Ok(Self(Folder::from_request_parts(parts, app).await?.location))
    }
}

/// The same, with its real directory.
impl FromRequestParts<Arc<Services>> for Folder {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<Services>) -> Answer<Self> {
        let Ok(Named(location)) = Named::from_request_parts(parts, app).await;
        location.existing().await?.ok_or_else(|| ApiError::no_location(location))
    }
}

/// `path` from `base`, without `.`, `..` or a trailing slash. Symlinks stay as they are.
pub fn resolve(base: &str, path: &str) -> String {
    let mut resolved = PathBuf::new();
    for component in PathBuf::from(base).join(path).components() {
        match component {
            Component::ParentDir => {
                resolved.pop();
            }
            other => resolved.push(other),
        }
    }
    resolved.to_string_lossy().into_owned()
}
