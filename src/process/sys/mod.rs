//! The platform calls. Linux and macOS each provide the same set of functions, which answer questions and decide nothing.
#![allow(unsafe_code)]

#[cfg(target_env = "musl")]
mod allocator;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", feature = "macos-limits"))]
mod portable;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
pub use macos::*;
use rustix::fs::{FileType, RawMode};
use rustix::process::{Resource, Rlimit};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::StreamKind;

/// A watched process has ended, or else it may have forked.
pub struct ForkEvent {
    pub pid: i32,
    pub has_ended: bool,
}

/// Calls `open` with a path to the socket that is short enough to bind or connect to.
pub fn reachable_socket<T>(socket: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (socket.parent(), socket.file_name()) {
        (Some(folder), Some(name)) if socket.as_os_str().len() > MAX_SOCKET_PATH => {
            short_path(folder, |short| open(&short.join(name)))
        }
        _ => open(socket),
    }
}

/// Has the command lead a new session, with the given limit on descriptors.
pub fn in_new_session(command: &mut Command, descriptors: Option<Rlimit>) {
    let prepare = move || {
        rustix::process::setsid()?;
        if let Some(limit) = descriptors {
            rustix::process::setrlimit(Resource::Nofile, limit)?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Has the command start with this umask, this niceness and these limits.
pub fn with_attributes(
    command: &mut Command,
    umask: Option<rustix::fs::Mode>,
    niceness: Option<i32>,
    limits: Vec<(Resource, Rlimit)>,
) {
    let prepare = move || {
        if let Some(umask) = umask {
            rustix::process::umask(umask);
        }
        if let Some(niceness) = niceness {
            rustix::process::setpriority_process(None, niceness)?;
        }
        Ok(limits.iter().try_for_each(|&(resource, limit)| rustix::process::setrlimit(resource, limit))?)
    };
    // SAFETY: between fork and exec the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Has the command lead a new session, whose controlling terminal is its standard input.
pub fn in_terminal_session(command: &mut Command) {
    let prepare = || {
        rustix::process::setsid()?;
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Makes `terminal` the controlling terminal of our own session, and has the command run in its foreground.
pub fn in_own_terminal_session(command: &mut Command, terminal: impl AsFd) -> io::Result<()> {
    rustix::process::ioctl_tiocsctty(terminal)?;
    // We stay in the background, where changing the terminal would otherwise be refused.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGTTOU, libc::SIG_IGN) };
    let prepare = || {
        rustix::process::setpgid(None, None)?;
        rustix::termios::tcsetpgrp(rustix::stdio::stdin(), rustix::process::getpid())?;
        // SAFETY: the default action installs no handler.
        unsafe { libc::signal(libc::SIGTTOU, libc::SIG_DFL) };
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes four system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}

/// Marks the descriptors that we inherited as close-on-exec. Our launcher may be waiting for them to close.
pub fn keep_descriptors_from_children() {
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    for descriptor in entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok()) {
        if descriptor > 2 {
            // SAFETY: this sets a flag and touches no memory. On a closed descriptor it fails harmlessly.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
}

pub fn register_for_reading(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, with the same number, for as long as it exists.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

/// Changes our own environment, which children inherit. No other thread may exist yet.
pub fn set_variable(name: &str, value: &std::ffi::OsStr) {
    // SAFETY: with only one thread, nothing else reads the environment meanwhile.
    unsafe { std::env::set_var(name, value) };
}

/// Has the allocator keep a little spare memory. Left alone, glibc gives back and asks again for each output page.
pub fn keep_spare_memory() {
    #[cfg(target_env = "gnu")]
    for threshold in [libc::M_TRIM_THRESHOLD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: this sets a number under the allocator's own lock.
        unsafe { libc::mallopt(threshold, 1 << 20) };
    }
}

/// Signals by pid after checking the identity. The pid could be reused between the two steps.
pub fn signal_by_pid(process: super::Process, signal: super::Signal) {
    if let Some(pid) = rustix::process::Pid::from_raw(process.pid)
        && process.is_alive()
    {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

fn stream_kind(mode: RawMode) -> StreamKind {
    match FileType::from_raw_mode(mode) {
        FileType::RegularFile => StreamKind::File,
        FileType::Fifo => StreamKind::Pipe,
        FileType::Socket => StreamKind::Socket,
        _ => StreamKind::Device,
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
