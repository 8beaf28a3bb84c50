//! Futures that run beside their owner's loop, and end when the owner does.

use futures_util::FutureExt;
use tokio::task::{JoinError, JoinSet};
use tracing::Instrument;

pub struct Jobs<T>(JoinSet<T>);

impl<T> Default for Jobs<T> {
    fn default() -> Self {
        Self(JoinSet::new())
    }
}

impl<T: Send + 'static> Jobs<T> {
    pub fn spawn(&mut self, job: impl Future<Output = T> + Send + 'static) {
        self.0.spawn(job.in_current_span().boxed());
    }

    /// The number of jobs whose results have not been taken.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Waits for a job's result, or for ever if there is no job. It is safe to cancel.
    ///
    /// A job's panic becomes the owner's, which would otherwise wait for that result for ever.
    pub async fn next(&mut self) -> T {
        match self.0.join_next().await {
            Some(joined) => super::result_of(joined).await,
            None => std::future::pending().await,
        }
    }
}

/// For jobs that give their owner nothing. The panic of one is logged, and the others go on.
impl Jobs<()> {
    /// Forgets the jobs that are over.
    pub fn reap(&mut self) {
        std::iter::from_fn(|| self.0.try_join_next()).for_each(log_panic);
    }

    pub async fn finish(mut self) {
        while let Some(joined) = self.0.join_next().await {
            log_panic(joined);
        }
    }
}

fn log_panic(joined: Result<(), JoinError>) {
    if let Err(error) = joined {
        tracing::error!("a job was given up: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    #[should_panic = "in the job"]
    async fn an_owner_does_not_wait_for_a_job_that_has_panicked() {
        let mut jobs = Jobs::<u8>::default();
        jobs.spawn(async { panic!("in the job") });
        jobs.next().await;
    }
}
