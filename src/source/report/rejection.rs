//! Why a line of a report was rejected, in words for the reporter.

use super::MAX_LINE_BYTES;
use crate::board::MAX_RUNNING;
use crate::json;

pub(super) const MAX_EXECUTION_ID_BYTES: usize = 256;
/// How many packages, and how many artifacts, one piece of work lists.
pub(super) const MAX_LISTED: usize = 500;
/// The longest name of a package, and the longest path or media type of an artifact.
pub(super) const MAX_NAME_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("a line may have {MAX_LINE_BYTES} bytes")]
    TooLong,
    #[error("expected one JSON object on each line, in UTF-8")]
    NotAnObject,
    /// The decoder sees one line at a time, so its own line number would mislead.
    #[error("{}", .0.to_string().replace(" at line 1 column ", " at column "))]
    Malformed(#[from] json::Error),
    #[error("kind: {kind:?} is spelled {meant:?}")]
    Misspelled { kind: String, meant: &'static str },
    #[error("kind: {0:?} is one of the journal's own")]
    ReservedKind(String),
    #[error("execution_id: it may have {MAX_EXECUTION_ID_BYTES} bytes")]
    IdTooLong,
    #[error("execution_id: {0:?} has already started")]
    AlreadyStarted(String),
    #[error("execution_id: {0:?} has not started, or has finished")]
    NotOpen(String),
    #[error("owner_session_id: {0}")]
    Owner(Box<dyn std::error::Error + Send + Sync>),
    #[error("at most {MAX_RUNNING} pieces of work may run at once")]
    Full,
    #[error("{0}: only the first {MAX_LISTED} are listed")]
    ListFull(&'static str),
    #[error("{0}: a name of more than {MAX_NAME_BYTES} bytes is not listed")]
    NameTooLong(&'static str),
    #[error("{0}. The work has ended all the same")]
    EndedAnyway(Box<Rejection>),
}
