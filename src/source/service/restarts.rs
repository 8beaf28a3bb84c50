//! Starts failed commands again when their pause is over.
//!
//! The server that saw the failure does so. Any other steps in a little later, in case that one has gone. The database
//! lets only one of them through.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::broadcast;

use super::{Error, ServiceManager};
use crate::board::WorkObserver;
use crate::opencode::ShellId;
use crate::process::boot_id;
use crate::source::command;
use crate::source::recovery::{Recovery, SessionRecovery};
use crate::util::{Millis, lock, now_millis, spawn};
use crate::work::{SeriesEnd, Stopper, Work};

/// How often to look for restarts that other servers have left, or that the database has refused.
const CHECK_INTERVAL: Millis = 5000;
/// How long the server that saw a failure has the restart to itself.
const HEAD_START: Millis = 2000;

#[derive(Clone)]
pub struct Restarts {
    manager: ServiceManager,
    /// The commands that are being started again.
    under_way: Arc<Mutex<HashSet<ShellId>>>,
}

impl Restarts {
    pub fn new(manager: ServiceManager) -> Self {
        Self { manager, under_way: Arc::default() }
    }

    /// `recovery` finds the session of a command.
    pub async fn run<S: SessionRecovery>(self, recovery: Arc<Recovery<S>>) {
        let ServiceManager { board, store, .. } = &self.manager;
        let mut endings = board.endings();
        loop {
            let mut next_check = now_millis() + CHECK_INTERVAL;
            for failed in store.services.waiting().await.unwrap_or_default() {
                let delay = if board.known(&failed.id).is_some() { 0 } else { HEAD_START };
                let due = failed.restart_at().unwrap_or_default() + delay;
                if failed.service.series.as_ref().is_some_and(|series| series.boot != boot_id()) {
                    self.end(&failed, SeriesEnd::Abandoned("the machine was restarted".into())).await;
                } else if due > now_millis() {
                    next_check = next_check.min(due);
                } else {
                    let observer = recovery.observer(failed.session.as_ref()).await;
                    self.begin(failed, observer);
                }
            }
            let pause = Duration::from_millis((next_check - now_millis()).try_into().unwrap_or(0));
            let _ = tokio::time::timeout(pause, next_failure(&mut endings)).await;
        }
    }

    /// Whether any command is to be started again.
    pub async fn are_pending(&self) -> bool {
        self.manager.store.services.waiting().await.is_ok_and(|waiting| !waiting.is_empty())
    }

    /// A command that is not kept ends with its server, also during its pause.
    pub async fn shut_down(&self) {
        let ServiceManager { board, store, commands, .. } = &self.manager;
        if commands.is_handing_over() {
            return;
        }
        for failed in store.services.waiting().await.unwrap_or_default() {
            if !failed.options().keep && board.known(&failed.id).is_some() {
                self.end(&failed, SeriesEnd::Stopped).await;
            }
        }
    }

    /// Each restart has a task of its own, since stopping what the command left running may take long.
    fn begin(&self, failed: Work, observer: Option<Arc<dyn WorkObserver>>) {
        let Some(command) = failed.keeper().cloned() else { return };
        if !lock(&self.under_way).insert(command.clone()) {
            return;
        }
        let this = self.clone();
        spawn(async move {
            match this.start_again(&command, &failed, observer).await {
                Ok(()) | Err(Error::Command(command::Error::NotDue | command::Error::Restarting(_))) => {}
                Err(error) if may_pass(&error) => {
                    tracing::warn!("{command} is not started again yet: {error}")
                }
                Err(error) => this.end(&failed, SeriesEnd::Abandoned(error.to_string())).await,
            }
            lock(&this.under_way).remove(&command);
        });
    }

    /// `failed` is the command itself, or one of its leftovers.
    async fn start_again(
        &self,
        command: &ShellId,
        failed: &Work,
        observer: Option<Arc<dyn WorkObserver>>,
    ) -> Result<(), Error> {
        let manager = &self.manager;
        let command = manager.board.get(command).await.map_err(command::Error::from)?;
        let (mut work, invocation) = manager.next_run(&command).await?;
        work.service.series = failed.next_in_series();
        manager.commands.replace(&command, Stopper::User, work, invocation, observer).await?;
        Ok(())
    }

    async fn end(&self, failed: &Work, end: SeriesEnd) {
        if let Err(error) = self.manager.board.end_series(failed, end).await {
            tracing::warn!("cannot call off the restart of {}: {error}", failed.id);
        }
    }
}

fn may_pass(error: &Error) -> bool {
    use crate::board::Error::{Elsewhere, Full};
    use command::Error::{Board, Folder, Store};
    matches!(error, Error::Folder(_) | Error::Command(Folder(_) | Store(_) | Board(Full | Elsewhere { .. })))
}

/// Returns when work has ended that is to be started again, or when such an ending may have been missed.
async fn next_failure(endings: &mut broadcast::Receiver<Arc<Work>>) {
    while endings.recv().await.is_ok_and(|work| work.restart_at().is_none()) {}
}
