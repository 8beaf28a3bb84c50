//! Waiting without an async runtime: for signals, descriptors and a deadline, all in one `poll`.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

/// A longer wait could overflow the system's timeout.
const MAX_WAIT: Duration = Duration::from_secs(3600);

/// The descriptors to wait for in one round.
#[derive(Default)]
pub struct Poll<'a>(Vec<PollFd<'a>>);

/// A descriptor's place in a `Poll`, if it was given one.
#[derive(Clone, Copy)]
pub struct Token(Option<usize>);

impl<'a> Poll<'a> {
    pub fn add(&mut self, interest: Option<(BorrowedFd<'a>, PollFlags)>) -> Token {
        let Some((descriptor, flags)) = interest else { return Token(None) };
        self.0.push(PollFd::from_borrowed_fd(descriptor, flags));
        Token(Some(self.0.len() - 1))
    }

    pub fn readable(&mut self, descriptor: Option<BorrowedFd<'a>>) -> Token {
        self.add(descriptor.map(|descriptor| (descriptor, PollFlags::IN)))
    }

    pub fn writable(&mut self, descriptor: Option<BorrowedFd<'a>>) -> Token {
        self.add(descriptor.map(|descriptor| (descriptor, PollFlags::OUT)))
    }
}

/// What a wait found.
pub struct Ready {
    pub signalled: bool,
    events: Vec<PollFlags>,
}

impl Ready {
    pub fn has(&self, token: Token) -> bool {
        token.0.is_some_and(|index| !self.events[index].is_empty())
    }
}

/// Turns signals into something that `poll` can wait for.
pub struct Signals {
    /// Each signal writes a byte to the other end.
    wakeups: UnixStream,
    /// The last signal that asked this process to stop, or 0.
    stop_signal: Arc<AtomicUsize>,
}

impl Signals {
    /// Each of these signals ends a wait, and those in `stop` are also remembered.
    pub fn listen(stop: &[i32], other: i32) -> io::Result<Self> {
        let (wakeups, writer) = UnixStream::pair()?;
        wakeups.set_nonblocking(true)?;
        let stop_signal = Arc::default();
        for &signal in stop {
            signal_hook::flag::register_usize(signal, Arc::clone(&stop_signal), signal as usize)?;
        }
        for &signal in stop.iter().chain([&other]) {
            signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
        }
        Ok(Self { wakeups, stop_signal })
    }

    /// The signal that has asked for a stop since the last call.
    pub fn take_stop_signal(&self) -> Option<i32> {
        match self.stop_signal.swap(0, Ordering::Relaxed) {
            0 => None,
            signal => Some(signal as i32),
        }
    }

    /// Waits for a signal, a descriptor or the deadline.
    pub fn wait<'a>(&'a self, mut poll: Poll<'a>, deadline: Option<Instant>) -> Ready {
        let wakeups = poll.readable(Some(self.wakeups.as_fd()));
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left.min(MAX_WAIT)).ok());
        // An interruption needs no handling: its signal has written to `wakeups`, which ends the next wait.
        let _ = rustix::event::poll(&mut poll.0, timeout.as_ref());
        let events = poll.0.iter().map(PollFd::revents).collect();
        let mut ready = Ready { signalled: false, events };
        ready.signalled = ready.has(wakeups) && (&self.wakeups).read(&mut [0; 256]).is_ok();
        ready
    }
}
