//! Processes on macOS, through `sysctl`, libproc and kqueue. CI links this code, and it has never run.

mod forks;
mod layout;
mod usage;

use std::ffi::{CStr, OsStr, c_int};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub use forks::ForkEvents;
use layout::*;
use rustix::process::Pid;
pub use usage::{Listeners, listening, used};

pub use super::portable::{own_executable, pin_executable, short_path, signal};
use crate::process::{Process, Stat, Stream, StreamKind, UniqueIds};
use crate::util::Millis;

pub const HAS_SUBREAPER: bool = false;
pub const REVOKES_TERMINALS: bool = true;
pub const MAX_TERMINAL_LINE_BYTES: usize = 1023;
pub const MAX_SOCKET_PATH: usize = 103;
/// The system's own limit is lower.
const MAX_PROCESSES: usize = 32 << 10;
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

pub fn become_subreaper() {}

pub fn name_self() {}

pub fn widen_pipe(_: impl AsFd, _: usize) {}

/// Start times are wall-clock microseconds here, so they already differ from boot to boot.
pub fn boot_id() -> String {
    String::new()
}

pub fn started_at(process: Process) -> Option<Millis> {
    Some(process.start as Millis / 1000)
}

/// A C structure that the kernel has filled.
struct Fields<const BYTES: usize>([u8; BYTES]);

impl<const BYTES: usize> Fields<BYTES> {
    fn of_process(pid: i32, flavor: c_int) -> Option<Self> {
        let mut bytes = [0; BYTES];
        // SAFETY: the call writes at most `BYTES` bytes. The argument 1 asks for zombies too.
        let filled = unsafe { libc::proc_pidinfo(pid, flavor, 1, bytes.as_mut_ptr().cast(), BYTES as c_int) };
        (filled == BYTES as c_int).then_some(Self(bytes))
    }

    /// `None` also if the descriptor is of another type than the flavor's.
    fn of_descriptor(pid: i32, descriptor: i32, flavor: c_int) -> Option<Self> {
        let mut bytes = [0; BYTES];
        // SAFETY: the call writes at most `BYTES` bytes.
        let filled = unsafe {
            libc::proc_pidfdinfo(pid, descriptor, flavor, bytes.as_mut_ptr().cast(), BYTES as c_int)
        };
        (filled == BYTES as c_int).then_some(Self(bytes))
    }

    fn at<const LENGTH: usize>(&self, offset: usize) -> [u8; LENGTH] {
        *self.0[offset..].first_chunk().expect("each field lies inside its structure")
    }

    fn u32(&self, offset: usize) -> u32 {
        u32::from_ne_bytes(self.at(offset))
    }

    fn u64(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.at(offset))
    }

    fn path(&self, offset: usize) -> Option<PathBuf> {
        let path = CStr::from_bytes_until_nul(&self.0[offset..]).ok()?.to_bytes();
        (!path.is_empty()).then(|| OsStr::from_bytes(path).into())
    }
}

/// Fills `buffer`, and returns how much of it was used.
fn sysctl(name: &mut [c_int], buffer: &mut [u8]) -> Option<usize> {
    let mut length = buffer.len();
    let (count, no_value) = (name.len() as u32, std::ptr::null_mut());
    // SAFETY: `name` has `count` items, and the call writes at most `length` bytes.
    let result = unsafe {
        libc::sysctl(name.as_mut_ptr(), count, buffer.as_mut_ptr().cast(), &mut length, no_value, 0)
    };
    (result == 0).then_some(length)
}

/// Unlike `proc_pidinfo`, this answers for another user's process too, which includes `sudo`.
fn kernel_record(pid: i32) -> Option<Fields<PROCESS_BYTES>> {
    let mut bytes = [0; PROCESS_BYTES];
    let length = sysctl(&mut [libc::CTL_KERN, libc::KERN_PROC, libc::KERN_PROC_PID, pid], &mut bytes)?;
    (length == PROCESS_BYTES).then_some(Fields(bytes))
}

pub fn stat(pid: i32) -> Option<Stat> {
    let record = kernel_record(pid)?;
    let start = record.u64(PROCESS_START_SECONDS) * 1_000_000 + u64::from(record.u32(PROCESS_START_MICROS));
    let ids = Fields::<IDS_BYTES>::of_process(pid, IDS_FLAVOR);
    // The ids begin with the UUID of the program's file.
    let file = ids.as_ref().map(|ids| ids.at::<IDS_OWN>(0));
    Some(Stat {
        process: Process { pid, start },
        parent: record.u32(PROCESS_PARENT) as i32,
        group: record.u32(PROCESS_GROUP) as i32,
        session: rustix::process::getsid(Some(Pid::from_raw(pid)?)).map_or(0, Pid::as_raw_pid),
        zombie: u32::from(record.0[PROCESS_STATE]) == libc::SZOMB,
        program: super::hash((record.at::<PROCESS_NAME_BYTES>(PROCESS_NAME), file)),
        ids: ids.map(|ids| UniqueIds { own: ids.u64(IDS_OWN), parent: ids.u64(IDS_PARENT) }),
    })
}

pub fn user(pid: i32) -> Option<u32> {
    Some(kernel_record(pid)?.u32(PROCESS_USER))
}

/// `list` gets a buffer and its size in bytes, and returns how many pids it has written.
fn list_pids(list: impl FnOnce(*mut libc::c_void, c_int) -> c_int) -> Vec<i32> {
    let mut pids = vec![0i32; MAX_PROCESSES];
    let count = list(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int);
    pids.iter().take(count.max(0) as usize).copied().filter(|&pid| pid > 0).collect()
}

pub fn pids() -> Vec<i32> {
    // SAFETY: the call writes at most the given number of bytes.
    list_pids(|buffer, bytes| unsafe { libc::proc_listallpids(buffer, bytes) })
}

pub fn lists_children() -> bool {
    true
}

pub fn children(pid: i32) -> Vec<i32> {
    // SAFETY: the call writes at most the given number of bytes.
    list_pids(|buffer, bytes| unsafe { libc::proc_listchildpids(pid, buffer, bytes) })
}

pub fn arguments(pid: i32) -> Vec<String> {
    arguments_and_environment(pid).unwrap_or_default().0
}

/// As it was when the process began its program. The kernel leaves it out for Apple's own programs.
pub fn environment(pid: i32) -> Vec<String> {
    arguments_and_environment(pid).unwrap_or_default().1
}

fn arguments_and_environment(pid: i32) -> Option<(Vec<String>, Vec<String>)> {
    let mut buffer = vec![0; MAX_ARGUMENT_BYTES];
    let length = sysctl(&mut [libc::CTL_KERN, libc::KERN_PROCARGS2, pid], &mut buffer)?;
    // The layout is the count, the executable's path, padding, the arguments, and the environment.
    let (count, rest) = buffer[..length].split_first_chunk::<4>()?;
    let words = rest.split(|&byte| byte == 0).skip(1).skip_while(|word| word.is_empty());
    let mut words = words.map(|word| String::from_utf8_lossy(word).into_owned());
    let arguments = words.by_ref().take(u32::from_ne_bytes(*count) as usize).collect();
    Some((arguments, words.collect()))
}

pub fn directory(pid: i32) -> Option<PathBuf> {
    Fields::<DIRECTORIES_BYTES>::of_process(pid, DIRECTORIES_FLAVOR)?.path(DIRECTORIES_CURRENT)
}

pub fn stream(pid: i32, descriptor: i32) -> Option<Stream> {
    if let Some(vnode) = Fields::<VNODE_BYTES>::of_descriptor(pid, descriptor, VNODE_FLAVOR) {
        let kind = super::stream_kind(u16::from_ne_bytes(vnode.at(VNODE_MODE)));
        return Some(Stream { kind, device: vnode.u32(VNODE_DEVICE).into(), inode: vnode.u64(VNODE_INODE) });
    }
    if let Some(pipe) = Fields::<PIPE_BYTES>::of_descriptor(pid, descriptor, PIPE_FLAVOR) {
        // Each end has its own handle, and has its peer's for as long as that is open.
        let inode = pipe.u64(PIPE_HANDLE).max(pipe.u64(PIPE_PEER));
        return Some(Stream { kind: StreamKind::Pipe, device: 0, inode });
    }
    let socket = Fields::<SOCKET_BYTES>::of_descriptor(pid, descriptor, SOCKET_FLAVOR)?;
    Some(Stream { kind: StreamKind::Socket, device: 0, inode: socket.u64(SOCKET_HANDLE) })
}

pub fn path_of(pid: i32, descriptor: i32) -> Option<PathBuf> {
    Fields::<VNODE_BYTES>::of_descriptor(pid, descriptor, VNODE_FLAVOR)?.path(VNODE_PATH)
}

pub use path_of as path_to_reopen;
