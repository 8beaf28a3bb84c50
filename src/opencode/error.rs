//! OpenCode's tagged errors. A client shows the message only if the route declares the status.

use serde::Serialize;

use super::{Location, MessageId, SessionId, ShellId};

#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    #[serde(flatten)]
    tag: Tag,
    message: String,
}

/// The part of a request that was malformed.
#[derive(Clone, Copy, Debug, Serialize)]
pub enum RequestPart {
    Params,
    Query,
    Payload,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "_tag")]
enum Tag {
    #[serde(rename = "InvalidRequestError")]
    InvalidRequest {
        #[serde(skip_serializing_if = "Option::is_none")]
        kind: Option<RequestPart>,
    },
    #[serde(rename = "InvalidCursorError")]
    InvalidCursor,
    #[serde(rename = "UnauthorizedError")]
    Unauthorized,
    #[serde(rename = "RouteNotFoundError")]
    RouteNotFound,
    #[serde(rename = "LocationNotFoundError")]
    LocationNotFound { location: Location },
    #[serde(rename = "ShellNotFoundError")]
    ShellNotFound { id: ShellId },
    #[serde(rename = "SessionNotFoundError")]
    SessionNotFound {
        #[serde(rename = "sessionID")]
        session: SessionId,
    },
    #[serde(rename = "MessageNotFoundError")]
    MessageNotFound {
        #[serde(rename = "sessionID")]
        session: SessionId,
        #[serde(rename = "messageID")]
        id: MessageId,
    },
    #[serde(rename = "ConflictError")]
    Conflict,
    #[serde(rename = "UnknownError")]
    Unknown,
}

impl ApiError {
    fn new(tag: Tag, message: impl ToString) -> Self {
        Self { tag, message: message.to_string() }
    }

    /// A well-formed request that cannot be carried out. Every route declares this one.
    pub fn refused(reason: impl ToString) -> Self {
        Self::new(Tag::InvalidRequest { kind: None }, reason)
    }

    pub fn malformed(part: RequestPart, reason: impl ToString) -> Self {
        Self::new(Tag::InvalidRequest { kind: Some(part) }, reason)
    }

    pub fn invalid_cursor() -> Self {
        Self::new(Tag::InvalidCursor, "Invalid cursor")
    }

    pub fn unauthorized() -> Self {
        Self::new(Tag::Unauthorized, "Authentication required")
    }

    pub fn no_route(route: &str) -> Self {
        Self::new(Tag::RouteNotFound, format!("backroom does not support {route}"))
    }

    pub fn no_location(location: Location) -> Self {
        let message = format!("Location not found: {}", location.directory);
        Self::new(Tag::LocationNotFound { location }, message)
    }

    pub fn no_shell(id: &ShellId) -> Self {
        Self::new(Tag::ShellNotFound { id: id.clone() }, format!("Shell command not found: {id}"))
    }

    pub fn no_session(id: &SessionId) -> Self {
        Self::new(Tag::SessionNotFound { session: id.clone() }, format!("Session not found: {id}"))
    }

    pub fn no_message(session: &SessionId, id: &MessageId) -> Self {
        let tag = Tag::MessageNotFound { session: session.clone(), id: id.clone() };
        Self::new(tag, format!("Message not found: {id}"))
    }

    pub fn conflict(reason: impl ToString) -> Self {
        Self::new(Tag::Conflict, reason)
    }

    /// A fault on our side, such as a database that cannot be read.
    pub fn internal(reason: impl ToString) -> Self {
        Self::new(Tag::Unknown, reason)
    }

    pub fn status(&self) -> u16 {
        match self.tag {
            Tag::InvalidRequest { .. } | Tag::InvalidCursor => 400,
            Tag::Unauthorized => 401,
            Tag::RouteNotFound
            | Tag::LocationNotFound { .. }
            | Tag::ShellNotFound { .. }
            | Tag::SessionNotFound { .. }
            | Tag::MessageNotFound { .. } => 404,
            Tag::Conflict => 409,
            Tag::Unknown => 500,
        }
    }
}
