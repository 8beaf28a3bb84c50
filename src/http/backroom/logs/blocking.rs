//! Runs pattern matching off the runtime thread, on a limited number of threads, and maps its errors.

use std::io;

use tokio::sync::Semaphore;

use crate::board;
use crate::http::reply::Answer;
use crate::log::{Pattern, PatternOptions};
use crate::opencode::{ApiError, ShellId};
use crate::util::try_blocking;

/// Runs `job` on a blocking thread once a permit is free. The job keeps the permit even if its client hangs up.
pub async fn run_limited<T: Send + 'static>(
    permits: &'static Semaphore,
    job: impl FnOnce() -> T + Send + 'static,
) -> Answer<T> {
    let permit = permits.acquire().await.map_err(ApiError::internal)?;
    let with_permit = move || {
        let _permit = permit;
        job()
    };
    try_blocking(with_permit).await.map_err(ApiError::internal)
}

pub async fn compile(
    permits: &'static Semaphore,
    pattern: String,
    options: PatternOptions,
) -> Answer<Pattern> {
    Ok(run_limited(permits, move || Pattern::new(&pattern, options)).await??)
}

pub fn unreadable(id: &ShellId, error: io::Error) -> ApiError {
    board::Error::UnreadableLog { id: id.clone(), error }.into()
}
