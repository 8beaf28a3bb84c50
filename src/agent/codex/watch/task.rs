//! One of the daemon's commands: its output, its ending and its stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::commands::Report;
use super::daemon::Daemon;
use crate::agent::Error;
use crate::agent::codex::work::{CommandId, write_entries};
use crate::agent::shared::watch::{Progress, Task, TaskPlace};
use crate::board::WorkHandle;
use crate::util::lock;
use crate::work::{Change, Outcome, Role, Work};

/// How long we wait for Codex to report the end of a command whose process is gone.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_millis(25);

pub struct CodexTask {
    daemon: Arc<Daemon>,
    id: CommandId,
    /// Codex's own number for it.
    process: String,
    /// It is in the background, and the start of its output has been looked for.
    is_released: bool,
}

impl CodexTask {
    pub async fn find(
        daemon: Arc<Daemon>,
        id: CommandId,
        work: &mut Work,
        place: &TaskPlace,
    ) -> Option<Self> {
        let process = daemon.terminals.find(&id).await.ok()??;
        let was_heard = lock(&daemon.commands).claim(&id);
        let task = Self { daemon, id, process, is_released: !was_heard };
        if was_heard {
            work.role = Role::Foreground;
            return Some(task);
        }
        let start = if place.positions.is_none() { task.first_output().await } else { None };
        task.with_report(|Report { output, .. }| {
            output.recover_start(Some(&start.unwrap_or_default()));
            output.remark("Codex passes on output only while backroom listens, so some may be missing here");
        });
        task.daemon.news.notify_one();
        Some(task)
    }

    async fn first_output(&self) -> Option<String> {
        self.daemon.terminals.first_output(&self.id.thread, &self.process).await
    }

    fn with_report<T>(&self, change: impl FnOnce(&mut Report) -> T) -> T {
        change(lock(&self.daemon.commands).claimed(&self.id))
    }

    fn write(&self, work: &mut WorkHandle) -> Progress {
        let entries = self.with_report(|report| report.output.take());
        let progress = if entries.is_empty() { Progress::None } else { Progress::Copied };
        write_entries(entries, work);
        progress
    }
}

impl Drop for CodexTask {
    fn drop(&mut self) {
        lock(&self.daemon.commands).forget(&self.id);
        self.daemon.news.notify_one();
    }
}

#[async_trait]
impl Task for CodexTask {
    async fn copy(&mut self, work: &mut WorkHandle) -> Progress {
        if !self.is_released && self.with_report(|report| report.in_background && report.outcome.is_none()) {
            self.is_released = true;
            work.change(Change::Role(Role::Background));
            let start = self.first_output().await;
            self.with_report(|report| {
                report.outcome.is_none().then(|| report.output.recover_start(start.as_deref()))
            });
        }
        self.with_report(|Report { output, .. }| {
            if output.deadline().is_some_and(|deadline| deadline <= Instant::now()) {
                output.stop_holding();
            }
        });
        self.write(work)
    }

    async fn stop(&mut self) -> Result<(), Error> {
        self.daemon.terminals.terminate(&self.id.thread, &self.process).await.map(drop)
    }

    async fn finish(&mut self, work: &mut WorkHandle) -> Outcome {
        let deadline = Instant::now() + REPORT_TIMEOUT;
        while self.with_report(|report| report.outcome.is_none() && !report.is_paused)
            && Instant::now() < deadline
        {
            tokio::time::sleep(REPORT_INTERVAL).await;
        }
        let outcome = self.with_report(|report| {
            report.output.close();
            report.outcome.clone()
        });
        self.write(work);
        outcome.unwrap_or(Outcome::Lost)
    }
}
