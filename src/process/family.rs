//! Which processes belong to a piece of work.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Process, Stat, sys};

/// Living processes at one moment.
pub struct Table {
    stats: HashMap<i32, Stat>,
    children: HashMap<i32, Vec<i32>>,
}

impl Table {
    pub fn everything() -> Self {
        Self::new(sys::everything())
    }

    /// At least `ancestor` and all that is beneath it. It is cheaper where the kernel lists children.
    pub fn around(ancestor: i32) -> Self {
        sys::subtree(ancestor).map_or_else(Self::everything, Self::new)
    }

    fn new(stats: Vec<Stat>) -> Self {
        let mut table = Self { stats: HashMap::new(), children: HashMap::new() };
        for stat in stats.into_iter().filter(|stat| !stat.zombie) {
            table.children.entry(stat.parent).or_default().push(stat.process.pid);
            table.stats.insert(stat.process.pid, stat);
        }
        table
    }

    pub fn has(&self, process: Process) -> bool {
        self.stats.get(&process.pid).is_some_and(|stat| stat.process == process)
    }

    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.stats.values().map(|stat| stat.process)
    }

    pub fn children(&self, parent: i32) -> impl Iterator<Item = Process> {
        self.children.get(&parent).into_iter().flatten().map(|pid| self.stats[pid].process)
    }

    /// The process with this pid, if it is beneath `ancestor`.
    pub fn find_beneath(&self, ancestor: i32, pid: i32) -> Option<Process> {
        self.with_descendants(self.children(ancestor)).into_iter().find(|process| process.pid == pid)
    }

    pub fn with_descendants(&self, tops: impl IntoIterator<Item = Process>) -> HashSet<Process> {
        let (mut all, mut pending) = (HashSet::new(), Vec::from_iter(tops));
        while let Some(process) = pending.pop() {
            if self.has(process) && all.insert(process) {
                pending.extend(self.children(process.pid));
            }
        }
        all
    }

    pub fn group(&self, process: Process) -> Option<i32> {
        Some(self.stats.get(&process.pid)?.group)
    }

    pub fn parent(&self, process: Process) -> Option<Process> {
        Some(self.stats.get(&self.stats.get(&process.pid)?.parent)?.process)
    }

    /// `root`, its process group and its session, with their descendants.
    fn led_by(&self, root: Process) -> HashSet<Process> {
        // A pid is not reused while it names a group or a session. So if another process has it, both are empty.
        if self.stats.get(&root.pid).is_some_and(|stat| stat.process != root) {
            return HashSet::new();
        }
        let follows =
            |stat: &&Stat| [stat.session, stat.group].contains(&root.pid) && stat.process.start >= root.start;
        self.with_descendants(self.stats.values().filter(follows).map(|stat| stat.process).chain([root]))
    }
}

/// Where to find the processes of a piece of work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach {
    pub root: Process,
    /// A keeper that holds this work alone, so that everything beneath it counts.
    pub keeper: Option<Process>,
    pub part: Part,
}

/// What a command leaves behind is split in two when only some of it has left the command's session.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Whole,
    Session,
    Detached,
}

impl Reach {
    pub fn of_root(root: Process) -> Self {
        Self { root, keeper: None, part: Part::Whole }
    }

    pub fn members(&self, table: &Table) -> HashSet<Process> {
        Family::new(*self).members(table)
    }
}

/// A reach with a memory: a process that was once seen inside it stays a member wherever it goes.
pub struct Family {
    pub reach: Reach,
    seen: HashSet<Process>,
}

impl Family {
    pub fn new(reach: Reach) -> Self {
        Self { reach, seen: HashSet::new() }
    }

    pub fn members(&mut self, table: &Table) -> HashSet<Process> {
        self.part(self.reach.part, table)
    }

    pub fn part(&mut self, part: Part, table: &Table) -> HashSet<Process> {
        let led = table.led_by(self.reach.root);
        let keeper = self.reach.keeper.filter(|keeper| table.has(*keeper));
        let kept = keeper.into_iter().flat_map(|keeper| table.children(keeper.pid));
        self.seen = table.with_descendants(led.iter().chain(&self.seen).copied().chain(kept));
        match part {
            Part::Whole => self.seen.clone(),
            Part::Session => led,
            Part::Detached => &self.seen - &led,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows of pid, start, parent and session.
    fn table(rows: &[(i32, u64, i32, i32)]) -> Table {
        let stat = |&(pid, start, parent, session): &(i32, u64, i32, i32)| Stat {
            process: Process { pid, start },
            parent,
            group: session,
            session,
            zombie: false,
        };
        Table::new(rows.iter().map(stat).collect())
    }

    fn pids(members: HashSet<Process>) -> Vec<i32> {
        let mut pids: Vec<_> = members.iter().map(|process| process.pid).collect();
        pids.sort_unstable();
        pids
    }

    #[test]
    fn a_descendant_that_was_seen_stays_a_member_after_it_detaches() {
        let mut family = Family::new(Reach::of_root(Process { pid: 10, start: 5 }));
        let before = table(&[(10, 5, 2, 10), (11, 6, 10, 11), (12, 6, 1, 10), (20, 6, 2, 20)]);
        assert_eq!(pids(family.members(&before)), [10, 11, 12]);
        let after = table(&[(11, 6, 1, 11), (13, 7, 11, 11), (20, 6, 2, 20)]);
        assert_eq!(pids(family.members(&after)), [11, 13]);
    }

    #[test]
    fn a_reused_pid_brings_nobody_in() {
        let reach = Reach::of_root(Process { pid: 10, start: 5 });
        assert!(reach.members(&table(&[(10, 9, 1, 10), (11, 9, 10, 10)])).is_empty());
    }
}
