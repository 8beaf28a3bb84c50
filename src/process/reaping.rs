//! Ending a set of processes: SIGTERM first, and SIGKILL once the grace period is over.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::{Process, Signal, Table};

pub const STOP_GRACE: Duration = Duration::from_secs(3);
pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

pub struct Reaping {
    kill_at: Instant,
    asked: HashSet<Process>,
    stepped: bool,
}

impl Reaping {
    /// How often to call `step`.
    pub const INTERVAL: Duration = Duration::from_millis(25);

    pub fn new(grace: Duration) -> Self {
        Self { kill_at: Instant::now() + grace, asked: HashSet::new(), stepped: false }
    }

    pub fn hurry(&mut self, grace: Duration) {
        self.kill_at = self.kill_at.min(Instant::now() + grace);
    }

    /// Signals what is still there. Call it until `members` is empty.
    pub fn step(&mut self, members: &HashSet<Process>, table: &Table) {
        if Instant::now() >= self.kill_at {
            return members.iter().for_each(|process| process.signal(Signal::KILL));
        }
        // What a member starts after being asked is its clean-up, and may run while that member does.
        let first = !std::mem::replace(&mut self.stepped, true);
        for &process in members {
            let orphan = table.parent(process).is_none_or(|parent| !members.contains(&parent));
            if first || orphan {
                self.ask(process);
            }
        }
    }

    /// Sends SIGTERM, once, and wakes the process if it is suspended.
    pub fn ask(&mut self, process: Process) {
        if self.asked.insert(process) {
            process.signal(Signal::TERM);
            process.signal(Signal::CONT);
        }
    }
}

/// Leaves out the daemons that an OmO agent shares with others, and all beneath them.
pub(super) fn without_shared_daemons(all: HashSet<Process>, table: &Table) -> HashSet<Process> {
    let shared = all.iter().copied().filter(|process| is_shared_daemon(&process.arguments()));
    &all - &table.with_descendants(shared)
}

/// Recognises OmO's task hosts and its language-server daemon.
fn is_shared_daemon(arguments: &[String]) -> bool {
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    has("--internal-rpc-host-supervisor")
        || has("--multi-session") && has("rpc")
        || matches!(arguments, [.., script, verb] if verb == "daemon" && script.contains("lsp-daemon"))
}
