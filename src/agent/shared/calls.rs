//! The calls to an agent that run beside its connection's loop. Each exchange in them has its deadline from `rpc`.

use std::time::Duration;

use tokio::sync::oneshot;

use super::connection::Reply;
use crate::agent::Error;
use crate::util::Jobs;

/// `Finished` is what a call hands back to the loop, if the loop must act on its result.
pub struct Calls<Finished>(Jobs<Option<Finished>>);

impl<Finished> Default for Calls<Finished> {
    fn default() -> Self {
        Self(Jobs::default())
    }
}

impl<Finished: Send + 'static> Calls<Finished> {
    pub fn run(&mut self, call: impl Future<Output: Into<Option<Finished>>> + Send + 'static) {
        self.0.spawn(async move { call.await.into() });
    }

    /// Runs a call whose result is the reply to a request.
    pub fn answer(&mut self, reply: Reply, call: impl Future<Output = Result<(), Error>> + Send + 'static) {
        self.tell(async move {
            let _ = reply.send(call.await);
            Ok(())
        });
    }

    /// Runs a call that no request waits for.
    pub fn tell(&mut self, call: impl Future<Output = Result<(), Error>> + Send + 'static) {
        self.0.spawn(async move {
            if let Err(error) = call.await {
                tracing::warn!("a call to the agent failed: {error}");
            }
            None
        });
    }

    /// Gives a deadline to a reply that waits for a later frame. If the returned reply is not used in time, the
    /// request fails, and the loop gets `overdue`.
    pub fn await_frame(&mut self, reply: Reply, timeout: Duration, overdue: Finished) -> Reply {
        let (in_time, result) = oneshot::channel();
        self.0.spawn(async move {
            let Ok(result) = tokio::time::timeout(timeout, result).await else {
                let _ = reply.send(Err(Error::Timeout(timeout)));
                return Some(overdue);
            };
            let _ = reply.send(result.unwrap_or(Err(Error::Gone)));
            None
        });
        in_time
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Finished {
        loop {
            if let Some(finished) = self.0.next().await {
                return finished;
            }
        }
    }
}

pub fn refuse(reply: Reply, reason: impl Into<String>) {
    let _ = reply.send(Err(Error::Refused(reason.into())));
}

/// A mode may be one that forbids changes, so a prompt in another agent's mode is refused.
pub fn no_such_mode(agent: &str, mode: &str) -> String {
    format!("{agent} has no mode called {mode}. Choose another for this session")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reply_that_waits_for_a_frame_fails_at_its_deadline() {
        let (mut calls, timeout) = (Calls::default(), Duration::from_secs(600));
        let ((prompt, prompt_result), (late, late_result)) = (oneshot::channel(), oneshot::channel());
        calls.await_frame(prompt, timeout / 2, "prompt").send(Ok(())).unwrap();
        let _never_used = calls.await_frame(late, timeout, "late");
        assert_eq!(calls.next().await, "late");
        assert_eq!(prompt_result.await, Ok(Ok(())));
        assert_eq!(late_result.await, Ok(Err(Error::Timeout(timeout))));
    }
}
