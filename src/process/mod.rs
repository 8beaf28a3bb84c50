//! Processes: their identity, their trees, what they use, and the keepers and terminals that hold them.
//!
//! Every platform call of the program, and all `unsafe`, is in here.

pub mod children;
mod family;
pub mod keeper;
mod poll;
mod streams;
mod sys;
mod table;
pub mod terminal;
mod termination;
mod usage;
mod waiting;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use family::{Ended, Family, Part, Reach, Survivors};
pub use sys::{boot_id, keep_spare_memory, reachable_socket};
use table::Mark;
pub use table::{Clue, Table, find_session_leaders};
pub use terminal::WindowSize;
pub use termination::{SHUTDOWN_GRACE, STOP_GRACE, Termination};
pub use usage::{Sampler, Usage};

use crate::util::blocking;
use crate::work::Outcome;

/// How many threads may list or signal processes at once.
const MAX_SCANS: usize = 2;

/// One process, told apart from any later holder of its pid. It means nothing after a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    /// When it started, in the platform's own unit.
    start: u64,
}

/// What the system says of a process at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub process: Process,
    parent: i32,
    group: i32,
    session: i32,
    zombie: bool,
}

impl Process {
    /// The process that has this pid now, even if it is a zombie.
    pub fn of(pid: i32) -> Option<Self> {
        sys::stat(pid).map(|stat| stat.process)
    }

    /// The one that started first.
    pub fn eldest(among: impl IntoIterator<Item = Self>) -> Option<Self> {
        among.into_iter().min_by_key(|process| (process.start, process.pid))
    }

    /// A name that is safe to store, because it matches no process of another boot.
    pub fn identity(self) -> String {
        format!("{}/{}/{}", boot_id(), self.pid, self.start)
    }

    pub fn from_identity(identity: &str) -> Option<Self> {
        let in_this_boot = identity.strip_prefix(&boot_id())?.strip_prefix('/')?;
        let (pid, start) = in_this_boot.split_once('/')?;
        Some(Self { pid: pid.parse().ok()?, start: start.parse().ok()? })
    }

    pub fn is_alive(self) -> bool {
        sys::stat(self.pid).is_some_and(|stat| stat.process == self && !stat.zombie)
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
    match rustix::process::wait(rustix::process::WaitOptions::NOHANG) {
        Ok(Some((pid, status))) => Reaped::Child(pid.as_raw_pid(), ExitStatus::from_raw(status.as_raw())),
        Ok(None) | Err(rustix::io::Errno::INTR) => Reaped::NoneYet,
        Err(_) => Reaped::Childless,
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
