//! Linux with only the means that macOS has, so that the logic for macOS can be tested. The feature `macos-limits`
//! selects it.
//!
//! It has less than macOS in two ways: there are no unique ids of parents, and a timer stands in for fork events.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

pub use super::path_of as path_to_reopen;
use crate::process::Process;
use crate::process::sys::ForkEvent;
pub use crate::process::sys::portable::{own_executable, pin_executable, short_path, signal};
use crate::process::waiting::Listening;

pub const HAS_SUBREAPER: bool = false;
pub const REVOKES_TERMINALS: bool = true;
/// The programs in these folders stand for Apple's own.
const RESTRICTED_FOLDERS: [&str; 2] = ["/bin", "/usr/bin"];
const FORK_EVENT_INTERVAL: Duration = Duration::from_millis(50);

pub fn become_subreaper() {}

pub fn environment(pid: i32) -> Vec<String> {
    let environment = super::read_environment(pid);
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let is_restricted = RESTRICTED_FOLDERS.iter().any(|folder| program.parent() == Some(Path::new(folder)));
    if is_restricted { Vec::new() } else { environment }
}

pub fn listening(_: Process, _: &HashSet<Process>) -> Listening {
    Listening::Unknown
}

pub struct ForkEvents {
    /// A thread writes a byte to the other end at each interval.
    ticks: UnixStream,
    watched: HashSet<i32>,
}

impl ForkEvents {
    pub fn new() -> Option<Self> {
        let (ticks, mut timer) = UnixStream::pair().ok()?;
        ticks.set_nonblocking(true).ok()?;
        std::thread::spawn(move || {
            while timer.write_all(&[0]).is_ok() {
                std::thread::sleep(FORK_EVENT_INTERVAL);
            }
        });
        Some(Self { ticks, watched: HashSet::new() })
    }

    pub fn watch(&mut self, pid: i32) -> bool {
        self.watched.insert(pid);
        true
    }

    pub fn take(&mut self) -> Vec<ForkEvent> {
        let _ = self.ticks.read_to_end(&mut Vec::new());
        let mut events = Vec::new();
        self.watched.retain(|&pid| {
            let has_ended = super::stat(pid).is_none_or(|stat| stat.zombie);
            events.push(ForkEvent { pid, has_ended });
            !has_ended
        });
        events
    }
}

impl AsFd for ForkEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ticks.as_fd()
    }
}
