//! The keeper of an agent. When the agent or the server goes, it ends all that the agent started.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};
use std::time::Instant;

use rustix::event::PollFlags;

use super::{LOOK_INTERVAL, Poll, Signals, inspect, release_streams};
use crate::process::termination::without_shared_daemons;
use crate::process::{Family, Part, Reach, Reaped, SHUTDOWN_GRACE, Table, Termination, own_pid, reap, sys};

/// Exits once the whole tree is gone, with the agent's code, or 128 and its signal.
pub fn keep(program: &OsStr, arguments: &[OsString], signals: Signals) -> io::Result<ExitCode> {
    let mut command = Command::new(program);
    sys::in_new_session(command.args(arguments), None);
    let cannot_run = |error| io::Error::other(format!("cannot run {}: {error}", program.display()));
    let agent = command.spawn().map_err(cannot_run)?.id() as i32;
    release_streams()?;

    let root = inspect(agent)?;
    let mut family = Family::new(Reach::kept(root, inspect(own_pid())?, Part::Whole));
    let (mut status, mut termination) = (None, None);
    let stderr = io::stderr();
    loop {
        // The server holds the other end of standard error, so that pipe breaks when the server dies.
        let (lifeline, pause) = match termination {
            None => (Some((stderr.as_fd(), PollFlags::HUP)), (!sys::HAS_SUBREAPER).then_some(LOOK_INTERVAL)),
            Some(_) => (None, Some(Termination::INTERVAL)),
        };
        let mut poll = Poll::default();
        let lifeline = poll.add(lifeline);
        let server_died = signals.wait(poll, pause.map(|pause| Instant::now() + pause)).has(lifeline);
        while let Reaped::Child(pid, ended) = reap() {
            status = status.or((pid == agent).then_some(ended));
        }
        if server_died || status.is_some() || signals.take_stop_signal().is_some() {
            termination.get_or_insert_with(|| Termination::new(SHUTDOWN_GRACE));
        }
        if termination.is_none() && sys::HAS_SUBREAPER {
            continue;
        }
        let table = Table::around(own_pid());
        let members = family.members(&table);
        if let Some(termination) = &mut termination {
            let mut doomed = without_shared_daemons(members, &table);
            doomed.extend(table.has(root).then_some(root));
            if let Some(status) = status.filter(|_| doomed.is_empty()) {
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return Ok(ExitCode::from(code.unwrap_or(1) as u8));
            }
            termination.step(&doomed, &table);
        }
    }
}
