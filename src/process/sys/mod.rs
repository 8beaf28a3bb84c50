//! The platform calls. Linux and macOS each provide the same set of functions.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod linux_usage;
#[cfg(target_os = "macos")]
mod macos;

use std::os::unix::process::CommandExt;
use std::process::Command;

#[cfg(target_os = "macos")]
pub use macos::*;
use rustix::process::{Resource, Rlimit};
#[cfg(target_os = "linux")]
pub use {linux::*, linux_usage::*};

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

/// Has the allocator keep a little spare memory. Left alone, glibc gives back and asks again for each output page.
pub fn keep_spare_memory() {
    #[cfg(target_env = "gnu")]
    for threshold in [libc::M_TRIM_THRESHOLD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: this sets a number under the allocator's own lock.
        unsafe { libc::mallopt(threshold, 1 << 20) };
    }
}

/// Signals by pid after checking the identity. The pid could be reused between the two steps.
fn signal_by_pid(process: super::Process, signal: super::Signal) {
    if let Some(pid) = rustix::process::Pid::from_raw(process.pid)
        && process.is_alive()
    {
        let _ = rustix::process::kill_process(pid, signal);
    }
}
