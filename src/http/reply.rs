//! What handlers answer with.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tracing::Instrument;

use crate::json;
use crate::opencode::ApiError;
use crate::util::{blocking_if_large, spawn};

pub type Answer<T> = Result<T, ApiError>;

/// A JSON body.
pub struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        EncodedJson(json::encode(&self.0)).into_response()
    }
}

pub struct EncodedJson(pub String);

impl IntoResponse for EncodedJson {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

impl<T: Serialize + Send + 'static> Json<T> {
    /// Encodes a body of about this many bytes, off the runtime thread if they are many.
    pub async fn of_size(self, bytes: usize) -> Response {
        blocking_if_large(bytes, move || self.into_response()).await
    }
}

/// Finishes a change even if the client hangs up.
pub async fn run_to_completion<T: Send + 'static, E: Into<ApiError> + Send + 'static>(
    change: impl Future<Output = Result<T, E>> + Send + 'static,
) -> Answer<T> {
    spawn(change.in_current_span()).await.map_err(ApiError::internal)?.map_err(Into::into)
}
