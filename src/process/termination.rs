//! Ending a set of processes: SIGTERM first, and SIGKILL once the grace period is over.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::{Process, Signal, Survivors, Table};

pub const STOP_GRACE: Duration = Duration::from_secs(3);
pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);
const SLOW_INTERVAL: Duration = Duration::from_secs(1);

pub struct Termination {
    kill_at: Instant,
    /// The processes that have had their SIGTERM.
    signalled: HashSet<Process>,
    /// A process group that has had its SIGTERM. Many programs take a second one as "do not clean up".
    signalled_group: Option<i32>,
    needed_kill: bool,
}

impl Termination {
    /// How often to call `step`.
    pub const INTERVAL: Duration = Duration::from_millis(25);

    pub fn new(grace: Duration) -> Self {
        Self {
            kill_at: Instant::now() + grace,
            signalled: HashSet::new(),
            signalled_group: None,
            needed_kill: false,
        }
    }

    /// Sends SIGKILL after `grace` from now, if that is sooner than planned.
    pub(super) fn shorten_grace(&mut self, grace: Duration) {
        self.kill_at = self.kill_at.min(Instant::now() + grace);
    }

    /// Whether any process outlasted the grace period.
    pub fn needed_kill(&self) -> bool {
        self.needed_kill
    }

    /// The failure to report once the grace period is over, if only other users' processes are left.
    pub fn out_of_reach(&self, members: &HashSet<Process>) -> Option<Survivors> {
        self.needed_kill.then(|| Survivors::of_other_users(members)).flatten()
    }

    /// When to call `step` next. What has outlasted SIGKILL for a while will not go soon.
    pub(super) fn next_step(&self, now: Instant) -> Instant {
        now + if now > self.kill_at + SLOW_INTERVAL { SLOW_INTERVAL } else { Self::INTERVAL }
    }

    /// Someone else has sent SIGTERM to the group that `leader` leads.
    pub fn spare_group(&mut self, leader: Process) {
        self.signalled_group = Some(leader.pid);
    }

    /// Sends SIGTERM to a whole group at once. `leader` must be our own unreaped child.
    pub(super) fn terminate_group(&mut self, leader: Process) {
        self.spare_group(leader);
        leader.signal_group(Signal::TERM);
        leader.signal_group(Signal::CONT);
    }

    /// Signals what is still there. Call it until `members` is empty.
    pub fn step(&mut self, members: &HashSet<Process>, table: &Table) {
        if Instant::now() >= self.kill_at {
            for process in members {
                process.signal(Signal::KILL);
                self.needed_kill = true;
            }
            return;
        }
        // A process that appears later may be its parent's clean-up, so it gets SIGTERM only once that parent is gone.
        let is_first_step = self.signalled.is_empty();
        for &process in members {
            let is_orphan = table.parent(process).is_none_or(|parent| !members.contains(&parent));
            if !is_first_step && !is_orphan {
                continue;
            }
            let is_new = self.signalled.insert(process);
            if is_new && table.stat(process).is_none_or(|stat| Some(stat.group) != self.signalled_group) {
                process.signal(Signal::TERM);
                // A suspended process handles SIGTERM only after it is resumed.
                process.signal(Signal::CONT);
            }
        }
    }
}

/// Leaves out the daemons that an OmO agent shares with others, and all beneath them.
pub fn without_shared_daemons(all: HashSet<Process>, table: &Table) -> HashSet<Process> {
    let shared = all.iter().copied().filter(|process| is_shared_daemon(&table.arguments(*process)));
    &all - &table.with_descendants(shared)
}

/// Recognises OmO's language-server daemon, and a host of sessions that is not one session's own task host.
fn is_shared_daemon(arguments: &[String]) -> bool {
    let is_host = arguments.iter().any(|argument| argument == "--internal-rpc-host-supervisor");
    let is_task_host = arguments.iter().any(|argument| argument.contains("/rpc/shards/"));
    is_host && !is_task_host
        || matches!(arguments, [.., script, verb] if verb == "daemon" && script.contains("lsp-daemon"))
}
