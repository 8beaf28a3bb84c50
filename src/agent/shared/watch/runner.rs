//! Runs the survey, and gives what it finds a row. Of the servers that share a state directory, only one does so.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::follower::{Bookmark, Follower, News, withdraw};
use super::link::LinkRecord;
use super::survey::{Condition, Survey};
use super::{AgentPart, FileTask, FoundWork, Sign, Task, TaskPlace, Watcher};
use crate::board::Board;
use crate::opencode::{Location, SessionId, ShellId};
use crate::process::{Accuracy, Family, Process, Table, sampler};
use crate::store::Store;
use crate::util::{Millis, lock, now_millis, private_file, spawn};
use crate::work::{Kind, Origin, Outcome, Work};

/// Most commands are over sooner, and get no row.
const MIN_AGE: Millis = 600;
/// How long an agent may take to say what it knows of a command.
const TASK_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a list waits for a fresh survey. It is less than another server waits for that list.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_WAITING_REFRESHES: usize = 256;

/// What the rest of the server has of the watching.
#[derive(Clone)]
pub struct Watching(Arc<Shared>);

struct Shared {
    /// Each sender is dropped after the next survey.
    refreshes: mpsc::Sender<oneshot::Sender<()>>,
    agent_runs: AtomicBool,
    /// The lock that makes this the server that watches. It is held until the server has left all its rows.
    turn: OnceLock<File>,
    closing: CancellationToken,
}

struct Runner {
    shared: Arc<Shared>,
    watchers: Vec<Arc<dyn Watcher>>,
    board: Board,
    store: Store,
    /// It is used off the runtime thread, but only while this task waits.
    survey: Arc<Mutex<Survey>>,
    /// By their first process. A follower closes its channel when its row has ended.
    rows: HashMap<Process, watch::Sender<News>>,
    /// The rows of an earlier server that the survey has yet to find again.
    inherited: Vec<Work>,
    /// The conversations of an OpenCode that a server fronts. That server lists their work.
    fronted: HashSet<SessionId>,
}

/// Work that needs a row.
struct Due {
    found: FoundWork,
    family: Family,
    condition: Condition,
    /// Its record, if an earlier server has listed it.
    earlier: Option<Work>,
}

impl Watching {
    /// Until an agent is connected, this looks at no process.
    pub fn start(watchers: Vec<Arc<dyn Watcher>>, board: Board, store: Store) -> Self {
        let (refreshes, requests) = mpsc::channel(MAX_WAITING_REFRESHES);
        let (agent_runs, turn, closing) = Default::default();
        let shared = Arc::new(Shared { refreshes, agent_runs, turn, closing });
        let survey = Arc::new(Mutex::new(Survey::of_own_home(watchers.clone())));
        let (rows, inherited, fronted) = Default::default();
        let runner =
            Runner { shared: shared.clone(), watchers, board, store, survey, rows, inherited, fronted };
        spawn(shared.closing.clone().run_until_cancelled_owned(runner.run(requests)));
        Self(shared)
    }

    /// Waits until what runs now is listed, if this is the server that watches.
    pub async fn refresh(&self) {
        let (request, done) = oneshot::channel();
        if self.0.refreshes.try_send(request).is_ok() {
            let _ = timeout(REFRESH_TIMEOUT, done).await;
        }
    }

    /// Whether this server watches, and a connected agent runs.
    pub fn agent_runs(&self) -> bool {
        self.0.agent_runs.load(Ordering::Relaxed)
    }

    /// Lists nothing more. The board's own shutdown then leaves the rows to the next server.
    pub fn shut_down(&self) {
        self.0.closing.cancel();
    }
}

impl Runner {
    async fn run(mut self, mut requests: mpsc::Receiver<oneshot::Sender<()>>) {
        let mut waiting = Vec::new();
        loop {
            let since = tokio::select! {
                tick = sampler::next_tick() => tick,
                _ = requests.recv_many(&mut waiting, MAX_WAITING_REFRESHES) => Instant::now(),
            };
            let recorded = LinkRecord::all(&self.store.state);
            let mut connected: Vec<_> = self.watchers.iter().map(|watcher| watcher.name()).collect();
            connected.retain(|name| recorded.iter().any(|recorded| recorded == name));
            if self.shared.turn.get().is_some() || self.take_turn(!connected.is_empty()).await {
                self.survey(since, &connected).await;
                self.update_rows(&connected).await;
            }
            waiting.clear();
        }
    }

    /// Becomes the server that watches, unless another is, or no agent was ever connected.
    async fn take_turn(&mut self, is_connected: bool) -> bool {
        let file = private_file().create(is_connected).open(self.store.state.watching_lock());
        let Some(file) = file.ok().filter(|file| file.try_lock().is_ok()) else { return false };
        match self.store.work.claim_watched().await {
            Ok(inherited) => {
                self.inherited = inherited;
                self.shared.turn.set(file).is_ok()
            }
            Err(error) => {
                tracing::warn!("cannot take over the work of connected agents yet: {error}");
                false
            }
        }
    }

    /// Brings the survey up to date with a process table of `since` or later, and tells each watcher what runs.
    async fn survey(&mut self, since: Instant, connected: &[&'static str]) {
        for (leader, _) in self.rows.extract_if(|_, news| news.is_closed()) {
            lock(&self.survey).close(leader);
        }
        if !connected.is_empty() {
            let (survey, connected) = (self.survey.clone(), connected.to_vec());
            let update = move |table: &Table| lock(&survey).update(table, &connected);
            sampler::look_since(since, Accuracy::ForWatching, update).await;
        }
        let mut agent_runs = false;
        for watcher in &self.watchers {
            let is_connected = connected.contains(&watcher.name());
            let running =
                if is_connected { lock(&self.survey).processes_of(watcher.name()) } else { Vec::new() };
            agent_runs |= running.iter().any(|agent| agent.part == AgentPart::Interface);
            watcher.observe(&running, &self.store.state);
        }
        self.shared.agent_runs.store(agent_runs, Ordering::Relaxed);
    }

    async fn update_rows(&mut self, connected: &[&str]) {
        self.find_fronted().await;
        let due = self.pass_on_news(connected);
        let prepared = join_all(due.into_iter().map(|due| self.prepare(due))).await;
        for (due, work, task) in prepared {
            self.list(due, work, task);
        }
        for work in std::mem::take(&mut self.inherited) {
            let is_running = leader_of(&work).is_some_and(Process::is_alive);
            let handle = self.board.adopt(work, None);
            if is_running { withdraw(handle, &self.board).await } else { handle.end(Outcome::Lost) }
        }
    }

    async fn find_fronted(&mut self) {
        let sessions: HashSet<_> =
            lock(&self.survey).tracked.values().filter_map(|tracked| session_of(&tracked.found)).collect();
        if sessions.is_empty() || !self.store.state.run().servers().iter().any(|server| server.fronts) {
            return self.fronted.clear();
        }
        self.fronted.retain(|session| sessions.contains(session));
        for session in &sessions - &self.fronted {
            if self.store.work.has_upstream_work(&session).await.unwrap_or(false) {
                self.fronted.insert(session);
            }
        }
    }

    /// Tells the rows what the survey has found, and returns the work that needs a row and has room, oldest first.
    fn pass_on_news(&mut self, connected: &[&str]) -> Vec<Due> {
        let mut due = Vec::new();
        for (&leader, tracked) in &lock(&self.survey).tracked {
            let (found, condition) = (&tracked.found, tracked.condition);
            let is_wanted = connected.contains(&found.watcher.name())
                && session_of(found).is_none_or(|session| !self.fronted.contains(&session));
            if let Some(news) = self.rows.get(&leader) {
                let latest = if is_wanted { News::Condition(condition) } else { News::Unwanted };
                news.send_if_modified(|told| std::mem::replace(told, latest) != latest);
            } else if is_wanted && now_millis() - leader.started_at() >= MIN_AGE {
                let earlier = self.inherited.extract_if(.., |work| leader_of(work) == Some(leader)).next();
                due.push(Due { found: found.clone(), family: tracked.family.clone(), condition, earlier });
            }
        }
        due.sort_by_key(|due| (due.earlier.is_none(), due.found.leader));
        due.truncate(self.board.room());
        due
    }

    /// Finds out all that takes time, so that a shutdown can interrupt nothing on the board.
    async fn prepare(&self, mut due: Due) -> (Due, Work, Box<dyn Task>) {
        let found = &due.found;
        if found.is_command
            && found.sign == Sign::default()
            && let Ok(Some(sign)) =
                timeout(TASK_TIMEOUT, found.watcher.ask_for_sign(found, &self.store.state)).await
        {
            due.found.sign = sign;
        }
        let Due { found, family, condition, earlier } = &due;
        let positions = earlier.as_ref().map(|work| Bookmark::read(&self.board.log(&work.id)).positions);
        let place =
            TaskPlace { state: self.store.state.clone(), positions, log_bytes: self.board.log_bytes() };
        let mut work = describe(found, *condition);
        if found.is_command
            && let Ok(Some(task)) = timeout(TASK_TIMEOUT, found.watcher.task(found, &mut work, &place)).await
        {
            return (due, work, task);
        }
        let task = FileTask::of_family(family, &place).await;
        (due, work, Box::new(task))
    }

    /// Lists the work, or takes up its earlier row, unless it has ended meanwhile or the board is full.
    fn list(&mut self, Due { found, family, condition, earlier }: Due, work: Work, task: Box<dyn Task>) {
        let work = match earlier {
            Some(earlier) => {
                let mut work = self.board.adopt(earlier, None);
                if !Bookmark::read(&self.board.log(work.id())).exact {
                    work.log().remark("backroom crashed here, so some output may repeat");
                }
                work
            }
            None if found.leader.is_alive() && self.board.room() > 0 => self.board.open_admitted(work, None),
            None => return,
        };
        work.locate(family.clone());
        let (sender, news) = watch::channel(News::Condition(condition));
        self.rows.insert(found.leader, sender);
        if let Some(tracked) = lock(&self.survey).tracked.get_mut(&found.leader) {
            (tracked.found, tracked.is_listed) = (found.clone(), true);
        }
        let (span, board, state) = (work.span(), self.board.clone(), self.store.state.clone());
        spawn(Follower { found, family, task, work, news, board, state }.run().instrument(span));
    }
}

fn describe(found: &FoundWork, condition: Condition) -> Work {
    let origin = Origin::Watched { identity: found.leader.identity(), watched: condition.of(found) };
    // The system gives a process's directory with its symlinks resolved.
    let directory = found.project().to_string_lossy().into_owned();
    let location = Location { directory: directory.clone() };
    let (command, started_at) = (found.command.clone(), found.leader.started_at());
    Work {
        cwd: found.cwd.to_string_lossy().into_owned(),
        pid: Some(found.leader.pid),
        ..Work::new(ShellId::mint(), origin, Kind::Command, command, location, directory, started_at)
    }
}

fn leader_of(work: &Work) -> Option<Process> {
    let Origin::Watched { identity, .. } = &work.origin else { return None };
    Process::from_identity(identity)
}

fn session_of(found: &FoundWork) -> Option<SessionId> {
    found.sign.conversation.as_ref()?.parse().ok()
}
