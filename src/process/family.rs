//! Which processes belong to a piece of work.
//!
//! No one sign is enough. A child can leave its session and its parent, clear its environment, and redirect its
//! output, and macOS hides the environment of Apple's programs. So a family is the union of all the evidence:
//!
//! - what is beneath the work's own keeper, where that is a subreaper
//! - the descendants of any member, and the groups and sessions that members lead or once led
//! - what has the work's marks in its environment
//! - what writes to the work's output
//! - on macOS, what a member has forked, by the parent's unique id
//!
//! A process that was once a member stays one. The logic is the same on every system.

mod forks;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

pub(super) use forks::ForkWatch;
use serde::{Deserialize, Serialize};

use super::descriptors::{STDERR, STDOUT};
use super::marks::KEEPER_VARIABLE;
use super::sampler::{self, Accuracy};
use super::{Mark, Process, STOP_GRACE, Stream, Table, Termination, off_thread, own_pid, sys};
use crate::util::lock;

/// How long a member that has ended is remembered. One listing can miss the child that it forked last.
const FORGET_AFTER: Duration = Duration::from_secs(2);

/// How the processes of a piece of work can be recognised.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The work's first process, if that is known.
    pub leader: Option<Process>,
    pub keeper: Keeper,
    /// A process that has all of these belongs. No other work on this machine may have them all.
    pub marks: Vec<Mark>,
    /// A variable in which the work's shell gives its own pid. A process belongs if that is a member's pid.
    pub pid_mark: Option<&'static str>,
    /// A process that writes here belongs. The caller keeps the stream open, so that its numbers are not reused.
    pub output: Option<Stream>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Keeper {
    /// We did not start the work.
    #[default]
    None,
    /// The keeper holds this work alone, so all that it holds counts, or one part of that.
    Own(Process, Part),
    /// The keeper holds the agent that runs the work. The other evidence counts only among what it holds.
    Shared(Process),
}

/// What a command leaves behind is split in two when only some of it has left the command's session.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Whole,
    Session,
    Detached,
}

/// The processes of one piece of work. Clones share what has been learned, so a child that was seen while its
/// memory was measured is also reached by a stop.
#[derive(Clone)]
pub struct Family(Arc<Shared>);

struct Shared {
    evidence: Evidence,
    /// Takes the place of `evidence.leader`, since it may be found later.
    leader: OnceLock<Process>,
    /// It is locked while processes are read, so never on the runtime thread.
    known: Mutex<HashMap<Process, Known>>,
}

/// A member, or one that has lately ended.
struct Known {
    unique_id: Option<u64>,
    /// It has led a group or a session, which may outlive it.
    leads: bool,
    /// When it, or a process of its group or session, was last seen.
    seen_at: Instant,
}

/// All the processes are gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ended {
    /// Some of them outlasted the grace period, and got SIGKILL.
    pub needed_kill: bool,
}

/// Completes "It could not be stopped: …".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Survivors {
    #[error("its process {0} belongs to another user, so backroom may not end it")]
    OtherUser(i32),
    #[error("these processes did not end: {0:?}")]
    Unkillable(Vec<i32>),
}

impl Survivors {
    /// The failure to report if all that is left of a family belongs to other users.
    pub fn of_other_users(members: &HashSet<Process>) -> Option<Self> {
        let eldest = Process::eldest(members.iter().copied())?;
        members.iter().all(|member| !member.may_be_signalled()).then_some(Self::OtherUser(eldest.pid))
    }
}

impl Evidence {
    /// All that a keeper holds, or one part of it. `root` is the keeper's child.
    pub fn kept(keeper: Process, root: Option<Process>, part: Part) -> Self {
        Self { leader: root, keeper: Keeper::Own(keeper, part), ..Self::default() }
    }
}

impl Family {
    pub fn new(evidence: Evidence) -> Self {
        let leader = evidence.leader.map(OnceLock::from).unwrap_or_default();
        Self(Arc::new(Shared { evidence, leader, known: Mutex::default() }))
    }

    /// A process, what it leads and what it starts.
    pub fn led_by(leader: Process) -> Self {
        Self::new(Evidence { leader: Some(leader), ..Evidence::default() })
    }

    pub fn leader(&self) -> Option<Process> {
        self.0.leader.get().copied()
    }

    /// Names the work's first process, unless that is known already.
    pub fn set_leader(&self, leader: Process) {
        self.0.leader.get_or_init(|| leader);
    }

    pub fn keeper(&self) -> Keeper {
        self.0.evidence.keeper
    }

    /// Takes in processes that the caller has tied to the work by a rule of its own. This blocks.
    pub fn adopt(&self, processes: impl IntoIterator<Item = Process>) {
        let mut known = lock(&self.0.known);
        for process in processes {
            known.entry(process).or_insert(Known::new(Instant::now()));
        }
    }

    /// The members that are alive. This blocks.
    pub fn members(&self, table: &Table) -> HashSet<Process> {
        match self.keeper() {
            Keeper::Own(_, part) => self.part(part, table),
            Keeper::None | Keeper::Shared(_) => self.part(Part::Whole, table),
        }
    }

    pub(super) fn part(&self, part: Part, table: &Table) -> HashSet<Process> {
        let all = self.gather(table);
        if part == Part::Whole {
            return all;
        }
        // On macOS, the keeper itself leads the session of a command on a terminal.
        let leaders = self.leader().into_iter().chain(self.keeper().process());
        let followers =
            leaders.flat_map(|leader| table.followers(leader)).filter(|other| all.contains(other));
        let in_session = table.with_descendants(followers.chain(self.leader()));
        if part == Part::Session { in_session } else { &all - &in_session }
    }

    /// The smallest table that has all the members. This blocks.
    pub(super) fn table(&self, since: Instant, accuracy: Accuracy) -> Arc<Table> {
        match self.keeper().process().filter(|keeper| keeper.is_alive()) {
            Some(keeper) => sampler::around(keeper.pid, since, accuracy),
            None => sampler::everything(since, accuracy),
        }
    }

    /// Gives `look` the members as of now and the table that has them, off the runtime thread.
    pub async fn look<T: Send + 'static>(
        &self,
        accuracy: Accuracy,
        look: impl FnOnce(HashSet<Process>, &Table) -> T + Send + 'static,
    ) -> T {
        let family = self.clone();
        self.look_since(Instant::now(), accuracy, move |table| look(family.members(table), table)).await
    }

    /// Gives `look` a table that has all the members and began at `since` or later, off the runtime thread.
    pub async fn look_since<T: Send + 'static>(
        &self,
        since: Instant,
        accuracy: Accuracy,
        look: impl FnOnce(&Table) -> T + Send + 'static,
    ) -> T {
        let family = self.clone();
        off_thread(move || look(&family.table(since, accuracy))).await
    }

    pub async fn scan(&self) -> HashSet<Process> {
        self.look(Accuracy::Exact, |members, _| members).await
    }

    /// Waits until the members have ended by themselves, or someone else has ended them.
    pub async fn gone(&self) {
        let started = Instant::now();
        while !self.scan().await.is_empty() {
            // What has outlasted a grace period will not go soon.
            let pause = if started.elapsed() < STOP_GRACE { Termination::INTERVAL } else { sampler::TICK };
            tokio::time::sleep(pause).await;
        }
    }

    /// Signals the members until they are gone. It gives up after `timeout`, which includes the grace period.
    pub async fn end(&self, mut termination: Termination, timeout: Duration) -> Result<Ended, Survivors> {
        let started = Instant::now();
        let mut was_empty = false;
        loop {
            let members;
            let step = move |members: HashSet<Process>, table: &Table| {
                termination.step(&members, table);
                (termination, members)
            };
            (termination, members) = self.look(Accuracy::Exact, step).await;
            if members.is_empty() {
                // One listing can miss a process whose parent is exiting, so it takes two in a row.
                if was_empty {
                    return Ok(Ended { needed_kill: termination.needed_kill() });
                }
            } else if let Some(survivors) = termination.out_of_reach(&members) {
                return Err(survivors);
            } else if started.elapsed() >= timeout {
                return Err(Survivors::Unkillable(members.iter().map(|process| process.pid).collect()));
            } else {
                tokio::time::sleep(Termination::INTERVAL).await;
            }
            was_empty = members.is_empty();
        }
    }

    /// Applies all the evidence to a table, and remembers the result.
    fn gather(&self, table: &Table) -> HashSet<Process> {
        let mut known = lock(&self.0.known);
        let evidence = &self.0.evidence;
        if let Some(leader) = self.leader() {
            known.entry(leader).or_insert(Known { leads: true, ..Known::new(table.listed_at) });
        }
        let candidates = evidence.candidates(table);
        let mut found = Vec::from_iter(known.keys().copied());
        found.extend(candidates.iter().filter(|candidate| evidence.fits(**candidate, table)));
        if let Keeper::Own(keeper, _) = evidence.keeper {
            found.extend(table.followers(keeper));
            found.extend(table.has(keeper).then(|| table.children(keeper.pid)).into_iter().flatten());
        }
        // Work that we only watch may have started this server.
        let own_pid = own_pid();
        let is_ours = |process: Process| Some(process) == evidence.keeper.process() || process.pid == own_pid;
        let mut visited = HashSet::new();
        let mut members = HashSet::new();
        while !found.is_empty() {
            while let Some(process) = found.pop() {
                if is_ours(process) || !visited.insert(process) {
                    continue;
                }
                let record = known.entry(process).or_insert(Known::new(table.listed_at));
                if record.update(process, table) {
                    members.insert(process);
                }
                if table.has(process) {
                    found.extend(table.children(process.pid));
                }
                if record.leads {
                    found.extend(table.followers(process));
                }
            }
            found.extend(forked_by(&known, table));
            found.extend(candidates.iter().filter(|other| evidence.names_member(**other, &known, table)));
            found.retain(|process| !visited.contains(process) && !is_ours(*process));
        }
        known.retain(|_, record| table.listed_at < record.seen_at + FORGET_AFTER);
        members
    }
}

impl Keeper {
    pub fn process(self) -> Option<Process> {
        match self {
            Self::None => None,
            Self::Own(keeper, _) | Self::Shared(keeper) => Some(keeper),
        }
    }
}

impl Evidence {
    /// The processes whose marks and output are worth reading.
    fn candidates(&self, table: &Table) -> Vec<Process> {
        let has_signs = !self.marks.is_empty() || self.pid_mark.is_some() || self.output.is_some();
        let eldest = self.leader.or(self.keeper.process()).map_or(0, |eldest| eldest.start);
        let is_later = |candidate: &Process| candidate.start >= eldest;
        let ours = self.keeper.process().map(|keeper| Mark::of_keeper(keeper).value);
        // A command that the work has asked backroom to run has the work's marks too, but a keeper of its own.
        let has_no_other_keeper = |candidate: &Process| {
            let marks = table.marks(*candidate, &[KEEPER_VARIABLE]);
            marks.get(KEEPER_VARIABLE).is_none_or(|its| Some(its) == ours.as_deref())
        };
        let holds_all = |keeper| sys::HAS_SUBREAPER && table.has(keeper);
        match self.keeper {
            Keeper::None | Keeper::Shared(_) if !has_signs => Vec::new(),
            Keeper::Own(keeper, _) if holds_all(keeper) => Vec::new(),
            Keeper::Shared(keeper) if holds_all(keeper) => {
                table.with_descendants(table.children(keeper.pid)).into_iter().filter(is_later).collect()
            }
            _ => table.processes().filter(is_later).filter(has_no_other_keeper).collect(),
        }
    }

    fn fits(&self, process: Process, table: &Table) -> bool {
        let has = |mark: &Mark| table.marks(process, &[mark.name]).has(mark);
        let writes_to =
            |output| [STDOUT, STDERR].iter().any(|&held| table.stream(process, held) == Some(output));
        matches!(self.keeper, Keeper::Own(keeper, _) if has(&Mark::of_keeper(keeper)))
            || !self.marks.is_empty() && self.marks.iter().all(has)
            || self.output.is_some_and(writes_to)
    }

    fn names_member(&self, process: Process, known: &HashMap<Process, Known>, table: &Table) -> bool {
        let pid = self.pid_mark.and_then(|name| table.marks(process, &[name]).get(name)?.parse::<i32>().ok());
        let is_named = |member: &Process| {
            Some(member.pid) == pid && member.start <= process.start && !table.has_passed_on(*member)
        };
        pid.is_some() && known.keys().any(is_named)
    }
}

impl Known {
    fn new(seen_at: Instant) -> Self {
        Self { unique_id: None, leads: false, seen_at }
    }

    /// Notes what the table says of the process, and returns whether it is alive.
    fn update(&mut self, process: Process, table: &Table) -> bool {
        if let Some(stat) = table.stat(process) {
            self.unique_id = stat.ids.map(|ids| ids.own);
            self.leads |= [stat.group, stat.session].contains(&process.pid);
        }
        let is_alive = table.is_alive(process);
        if is_alive || self.leads && table.followers(process).next().is_some() {
            self.seen_at = self.seen_at.max(table.listed_at);
        }
        is_alive
    }
}

/// The processes that a known one has forked. They may have lost that parent since.
fn forked_by(known: &HashMap<Process, Known>, table: &Table) -> Vec<Process> {
    let parents: HashSet<u64> = known.values().filter_map(|record| record.unique_id).collect();
    if parents.is_empty() {
        return Vec::new();
    }
    let forked = table.stats().filter(|stat| stat.ids.is_some_and(|ids| parents.contains(&ids.parent)));
    forked.map(|stat| stat.process).collect()
}
