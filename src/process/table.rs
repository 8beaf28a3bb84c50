//! A list of living processes, and the searches in it.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::OnceLock;

use super::{Process, Stat, off_thread, sys};

/// An entry of the environment, `NAME=value`, that all the processes of a piece of work inherit.
///
/// Only its hash is kept, so that a table holds no process's environment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark(u64);

impl Mark {
    pub fn new(entry: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        entry.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Living processes at one moment.
pub struct Table {
    entries: HashMap<i32, Entry>,
    children: HashMap<i32, Vec<i32>>,
}

struct Entry {
    stat: Stat,
    /// Its environment, which is read when it is first needed.
    marks: OnceLock<Vec<Mark>>,
}

impl Table {
    /// Every process. This blocks, so the server calls `scan_everything`.
    pub fn everything() -> Self {
        Self::new(sys::everything())
    }

    /// At least `ancestor` and all that is beneath it. This blocks, so the server calls `scan_around`.
    pub fn around(ancestor: i32) -> Self {
        sys::subtree(ancestor).map_or_else(Self::everything, Self::new)
    }

    pub async fn scan_everything() -> Self {
        off_thread(Self::everything).await
    }

    pub async fn scan_around(ancestor: i32) -> Self {
        off_thread(move || Self::around(ancestor)).await
    }

    pub(super) fn new(stats: Vec<Stat>) -> Self {
        let mut table = Self { entries: HashMap::new(), children: HashMap::new() };
        for stat in stats.into_iter().filter(|stat| !stat.zombie) {
            table.children.entry(stat.parent).or_default().push(stat.process.pid);
            table.entries.insert(stat.process.pid, Entry { stat, marks: OnceLock::new() });
        }
        table
    }

    pub fn has(&self, process: Process) -> bool {
        self.stat(process.pid).is_some_and(|stat| stat.process == process)
    }

    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.entries.values().map(|entry| entry.stat.process)
    }

    pub fn children(&self, parent: i32) -> impl Iterator<Item = Process> {
        self.children.get(&parent).into_iter().flatten().map(|pid| self.entries[pid].stat.process)
    }

    /// All that is beneath `ancestor`. It is empty once `ancestor` has gone.
    pub(super) fn beneath(&self, ancestor: Process) -> HashSet<Process> {
        let mut tree = self.with_descendants([ancestor]);
        tree.remove(&ancestor);
        tree
    }

    pub fn with_descendants(&self, tops: impl IntoIterator<Item = Process>) -> HashSet<Process> {
        let mut all = HashSet::new();
        let mut pending = Vec::from_iter(tops);
        while let Some(process) = pending.pop() {
            if self.has(process) && all.insert(process) {
                pending.extend(self.children(process.pid));
            }
        }
        all
    }

    pub(super) fn group(&self, process: Process) -> Option<i32> {
        Some(self.stat(process.pid)?.group)
    }

    pub fn parent(&self, process: Process) -> Option<Process> {
        Some(self.stat(self.stat(process.pid)?.parent)?.process)
    }

    /// Whether the process had `mark` in its environment when it started. The first call for a process blocks.
    pub(super) fn has_mark(&self, process: Process, mark: Mark) -> bool {
        let read = || sys::environment(process.pid).iter().map(|entry| Mark::new(entry)).collect();
        self.entries.get(&process.pid).is_some_and(|entry| entry.marks.get_or_init(read).contains(&mark))
    }

    /// `root`, its process group and its session, with their descendants.
    pub(super) fn led_by(&self, root: Process) -> HashSet<Process> {
        // A pid is not reused while it names a group or a session. So if another process has it, both are empty.
        if self.stat(root.pid).is_some_and(|stat| stat.process != root) {
            return HashSet::new();
        }
        let members = self
            .entries
            .values()
            .map(|entry| entry.stat)
            .filter(|stat| [stat.session, stat.group].contains(&root.pid) && stat.process.start >= root.start)
            .map(|stat| stat.process);
        self.with_descendants(members.chain([root]))
    }

    fn stat(&self, pid: i32) -> Option<&Stat> {
        Some(&self.entries.get(&pid)?.stat)
    }
}

/// What identifies the first process of a command that an agent started.
pub enum Clue {
    /// Its standard output is this file.
    Stdout(PathBuf),
    /// One of its arguments contains this text.
    Argument(String),
}

/// The processes beneath an agent's keeper that lead a session and fit the clue, oldest first.
pub async fn find_session_leaders(keeper: Process, clue: Clue) -> Vec<Process> {
    off_thread(move || {
        let table = Table::around(keeper.pid);
        let leads_session =
            |process: &Process| table.stat(process.pid).is_some_and(|stat| stat.session == process.pid);
        let fits = |process: &Process| match &clue {
            Clue::Stdout(file) => sys::has_stdout(process.pid, file),
            Clue::Argument(text) => process.arguments().iter().any(|argument| argument.contains(text)),
        };
        let mut leaders: Vec<_> =
            table.beneath(keeper).into_iter().filter(leads_session).filter(fits).collect();
        leaders.sort_by_key(|process| (process.start, process.pid));
        leaders
    })
    .await
}
