//! Keepers: this binary, with no async runtime, as the parent of one command or one agent.
//!
//! On Linux a keeper is a subreaper, so whatever its child starts stays beneath it, however it detaches.

mod agent;
mod command;
mod link;
pub mod protocol;

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::sys;

/// The hidden subcommand.
pub const SUBCOMMAND: &str = "__keeper";
/// Without a subreaper, descendants have to be seen before they detach. This is how often a keeper looks.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// A keeper for a command. Its standard input must be a socket that carries the protocol.
pub fn for_command() -> io::Result<Command> {
    keeper("command")
}

/// A keeper for an agent, which gets the keeper's standard streams and environment.
pub fn for_agent(arguments: &[String]) -> io::Result<Command> {
    let mut command = keeper("agent")?;
    command.args(arguments);
    Ok(command)
}

fn keeper(kind: &str) -> io::Result<Command> {
    let mut command = Command::new(sys::own_executable()?);
    command.arg0("backroom").args([SUBCOMMAND, kind]);
    Ok(command)
}

/// Runs as a keeper. `arguments` are those after the subcommand.
pub fn main(arguments: &[OsString]) -> ExitCode {
    sys::name_self();
    sys::become_subreaper();
    let result = Signals::listen().and_then(|signals| match arguments {
        [kind] if kind == "command" => command::keep(signals),
        [kind, program, arguments @ ..] if kind == "agent" => agent::keep(program, arguments, signals),
        _ => Err(io::Error::other("keepers are started by the server")),
    });
    result.unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::from(127)
    })
}

/// Turns signals into something that `poll` can wait for.
struct Signals {
    bell: UnixStream,
    stop: Arc<AtomicBool>,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        let (bell, ringer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let stop = Arc::default();
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&stop))?;
        }
        for signal in [SIGTERM, SIGINT, SIGHUP, SIGCHLD] {
            signal_hook::low_level::pipe::register(signal, ringer.try_clone()?)?;
        }
        Ok(Self { bell, stop })
    }

    /// Whether a signal has asked for a stop since the last call.
    fn asked_to_stop(&self) -> bool {
        self.stop.swap(false, Ordering::Relaxed)
    }

    /// Waits for a signal, a descriptor or the deadline. Says whether a signal came, and which descriptors are ready.
    fn wait<const N: usize>(
        &self,
        watched: [Option<(BorrowedFd<'_>, PollFlags)>; N],
        deadline: Option<Instant>,
    ) -> (bool, [bool; N]) {
        let all = [(self.bell.as_fd(), PollFlags::IN)].into_iter().chain(watched.iter().flatten().copied());
        let mut fds: Vec<_> = all.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left.min(Duration::from_secs(3600))).ok());
        // An interruption needs no handling: the signal behind it has rung the bell for the next round.
        let _ = rustix::event::poll(&mut fds, timeout.as_ref());
        let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
        let rang = ready.next() == Some(true) && (&self.bell).read(&mut [0; 256]).is_ok();
        (rang, watched.map(|slot| slot.is_some() && ready.next() == Some(true)))
    }
}

/// Points standard input and output at nothing, so that the keeper holds no pipe open for its child.
fn release_streams() -> io::Result<()> {
    let null = std::fs::OpenOptions::new().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    Ok(rustix::stdio::dup2_stdout(&null)?)
}
