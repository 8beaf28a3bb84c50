//! What an agent's commands leave running. One rule serves every agent: a process that the agent's family has, that
//! is not one of the agent's helpers, and that no running row has, gets a row.
//!
//! `search` applies the rule to a process table, with the `Signs` that the agent's own module supplies. `row` serves
//! each row that results, and `output` finds its log. A command that backroom runs has a keeper, which does all this.

mod output;
mod row;
mod search;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use output::Output;
pub use row::adopt;
use search::{Left, Search};
pub use search::{Signs, Stray, Verdict};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::Instrument;

use crate::board::{Board, WorkObserver};
use crate::process::{Accuracy, Evidence, Family, Keeper, Part, Process, Table, sampler};
use crate::util::spawn;
use crate::work::{Details, Kind, Origin, Outcome, Role, Work};

/// How long a process must have been left before it gets a row. Many end at once, or have yet to begin their program.
const SETTLE_TIME: Duration = Duration::from_millis(300);
/// How long the search goes on after the agent was last active, if none of its work runs.
const ACTIVE_TIME: Duration = Duration::from_secs(3);
/// How long a caller waits for a sweep.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_WAITING_SWEEPS: usize = 64;

/// The program whose commands may leave something running.
#[derive(Clone, Copy)]
pub struct Host {
    pub root: Process,
    /// `None` if we did not start the program. Otherwise, what it leaves running ends with it.
    pub keeper: Option<Process>,
}

/// Looks for one host's leftovers until it is dropped. Their rows run on for as long as their processes do.
#[derive(Clone)]
pub struct Leftovers {
    /// Each request has the search go on, and one with a sender asks for a sweep.
    requests: mpsc::Sender<Option<oneshot::Sender<()>>>,
    state: watch::Sender<HostState>,
}

#[derive(Clone, Debug, PartialEq)]
enum HostState {
    Running,
    /// Its keeper is ending it and all that it started.
    Ending,
    /// With the outcome of the work that ended with it.
    Gone(Outcome),
}

struct Finder {
    board: Board,
    host: Host,
    search: Arc<Search>,
    observer: Arc<dyn WorkObserver>,
    state: watch::Receiver<HostState>,
    /// When each process that has no row yet was first seen left.
    unsettled: HashMap<Process, Instant>,
}

impl Leftovers {
    pub fn start(board: Board, host: Host, signs: Arc<dyn Signs>, observer: Arc<dyn WorkObserver>) -> Self {
        let family = match host.keeper {
            Some(keeper) => Family::new(Evidence::kept(keeper, Some(host.root), Part::Whole)),
            None => Family::led_by(host.root),
        };
        let (requests, receiver) = mpsc::channel(MAX_WAITING_SWEEPS);
        let state = watch::Sender::new(HostState::Running);
        let search = Arc::new(Search { root: host.root, family: family.clone(), signs });
        let finder =
            Finder { board, host, search, observer, state: state.subscribe(), unsettled: HashMap::new() };
        spawn(async move {
            tokio::select! {
                () = finder.run(receiver) => {}
                never = family.follow_forks(host.root) => match never {},
            }
        });
        Self { requests, state }
    }

    /// The host is doing something, so a command may soon leave a process behind.
    pub fn note_activity(&self) {
        // If the channel is full, the search goes on anyway.
        let _ = self.requests.try_send(None);
    }

    /// Returns once all that has been left so far is listed.
    pub async fn sweep(&self) {
        let (sweeper, swept) = oneshot::channel();
        let sweep = async {
            let _ = self.requests.send(Some(sweeper)).await;
            let _ = swept.await;
        };
        let _ = tokio::time::timeout(SWEEP_TIMEOUT, sweep).await;
    }

    /// The host's keeper has been told to end it.
    pub fn on_terminate(&self) {
        self.state.send_replace(HostState::Ending);
    }

    /// The host and its keeper are gone, and `outcome` is that of the work that ended with them. Returns once the rows
    /// of such work have ended, and whatever the keeper could not end is listed.
    pub async fn finish(&self, outcome: Outcome) {
        self.state.send_replace(HostState::Gone(outcome));
        self.sweep().await;
    }
}

impl Finder {
    async fn run(mut self, mut requests: mpsc::Receiver<Option<oneshot::Sender<()>>>) {
        let mut active_at = Instant::now();
        let mut revision = self.board.revision();
        loop {
            if self.search.signs.is_busy() || !self.rows().is_empty() {
                active_at = Instant::now();
            }
            let is_active = !self.unsettled.is_empty() || active_at.elapsed() < ACTIVE_TIME;
            let mut tick = std::pin::pin!(sampler::next_tick());
            let sweeper = loop {
                tokio::select! {
                    since = &mut tick, if is_active => {
                        self.look(since).await;
                        break None;
                    }
                    Ok(()) = revision.changed(), if !is_active => break None,
                    request = requests.recv() => {
                        let Some(sweeper) = request else { return };
                        active_at = Instant::now();
                        if sweeper.is_some() || !is_active {
                            break sweeper;
                        }
                    }
                }
            };
            if sweeper.is_some() {
                self.sweep().await;
            }
        }
    }

    async fn sweep(&mut self) {
        self.look(Instant::now()).await;
        if !self.unsettled.is_empty() {
            tokio::time::sleep(SETTLE_TIME).await;
            self.look(Instant::now()).await;
        }
        if !matches!(*self.state.borrow(), HostState::Gone(_)) {
            return;
        }
        for work in self.board.running(|work| matches!(work.origin, Origin::Leftover { .. })) {
            if let Some(family) = self.board.lists.family(&work.id)
                && family.keeper().process() == self.host.keeper
                && family.scan().await.is_empty()
            {
                let _ = self.board.ended(&work.id).await;
            }
        }
    }

    /// The families of the running work that may have processes of this host.
    fn rows(&self) -> Vec<Family> {
        let works = self.board.running(|work| work.keeper().is_none());
        let mut families: Vec<_> =
            works.iter().filter_map(|work| self.board.lists.family(&work.id)).collect();
        families.retain(|family| family.keeper().process() == self.host.keeper);
        families
    }

    /// Lists what has been left for long enough, by a table of `since` or later.
    async fn look(&mut self, since: Instant) {
        let (search, rows, unsettled) =
            (self.search.clone(), self.rows(), std::mem::take(&mut self.unsettled));
        let keeper = self.host.keeper.map_or(Keeper::None, Keeper::Shared);
        let look = move |table: &Table| {
            let seen_at = |left: &Left| unsettled.get(&left.first).copied().unwrap_or_else(Instant::now);
            let (settled, waiting): (Vec<_>, Vec<_>) = search
                .run(table, &rows, keeper)
                .into_iter()
                .partition(|left| seen_at(left).elapsed() >= SETTLE_TIME);
            let waiting = waiting.iter().map(|left| (left.first, seen_at(left))).collect();
            (settled.into_iter().map(|left| Found::describe(left, table)).collect::<Vec<_>>(), waiting)
        };
        let found;
        (found, self.unsettled) = self.search.family.look_since(since, Accuracy::ForWatching, look).await;
        // While an agent ends, its helpers look like leftovers.
        let is_ending = match *self.state.borrow() {
            HostState::Running => !self.host.root.is_alive(),
            HostState::Ending => true,
            HostState::Gone(_) => false,
        };
        if !is_ending {
            found.into_iter().for_each(|found| self.list(found));
        }
    }

    fn list(&self, Found { work, family, output }: Found) {
        let observer = work.session.is_some().then(|| self.observer.clone());
        // On a full board it is found again, and listed once there is room.
        let Ok(handle) = self.board.open(work, observer) else { return };
        let span = handle.span();
        let host = self.host.keeper.map(|_| (self.host.root, self.state.clone()));
        spawn(row::Row::new(handle, family, output, host).run().instrument(span));
    }
}

/// A leftover that is ready to be listed.
struct Found {
    work: Work,
    family: Family,
    output: Output,
}

impl Found {
    fn describe(Left { first, family, work }: Left, table: &Table) -> Self {
        let directory = table.directory(first).map(|path| path.to_string_lossy().into_owned());
        let description = Some("left running by a command".to_owned());
        let work = Work {
            origin: Origin::Leftover { identity: first.identity() },
            command: table.command_line(first),
            cwd: directory.unwrap_or_else(|| work.cwd.clone()),
            shell: String::new(),
            pid: Some(first.pid),
            started_at: first.started_at(),
            role: Role::Background,
            details: Details { description, ..Details::new(Kind::Command) },
            ..*work
        };
        Self { work, output: Output::open(family.members(table), table), family }
    }
}
