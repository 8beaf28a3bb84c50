//! Processes: their identity, their trees, what they use, and the keepers and terminals that hold them.
//!
//! Every platform call of the program, and all `unsafe`, is in here.

mod attributes;
pub mod children;
mod descriptors;
mod dock;
mod family;
pub mod keeper;
#[cfg(test)]
mod made_up;
mod marks;
mod poll;
mod port_holder;
pub mod sampler;
mod streams;
mod sys;
mod table;
pub mod terminal;
mod termination;
mod usage;
mod waiting;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

pub use rustix::process::Signal;
use rustix::process::WaitOptions;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use attributes::Attributes;
pub use descriptors::{STDERR, STDIN, STDOUT, Stream, StreamKind};
pub use dock::complete_dock_path;
pub use family::{Ended, Evidence, Family, Keeper, Part, Survivors};
#[cfg(test)]
pub use made_up::MadeUp;
pub use marks::{KEEPER_VARIABLE, Mark, Marks};
pub use port_holder::port_holder;
pub use sampler::Accuracy;
pub use sys::{boot_id, keep_spare_memory, reachable_socket};
pub use table::Table;
pub use terminal::WindowSize;
pub use termination::{SHUTDOWN_GRACE, STOP_GRACE, Termination, without_shared_daemons};
pub use usage::{Meter, Subject, Usage};

use crate::util::{Millis, blocking, now_millis};
use crate::work::{Outcome, ProcessIdentity};

/// How many threads may list or signal processes at once.
const MAX_SCANS: usize = 2;

/// One process, told apart from any later holder of its pid. It means nothing after a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    /// When it started, in the platform's own unit.
    start: u64,
}

/// Processes are ordered by when they started.
impl Ord for Process {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (self.start, self.pid).cmp(&(other.start, other.pid))
    }
}

impl PartialOrd for Process {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// What the system says of a process at one moment.
#[derive(Clone, Copy, Debug)]
struct Stat {
    process: Process,
    parent: i32,
    group: i32,
    session: i32,
    zombie: bool,
    /// Changes when the process begins another program, which may have another environment.
    program: u64,
    ids: Option<UniqueIds>,
}

/// macOS numbers each process, and never uses a number twice. An orphan keeps its parent's number until its next `exec`.
#[derive(Clone, Copy, Debug)]
struct UniqueIds {
    own: u64,
    parent: u64,
}

impl Process {
    /// The process that has this pid now, even if it is a zombie.
    pub fn of(pid: i32) -> Option<Self> {
        sys::stat(pid).map(|stat| stat.process)
    }

    /// The one that started first.
    pub fn eldest(among: impl IntoIterator<Item = Self>) -> Option<Self> {
        among.into_iter().min()
    }

    pub fn started_at(self) -> Millis {
        sys::started_at(self).unwrap_or_else(now_millis)
    }

    /// A name that is safe to store.
    pub fn identity(self) -> ProcessIdentity {
        ProcessIdentity { boot: boot_id(), pid: self.pid, start: self.start }
    }

    /// `None` for a process of another boot.
    pub fn from_identity(identity: &ProcessIdentity) -> Option<Self> {
        (identity.boot == boot_id()).then_some(Self { pid: identity.pid, start: identity.start })
    }

    pub fn is_alive(self) -> bool {
        match sys::stat(self.pid) {
            Some(stat) => stat.process == self && !stat.zombie,
            // A system may hide other users' processes, but it still refuses to signal them.
            None => !self.may_be_signalled(),
        }
    }

    /// Signals it, unless the pid has passed to another process.
    pub fn signal(self, signal: Signal) {
        sys::signal(self, signal);
    }

    /// False if it belongs to another user.
    pub fn may_be_signalled(self) -> bool {
        let test = rustix::process::Pid::from_raw(self.pid).map(rustix::process::test_kill_process);
        test != Some(Err(rustix::io::Errno::PERM))
    }

    /// Signals the whole group that it leads. It must be our own unreaped child, which pins its pid.
    pub fn signal_group(self, signal: Signal) {
        if let Some(group) = rustix::process::Pid::from_raw(self.pid) {
            // This fails only if the group is empty or has passed to another user.
            let _ = rustix::process::kill_process_group(group, signal);
        }
    }

    pub fn parent(self) -> Option<Self> {
        Self::of(sys::stat(self.pid).filter(|stat| stat.process == self)?.parent)
    }

    /// Whether it descends from this keeper, even if it has been orphaned. Only its ancestors are read.
    pub fn is_held_by(self, keeper: Self) -> bool {
        let Mark { name, value } = Mark::of_keeper(keeper);
        let mark = format!("{name}={value}");
        let is_marked = |process: Self| !sys::HAS_SUBREAPER && sys::environment(process.pid).contains(&mark);
        let mut lineage = std::iter::successors(Some(self), |process| process.parent());
        self != keeper && lineage.any(|process| process == keeper || is_marked(process))
    }

    pub async fn eldest_child(self) -> Option<Self> {
        let since = Instant::now();
        off_thread(move || sampler::around(self.pid, since, Accuracy::Exact).children(self.pid).min()).await
    }

    pub fn arguments(self) -> Vec<String> {
        sys::arguments(self.pid)
    }
}

pub fn own_pid() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

pub fn outcome_of(status: ExitStatus) -> Outcome {
    match (status.code(), status.signal()) {
        (Some(code), _) => Outcome::Exit(code),
        (_, Some(signal)) => outcome_of_signal(signal),
        _ => Outcome::Lost,
    }
}

fn outcome_of_signal(signal: i32) -> Outcome {
    Outcome::Signal(signal_hook::low_level::signal_name(signal).map_or(format!("SIG{signal}"), str::to_owned))
}

pub fn signal_number(name: &str) -> Option<i32> {
    (1..32).find(|&number| signal_hook::low_level::signal_name(number) == Some(name))
}

pub fn terminal_columns() -> Option<usize> {
    WindowSize::of_terminal(std::io::stdout()).map(|size| size.columns.into())
}

/// Runs a scan of processes on a blocking thread.
async fn off_thread<T: Send + 'static>(scan: impl FnOnce() -> T + Send + 'static) -> T {
    static SCANS: Semaphore = Semaphore::const_new(MAX_SCANS);
    let _permit = SCANS.acquire().await;
    blocking(scan).await
}

/// The result of looking for a child that has ended.
enum Reaped {
    Child(i32, ExitStatus),
    /// There are children, and all still run.
    NoneYet,
    Childless,
}

fn reap() -> Reaped {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            // Where a keeper leads its terminal's session, Ctrl-Z suspends the command, and no shell would resume it.
            Ok(Some((pid, status))) if status.stopped() => {
                if sys::REVOKES_TERMINALS && status.stopping_signal() == Some(Signal::TSTP.as_raw()) {
                    let _ = rustix::process::kill_process_group(pid, Signal::CONT);
                }
            }
            Ok(Some((pid, status))) => {
                return Reaped::Child(pid.as_raw_pid(), ExitStatus::from_raw(status.as_raw()));
            }
            Ok(None) | Err(rustix::io::Errno::INTR) => return Reaped::NoneYet,
            Err(_) => return Reaped::Childless,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_that_now_belongs_to_another_process_is_not_signalled() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let process = Process::of(child.id() as i32).unwrap();
        let earlier = Process { start: process.start - 1, ..process };
        assert!(process.is_alive() && !earlier.is_alive());
        earlier.signal(Signal::KILL);
        process.signal(Signal::TERM);
        assert_eq!(outcome_of(child.wait().unwrap()), Outcome::Signal("SIGTERM".into()));
    }
}
