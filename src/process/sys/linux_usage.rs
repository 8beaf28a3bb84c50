//! What a Linux process uses and what it is blocked on, read from `/proc`.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::linux::{numbered, stat_fields};
use crate::process::Process;

/// CPU time, that of reaped children included, and resident bytes.
pub fn used(pid: i32) -> Option<(Duration, u64)> {
    stat_fields(pid, |fields| {
        let ticks: u64 = fields[11..15].iter().filter_map(|field| field.parse::<u64>().ok()).sum();
        let cpu = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        Some((cpu, fields[21].parse::<u64>().ok()? * rustix::param::page_size() as u64))
    })
}

/// The listening TCP sockets, by the name that a descriptor's link has for them.
pub struct Listeners(HashMap<PathBuf, u16>);

impl Listeners {
    pub fn read() -> Option<Self> {
        let tables = fs::read_to_string("/proc/net/tcp").ok()?
            + &fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
        let listener = |line: &str| match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [_, address, _, "0A", _, _, _, _, _, inode, ..] => Some((
                format!("socket:[{inode}]").into(),
                u16::from_str_radix(address.rsplit_once(':')?.1, 16).ok()?,
            )),
            _ => None,
        };
        Some(Self(tables.lines().filter_map(listener).collect()))
    }

    pub fn ports_of(&self, pid: i32) -> Vec<u16> {
        numbered(&format!("/proc/{pid}/fd"))
            .filter_map(|fd| self.0.get(&target(pid, fd as u64)?).copied())
            .collect()
    }
}

/// Whether a member is blocked on `root`'s standard input. `None` if the kernel will not say.
///
/// An event loop that `serves` a port may watch its input for shortcut keys, and is not waiting for them.
pub fn waits_for_input(root: i32, members: &HashSet<Process>, serves: bool) -> Option<bool> {
    let input = target(root, 0)?;
    let mut answer = None;
    for &Process { pid, .. } in members {
        for task in numbered(&format!("/proc/{pid}/task")) {
            if let Ok(call) = fs::read_to_string(format!("/proc/{pid}/task/{task}/syscall")) {
                answer = answer.max(Some(blocked_on(&input, pid, &call, serves).unwrap_or(false)));
            }
        }
    }
    answer
}

fn target(pid: i32, fd: u64) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()
}

#[derive(Clone, Copy)]
enum Call {
    Read,
    Poll,
    Select,
    Epoll,
}

const CALLS: &[(libc::c_long, Call)] = &[
    (libc::SYS_read, Call::Read),
    (libc::SYS_readv, Call::Read),
    (libc::SYS_splice, Call::Read),
    (libc::SYS_ppoll, Call::Poll),
    (libc::SYS_pselect6, Call::Select),
    (libc::SYS_epoll_pwait, Call::Epoll),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_poll, Call::Poll),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_select, Call::Select),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_epoll_wait, Call::Epoll),
];

/// Reads a line of `/proc/<pid>/syscall`: the call's number, then its arguments in hex.
fn blocked_on(input: &Path, pid: i32, call: &str, serves: bool) -> Option<bool> {
    let mut words = call.split_ascii_whitespace();
    let number: libc::c_long = words.next()?.parse().ok()?;
    let arguments: Vec<u64> =
        words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    let &[first, second, _, fourth, ..] = &arguments[..] else { return None };
    // A program that asks for a password opens the terminal anew.
    let is_input = |fd: u64| {
        target(pid, fd).is_some_and(|file| {
            file == input || file == Path::new("/dev/tty") && input.starts_with("/dev/pts")
        })
    };
    let word_at = |address: u64| {
        let mut word = [0; 4];
        File::open(format!("/proc/{pid}/mem")).ok()?.read_exact_at(&mut word, address).ok()?;
        Some(u32::from_ne_bytes(word))
    };
    Some(match CALLS.iter().find(|(known, _)| *known == number)?.1 {
        Call::Read => is_input(first),
        Call::Poll => second == 1 && is_input(word_at(first)?.into()),
        Call::Select => {
            (1..=32).contains(&first) && word_at(second)? == 1 << (first - 1) && is_input(first - 1)
        }
        Call::Epoll => {
            let watched = fs::read_to_string(format!("/proc/{pid}/fdinfo/{first}")).ok()?;
            let descriptor =
                |line: &str| line.strip_prefix("tfd:")?.split_ascii_whitespace().next()?.parse().ok();
            let no_timer = fourth as i32 == -1;
            no_timer && !serves && watched.lines().filter_map(descriptor).any(is_input)
        }
    })
}
