//! An agent's own id for a task, which is a subagent or a command.

use std::borrow::Borrow;
use std::ops::Deref;

use serde::Deserialize;

const MAX_BYTES: usize = 128;

/// Agents name files after their tasks, so it is safe as a file name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct TaskId(String);

#[derive(Debug, thiserror::Error)]
#[error("a task's id must have 1 to {MAX_BYTES} letters, digits, dashes or underscores")]
pub struct MalformedTaskId;

impl TryFrom<String> for TaskId {
    type Error = MalformedTaskId;

    fn try_from(text: String) -> Result<Self, MalformedTaskId> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        (is_plain && (1..=MAX_BYTES).contains(&text.len())).then_some(Self(text)).ok_or(MalformedTaskId)
    }
}

impl Deref for TaskId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for TaskId {
    fn borrow(&self) -> &str {
        &self.0
    }
}
