//! What a macOS process uses, and whether it is blocked on a pipe.

use std::collections::HashSet;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::Duration;

use super::Fields;
use super::layout::*;
use crate::process::Process;
use crate::process::descriptors::STDIN;
use crate::process::waiting::Listening;

/// How many of a process's descriptors are searched for sockets.
const MAX_DESCRIPTORS: usize = 10_240;

/// CPU time, that of reaped children included, and the memory that Activity Monitor shows.
pub fn used(pid: i32) -> Option<(Duration, u64)> {
    unsafe extern "C" {
        /// Fills in the fraction that turns the kernel's ticks into nanoseconds.
        safe fn mach_timebase_info(fraction: &mut [u32; 2]) -> c_int;
    }
    let mut fraction = [1, 1];
    mach_timebase_info(&mut fraction);
    let mut usage = MaybeUninit::<libc::rusage_info_v2>::zeroed();
    // SAFETY: this flavor fills a `rusage_info_v2`, and any bytes are a valid value of that plain C structure.
    let (result, usage) = unsafe {
        (libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V2, usage.as_mut_ptr().cast()), usage.assume_init())
    };
    let ticks =
        usage.ri_user_time + usage.ri_system_time + usage.ri_child_user_time + usage.ri_child_system_time;
    let nanos = ticks / u64::from(fraction[1]) * u64::from(fraction[0]);
    (result == 0).then(|| (Duration::from_nanos(nanos), usage.ri_phys_footprint))
}

/// Each socket says for itself whether it listens, so there is nothing to keep from one process to the next.
#[derive(Default)]
pub struct Listeners {}

impl Listeners {
    pub fn ports_of(&mut self, pid: i32) -> Vec<u16> {
        let mut list = vec![0u8; MAX_DESCRIPTORS * DESCRIPTOR_BYTES];
        // SAFETY: the call writes at most the given number of bytes.
        let filled = unsafe {
            libc::proc_pidinfo(pid, libc::PROC_PIDLISTFDS, 0, list.as_mut_ptr().cast(), list.len() as c_int)
        };
        let (descriptors, _) = list[..filled.max(0) as usize].as_chunks::<DESCRIPTOR_BYTES>();
        descriptors
            .iter()
            .map(|descriptor| Fields(*descriptor))
            .filter(|descriptor| descriptor.u32(DESCRIPTOR_TYPE) == TYPE_SOCKET)
            .filter_map(|descriptor| listening_port(pid, descriptor.u32(DESCRIPTOR_NUMBER) as i32))
            .collect()
    }
}

fn listening_port(pid: i32, descriptor: i32) -> Option<u16> {
    let socket = Fields::<SOCKET_BYTES>::of_descriptor(pid, descriptor, SOCKET_FLAVOR)?;
    let listens = socket.u32(SOCKET_KIND) == KIND_TCP && socket.u32(SOCKET_STATE) == STATE_LISTENING;
    listens.then(|| u16::from_be(socket.u32(SOCKET_PORT) as u16))
}

/// The kernel shows only a plain `read` that is blocked on a pipe.
pub fn listening(leader: Process, _: &HashSet<Process>) -> Listening {
    match Fields::<PIPE_BYTES>::of_descriptor(leader.pid, STDIN, PIPE_FLAVOR) {
        Some(pipe) if pipe.u32(PIPE_STATUS) & PIPE_WANTS_READ != 0 => Listening::Blocked,
        _ => Listening::Unknown,
    }
}
