//! The background work of one OmO or senpi process: terminal sessions, monitors and eval cells.
//!
//! `parser`, `notices` and `manifest` turn what the agent says into facts, and `tracker` weighs them. The
//! `Watcher` here does the I/O: logs, polls, processes and the board.

mod facts;
mod manifest;
mod notices;
pub mod parser;
#[cfg(test)]
mod replay;
mod requests;
pub mod tracker;
pub mod window;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use facts::{Fact, Feed, NativeId, Observation};
use tokio::task::JoinSet;
use tracker::{Action, Presence, Tracker};

use crate::agent::pi::wire::Event;
use crate::agent::pi::{Agent, Host};
use crate::board::{Board, Control, TypedInput, WorkEvent, WorkHandle, WorkObserver, next_control};
use crate::opencode::{Location, SessionId};
use crate::process::{Family, Process, Reach, STOP_GRACE, Table, Termination};
use crate::util::{Millis, now_millis, sleep_until};
use crate::work::{KILL_TIMEOUT, Kind, Origin, Outcome, Work};

/// How often to peek at output.
const PEEK_INTERVAL: Duration = Duration::from_millis(500);
/// How often to read the manifest and look at processes.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How long the agent gets to stop work its own way, so that it reads "killed" and not a crash, before we signal.
const ASK_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Watcher {
    agent: Arc<Agent>,
    board: Board,
    session: SessionId,
    location: Location,
    observer: Arc<dyn WorkObserver>,
    parser: parser::Parser,
    manifest: Option<manifest::Manifest>,
    tracker: Tracker,
    rows: HashMap<NativeId, Row>,
    replies: JoinSet<(NativeId, Reply)>,
    look_at: Instant,
    /// The session has been told that the board has no room, and nothing was listed since.
    crowded_out: bool,
}

/// A piece of work that is on the board.
struct Row {
    work: WorkHandle,
    known: Observation,
    family: Option<Family>,
    /// When to peek next. `None` while a peek is out.
    peek_at: Option<Instant>,
    over_at: Option<Millis>,
    /// The signalling of a stop, and when to give that stop up.
    stopping: Option<(Termination, Instant)>,
}

enum Reply {
    Peeked(Vec<Fact>),
    Stopped(Result<(bool, Vec<Fact>), String>),
}

impl Watcher {
    pub fn new(
        agent: Arc<Agent>,
        board: Board,
        session: SessionId,
        location: Location,
        observer: Arc<dyn WorkObserver>,
    ) -> Self {
        let companion = agent.companion == Some(Host::Omo);
        Self {
            tracker: Tracker::new(companion, companion || agent.eval_cells),
            manifest: manifest::Manifest::of(&agent).filter(|_| agent.companion != Some(Host::Pi)),
            agent,
            board,
            session,
            location,
            observer,
            parser: parser::Parser::default(),
            rows: HashMap::new(),
            replies: JoinSet::new(),
            look_at: Instant::now(),
            crowded_out: false,
        }
    }

    pub fn hear(&mut self, event: &Event) {
        match event {
            Event::AgentStart => self.tracker.set_busy(true),
            Event::AgentSettled => self.tracker.set_busy(false),
            _ => {}
        }
        let facts = self.parser.facts(event);
        let only_output = facts.iter().all(|fact| matches!(fact, Fact::Output(..) | Fact::Dropped(..)));
        let eventful = !only_output || matches!(event, Event::ToolExecutionEnd { .. });
        if eventful || !facts.is_empty() {
            self.learn(facts);
            if eventful {
                self.read_manifest();
            }
            self.settle(eventful && self.rows.keys().any(|id| self.tracker.is_in_doubt(id)));
        }
    }

    /// Waits for the next thing to do, and does it. It is safe to cancel.
    pub async fn step(&mut self) {
        let of_rows = self.rows.values().map(Row::peek_due);
        let deadline = of_rows.chain([self.tracker.deadline(), Some(self.look_at)]).flatten().min();
        tokio::select! {
            (id, control) = next_control(&mut self.rows) => self.obey(id, control),
            Some(Ok((id, reply))) = self.replies.join_next() => self.take_reply(&id, reply),
            () = sleep_until(deadline) => self.tick(),
        }
    }

    /// The agent is gone, and so is all that it started.
    pub fn finish(mut self, outcome: &Outcome) {
        let tracker = std::mem::replace(&mut self.tracker, Tracker::new(false, false));
        tracker.finish(outcome).into_iter().for_each(|(id, action)| self.act(id, action));
    }

    fn learn(&mut self, facts: Vec<Fact>) {
        let now = Instant::now();
        facts.into_iter().for_each(|fact| self.tracker.learn(fact, now));
    }

    fn read_manifest(&mut self) {
        self.learn(self.manifest.as_ref().map(manifest::Manifest::facts).unwrap_or_default());
    }

    fn tick(&mut self) {
        let now = Instant::now();
        for (id, row) in &mut self.rows {
            if row.peek_due().is_some_and(|at| at <= now) {
                row.peek_at = None;
                let (agent, id, kind) = (self.agent.clone(), id.clone(), row.known.kind);
                self.replies.spawn(async move {
                    (id.clone(), Reply::Peeked(requests::peek(&agent, &id, kind).await))
                });
            }
        }
        let look = self.look_at <= now;
        if look {
            self.look_at = now + LOOK_INTERVAL;
            self.read_manifest();
        }
        self.settle(look);
    }

    fn settle(&mut self, look: bool) {
        if look {
            self.look();
        }
        self.tracker.settle(Instant::now()).into_iter().for_each(|(id, action)| self.act(id, action));
    }

    /// Sees which processes are left, and signals those of work that is being stopped.
    fn look(&mut self) {
        let now = Instant::now();
        let mut table = None;
        for (id, row) in &mut self.rows {
            if row.stopping.take_if(|(_, give_up_at)| *give_up_at <= now).is_some() {
                self.tracker.abandon_stop(id);
            }
            let Some(family) = &mut row.family else { continue };
            let table = table.get_or_insert_with(|| Table::around(self.agent.keeper.pid));
            let members = family.members(table);
            let presence = match members.contains(&family.reach.root) {
                true => Presence::Root,
                false if members.is_empty() => Presence::Nobody,
                false => Presence::DescendantsOnly,
            };
            self.tracker.set_presence(id, presence);
            if let Some((termination, _)) = row.stopping.as_mut().filter(|_| !members.is_empty()) {
                termination.step(&members, table);
                self.look_at = now + Termination::INTERVAL;
            }
        }
    }

    fn obey(&mut self, native: NativeId, control: Control) {
        match control {
            // The agent's keeper is ending everything.
            Control::Stop(Outcome::Shutdown) => self.tracker.mark_shutdown(&native, Outcome::Shutdown),
            Control::Stop(outcome) => self.stop(native, outcome),
            Control::Input(TypedInput { text, close, reply }) => {
                let agent = self.agent.clone();
                tokio::spawn(
                    async move { reply.send(requests::type_into(&agent, &native, &text, close).await) },
                );
            }
        }
    }

    fn stop(&mut self, id: NativeId, outcome: Outcome) {
        // Descendants are easiest to find while their parents still live.
        self.look();
        if !self.tracker.begin_stop(&id, outcome) {
            return self.settle(false);
        }
        let Some(row) = self.rows.get(&id) else { return };
        if !self.can_ask_to_stop(&row.known) {
            return self.take_reply(&id, Reply::Stopped(Err("the agent has no way to stop it".to_owned())));
        }
        let (agent, kind) = (self.agent.clone(), row.known.kind);
        let timeout = if row.family.is_some() { ASK_TIMEOUT } else { KILL_TIMEOUT };
        self.replies.spawn(async move {
            let answer = tokio::time::timeout(timeout, requests::stop(&agent, &id, kind)).await;
            let answer = answer.unwrap_or(Err(crate::agent::pi::Error::Silent(timeout)));
            (id, Reply::Stopped(answer.map_err(|error| error.to_string())))
        });
    }

    fn take_reply(&mut self, id: &str, reply: Reply) {
        let Some(row) = self.rows.get_mut(id) else { return };
        let now = Instant::now();
        let answer = match reply {
            Reply::Peeked(facts) => {
                row.peek_at = Some(now + PEEK_INTERVAL);
                self.learn(facts);
                return self.settle(false);
            }
            Reply::Stopped(answer) => answer,
        };
        let mut termination = Termination::new(STOP_GRACE);
        row.family
            .iter()
            .filter(|_| answer.is_ok())
            .for_each(|family| termination.spare_group(family.reach.root));
        // Where we know the processes, we need neither the agent's help nor its word.
        let root_alive = row.family.as_ref().is_some_and(|family| family.reach.root.is_alive());
        match answer.or_else(|reason| if row.family.is_some() { Ok((true, Vec::new())) } else { Err(reason) })
        {
            Ok((was_running, facts)) => {
                let struck = was_running || root_alive;
                row.stopping = struck.then(|| (termination, now + KILL_TIMEOUT));
                self.tracker.stop_answered(id, struck);
                self.learn(facts);
            }
            Err(reason) => {
                self.tracker.abandon_stop(id);
                row.work.stop_failed(reason);
            }
        }
        self.settle(true);
    }

    fn can_ask_to_stop(&self, known: &Observation) -> bool {
        match known.kind {
            Kind::Eval => self.agent.eval_cells || self.agent.companion == Some(Host::Omo),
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
            // A pid counts only if its process is beneath this agent's keeper.
            Some(pid) if earlier.is_none_or(|row| row.known.pid.is_none()) => {
                Table::around(self.agent.keeper.pid).find_beneath(self.agent.keeper.pid, pid)
            }
            _ => None,
        };
        let root = found_root.or_else(|| Some(earlier?.family.as_ref()?.reach.root));
        let stoppable = root.is_some() || self.can_ask_to_stop(&known);
        let describe = |work: &mut Work| {
            work.pid = root.map(|root| root.pid);
            work.origin = Origin::Agent { identity: root.map(Process::identity) };
            work.details = known.details.clone();
            work.unstoppable = (!stoppable).then(|| {
                "the agent has no way to stop it without the companion, and no process of it is known"
                    .to_owned()
            });
        };
        if let Some(row) = earlier {
            row.work.change(describe);
        } else {
            let mut work = self.new_work(&known);
            describe(&mut work);
            let Ok(work) = self.board.open(work, Some(self.observer.clone())) else {
                return self.report_unlisted(&known);
            };
            self.crowded_out = false;
            self.rows.insert(known.id.clone(), Row::new(work, known.clone()));
        }
        let row = self.rows.get_mut(&known.id).expect("the row was found or inserted above");
        if let Some(root) = found_root {
            row.family = Some(Family::new(Reach::of_root(root)));
            row.work.locate(Reach::of_root(root));
            self.tracker.set_presence(&known.id, Presence::Root);
            self.look_at = self.look_at.min(Instant::now() + PEEK_INTERVAL);
        }
        row.known = known;
    }

    /// Tells the session that there is no room for a piece of work, once until there is room again.
    fn report_unlisted(&mut self, known: &Observation) {
        if !self.crowded_out {
            self.crowded_out = true;
            self.observer.clone().notify(&self.new_work(known), WorkEvent::Unlisted);
        }
    }

    fn new_work(&self, known: &Observation) -> Work {
        let origin = Origin::Agent { identity: None };
        let mut work = super::new_work(origin, known.kind, known.title(), self.location.clone());
        work.started_at = known.started_at.unwrap_or(work.started_at);
        work.session = Some(self.session.clone());
        work.cwd = known.cwd.clone().unwrap_or(work.cwd);
        work.shell = known.shell.clone().or_else(|| known.details.language.clone()).unwrap_or_default();
        work
    }
}

impl AsMut<WorkHandle> for Row {
    fn as_mut(&mut self) -> &mut WorkHandle {
        &mut self.work
    }
}

impl Row {
    fn new(work: WorkHandle, known: Observation) -> Self {
        Self { work, known, family: None, peek_at: Some(Instant::now()), over_at: None, stopping: None }
    }

    fn peek_due(&self) -> Option<Instant> {
        self.peek_at.filter(|_| self.known.feed == Feed::Peeks)
    }
}
