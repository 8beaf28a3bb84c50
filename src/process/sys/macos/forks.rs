//! Fork events on macOS: a kqueue with a filter for each watched process.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use crate::process::sys::ForkEvent;

const NO_EVENT: libc::kevent =
    libc::kevent { ident: 0, filter: 0, flags: 0, fflags: 0, data: 0, udata: null_mut() };

pub struct ForkEvents(OwnedFd);

impl ForkEvents {
    pub fn new() -> Option<Self> {
        // SAFETY: the call takes no arguments, and a descriptor that it returns has no other owner.
        unsafe {
            let queue = libc::kqueue();
            (queue >= 0).then(|| Self(OwnedFd::from_raw_fd(queue)))
        }
    }

    /// Returns false if the process has ended.
    pub fn watch(&mut self, pid: i32) -> bool {
        let change = libc::kevent {
            ident: pid as usize,
            filter: libc::EVFILT_PROC,
            flags: libc::EV_ADD | libc::EV_CLEAR,
            fflags: libc::NOTE_FORK | libc::NOTE_EXIT,
            ..NO_EVENT
        };
        // SAFETY: the call reads one change, and writes no events.
        unsafe { libc::kevent(self.0.as_raw_fd(), &change, 1, null_mut(), 0, null()) == 0 }
    }

    /// All the events that are waiting.
    pub fn take(&mut self) -> Vec<ForkEvent> {
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let mut events = Vec::new();
        let mut event = NO_EVENT;
        // SAFETY: the call reads no changes, and writes at most one event.
        while unsafe { libc::kevent(self.0.as_raw_fd(), null(), 0, &mut event, 1, &at_once) } == 1 {
            events
                .push(ForkEvent { pid: event.ident as i32, has_ended: event.fflags & libc::NOTE_EXIT != 0 });
        }
        events
    }
}

impl AsFd for ForkEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
