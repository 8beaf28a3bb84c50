//! What a Linux process is blocked on, read from `/proc`.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use procfs::process::Syscall;

use crate::process::Process;
use crate::process::waiting::Listening;

/// How many of the descriptors that a process polls are searched for its input.
const MAX_POLLED_DESCRIPTORS: u64 = 64;

/// The closest attention that any of `members` pays to `leader`'s standard input.
pub fn listening(leader: Process, members: &HashSet<Process>) -> Listening {
    let Some(input) = open_file(leader.pid, 0) else { return Listening::Unknown };
    let mut closest = None;
    for member in members {
        let Ok(threads) = procfs::process::Process::new(member.pid).and_then(|process| process.tasks())
        else {
            continue;
        };
        let reader = Reader { pid: member.pid, input: &input };
        for call in threads.flatten().filter_map(|thread| thread.syscall().ok()) {
            closest = closest.max(Some(reader.listening_in(&call).unwrap_or(Listening::No)));
        }
    }
    closest.unwrap_or(Listening::Unknown)
}

fn open_file(pid: i32, descriptor: u64) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()
}

/// A process that may be reading `input`.
struct Reader<'a> {
    pid: i32,
    input: &'a Path,
}

impl Reader<'_> {
    /// `None` if the call has nothing to do with the input.
    fn listening_in(&self, call: &Syscall) -> Option<Listening> {
        let &Syscall::Blocked { syscall_number, argument_registers: arguments, .. } = call else {
            return None;
        };
        // A timeout is a number of milliseconds that is not negative, or a pointer that is not null.
        let has_millis = |index: usize| arguments[index] as i32 >= 0;
        let has_pointer = |index: usize| arguments[index] != 0;
        match syscall_number as libc::c_long {
            libc::SYS_read | libc::SYS_readv | libc::SYS_splice => {
                self.is_input(arguments[0]).then_some(Listening::Blocked)
            }
            libc::SYS_ppoll => self.in_poll(arguments[0], arguments[1], has_pointer(2)),
            libc::SYS_pselect6 => self.in_select(arguments[0], arguments[1], has_pointer(4)),
            libc::SYS_epoll_pwait => self.in_epoll(arguments[0], has_millis(3)),
            libc::SYS_epoll_pwait2 => self.in_epoll(arguments[0], has_pointer(3)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll => self.in_poll(arguments[0], arguments[1], has_millis(2)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_select => self.in_select(arguments[0], arguments[1], has_pointer(4)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_epoll_wait => self.in_epoll(arguments[0], has_millis(3)),
            _ => None,
        }
    }

    /// `address` is that of an array of `struct pollfd`: a descriptor of four bytes, and then the wanted events.
    fn in_poll(&self, address: u64, count: u64, has_timeout: bool) -> Option<Listening> {
        let entries =
            self.memory(address, count.min(MAX_POLLED_DESCRIPTORS) as usize * size_of::<libc::pollfd>())?;
        let mut descriptors = Vec::new();
        for &[a, b, c, d, e, f, _, _] in entries.as_chunks().0 {
            if i16::from_ne_bytes([e, f]) & libc::POLLIN != 0 {
                descriptors.push(u32::from_ne_bytes([a, b, c, d]).into());
            }
        }
        self.among(&descriptors, has_timeout)
    }

    /// `address` is that of a set with one bit for each descriptor to read.
    fn in_select(&self, count: u64, address: u64, has_timeout: bool) -> Option<Listening> {
        let bits = u64::from_ne_bytes(self.memory(address, size_of::<u64>())?.try_into().ok()?);
        let descriptors: Vec<_> =
            (0..count.min(MAX_POLLED_DESCRIPTORS)).filter(|bit| bits >> bit & 1 == 1).collect();
        self.among(&descriptors, has_timeout)
    }

    fn among(&self, descriptors: &[u64], has_timeout: bool) -> Option<Listening> {
        if !descriptors.iter().any(|descriptor| self.is_input(*descriptor)) {
            return None;
        }
        Some(match descriptors {
            [_] if has_timeout => Listening::Idle,
            [_] => Listening::Blocked,
            _ => Listening::Busy,
        })
    }

    fn in_epoll(&self, epoll: u64, has_timeout: bool) -> Option<Listening> {
        let watched = fs::read_to_string(format!("/proc/{}/fdinfo/{epoll}", self.pid)).ok()?;
        let is_input_to_read = |line: &str| match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            ["tfd:", descriptor, "events:", events, ..] => {
                i32::from_str_radix(&events[events.len() - 1..], 16).is_ok_and(|low| low & libc::EPOLLIN != 0)
                    && descriptor.parse().is_ok_and(|descriptor| self.is_input(descriptor))
            }
            _ => false,
        };
        let listening = if has_timeout { Listening::Busy } else { Listening::Idle };
        watched.lines().any(is_input_to_read).then_some(listening)
    }

    fn is_input(&self, descriptor: u64) -> bool {
        // A program that asks for a password opens the terminal anew.
        open_file(self.pid, descriptor).is_some_and(|file| {
            file == self.input || file == Path::new("/dev/tty") && self.input.starts_with("/dev/pts")
        })
    }

    fn memory(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        procfs::process::Process::new(self.pid).ok()?.mem().ok()?.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }
}
