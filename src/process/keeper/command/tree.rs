//! The processes beneath a command's keeper: which row each belongs to, how they are stopped, and how they ended.

use std::time::{Duration, Instant};

use crate::process::keeper::SCAN_INTERVAL;
use crate::process::keeper::protocol::Leftover;
use crate::process::{
    Family, Part, Process, Reach, Reaped, Table, Termination, outcome_of, own_pid, reap, sys,
};
use crate::util::{Millis, now_millis};
use crate::work::Outcome;

/// How long an ended command's descendants get to finish before they are listed as leftovers.
const DRAIN_TIME: Duration = Duration::from_millis(500);
const MAX_LEFTOVER_COMMAND_BYTES: usize = 250;
/// The row of the command itself. Leftovers have the rows after it.
pub const COMMAND_ROW: usize = 0;

pub struct Tree {
    family: Family,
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
        Self { row, part, leader, leader_exit: None, stop: None }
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
            (Some(_), _) => Some(now + Termination::INTERVAL),
            (None, Some(exit)) if self.row == COMMAND_ROW => Some(exit.drained_at),
            // The last process of a part may be a child of the other part, and then the keeper gets no signal.
            _ if self.part != Part::Whole || !sys::HAS_SUBREAPER => Some(now + SCAN_INTERVAL),
            _ => None,
        }
    }
}

impl Tree {
    pub fn new(root: Process, keeper: Process) -> Self {
        let command = Group::new(COMMAND_ROW, Part::Whole, root);
        Self {
            family: Family::new(Reach::kept(root, keeper, Part::Whole)),
            scan_at: command.next_scan(Instant::now()),
            groups: vec![command],
            next_row: COMMAND_ROW + 1,
            childless: false,
        }
    }

    pub fn scan_at(&self) -> Option<Instant> {
        self.scan_at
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
        let table = self.list_processes();
        let mut changes = Vec::new();
        self.groups.retain_mut(|group| {
            let members = self.family.part(group.part, &table);
            // A listing can miss a process that is forking. Only having no children proves that all are gone.
            let gone =
                members.is_empty() && (self.childless || group.part != Part::Whole || !sys::HAS_SUBREAPER);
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
    fn list_processes(&mut self) -> Table {
        let listed = (!self.childless || !sys::HAS_SUBREAPER).then(|| Table::around(own_pid()));
        self.reap();
        match listed {
            Some(table) if !self.childless || !sys::HAS_SUBREAPER => table,
            _ => Table::new(Vec::new()),
        }
    }

    /// After a row has ended, sees to it that every process which is left belongs to a row.
    fn assign_survivors(&mut self, table: &Table) -> Vec<Change> {
        let mut changes = Vec::new();
        if self.groups.is_empty() {
            for part in [Part::Session, Part::Detached] {
                let Some(eldest) = Process::eldest(self.family.part(part, table)) else { continue };
                let mut command = shell_words::join(eldest.arguments());
                command.truncate(command.floor_char_boundary(MAX_LEFTOVER_COMMAND_BYTES));
                let leftover = Leftover { command, daemon: part == Part::Detached };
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
