//! Turns errors into answers. Every error of the layers below gets its status and its code here.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::reply::Json;
use crate::opencode::ApiError;
use crate::store;

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        // A client with no password does not get to keep its connection.
        let challenge =
            [(header::WWW_AUTHENTICATE, "Basic realm=\"Secure Area\""), (header::CONNECTION, "close")];
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some(challenge);
        let mut response = (status, challenge, Json(&self)).into_response();
        response.extensions_mut().insert(self);
        response
    }
}

/// Adds `code` to errors under our own paths. OpenCode's clients decode strictly, so `/api` cannot have it.
pub async fn add_code(request: Request, next: Next) -> Response {
    #[derive(Serialize)]
    struct WithCode<'a> {
        #[serde(flatten)]
        error: &'a ApiError,
        code: &'static str,
    }
    let is_own = super::paths::is_own(request.uri().path());
    let mut response = next.run(request).await;
    if let Some(error) = response.extensions_mut().remove::<ApiError>()
        && is_own
    {
        response.headers_mut().remove(header::CONTENT_LENGTH);
        *response.body_mut() = crate::json::encode(&WithCode { error: &error, code: error.code() }).into();
    }
    response
}

impl From<store::Error> for ApiError {
    fn from(error: store::Error) -> Self {
        // Most routes declare no 500, and a client drops the message of a status that it does not expect.
        match error {
            store::Error::DiskFull => Self::refused(error).with_code("disk-full"),
            store::Error::Locked | store::Error::QueueFull => Self::refused(error).with_code("database-busy"),
            store::Error::Sqlite(_) | store::Error::Closed => Self::internal(error),
        }
    }
}
