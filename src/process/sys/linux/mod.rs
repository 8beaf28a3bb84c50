//! Processes on Linux, read from `/proc`. The means that macOS lacks are in `full`, and `limited` does without them.

#[cfg(not(feature = "macos-limits"))]
mod blocked;
#[cfg_attr(not(feature = "macos-limits"), path = "full.rs")]
#[cfg_attr(feature = "macos-limits", path = "limited.rs")]
mod means;
mod usage;

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use means::*;
use procfs::Current;
pub use usage::{Listeners, used};

use crate::process::{Process, Stat, Stream};
use crate::util::{Millis, now_millis};

/// How long a read of a process's environment waits for that process to finish an `exec`.
const EXEC_TIMEOUT: Duration = Duration::from_millis(250);
const EXEC_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The longest line that a terminal collects, without its newline.
pub const MAX_TERMINAL_LINE_BYTES: usize = 4095;
/// The longest path that fits in a socket address.
pub const MAX_SOCKET_PATH: usize = 107;

/// Names this process in `ps` and `top`, which would otherwise show "exe".
pub fn name_self() {
    let _ = rustix::thread::set_name(c"backroom-keeper");
}

/// Lets a pipe hold more, so that a fast writer is woken less often.
pub fn widen_pipe(pipe: impl AsFd, bytes: usize) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, bytes);
}

pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

pub fn started_at(process: Process) -> Option<Millis> {
    let booted_at = now_millis() - (procfs::Uptime::current().ok()?.uptime * 1000.0) as Millis;
    Some(booted_at + (process.start * 1000 / procfs::ticks_per_second()) as Millis)
}

/// Keepers call this often, so it reads only the fields that it needs, and not through `procfs`.
pub fn stat(pid: i32) -> Option<Stat> {
    let mut buffer = [0; 1024];
    let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut buffer).ok()?;
    // The name may hold anything, also a parenthesis.
    let (name, rest) = buffer[..length].split_at(memchr::memrchr(b')', &buffer[..length])? + 1);
    let fields: Vec<_> = str::from_utf8(rest).ok()?.split_ascii_whitespace().take(26).collect();
    let &[state, parent, group, session, .., threads, _, start, _, _, _, _, _, stack] =
        fields.first_chunk::<26>()?;
    Some(Stat {
        process: Process { pid, start: start.parse().ok()? },
        parent: parent.parse().ok()?,
        group: group.parse().ok()?,
        session: session.parse().ok()?,
        // A leader that has exited shows as a zombie while its other threads run on.
        zombie: matches!(state, "Z" | "X") && matches!(threads, "0" | "1"),
        // Each program gets its stack at a random address.
        program: super::hash((name, stack)),
        ids: None,
    })
}

pub fn user(pid: i32) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{pid}")).ok()?.uid())
}

/// The entries of a folder whose names are numbers.
fn numbered(folder: &str) -> impl Iterator<Item = i32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn pids() -> Vec<i32> {
    numbered("/proc").collect()
}

/// Whether the kernel was built to list a process's children.
pub fn lists_children() -> bool {
    static LISTS_CHILDREN: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    *LISTS_CHILDREN
}

pub fn children(pid: i32) -> Vec<i32> {
    let mut children = Vec::new();
    for task in numbered(&format!("/proc/{pid}/task")) {
        let listed = fs::read_to_string(format!("/proc/{pid}/task/{task}/children")).unwrap_or_default();
        children.extend(listed.split_ascii_whitespace().filter_map(|child| child.parse::<i32>().ok()));
    }
    children
}

pub fn arguments(pid: i32) -> Vec<String> {
    words(&format!("/proc/{pid}/cmdline"))
}

/// As it was when the process began its program, in the form `NAME=value`.
fn read_environment(pid: i32) -> Vec<String> {
    // During an `exec`, a read is cut short or empty, and there are no arguments. So two reads must agree.
    let file = format!("/proc/{pid}/environ");
    let deadline = Instant::now() + EXEC_TIMEOUT;
    let mut previous = words(&file);
    loop {
        // Kernel threads and zombies have no arguments either, but they run no program.
        let is_in_exec = arguments(pid).is_empty() && fs::read_link(format!("/proc/{pid}/exe")).is_ok();
        let current = words(&file);
        if (!is_in_exec && current == previous) || Instant::now() >= deadline {
            return current;
        }
        previous = current;
        std::thread::sleep(EXEC_POLL_INTERVAL);
    }
}

pub fn directory(pid: i32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd")).ok()
}

pub fn stream(pid: i32, descriptor: i32) -> Option<Stream> {
    let file = fs::metadata(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    Some(Stream { kind: super::stream_kind(file.mode()), device: file.dev(), inode: file.ino() })
}

pub fn path_of(pid: i32, descriptor: i32) -> Option<PathBuf> {
    let target =
        fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok().filter(|path| path.is_absolute())?;
    let deleted = target.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(PathBuf::from);
    deleted.or(Some(target))
}

/// The NUL-terminated strings of a file.
fn words(file: &str) -> Vec<String> {
    let bytes = fs::read(file).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}
