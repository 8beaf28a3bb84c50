//! Keeps one session's work on the board: it writes the logs, peeks at output, and carries out stops.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio_util::task::task_tracker::{TaskTracker, TaskTrackerToken};

use super::facts::{Fact, Feed, NativeId, Observation};
use super::manifest::Manifest;
use super::parser::Parser;
use super::requests::{self, Peer};
use super::scanner::{Scan, Scanner};
use super::tracker::{Action, Presence, Tracker};
use crate::agent::pi::wire::Event;
use crate::agent::shared::within;
use crate::board::{Control, MAX_RUNNING, TypedInput, WorkHandle, next_control};
use crate::process::Process;
use crate::source::Lister;
use crate::util::{Jobs, Millis, now_millis, sleep_until, spawn};
use crate::work::{Change, KILL_TIMEOUT, Kind, Outcome, Role, Work};

/// How often to peek at output.
const PEEK_INTERVAL: Duration = Duration::from_millis(500);
/// How long the agent gets to stop work its own way, so that it reads "killed" and not a crash, before we signal.
const ASK_TIMEOUT: Duration = Duration::from_millis(500);

/// What the watchers of an agent and of its subagents share.
#[derive(Clone)]
pub struct Context {
    pub lister: Lister,
    /// The agent's keeper. Only a process beneath it is taken for work.
    pub keeper: Process,
    /// Each eval cell holds a token while it runs.
    pub cells: TaskTracker,
}

pub struct Watcher {
    context: Context,
    /// The subagent whose work this is, if it is not the agent's own.
    subagent: Option<String>,
    peer: Peer,
    parser: Parser,
    manifest: Option<Manifest>,
    tracker: Tracker,
    rows: HashMap<NativeId, Row>,
    /// The calls of `eval` that have no result yet. A cell gets a row only once it detaches.
    cell_calls: HashMap<String, TaskTrackerToken>,
    replies: Jobs<(NativeId, Reply)>,
    scanner: Scanner,
    /// Stops that wait for a scan, since descendants are easiest to find while their parents still live.
    waiting_stops: Vec<WaitingStop>,
}

/// A piece of work that is on the board.
struct Row {
    work: WorkHandle,
    known: Observation,
    /// Its first process, if that is known.
    root: Option<Process>,
    /// When to peek next. `None` while a peek is out.
    peek_at: Option<Instant>,
    over_at: Option<Millis>,
    /// For work with no known process: when to stop believing that the agent is ending it.
    give_up_stop_at: Option<Instant>,
    needed_kill: bool,
    _cell: Option<TaskTrackerToken>,
}

struct WaitingStop {
    id: NativeId,
    outcome: Outcome,
    asked_at: Instant,
}

enum Reply {
    Peeked(Vec<Fact>),
    Stopped(Result<(bool, Vec<Fact>), StopError>),
}

#[derive(Debug, thiserror::Error)]
enum StopError {
    #[error("the agent has no way to stop it")]
    Unsupported,
    #[error(transparent)]
    Agent(#[from] crate::agent::Error),
}

impl Watcher {
    pub fn new(context: Context, subagent: Option<String>, peer: Peer, manifest: Option<Manifest>) -> Self {
        Self {
            tracker: Tracker::new(peer.has_companion(), peer.reaches_cells()),
            scanner: Scanner::new(context.keeper),
            context,
            subagent,
            peer,
            parser: Parser::default(),
            manifest,
            rows: HashMap::new(),
            cell_calls: HashMap::new(),
            replies: Jobs::default(),
            waiting_stops: Vec::new(),
        }
    }

    pub fn has_work(&self) -> bool {
        !self.tracker.is_empty()
    }

    /// The subagent's process has ended. Each piece of its work ends as soon as no process of it is known to run.
    pub fn lose_peer(&mut self) {
        self.peer = Peer::OutOfReach;
        self.tracker.lose_reporter();
        self.scanner.scan_now();
        self.apply_actions();
    }

    pub async fn hear(&mut self, event: &Event) {
        match event {
            Event::AgentStart => self.tracker.set_busy(true),
            Event::AgentSettled => {
                self.tracker.set_busy(false);
                self.cell_calls.clear();
            }
            Event::ToolExecutionStart { tool_call_id, tool_name, .. }
                if tool_name == "eval" && self.cell_calls.len() < MAX_RUNNING =>
            {
                self.cell_calls.insert(tool_call_id.clone(), self.context.cells.token());
            }
            Event::ToolExecutionEnd { tool_call_id, .. } => drop(self.cell_calls.remove(tool_call_id)),
            _ => {}
        }
        let facts = self.parser.facts(event);
        let only_output = facts.iter().all(|fact| matches!(fact, Fact::Output(..) | Fact::Dropped(..)));
        let eventful = !only_output || matches!(event, Event::ToolExecutionEnd { .. });
        if eventful || !facts.is_empty() {
            self.learn(facts);
            if eventful && let Some(manifest) = &mut self.manifest {
                let facts = manifest.read_now().await;
                self.learn(facts);
            }
            if eventful && self.rows.keys().any(|id| self.tracker.is_in_doubt(id)) {
                self.scanner.scan_now();
            }
            self.apply_actions();
        }
    }

    /// Waits for the next thing to do, and does it. It is safe to cancel.
    pub async fn step(&mut self) {
        let of_rows = self.rows.values().map(Row::peek_due);
        let deadline = of_rows.chain([self.tracker.deadline()]).flatten().min();
        let next_manifest = async {
            match &mut self.manifest {
                Some(manifest) => manifest.next().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            facts = next_manifest => {
                self.learn(facts);
                self.apply_actions();
            }
            (id, control) = next_control(&mut self.rows) => self.handle_control(id, control),
            (id, reply) = self.replies.next() => self.take_replies(&id, reply),
            scan = self.scanner.next() => self.take_scan(scan),
            () = sleep_until(deadline) => self.tick(),
        }
    }

    /// The agent is gone, and so is all that it started.
    pub fn finish(mut self, outcome: &Outcome) {
        let tracker = std::mem::replace(&mut self.tracker, Tracker::new(false, false));
        for (id, action) in tracker.finish(outcome) {
            self.act(id, action);
        }
    }

    fn learn(&mut self, facts: Vec<Fact>) {
        let now = Instant::now();
        for fact in facts {
            self.tracker.learn(fact, now);
        }
    }

    fn tick(&mut self) {
        let now = Instant::now();
        for (id, row) in &mut self.rows {
            if row.give_up_stop_at.take_if(|at| *at <= now).is_some() {
                self.tracker.abandon_stop(id);
            }
            if row.peek_due().is_some_and(|at| at <= now) {
                row.peek_at = None;
                let peer = self.peer.clone();
                let id = id.clone();
                let kind = row.known.kind();
                self.replies.spawn(async move {
                    (id.clone(), Reply::Peeked(requests::peek(&peer, &id, kind).await))
                });
            }
        }
        self.apply_actions();
    }

    fn apply_actions(&mut self) {
        for (id, action) in self.tracker.actions(Instant::now()) {
            self.act(id, action);
        }
        if let Some(untracked) = self.tracker.take_untracked() {
            self.context.lister.report_unlisted(&self.new_work(&untracked));
        }
    }

    fn take_scan(&mut self, scan: Scan) {
        for found in scan.found {
            if let Some(row) = self.rows.get_mut(&found.id) {
                row.needed_kill = found.needed_kill;
                if let Some(survivors) = found.survivors {
                    row.work.stop_failed(survivors);
                }
                self.tracker.set_presence(&found.id, found.presence);
            }
        }
        let ready: Vec<_> =
            self.waiting_stops.extract_if(.., |stop| stop.asked_at <= scan.started_at).collect();
        for stop in ready {
            self.stop(stop.id, stop.outcome);
        }
        self.apply_actions();
    }

    fn handle_control(&mut self, native: NativeId, control: Control) {
        match control {
            // The agent's keeper is ending everything.
            Control::Stop(Outcome::Shutdown) => self.tracker.mark_shutdown(&native, Outcome::Shutdown),
            Control::Stop(outcome) => {
                self.waiting_stops.push(WaitingStop { id: native, outcome, asked_at: Instant::now() });
                self.scanner.scan_now();
            }
            Control::Input(TypedInput { text, close, reply }) => {
                let peer = self.peer.clone();
                spawn(async move { reply.send(requests::type_into(&peer, &native, &text, close).await) });
            }
        }
    }

    fn stop(&mut self, id: NativeId, outcome: Outcome) {
        if !self.tracker.begin_stop(&id, outcome) {
            return;
        }
        let Some(row) = self.rows.get(&id) else { return };
        if !self.can_ask_to_stop(&row.known) {
            return self.take_reply(&id, Reply::Stopped(Err(StopError::Unsupported)));
        }
        let peer = self.peer.clone();
        let kind = row.known.kind();
        let timeout = if row.root.is_some() { ASK_TIMEOUT } else { KILL_TIMEOUT };
        self.replies.spawn(async move {
            let answer = within(timeout, requests::stop(&peer, &id, kind)).await;
            (id, Reply::Stopped(answer.map_err(StopError::from)))
        });
    }

    /// Takes a reply, and all others that are ready.
    fn take_replies(&mut self, id: &str, reply: Reply) {
        self.take_reply(id, reply);
        while let Some((id, reply)) = self.replies.next().now_or_never() {
            self.take_reply(&id, reply);
        }
        self.apply_actions();
    }

    fn take_reply(&mut self, id: &str, reply: Reply) {
        let Some(row) = self.rows.get_mut(id) else { return };
        let now = Instant::now();
        match (reply, row.root) {
            (Reply::Peeked(facts), _) => {
                row.peek_at = Some(now + PEEK_INTERVAL);
                self.learn(facts);
            }
            // Where we know the processes, the stop depends neither on the agent's help nor on what it says. It is
            // never given up, so work that outlasts it still has the stop as its cause.
            (Reply::Stopped(answer), Some(root)) => {
                let agent_signalled = answer.is_ok();
                let (said_running, facts) = answer.unwrap_or((true, Vec::new()));
                let was_running = said_running || root.is_alive();
                if was_running {
                    self.scanner.terminate(id.to_owned(), agent_signalled);
                }
                self.scanner.scan_now();
                self.tracker.stop_answered(id, was_running);
                self.learn(facts);
            }
            (Reply::Stopped(Ok((was_running, facts))), None) => {
                row.give_up_stop_at = was_running.then(|| now + KILL_TIMEOUT);
                self.tracker.stop_answered(id, was_running);
                self.learn(facts);
            }
            (Reply::Stopped(Err(reason)), None) => {
                self.tracker.abandon_stop(id);
                row.work.stop_failed(reason.to_string());
            }
        }
    }

    fn can_ask_to_stop(&self, known: &Observation) -> bool {
        match known.kind() {
            Kind::Eval => self.peer.reaches_cells(),
            _ => known.announced,
        }
    }

    fn act(&mut self, id: NativeId, action: Action) {
        match (action, self.rows.get_mut(&id)) {
            (Action::Show(known), _) => self.show(*known),
            (Action::Write(text), Some(row)) => row.work.write(text.as_bytes()),
            (Action::Remark(remark), Some(row)) => row.work.log().remark(&remark),
            (Action::Over, Some(row)) => {
                row.over_at = Some(now_millis());
                row.peek_at = row.peek_at.map(|_| Instant::now());
                row.work.mark_over();
            }
            (Action::End(outcome), Some(_)) => {
                if let Some(row) = self.rows.remove(&id) {
                    if row.needed_kill {
                        row.work.change(Change::NeededKill);
                    }
                    self.scanner.forget(id);
                    row.work.end_at(outcome, row.over_at.unwrap_or_else(now_millis));
                }
            }
            (_, None) => {}
        }
    }

    /// Lists a piece of work, or updates it.
    fn show(&mut self, known: Observation) {
        let earlier = self.rows.get(&known.id);
        let found_root = match known.pid {
            Some(pid) if earlier.is_none_or(|row| row.known.pid.is_none()) => self.scanner.find(pid),
            _ => None,
        };
        let root = found_root.or_else(|| earlier?.root);
        let stoppable = root.is_some() || self.can_ask_to_stop(&known);
        let reason = "the agent has no way to stop it without the companion, and no process of it is known";
        let mut changes = vec![
            Change::Described(known.details.clone()),
            Change::Unstoppable((!stoppable).then(|| reason.to_owned())),
        ];
        changes.extend(root.map(|root| Change::Identified(root.identity())));
        if let Some(row) = earlier {
            changes.into_iter().for_each(|change| row.work.change(change));
            if row.known.foreground && !known.foreground {
                self.context.lister.board.release_as(row.work.id(), Role::Background);
            }
        } else {
            let mut work = self.new_work(&known);
            changes.into_iter().for_each(|change| work.apply(change));
            let Some(work) = self.context.lister.open(work) else { return };
            self.rows.insert(known.id.clone(), Row::new(work, known.clone(), &self.context.cells));
        }
        let row = self.rows.get_mut(&known.id).expect("the row was found or inserted above");
        if let Some(root) = found_root {
            row.root = Some(root);
            self.tracker.set_presence(&known.id, Presence::Root);
            row.work.locate(self.scanner.watch(known.id.clone(), root));
        }
        row.known = known;
    }

    fn new_work(&self, known: &Observation) -> Work {
        let mut work = self.context.lister.describe(known.kind(), known.title(), self.subagent.as_deref());
        work.started_at = known.started_at.unwrap_or(work.started_at);
        if known.foreground {
            work.role = Role::Foreground;
        }
        work.cwd = known.cwd.clone().unwrap_or(work.cwd);
        work.shell =
            known.shell.clone().or_else(|| known.details.cell()?.language.clone()).unwrap_or_default();
        work
    }
}

impl AsMut<WorkHandle> for Row {
    fn as_mut(&mut self) -> &mut WorkHandle {
        &mut self.work
    }
}

impl Row {
    fn new(work: WorkHandle, known: Observation, cells: &TaskTracker) -> Self {
        Self {
            _cell: (known.kind() == Kind::Eval).then(|| cells.token()),
            work,
            known,
            root: None,
            peek_at: Some(Instant::now()),
            over_at: None,
            give_up_stop_at: None,
            needed_kill: false,
        }
    }

    fn peek_due(&self) -> Option<Instant> {
        if self.known.feed == Feed::Peeks { self.peek_at } else { None }
    }
}
