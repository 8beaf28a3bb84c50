//! Processes on Linux: `/proc`, pidfds and the subreaper flag.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};

use crate::process::{Process, Signal, Stat};

/// An orphan becomes the child of the nearest subreaper, so a keeper with no children has no descendants.
pub const HAS_SUBREAPER: bool = true;
/// How long a read of a process's environment waits for that process to finish an `exec`.
const EXEC_TIMEOUT: Duration = Duration::from_millis(250);
const EXEC_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The longest line that a terminal collects, without its newline.
pub const MAX_TERMINAL_LINE_BYTES: usize = 4095;
/// The longest path that fits in a socket address.
const MAX_SOCKET_PATH: usize = 107;

pub fn become_subreaper() {
    if let Err(error) = rustix::process::set_child_subreaper(Some(rustix::process::getpid())) {
        tracing::warn!("could not become a subreaper: {error}");
    }
}

/// This very program, even if an upgrade has replaced its file.
pub fn own_executable() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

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

/// Calls `open` with a path to the socket that is short enough to bind or connect to.
pub fn reachable_socket<T>(socket: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (socket.parent(), socket.file_name()) {
        (Some(folder), Some(name)) if socket.as_os_str().len() > MAX_SOCKET_PATH => {
            let folder = File::open(folder)?;
            open(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => open(socket),
    }
}

/// Keepers call this often, so it reads only the fields that it needs, and not through `procfs`.
pub fn stat(pid: i32) -> Option<Stat> {
    let mut buffer = [0; 1024];
    let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut buffer).ok()?;
    // The name may hold anything, also a parenthesis.
    let after_name = &buffer[memchr::memrchr(b')', &buffer[..length])? + 1..length];
    let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().take(20).collect();
    let &[state, parent, group, session, .., threads, _, start] = fields.first_chunk::<20>()?;
    Some(Stat {
        process: Process { pid, start: start.parse().ok()? },
        parent: parent.parse().ok()?,
        group: group.parse().ok()?,
        session: session.parse().ok()?,
        // A leader that has exited shows as a zombie while its other threads run on.
        zombie: matches!(state, "Z" | "X") && matches!(threads, "0" | "1"),
    })
}

/// The entries of a folder whose names are numbers.
fn numbered(folder: &str) -> impl Iterator<Item = i32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn everything() -> Vec<Stat> {
    numbered("/proc").filter_map(stat).collect()
}

/// `top` and its descendants, if the kernel was built to list children.
pub fn subtree(top: i32) -> Option<Vec<Stat>> {
    static LISTS_CHILDREN: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*LISTS_CHILDREN {
        return None;
    }
    let mut pending = vec![top];
    let mut stats = Vec::new();
    while let Some(pid) = pending.pop() {
        stats.extend(stat(pid));
        for task in numbered(&format!("/proc/{pid}/task")) {
            let children =
                fs::read_to_string(format!("/proc/{pid}/task/{task}/children")).unwrap_or_default();
            pending.extend(children.split_ascii_whitespace().filter_map(|child| child.parse::<i32>().ok()));
        }
    }
    Some(stats)
}

pub fn arguments(pid: i32) -> Vec<String> {
    words(&format!("/proc/{pid}/cmdline"))
}

/// As it was when the process started, in the form `NAME=value`.
pub fn environment(pid: i32) -> Vec<String> {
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

pub fn has_stdout(pid: i32, file: &Path) -> bool {
    match (fs::metadata(format!("/proc/{pid}/fd/1")), fs::metadata(file)) {
        (Ok(stdout), Ok(file)) => stdout.dev() == file.dev() && stdout.ino() == file.ino(),
        _ => false,
    }
}

/// The NUL-terminated strings of a file.
fn words(file: &str) -> Vec<String> {
    let bytes = fs::read(file).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

pub fn signal(process: Process, signal: Signal) {
    let Some(pid) = Pid::from_raw(process.pid) else { return };
    match rustix::process::pidfd_open(pid, PidfdFlags::empty()) {
        // The descriptor pins one process, so checking the identity after opening it leaves no race.
        Ok(pidfd) if process.is_alive() => drop(rustix::process::pidfd_send_signal(pidfd, signal)),
        Ok(_) | Err(Errno::SRCH) => {}
        Err(_) => super::signal_by_pid(process, signal),
    }
}
