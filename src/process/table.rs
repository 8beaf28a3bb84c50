//! A list of living processes, and the searches in it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use foldhash::{HashMap, HashMapExt};

use super::{Marks, Process, Stat, Stream, sys};
use crate::util::lock;

/// A longer command line is cut.
const MAX_COMMAND_LINE_BYTES: usize = 250;

/// Living processes at one moment. The methods that say more than a `Stat` ask the system, and so they block.
pub struct Table {
    /// When the listing began.
    pub(super) listed_at: Instant,
    entries: HashMap<i32, Entry>,
    children: HashMap<i32, Vec<Process>>,
    /// The processes of each group and each session, by the pid that names it.
    followers: HashMap<i32, Vec<Process>>,
    system: Box<dyn System>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub stat: Stat,
    /// Successive tables share these for as long as the process runs the same program.
    pub marks: Arc<Mutex<Marks>>,
}

/// What a table finds out only when it is asked. Tests make the answers up.
pub(super) trait System: Send + Sync {
    fn is_alive(&self, process: Process) -> bool;
    fn arguments(&self, process: Process) -> Vec<String>;
    fn environment(&self, process: Process) -> Vec<String>;
    fn directory(&self, process: Process) -> Option<PathBuf>;
    fn stream(&self, process: Process, descriptor: i32) -> Option<Stream>;
}

struct RealSystem;

impl System for RealSystem {
    fn is_alive(&self, process: Process) -> bool {
        process.is_alive()
    }

    fn arguments(&self, process: Process) -> Vec<String> {
        process.arguments()
    }

    fn environment(&self, process: Process) -> Vec<String> {
        // Root may read any environment, but another user's marks are none of our business.
        let is_ours = sys::user(process.pid) == Some(rustix::process::geteuid().as_raw());
        if is_ours { sys::environment(process.pid) } else { Vec::new() }
    }

    fn directory(&self, process: Process) -> Option<PathBuf> {
        sys::directory(process.pid)
    }

    fn stream(&self, process: Process, descriptor: i32) -> Option<Stream> {
        sys::stream(process.pid, descriptor)
    }
}

impl From<Stat> for Entry {
    fn from(stat: Stat) -> Self {
        Self { stat, marks: Arc::default() }
    }
}

impl Table {
    pub(super) fn new(listed_at: Instant, entries: impl IntoIterator<Item = Entry>) -> Self {
        Self::of_system(listed_at, entries, Box::new(RealSystem))
    }

    pub(super) fn of_system(
        listed_at: Instant,
        entries: impl IntoIterator<Item = Entry>,
        system: Box<dyn System>,
    ) -> Self {
        let (entries, (children, followers)) = (entries.into_iter(), Default::default());
        let by_pid = HashMap::with_capacity(entries.size_hint().0);
        let mut table = Self { listed_at, entries: by_pid, children, followers, system };
        for entry in entries.filter(|entry| !entry.stat.zombie) {
            let Stat { process, parent, group, session, .. } = entry.stat;
            table.children.entry(parent).or_default().push(process);
            table.followers.entry(session).or_default().push(process);
            if group != session {
                table.followers.entry(group).or_default().push(process);
            }
            table.entries.insert(process.pid, entry);
        }
        table
    }

    pub fn has(&self, process: Process) -> bool {
        self.stat(process).is_some()
    }

    /// The process that has this pid.
    pub fn find(&self, pid: i32) -> Option<Process> {
        Some(self.entries.get(&pid)?.stat.process)
    }

    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.stats().map(|stat| stat.process)
    }

    pub fn children(&self, parent: i32) -> impl Iterator<Item = Process> {
        self.children.get(&parent).into_iter().flatten().copied()
    }

    pub fn parent(&self, process: Process) -> Option<Process> {
        self.find(self.stat(process)?.parent)
    }

    /// The nearest first.
    pub fn ancestors(&self, process: Process) -> impl Iterator<Item = Process> {
        // Pids that were reused during the listing could form a circle.
        std::iter::successors(self.parent(process), |ancestor| self.parent(*ancestor))
            .take(self.entries.len())
    }

    /// The pid that names its process session.
    pub fn session(&self, process: Process) -> Option<i32> {
        Some(self.stat(process)?.session)
    }

    /// A number that changes when the process begins another program, or takes another name.
    pub fn program(&self, process: Process) -> Option<u64> {
        Some(self.stat(process)?.program)
    }

    pub fn leads_session(&self, process: Process) -> bool {
        self.session(process) == Some(process.pid)
    }

    /// Those of `tops` that are in the table, and all that is beneath them.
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

    /// The values that these variables had when the process began its program. There are none for another user's
    /// process, and on macOS none for Apple's own programs.
    pub fn marks(&self, process: Process, names: &[&'static str]) -> Marks {
        let Some(entry) = self.entry(process) else { return Marks::default() };
        let mut marks = lock(&entry.marks);
        marks.complete(names, || self.system.environment(process));
        marks.clone()
    }

    pub fn arguments(&self, process: Process) -> Vec<String> {
        self.system.arguments(process)
    }

    /// Its arguments as a shell would take them, cut to a length that suits a list.
    pub fn command_line(&self, process: Process) -> String {
        let mut arguments = self.arguments(process);
        // A program that sets its own title, such as npm, has that as one argument, and then empty ones.
        arguments
            .truncate(arguments.iter().rposition(|argument| !argument.is_empty()).map_or(0, |last| last + 1));
        let mut line = match &arguments[..] {
            [] => format!("process {}", process.pid),
            [title] => title.trim_end().to_owned(),
            _ => shell_words::join(arguments),
        };
        line.truncate(line.floor_char_boundary(MAX_COMMAND_LINE_BYTES));
        line
    }

    /// Its working directory, with symlinks resolved.
    pub fn directory(&self, process: Process) -> Option<PathBuf> {
        self.system.directory(process)
    }

    /// What one of its descriptors is open on.
    pub fn stream(&self, process: Process, descriptor: i32) -> Option<Stream> {
        self.system.stream(process, descriptor)
    }

    /// Whether it runs, although the table may lack it: it may be newer than the table, or hidden from our user.
    pub fn is_alive(&self, process: Process) -> bool {
        self.has(process) || self.system.is_alive(process)
    }

    /// The processes of the group and the session that `leader` leads or once led.
    pub(super) fn followers(&self, leader: Process) -> impl Iterator<Item = Process> {
        // A pid is not reused while it names a group or a session. So if another process has it, both are empty.
        let followers = self.followers.get(&leader.pid).filter(|_| !self.has_passed_on(leader));
        followers.into_iter().flatten().copied().filter(move |follower| follower.start >= leader.start)
    }

    /// Whether another process has its pid.
    pub(super) fn has_passed_on(&self, process: Process) -> bool {
        self.find(process.pid).is_some_and(|holder| holder != process)
    }

    pub(super) fn stat(&self, process: Process) -> Option<&Stat> {
        Some(&self.entry(process)?.stat)
    }

    pub(super) fn stats(&self) -> impl Iterator<Item = &Stat> {
        self.entries.values().map(|entry| &entry.stat)
    }

    fn entry(&self, process: Process) -> Option<&Entry> {
        self.entries.get(&process.pid).filter(|entry| entry.stat.process == process)
    }
}
