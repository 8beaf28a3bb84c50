//! Looks at the processes of an agent's work, and signals those of work that is being stopped.
//!
//! One scan serves all of the work, and runs off the runtime thread. Requests take effect with the next scan.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use super::facts::NativeId;
use super::tracker::Presence;
use crate::process::{
    Accuracy, Evidence, Family, Keeper, Process, STOP_GRACE, Survivors, Table, Termination, sampler,
};
use crate::util::{result_of, sleep_until};
use crate::work::KILL_TIMEOUT;

/// How soon new work is first scanned, so that children which detach early are seen.
const FIRST_SCAN_DELAY: Duration = Duration::from_millis(500);

pub struct Scanner {
    keeper: Process,
    /// These are with the scan while one is running.
    trees: HashMap<NativeId, Tree>,
    requests: Vec<(NativeId, Request)>,
    /// When an exact scan is due.
    scan_at: Option<Instant>,
    /// Without one, work is watched at the sampler's next tick.
    tick_at: Option<Instant>,
    running: Option<JoinHandle<(HashMap<NativeId, Tree>, Scan)>>,
}

struct Tree {
    root: Process,
    family: Family,
    /// The signalling of a stop, and when it began.
    stop: Option<(Termination, Instant)>,
}

enum Request {
    Watch(Tree),
    Terminate { group_was_signalled: bool },
    Forget,
}

/// The result of one scan.
pub struct Scan {
    pub started_at: Instant,
    pub found: Vec<Found>,
}

pub struct Found {
    pub id: NativeId,
    pub presence: Presence,
    pub needed_kill: bool,
    /// Why its stop cannot succeed.
    pub survivors: Option<Survivors>,
}

impl Scanner {
    pub fn new(keeper: Process) -> Self {
        Self {
            keeper,
            trees: HashMap::new(),
            requests: Vec::new(),
            scan_at: None,
            tick_at: None,
            running: None,
        }
    }

    /// The living process with this pid, if the agent's keeper holds it.
    pub fn find(&self, pid: i32) -> Option<Process> {
        Process::of(pid).filter(|process| process.is_alive() && process.is_held_by(self.keeper))
    }

    pub fn watch(&mut self, id: NativeId, root: Process) -> Family {
        let family = Family::new(Evidence {
            leader: Some(root),
            keeper: Keeper::Shared(self.keeper),
            ..Evidence::default()
        });
        self.requests.push((id, Request::Watch(Tree { root, family: family.clone(), stop: None })));
        self.scan_by(Instant::now() + FIRST_SCAN_DELAY);
        family
    }

    /// Signals the work's processes until they are gone. If the agent has sent the root's group a SIGTERM, that
    /// group gets no second one.
    pub fn terminate(&mut self, id: NativeId, group_was_signalled: bool) {
        self.requests.push((id, Request::Terminate { group_was_signalled }));
        self.scan_now();
    }

    pub fn forget(&mut self, id: NativeId) {
        self.requests.push((id, Request::Forget));
        self.tick_at.get_or_insert_with(sampler::next_tick_at);
    }

    pub fn scan_now(&mut self) {
        self.scan_by(Instant::now());
    }

    /// Waits for the next scan to finish. It is safe to cancel.
    pub async fn next(&mut self) -> Scan {
        if self.running.is_none() {
            let due_at = self.scan_at.into_iter().chain(self.tick_at).min();
            if due_at.is_none_or(|at| at > Instant::now()) {
                sleep_until(due_at).await;
            }
            self.start();
        }
        let running = self.running.as_mut().expect("a scan was started above");
        let (trees, scan) = result_of(running.await).await;
        self.running = None;
        self.trees = trees;
        let is_stopping =
            |tree: &Tree| tree.stop.as_ref().is_some_and(|(_, began)| began.elapsed() < KILL_TIMEOUT);
        if self.trees.values().any(is_stopping) {
            self.scan_by(Instant::now() + Termination::INTERVAL);
        } else if !self.trees.is_empty() {
            self.tick_at = Some(sampler::next_tick_at());
        }
        scan
    }

    fn scan_by(&mut self, time: Instant) {
        self.scan_at = Some(self.scan_at.map_or(time, |planned| planned.min(time)));
    }

    fn start(&mut self) {
        let (started_at, accuracy) = match (self.scan_at.take(), self.tick_at.take()) {
            (None, Some(tick)) => (tick, Accuracy::ForWatching),
            _ => (Instant::now(), Accuracy::Exact),
        };
        let mut trees = std::mem::take(&mut self.trees);
        for (id, request) in self.requests.drain(..) {
            match request {
                Request::Watch(tree) => drop(trees.insert(id, tree)),
                Request::Terminate { group_was_signalled } => {
                    if let Some(tree) = trees.get_mut(&id) {
                        tree.begin_stop(group_was_signalled);
                    }
                }
                Request::Forget => drop(trees.remove(&id)),
            }
        }
        let keeper = self.keeper.pid;
        self.running = Some(tokio::task::spawn_blocking(move || {
            let table = sampler::around(keeper, started_at, accuracy);
            let found = trees.iter_mut().map(|(id, tree)| tree.scan(id, &table)).collect();
            (trees, Scan { started_at, found })
        }));
    }
}

impl Tree {
    fn begin_stop(&mut self, group_was_signalled: bool) {
        let mut termination = Termination::new(STOP_GRACE);
        if group_was_signalled {
            termination.spare_group(self.root);
        }
        self.stop = Some((termination, Instant::now()));
    }

    fn scan(&mut self, id: &NativeId, table: &Table) -> Found {
        let root = self.root;
        let members = self.family.members(table);
        // A listing can miss a process whose parent is exiting.
        let presence = if members.contains(&root) || root.is_alive() {
            Presence::Root
        } else if members.is_empty() {
            Presence::Nobody
        } else {
            Presence::DescendantsOnly
        };
        let (mut needed_kill, mut survivors) = (false, None);
        if let Some((termination, _)) = &mut self.stop {
            termination.step(&members, table);
            needed_kill = termination.needed_kill();
            survivors = termination.out_of_reach(&members);
        }
        Found { id: id.clone(), presence, needed_kill, survivors }
    }
}
