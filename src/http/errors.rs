//! Turns errors into answers. Every error of the layers below gets its status and its code here.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::reply::Json;
use crate::opencode::ApiError;
use crate::session::{self, StartError, attachments};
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

impl From<session::Error> for ApiError {
    fn from(error: session::Error) -> Self {
        use session::Error;
        let refused = Self::refused(&error);
        match error {
            Error::UnknownSession(id) => Self::no_session(&id),
            Error::UnknownMessage(session, id) => Self::no_message(&session, &id),
            Error::UnknownPermission(id) => Self::no_permission(&id),
            Error::UnknownForm(id) => Self::no_form(&id),
            Error::FormSettled(id) => Self::form_settled(&id),
            Error::InvalidAnswer { ref form, .. } => Self::invalid_answer(form, error.to_string()),
            Error::UnknownCommand(name) => Self::no_command(&name),
            Error::Busy(id) => Self::busy(&id),
            Error::IdInUse(_) => Self::conflict(error),
            Error::InstructionTooLarge { bytes, limit } => Self::instruction_too_large(bytes, limit),
            Error::HeldElsewhere { .. } => refused.with_code("session-elsewhere"),
            Error::InboxFull { .. }
            | Error::TooManyInstructions(_)
            | Error::TooManyGenerations(_)
            | Error::Start(StartError::TooManyAgents(_)) => refused.with_code("limit-reached"),
            Error::Unsupported(_) => refused.with_code("unsupported"),
            Error::NoGoalTimer | Error::ParentNotRunning | Error::Start(_) => refused.with_code("no-agent"),
            Error::Agent(_) | Error::Failed { .. } => refused.with_code("agent-refused"),
            Error::SubagentStillRunning(_) => refused.with_code("stop-failed"),
            Error::UnknownMode { .. }
            | Error::NotWaiting(_)
            | Error::OtherAgentsModel { .. }
            | Error::InsideTurn
            | Error::NothingToFork
            | Error::NoSuchSubagent(_)
            | Error::HasAgentWork => refused,
            Error::Store(error) => error.into(),
            Error::Board(error) => error.into(),
            Error::TaskEnded(_) => Self::internal(error),
        }
    }
}

impl From<attachments::Error> for ApiError {
    fn from(error: attachments::Error) -> Self {
        Self::refused(error)
    }
}
