//! Serves one leftover from its listing to its end: its output, its processes and a Stop.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::{HostState, Output};
use crate::board::{Board, Control, WorkHandle, WorkObserver};
use crate::process::{Accuracy, Family, Process, SHUTDOWN_GRACE, STOP_GRACE, Termination, sampler};
use crate::util::spawn;
use crate::work::{Change, KILL_TIMEOUT, Outcome, Work};

/// How often the output is read. While nothing is new, the pause doubles up to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long a keeper may take to end its agent.
const HOST_TIMEOUT: Duration = SHUTDOWN_GRACE.saturating_mul(3);

pub struct Row {
    work: WorkHandle,
    family: Family,
    output: Output,
    /// The agent's process and its state, if the agent's keeper holds the leftover.
    host: Option<(Process, watch::Receiver<HostState>)>,
}

/// Takes on a leftover that an earlier server listed. `first` is its first process.
pub fn adopt(board: &Board, work: Work, first: Process, observer: Option<Arc<dyn WorkObserver>>) {
    let mut work = board.adopt(work, observer);
    let span = work.span();
    let follow = async move {
        // Once the process is gone, its pid may name a stranger's session.
        if !first.is_alive() {
            return work.end(Outcome::Lost);
        }
        let family = Family::led_by(first);
        let output =
            family.look(Accuracy::Exact, |members, table| Output::open(members, table).skip_to_end()).await;
        if output.is_readable() {
            work.log().remark("backroom was restarted here, so some output may be missing");
        }
        Row::new(work, family, output, None).run().await;
    };
    spawn(follow.instrument(span));
}

impl Row {
    pub(super) fn new(
        work: WorkHandle,
        family: Family,
        output: Output,
        host: Option<(Process, watch::Receiver<HostState>)>,
    ) -> Self {
        work.locate(family.clone());
        Self { work, family, output, host }
    }

    pub async fn run(mut self) {
        let Some(outcome) = self.follow().await else { return self.work.leave() };
        self.work.mark_over();
        self.output.finish(self.work.log()).await;
        self.work.end(outcome);
    }

    /// `None` if the server shuts down and the processes run on.
    async fn follow(&mut self) -> Option<Outcome> {
        let mut pause = Duration::ZERO;
        let mut ending = std::pin::pin!(ending(self.family.clone(), self.host.clone()));
        loop {
            tokio::select! {
                biased;
                Control::Stop(outcome) = self.work.control() => {
                    if outcome == Outcome::Shutdown {
                        // The agent's keeper is ending everything.
                        self.host.as_ref()?;
                        return timeout(HOST_TIMEOUT, self.family.gone()).await.ok().map(|()| outcome);
                    }
                    if let Some(outcome) = self.stop(outcome).await {
                        return Some(outcome);
                    }
                }
                outcome = &mut ending => return Some(outcome),
                () = sleep(pause), if pause.is_zero() || self.output.is_readable() => {
                    pause = match self.output.copy(self.work.log()).await {
                        0 => (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
                        Output::CHUNK_BYTES.. => Duration::ZERO,
                        _ => SHORTEST_PAUSE,
                    };
                }
            }
        }
    }

    /// Gives `outcome`, or `lost` if the processes had gone by themselves. `None` if the stop has failed.
    async fn stop(&mut self, outcome: Outcome) -> Option<Outcome> {
        if self.family.scan().await.is_empty() {
            return Some(Outcome::Lost);
        }
        match self.family.end(Termination::new(STOP_GRACE), KILL_TIMEOUT - STOP_GRACE).await {
            Ok(ended) if ended.needed_kill => self.work.change(Change::NeededKill),
            Ok(_) => {}
            Err(survivors) => {
                self.work.stop_failed(survivors);
                return None;
            }
        }
        Some(outcome)
    }
}

/// Waits until the processes are gone. They are not our children, so how they ended is known only if they ended
/// with their agent.
async fn ending(family: Family, mut host: Option<(Process, watch::Receiver<HostState>)>) -> Outcome {
    loop {
        let host_changed = async { host.as_mut()?.1.changed().await.ok() };
        let seems_gone = tokio::select! {
            Some(()) = host_changed => true,
            since = sampler::next_tick() => {
                let family = family.clone();
                sampler::look_since(since, Accuracy::ForWatching, move |table| family.members(table).is_empty()).await
            }
        };
        if seems_gone && family.scan().await.is_empty() {
            break;
        }
    }
    let Some((root, mut state)) = host else { return Outcome::Lost };
    if root.is_alive() && *state.borrow() == HostState::Running {
        return Outcome::Lost;
    }
    let _ = timeout(HOST_TIMEOUT, state.wait_for(|state| matches!(state, HostState::Gone(_)))).await;
    match &*state.borrow() {
        HostState::Gone(outcome) => outcome.clone(),
        HostState::Running | HostState::Ending => Outcome::Lost,
    }
}
