//! What Linux has and macOS lacks: the subreaper flag, pidfds and `/proc/self`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};

pub use super::blocked::listening;
use crate::process::sys::{ForkEvent, signal_by_pid};
use crate::process::{Process, Signal};

/// An orphan becomes the child of the nearest subreaper, so a keeper with no children has no descendants.
pub const HAS_SUBREAPER: bool = true;
/// Whether a terminal becomes unusable when the leader of its session exits.
pub const REVOKES_TERMINALS: bool = false;

pub fn become_subreaper() {
    if let Err(error) = rustix::process::set_child_subreaper(Some(rustix::process::getpid())) {
        tracing::warn!("could not become a subreaper: {error}");
    }
}

/// `/proc/self/exe` needs no preparation.
pub fn pin_executable() {}

/// This very program, even if an upgrade has replaced its file.
pub fn own_executable() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Calls `use_path` with a short path to `folder`.
pub fn short_path<T>(folder: &Path, use_path: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder)?;
    use_path(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())))
}

pub fn environment(pid: i32) -> Vec<String> {
    super::read_environment(pid)
}

/// This path leads to the file even if it has been deleted.
pub fn path_to_reopen(pid: i32, descriptor: i32) -> Option<PathBuf> {
    Some(format!("/proc/{pid}/fd/{descriptor}").into())
}

pub fn signal(process: Process, signal: Signal) {
    let Some(pid) = Pid::from_raw(process.pid) else { return };
    match rustix::process::pidfd_open(pid, PidfdFlags::empty()) {
        // The descriptor pins one process, so checking the identity after opening it leaves no race.
        Ok(pidfd) if process.is_alive() => drop(rustix::process::pidfd_send_signal(pidfd, signal)),
        Ok(_) | Err(Errno::SRCH) => {}
        Err(_) => signal_by_pid(process, signal),
    }
}

/// A subreaper needs no fork events, so there is never a value of this type.
pub enum ForkEvents {}

impl ForkEvents {
    pub fn new() -> Option<Self> {
        None
    }

    pub fn watch(&mut self, _: i32) -> bool {
        match *self {}
    }

    pub fn take(&mut self) -> Vec<ForkEvent> {
        match *self {}
    }
}

impl AsFd for ForkEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match *self {}
    }
}
