//! The processes beneath a command's keeper: which row each belongs to, how they are stopped, and how they ended.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::process::family::ForkWatch;
use crate::process::keeper::protocol::Leftover;
use crate::process::{
    Accuracy, Evidence, Family, Part, Process, Reaped, Stream, Table, Termination, outcome_of, reap, sys,
};
use crate::util::{Millis, now_millis};
use crate::work::Outcome;

/// How long an ended command's descendants get to finish before they are listed as leftovers.
const DRAIN_TIME: Duration = Duration::from_millis(500);
/// How often a leftover is looked at, where its end would send the keeper no signal.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The row of the command itself. Leftovers have the rows after it.
pub const COMMAND_ROW: usize = 0;

pub struct Tree {
    family: Family,
    forks: Option<ForkWatch>,
    /// One for each row that has not ended.
    groups: Vec<Group>,
    next_row: usize,
    /// The keeper has no children left.
    childless: bool,
    /// When to list processes next.
    scan_at: Option<Instant>,
}

/// The processes of one row.
struct Group {
    row: usize,
    part: Part,
    /// The process that the row is listed with. Only its exit status is the row's.
    leader: Process,
    leader_exit: Option<Exit>,
    /// Its eldest process at the last scan. While that lives, the row has not ended.
    witness: Process,
    stop: Option<Stop>,
}

#[derive(Clone)]
struct Exit {
    outcome: Outcome,
    at: Millis,
    /// Until when the command's descendants may finish.
    drained_at: Instant,
}

struct Stop {
    outcome: Outcome,
    termination: Termination,
}

/// What a scan has changed.
pub enum Change {
    Ended {
        row: usize,
        outcome: Outcome,
        at: Millis,
        needed_kill: bool,
    },
    /// The next row.
    Leftover {
        pid: i32,
        part: Part,
        leftover: Leftover,
    },
    /// This is the only row left, so every process is its own.
    Whole {
        row: usize,
    },
}

impl Group {
    fn new(row: usize, part: Part, leader: Process) -> Self {
        Self { row, part, leader, leader_exit: None, witness: leader, stop: None }
    }

    /// How the row has ended, if it has. `gone` says that it has no process left.
    fn ending(&self, gone: bool, now: Instant) -> Option<Change> {
        let (outcome, at) = match (&self.stop, &self.leader_exit) {
            (Some(stop), _) if gone => (stop.outcome.clone(), now_millis()),
            (None, Some(exit)) if self.row == COMMAND_ROW && (gone || now >= exit.drained_at) => {
                (exit.outcome.clone(), exit.at)
            }
            (None, Some(exit)) if gone => (exit.outcome.clone(), now_millis()),
            // Another process was the leftover's parent, and took its exit status.
            (None, None) if gone && self.row != COMMAND_ROW => (Outcome::Lost, now_millis()),
            _ => return None,
        };
        let needed_kill = self.stop.as_ref().is_some_and(|stop| stop.termination.needed_kill());
        Some(Change::Ended { row: self.row, outcome, at, needed_kill })
    }

    /// When this row next needs a scan, unless a child's exit causes one sooner.
    fn next_scan(&self, now: Instant) -> Option<Instant> {
        match (&self.stop, &self.leader_exit) {
            (Some(stop), _) => Some(stop.termination.next_step(now)),
            (None, Some(exit)) if self.row == COMMAND_ROW => Some(exit.drained_at),
            // The last process of a part may be a child of the other part, and then the keeper gets no signal.
            _ if self.part != Part::Whole => Some(now + CHECK_INTERVAL),
            _ if self.row != COMMAND_ROW && !sys::HAS_SUBREAPER => Some(now + CHECK_INTERVAL),
            _ => None,
        }
    }

    /// Whether a scan could find nothing to do for this row.
    fn runs_on(&self) -> bool {
        self.row != COMMAND_ROW && self.stop.is_none() && self.witness.is_alive()
    }
}

impl Tree {
    pub fn new(root: Process, keeper: Process, output: Option<Stream>) -> Self {
        let command = Group::new(COMMAND_ROW, Part::Whole, root);
        let family = Family::new(Evidence { output, ..Evidence::kept(keeper, Some(root), Part::Whole) });
        Self {
            forks: ForkWatch::start(&family, root),
            family,
            scan_at: command.next_scan(Instant::now()),
            groups: vec![command],
            next_row: COMMAND_ROW + 1,
            childless: false,
        }
    }

    pub fn scan_at(&self) -> Option<Instant> {
        self.scan_at
    }

    pub fn fork_events(&self) -> Option<BorrowedFd<'_>> {
        self.forks.as_ref().map(ForkWatch::descriptor)
    }

    pub fn follow_forks(&mut self) {
        self.forks.iter_mut().for_each(ForkWatch::catch_up);
    }

    /// Whether the command's own process has not yet been seen to exit.
    pub fn command_runs(&self) -> bool {
        self.groups.iter().any(|group| group.row == COMMAND_ROW && group.leader_exit.is_none())
    }

    /// The rows that have not ended, and that nothing is stopping.
    pub fn rows_not_stopping(&self) -> impl Iterator<Item = usize> {
        self.groups.iter().filter(|group| group.stop.is_none()).map(|group| group.row)
    }

    /// Starts to stop a row. A second stop keeps the first one's outcome, and can only shorten the grace period.
    pub fn stop(&mut self, row: usize, outcome: Outcome, grace: Duration) {
        // An exit that is already waiting to be seen came first.
        self.reap();
        let Some(group) = self.groups.iter_mut().find(|group| group.row == row) else { return };
        let now = Instant::now();
        self.scan_at = Some(now);
        if let Some(stop) = &mut group.stop {
            stop.termination.shorten_grace(grace);
            return;
        }
        let mut stop = Stop { outcome, termination: Termination::new(grace) };
        if row == COMMAND_ROW {
            if let Some(exit) = &group.leader_exit {
                stop.outcome = exit.outcome.clone();
            } else {
                self.forks.iter_mut().for_each(ForkWatch::catch_up);
                // Most commands are one process group, and end before there is any need to list processes.
                stop.termination.terminate_group(group.leader);
                self.scan_at = Some(now + Termination::INTERVAL);
            }
        }
        group.stop = Some(stop);
    }

    /// Collects the children that have exited.
    pub fn reap(&mut self) {
        loop {
            let (pid, status) = match reap() {
                Reaped::Child(pid, status) => (pid, status),
                Reaped::NoneYet => return,
                Reaped::Childless => {
                    self.childless = true;
                    return;
                }
            };
            let now = Instant::now();
            for group in &mut self.groups {
                if group.leader.pid == pid && group.leader_exit.is_none() {
                    let exit =
                        Exit { outcome: outcome_of(status), at: now_millis(), drained_at: now + DRAIN_TIME };
                    group.leader_exit = Some(exit);
                }
                if group.leader_exit.is_some() || group.row != COMMAND_ROW {
                    self.scan_at = Some(now);
                }
            }
        }
    }

    /// Lists the processes, signals those that are being stopped, and ends the rows that have none.
    pub fn scan(&mut self, now: Instant) -> Vec<Change> {
        if self.groups.iter().all(Group::runs_on) {
            self.scan_at = self.groups.iter().filter_map(|group| group.next_scan(now)).min();
            return Vec::new();
        }
        let table = self.list_processes();
        let mut changes = Vec::new();
        self.groups.retain_mut(|group| {
            let members = self.family.part(group.part, &table);
            group.witness = Process::eldest(members.iter().copied()).unwrap_or(group.witness);
            // A listing can miss a process that is forking. A subreaper with no children knows that all are gone.
            let gone = members.is_empty()
                && match group.part {
                    Part::Whole if sys::HAS_SUBREAPER => self.childless,
                    part => {
                        self.family.part(part, &self.family.table(Instant::now(), Accuracy::Exact)).is_empty()
                    }
                };
            if let Some(ending) = group.ending(gone, now) {
                changes.push(ending);
                return false;
            }
            if let Some(stop) = &mut group.stop {
                stop.termination.step(&members, &table);
            }
            true
        });
        let regrouped = !changes.is_empty();
        if regrouped {
            changes.extend(self.assign_survivors(&table));
        }
        self.scan_at = if regrouped {
            Some(now)
        } else {
            self.groups.iter().filter_map(|group| group.next_scan(now)).min()
        };
        changes
    }

    /// Lists the processes, and then reaps: a child that exited just before the listing is missing from it.
    fn list_processes(&mut self) -> Arc<Table> {
        let holds_nothing = |tree: &Self| tree.childless && sys::HAS_SUBREAPER;
        let listed = (!holds_nothing(self)).then(|| self.family.table(Instant::now(), Accuracy::Exact));
        self.reap();
        listed.filter(|_| !holds_nothing(self)).unwrap_or_else(|| Arc::new(Table::new(Instant::now(), [])))
    }

    /// After a row has ended, sees to it that every process which is left belongs to a row.
    fn assign_survivors(&mut self, table: &Table) -> Vec<Change> {
        let mut changes = Vec::new();
        if self.groups.is_empty() {
            for part in [Part::Session, Part::Detached] {
                let Some(eldest) = Process::eldest(self.family.part(part, table)) else { continue };
                let leftover =
                    Leftover { command: table.command_line(eldest), daemon: part == Part::Detached };
                changes.push(Change::Leftover { pid: eldest.pid, part, leftover });
                self.groups.push(Group::new(self.next_row, part, eldest));
                self.next_row += 1;
            }
        }
        if let [only] = &mut self.groups[..] {
            only.part = Part::Whole;
            changes.push(Change::Whole { row: only.row });
        }
        changes
    }
}
