//! What every driver needs, whichever protocol it speaks.

pub mod calls;
pub mod catalog;
pub mod connection;
pub mod elicitation;
pub mod file_cursor;
pub mod generate;
pub mod jsonl;
pub mod leaders;
pub mod marked;
pub mod process;
pub mod rpc;
pub mod task_id;
pub mod version;
pub mod watch;

use std::time::Duration;

use super::Error;

/// How long an agent may take for a compaction that a person has asked for.
pub const COMPACTION_TIMEOUT: Duration = Duration::from_secs(600);

/// Gives up a call at a deadline.
pub async fn within<T>(timeout: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(timeout, call).await.map_err(|_| Error::Timeout(timeout))?
}
