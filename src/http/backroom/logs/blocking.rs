//! Runs pattern matching off the runtime thread, on a limited number of threads, and maps its errors.

use std::io;

use tokio::sync::Semaphore;

use crate::board;
use crate::http::reply::Answer;
use crate::log::{Pattern, PatternOptions};
use crate::opencode::{ApiError, ShellId};
use crate::util::try_blocking;

const THREADS_PER_QUEUE: usize = 2;

/// Limits how many cores one kind of request can take. Costly patterns queue apart, so they hold up only each other.
pub struct Matchers {
    compiling: Semaphore,
    cheap: Semaphore,
    costly: Semaphore,
}

impl Matchers {
    pub const fn new() -> Self {
        Self {
            compiling: Semaphore::const_new(THREADS_PER_QUEUE),
            cheap: Semaphore::const_new(THREADS_PER_QUEUE),
            costly: Semaphore::const_new(THREADS_PER_QUEUE),
        }
    }

    pub async fn compile(&'static self, pattern: String, options: PatternOptions) -> Answer<Pattern> {
        Ok(run_limited(&self.compiling, move || Pattern::new(&pattern, options)).await??)
    }

    /// Runs a job that matches `pattern`.
    pub async fn run<T: Send + 'static>(
        &'static self,
        pattern: &Pattern,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Answer<T> {
        run_limited(if pattern.is_costly() { &self.costly } else { &self.cheap }, job).await
    }
}

/// Runs `job` on a blocking thread once a permit is free. The job keeps the permit even if its client hangs up.
async fn run_limited<T: Send + 'static>(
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

pub fn unreadable(id: &ShellId, error: io::Error) -> ApiError {
    board::Error::UnreadableLog { id: id.clone(), error }.into()
}
