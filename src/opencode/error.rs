//! OpenCode's tagged errors. A client shows the message only if the route declares the status.

use serde::Serialize;

use super::{FormId, Location, MessageId, PermissionId, SessionId, ShellId};

#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    #[serde(flatten)]
    tag: Tag,
    message: String,
    /// Names the cause more exactly than the tag does. Only our own routes send it.
    #[serde(skip)]
    code: Option<&'static str>,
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
    #[serde(rename = "PermissionNotFoundError")]
    PermissionNotFound {
        #[serde(rename = "requestID")]
        id: PermissionId,
    },
    #[serde(rename = "FormNotFoundError")]
    FormNotFound { id: FormId },
    #[serde(rename = "FormAlreadySettledError")]
    FormSettled { id: FormId },
    #[serde(rename = "FormInvalidAnswerError")]
    InvalidAnswer { id: FormId },
    #[serde(rename = "FileNotFoundError")]
    FileNotFound { path: String },
    #[serde(rename = "AgentNotFoundError")]
    AgentNotFound {
        #[serde(rename = "agentID")]
        id: String,
    },
    #[serde(rename = "ProjectNotFoundError")]
    ProjectNotFound {
        #[serde(rename = "projectID")]
        id: String,
    },
    #[serde(rename = "CommandNotFoundError")]
    CommandNotFound { command: String },
    #[serde(rename = "InstructionEntryValueTooLargeError", rename_all = "camelCase")]
    InstructionTooLarge { actual_bytes: usize, max_bytes: usize },
    #[serde(rename = "SessionBusyError")]
    SessionBusy {
        #[serde(rename = "sessionID")]
        session: SessionId,
    },
    #[serde(rename = "ConflictError")]
    Conflict,
    #[serde(rename = "ServiceUnavailableError")]
    ServiceUnavailable,
    #[serde(rename = "UnknownError")]
    Unknown,
}

impl ApiError {
    fn new(tag: Tag, message: impl ToString) -> Self {
        Self { tag, message: message.to_string(), code: None }
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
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

    pub fn no_route(reason: String) -> Self {
        Self::new(Tag::RouteNotFound, reason)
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

    pub fn no_permission(id: &PermissionId) -> Self {
        Self::new(Tag::PermissionNotFound { id: id.clone() }, format!("Permission request not found: {id}"))
    }

    pub fn no_form(id: &FormId) -> Self {
        Self::new(Tag::FormNotFound { id: id.clone() }, format!("Form not found: {id}"))
    }

    pub fn form_settled(id: &FormId) -> Self {
        Self::new(Tag::FormSettled { id: id.clone() }, format!("Form already settled: {id}"))
    }

    pub fn invalid_answer(id: &FormId, reason: String) -> Self {
        Self::new(Tag::InvalidAnswer { id: id.clone() }, reason)
    }

    pub fn no_file(path: &str) -> Self {
        Self::new(Tag::FileNotFound { path: path.to_owned() }, format!("File not found: {path}"))
    }

    pub fn no_agent(id: &str) -> Self {
        Self::new(Tag::AgentNotFound { id: id.to_owned() }, format!("Agent not found: {id}"))
    }

    pub fn no_project(id: &str) -> Self {
        Self::new(Tag::ProjectNotFound { id: id.to_owned() }, format!("Project not found: {id}"))
    }

    pub fn no_command(name: &str) -> Self {
        Self::new(Tag::CommandNotFound { command: name.to_owned() }, format!("Command not found: {name}"))
    }

    pub fn instruction_too_large(actual_bytes: usize, max_bytes: usize) -> Self {
        Self::new(
            Tag::InstructionTooLarge { actual_bytes, max_bytes },
            format!("An entry may have {max_bytes} bytes"),
        )
    }

    pub fn busy(session: &SessionId) -> Self {
        Self::new(Tag::SessionBusy { session: session.clone() }, format!("Session is busy: {session}"))
    }

    pub fn conflict(reason: impl ToString) -> Self {
        Self::new(Tag::Conflict, reason)
    }

    pub fn unavailable(reason: impl ToString) -> Self {
        Self::new(Tag::ServiceUnavailable, reason)
    }

    /// A fault on our side, such as a database that cannot be read.
    pub fn internal(reason: impl ToString) -> Self {
        Self::new(Tag::Unknown, reason)
    }

    /// A stable name for the cause, for programs.
    pub fn code(&self) -> &'static str {
        self.code.unwrap_or(match self.tag {
            Tag::InvalidRequest { kind: None } => "refused",
            Tag::InvalidRequest { kind: Some(_) } | Tag::InvalidCursor | Tag::InvalidAnswer { .. } => {
                "malformed"
            }
            Tag::Unauthorized => "unauthorized",
            Tag::RouteNotFound => "unknown-route",
            Tag::ShellNotFound { .. } => "unknown-work",
            Tag::SessionNotFound { .. } => "unknown-session",
            Tag::LocationNotFound { .. }
            | Tag::MessageNotFound { .. }
            | Tag::PermissionNotFound { .. }
            | Tag::FormNotFound { .. }
            | Tag::FileNotFound { .. }
            | Tag::AgentNotFound { .. }
            | Tag::ProjectNotFound { .. }
            | Tag::CommandNotFound { .. } => "not-found",
            Tag::InstructionTooLarge { .. } => "too-large",
            Tag::Conflict | Tag::FormSettled { .. } | Tag::SessionBusy { .. } => "conflict",
            Tag::ServiceUnavailable => "unavailable",
            Tag::Unknown => "internal",
        })
    }

    pub fn status(&self) -> u16 {
        match self.tag {
            Tag::InvalidRequest { .. } | Tag::InvalidCursor | Tag::InvalidAnswer { .. } => 400,
            Tag::Unauthorized => 401,
            Tag::RouteNotFound
            | Tag::LocationNotFound { .. }
            | Tag::ShellNotFound { .. }
            | Tag::SessionNotFound { .. }
            | Tag::MessageNotFound { .. }
            | Tag::PermissionNotFound { .. }
            | Tag::FormNotFound { .. }
            | Tag::FileNotFound { .. }
            | Tag::AgentNotFound { .. }
            | Tag::ProjectNotFound { .. }
            | Tag::CommandNotFound { .. } => 404,
            Tag::Conflict | Tag::FormSettled { .. } | Tag::SessionBusy { .. } => 409,
            Tag::InstructionTooLarge { .. } => 413,
            Tag::Unknown => 500,
            Tag::ServiceUnavailable => 503,
        }
    }
}
