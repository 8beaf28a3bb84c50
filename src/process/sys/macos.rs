//! Processes on macOS, through libproc. This file is type-checked, and has never run.
//!
//! There is no subreaper, so a process that leaves its session and loses its parent before it is seen is missed.

use std::collections::HashSet;
use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::process::waiting::Listening;
use crate::process::{Process, Signal, Stat};

pub const HAS_SUBREAPER: bool = false;
pub const MAX_TERMINAL_LINE_BYTES: usize = 1023;
const MAX_SOCKET_PATH: usize = 103;
const MAX_PROCESSES: usize = 32 << 10;
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

pub fn become_subreaper() {}

pub fn name_self() {}

pub fn widen_pipe(_: impl AsFd, _: usize) {}

pub fn own_executable() -> io::Result<PathBuf> {
    std::env::current_exe()
}

/// Start times are wall-clock microseconds here, so they already differ from boot to boot.
pub fn boot_id() -> String {
    String::new()
}

/// Calls `open` with a path to the socket that is short enough to bind or connect to.
pub fn reachable_socket<T>(socket: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (socket.parent(), socket.file_name()) {
        (Some(folder), Some(name)) if socket.as_os_str().len() > MAX_SOCKET_PATH => {
            let short = tempfile::tempdir_in("/tmp")?;
            let link = short.path().join("link");
            std::os::unix::fs::symlink(folder, &link)?;
            open(&link.join(name))
        }
        _ => open(socket),
    }
}

/// # Safety
/// `T` must be the plain C struct that `flavor` fills.
unsafe fn info<T>(pid: i32, flavor: c_int) -> Option<T> {
    let mut info = MaybeUninit::<T>::zeroed();
    let size = size_of::<T>() as c_int;
    // SAFETY: the buffer has `size` bytes, and is read only if the call filled all of them.
    unsafe {
        // The argument 1 asks for zombies too.
        (libc::proc_pidinfo(pid, flavor, 1, info.as_mut_ptr().cast(), size) == size)
            .then(|| info.assume_init())
    }
}

pub fn stat(pid: i32) -> Option<Stat> {
    // SAFETY: this flavor fills a `proc_bsdinfo`.
    let info: libc::proc_bsdinfo = unsafe { info(pid, libc::PROC_PIDTBSDINFO) }?;
    let session = rustix::process::getsid(Some(rustix::process::Pid::from_raw(pid)?));
    Some(Stat {
        process: Process { pid, start: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec },
        parent: info.pbi_ppid as i32,
        group: info.pbi_pgid as i32,
        session: session.map_or(0, |leader| leader.as_raw_pid()),
        zombie: info.pbi_status == libc::SZOMB,
    })
}

pub fn everything() -> Vec<Stat> {
    let mut pids = vec![0i32; MAX_PROCESSES];
    // SAFETY: the call writes at most the given number of bytes.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int) };
    pids.into_iter().take(count.max(0) as usize).filter(|&pid| pid > 0).filter_map(stat).collect()
}

/// Orphans go to launchd, so a subtree would miss them.
pub fn subtree(_: i32) -> Option<Vec<Stat>> {
    None
}

pub fn arguments(pid: i32) -> Vec<String> {
    arguments_and_environment(pid).0
}

/// As it was when the process started, in the form `NAME=value`.
pub fn environment(pid: i32) -> Vec<String> {
    arguments_and_environment(pid).1
}

fn arguments_and_environment(pid: i32) -> (Vec<String>, Vec<String>) {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
    let mut buffer = vec![0u8; MAX_ARGUMENT_BYTES];
    let mut length = buffer.len();
    // SAFETY: `name` has three items, and the call writes at most `length` bytes.
    let result = unsafe {
        libc::sysctl(name.as_mut_ptr(), 3, buffer.as_mut_ptr().cast(), &mut length, std::ptr::null_mut(), 0)
    };
    if result != 0 {
        return Default::default();
    }
    // The layout is the count, the executable's path, padding, the arguments, and the environment.
    let Some((count, rest)) = buffer[..length].split_first_chunk::<4>() else {
        return Default::default();
    };
    let words = rest.split(|&byte| byte == 0).skip(1).skip_while(|word| word.is_empty());
    let mut words = words.map(|word| String::from_utf8_lossy(word).into_owned());
    let arguments = words.by_ref().take(u32::from_ne_bytes(*count) as usize).collect();
    (arguments, words.collect())
}

pub fn has_stdout(pid: i32, file: &Path) -> bool {
    const PROC_PIDFDVNODEINFO: c_int = 1;
    /// `struct vnode_fdinfo`, which the libc crate lacks.
    #[repr(C)]
    struct DescriptorInfo {
        file_info: [u64; 3],
        vnode: libc::vnode_info,
    }
    let mut info = MaybeUninit::<DescriptorInfo>::zeroed();
    let size = size_of::<DescriptorInfo>() as c_int;
    // SAFETY: the buffer has `size` bytes, and any bytes are a valid value of this plain C struct.
    let (filled, info) = unsafe {
        (
            libc::proc_pidfdinfo(pid, 1, PROC_PIDFDVNODEINFO, info.as_mut_ptr().cast(), size),
            info.assume_init(),
        )
    };
    let stdout = info.vnode.vi_stat;
    filled == size
        && std::fs::metadata(file)
            .is_ok_and(|file| file.dev() as u32 == stdout.vst_dev && file.ino() == stdout.vst_ino)
}

pub fn signal(process: Process, signal: Signal) {
    super::signal_by_pid(process, signal);
}

/// CPU time and resident bytes.
pub fn used(pid: i32) -> Option<(Duration, u64)> {
    unsafe extern "C" {
        /// Fills in the fraction that turns the kernel's ticks into nanoseconds.
        safe fn mach_timebase_info(fraction: &mut [u32; 2]) -> c_int;
    }
    let mut fraction = [1, 1];
    mach_timebase_info(&mut fraction);
    // SAFETY: this flavor fills a `proc_taskinfo`.
    let task: libc::proc_taskinfo = unsafe { info(pid, libc::PROC_PIDTASKINFO) }?;
    let nanos =
        (task.pti_total_user + task.pti_total_system) / u64::from(fraction[1]) * u64::from(fraction[0]);
    Some((Duration::from_nanos(nanos), task.pti_resident_size))
}

/// Ports are not read on macOS, so there is never a value of this type.
pub enum Listeners {}

impl Listeners {
    pub fn read() -> Option<Self> {
        None
    }

    pub fn ports_of(&self, _: i32) -> Vec<u16> {
        match *self {}
    }
}

/// macOS does not tell one process what another is blocked on.
pub fn listening(_: Process, _: &HashSet<Process>) -> Option<Listening> {
    None
}
