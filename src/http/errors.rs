//! Turns errors into answers. Every error of the layers below gets its status and its code here.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::reply::Json;
use crate::board::{self, InputError};
use crate::log::PatternError;
use crate::opencode::{ApiError, RequestPart, ShellId};
use crate::process::terminal::{BadKeys, TerminalError};
use crate::session::{self, StartError, attachments};
use crate::source::{command, service};
use crate::store;
use crate::upstream::{self, NoteError};
use crate::util::folder::Unresponsive;
use crate::work::StopError;
use crate::workspace::{git, snapshots, watches};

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
            Error::SubagentStillRunning(_) | Error::TurnStillRunning(_) => refused.with_code("stop-failed"),
            Error::UnknownMode { .. }
            | Error::NotWaiting(_)
            | Error::OtherAgentsModel { .. }
            | Error::InsideTurn
            | Error::RevertWouldEndWork
            | Error::RevertUnderWay
            | Error::FilesNotReplaced(_)
            | Error::ChangesSpanMove
            | Error::NothingToFork
            | Error::NoSuchSubagent(_)
            | Error::HasAgentWork => refused,
            Error::Store(error) => error.into(),
            Error::Snapshot(error) => error.into(),
            Error::Board(error) => error.into(),
            Error::Folder(error) => error.into(),
            Error::TaskEnded(_) => Self::internal(error),
        }
    }
}

impl From<Unresponsive> for ApiError {
    fn from(error: Unresponsive) -> Self {
        Self::refused(error).with_code("folder-unresponsive")
    }
}

impl From<attachments::Error> for ApiError {
    fn from(error: attachments::Error) -> Self {
        Self::refused(error)
    }
}

impl From<git::Error> for ApiError {
    fn from(error: git::Error) -> Self {
        match error {
            git::Error::AmbiguousBase => Self::unavailable(error).with_code("ambiguous-base"),
            git::Error::AlreadyRepository => Self::conflict(error).with_code("already-a-repository"),
            _ => Self::refused(error).with_code("git-failed"),
        }
    }
}

impl From<snapshots::Error> for ApiError {
    fn from(error: snapshots::Error) -> Self {
        Self::refused(error).with_code("snapshot-failed")
    }
}

impl From<watches::Error> for ApiError {
    fn from(error: watches::Error) -> Self {
        Self::unavailable(error).with_code("watch-failed")
    }
}

impl From<PatternError> for ApiError {
    fn from(error: PatternError) -> Self {
        ApiError::malformed(RequestPart::Query, error).with_code("bad-pattern")
    }
}

impl From<board::Error> for ApiError {
    fn from(error: board::Error) -> Self {
        use board::Error;
        let code = match error {
            Error::Unknown(id) => return Self::no_shell(&id),
            Error::Store(error) => return error.into(),
            Error::Elsewhere { .. } | Error::Left(_) => "other-server",
            Error::StillRunning(_) => "still-running",
            Error::Full => "too-much-work",
            Error::Stop(StopError::Unstoppable { .. }) => "unstoppable",
            Error::Stop(StopError::Failed { .. }) => "stop-failed",
            Error::Input { reason: InputError::Full(_), .. } => "input-full",
            Error::Input { .. } => "input-refused",
            Error::InputUnconfirmed(_) => "input-unconfirmed",
            Error::Note(_) => "note-refused",
            Error::UnreadableLog { .. } => "log-unreadable",
        };
        Self::refused(error).with_code(code)
    }
}

impl From<command::Error> for ApiError {
    fn from(error: command::Error) -> Self {
        use command::Error;
        let code = match error {
            Error::Board(error) => return error.into(),
            Error::Store(error) => return error.into(),
            Error::Empty
            | Error::Nul
            | Error::NoDirectory(_)
            | Error::GraceTooLong
            | Error::PolicyWithoutName => "bad-command",
            Error::Filter(_) => "bad-pattern",
            Error::Name(_) => "bad-name",
            Error::NameTaken { .. } => "name-taken",
            Error::Folder(_) => "folder-unresponsive",
            Error::Launch(_) => "launch-failed",
            Error::NoGrace(_) => "no-grace",
            Error::KeeperTooOld { .. } => "keeper-too-old",
            Error::NotRestartable(_) | Error::NotDue | Error::InvocationLost { .. } => "not-restartable",
            Error::Restarting(_) => "restarting",
        };
        Self::refused(error).with_code(code)
    }
}

impl From<service::Error> for ApiError {
    fn from(error: service::Error) -> Self {
        match error {
            service::Error::File(_) => Self::refused(error).with_code("bad-procfile"),
            service::Error::NoPort(_) => Self::refused(error).with_code("launch-failed"),
            service::Error::Folder(error) => error.into(),
            service::Error::Command(error) => error.into(),
        }
    }
}

impl From<BadKeys> for ApiError {
    fn from(error: BadKeys) -> Self {
        Self::refused(error).with_code("bad-key")
    }
}

pub fn terminal_error(id: &ShellId, error: &TerminalError) -> ApiError {
    let message = format!("Cannot use the terminal of {id}: {error}");
    match error {
        TerminalError::NoTerminal => ApiError::refused(message).with_code("no-terminal"),
        TerminalError::Ended => ApiError::refused(message).with_code("ended"),
        TerminalError::Refused(_) => ApiError::refused(message).with_code("terminal-refused"),
        TerminalError::Stalled | TerminalError::Unreachable(_) => {
            ApiError::unavailable(message).with_code("terminal-unavailable")
        }
    }
}

impl From<NoteError> for ApiError {
    fn from(error: NoteError) -> Self {
        match error {
            NoteError::Upstream(error) => error.into(),
            _ => Self::refused(error).with_code("stop-note-refused"),
        }
    }
}

impl From<upstream::Error> for ApiError {
    fn from(error: upstream::Error) -> Self {
        Self::unavailable(error).with_code("upstream-unavailable")
    }
}
