//! Serves one task from its start to its end: its output, its processes and a Stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::ending::Ending;
use super::output::{OutputFile, Progress};
use super::shells;
use crate::agent;
use crate::agent::claude::Agent;
use crate::agent::shared::leaders::Leaders;
use crate::agent::shared::marked;
use crate::agent::shared::task_id::TaskId;
use crate::board::{Control, WorkHandle};
use crate::process::{Family, Process};
use crate::util::now_millis;
use crate::work::Outcome;

/// How often the output file is read. While nothing is new, the pause doubles up to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long the agent may take to report an ending after it has answered a stop, or to write its trailer after that.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a stop may take when only the agent can carry it out.
const AGENT_STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// What has become known of a task.
#[derive(Default)]
pub struct Reports {
    /// As the agent reported it.
    pub ending: Option<Ending>,
    /// The agent and all that it started are gone, and this is the outcome of work that was still running.
    pub agent_gone: Option<Outcome>,
}

pub struct Follower {
    pub task_id: TaskId,
    pub command: String,
    pub agent: Arc<Agent>,
    pub leaders: Arc<Leaders>,
    pub output: OutputFile,
    pub work: WorkHandle,
    pub reports: watch::Receiver<Reports>,
    /// `None` until it is found.
    pub family: Option<Family>,
}

impl Follower {
    pub async fn run(mut self) {
        self.find_shell().await;
        let outcome = self.follow().await;
        let ended_at = now_millis();
        self.work.mark_over();
        if let Some(shell) = self.shell() {
            self.leaders.release(shell).await;
        }
        self.finish_log().await;
        self.work.end_at(outcome, ended_at);
    }

    /// Copies output and obeys the board until the work is gone.
    async fn follow(&mut self) -> Outcome {
        let mut pause = SHORTEST_PAUSE;
        let mut held_since: Option<Instant> = None;
        let mut is_shutdown = false;
        loop {
            let stop = tokio::select! {
                biased;
                control = self.work.control() => match control {
                    Control::Stop(outcome) => Some(outcome),
                    Control::Input(_) => None,
                },
                Ok(()) = self.reports.changed() => None,
                () = sleep(pause) => None,
            };
            match stop {
                // The agent's keeper is ending everything.
                Some(Outcome::Shutdown) => is_shutdown = true,
                Some(outcome) => match self.stop(outcome).await {
                    Ok(outcome) => return outcome,
                    Err(failure) => self.work.stop_failed(failure),
                },
                None => {}
            }
            if let Some(outcome) = self.reported_outcome().await {
                return if is_shutdown { Outcome::Shutdown } else { outcome };
            }
            // What looks like the trailer is the command's own output if the command runs on.
            let runs_on = held_since.is_some_and(|since| since.elapsed() >= REPORT_TIMEOUT)
                && self.shell().is_some_and(Process::is_alive);
            let progress = self.output.copy(self.work.log(), !runs_on).await;
            held_since = (progress == Progress::AtTrailer).then(|| held_since.unwrap_or_else(Instant::now));
            pause = match progress {
                Progress::Behind => Duration::ZERO,
                Progress::Copied => SHORTEST_PAUSE,
                Progress::None | Progress::AtTrailer => (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            };
        }
    }

    /// How the work ended, once the agent has said so and nothing that the agent meant to stop is left.
    async fn reported_outcome(&mut self) -> Option<Outcome> {
        let Some(ending) = self.ending() else {
            return self.reports.borrow().agent_gone.clone();
        };
        if !ending.was_stopped() {
            return Some(ending.outcome);
        }
        if let Some(family) = self.family.clone()
            && let Err(survivors) = marked::end_remaining(family).await
        {
            tracing::debug!("the agent has stopped this work, but {survivors}");
            return self.reports.borrow().agent_gone.clone();
        }
        // When a person stops a subagent, both the agent and the board stop that subagent's work.
        match self.work.control().now_or_never() {
            Some(Control::Stop(outcome)) => Some(outcome),
            _ => Some(ending.outcome),
        }
    }

    /// Returns `outcome`, or the work's own if that ended first.
    async fn stop(&mut self, outcome: Outcome) -> Result<Outcome, marked::StopFailure> {
        if let Some(ending) = self.ending().filter(|ending| !ending.was_stopped()) {
            return Ok(ending.outcome);
        }
        self.find_shell().await;
        let ask = self.agent.stop_task(&self.task_id);
        let agent_answered = match self.family.clone() {
            Some(family) => marked::stop(family, ask).await?.answer.is_some(),
            None => {
                let answer = timeout(AGENT_STOP_TIMEOUT, ask).await;
                let answer = answer.unwrap_or(Err(agent::Error::Timeout(AGENT_STOP_TIMEOUT)));
                answer.map_err(marked::StopFailure::Agent)?;
                true
            }
        };
        if !agent_answered {
            return Ok(outcome);
        }
        // The agent reports the ending before it answers, but an answer overtakes the frames that wait.
        let _ = timeout(REPORT_TIMEOUT, self.reports.wait_for(|reports| reports.ending.is_some())).await;
        Ok(self.ending().filter(|ending| !ending.was_stopped()).map_or(outcome, |ending| ending.outcome))
    }

    async fn find_shell(&mut self) {
        if self.family.is_some() || self.ending().is_some() {
            return;
        }
        self.family = shells::claim(&self.leaders, &self.command, self.output.stream()).await;
        if let (Some(family), Some(shell)) = (&self.family, self.shell()) {
            self.work.locate(family.clone());
            self.work.identify(shell);
        }
    }

    async fn finish_log(&mut self) {
        let trailer = self.ending().and_then(|ending| ending.trailer());
        if let Some(trailer) = &trailer {
            let deadline = Instant::now() + REPORT_TIMEOUT;
            while !self.output.has_trailer(trailer).await && Instant::now() < deadline {
                sleep(SHORTEST_PAUSE).await;
            }
        }
        if let Err(error) = self.output.finish(self.work.log(), trailer.as_deref()).await {
            self.work.log().remark(&format!("the agent's file of this output could not be read: {error}"));
        }
    }

    fn ending(&self) -> Option<Ending> {
        self.reports.borrow().ending.clone()
    }

    fn shell(&self) -> Option<Process> {
        self.family.as_ref()?.leader()
    }
}
