//! The keeper of an agent. When the agent or the server goes, it ends all that the agent started.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Instant;

use rustix::event::PollFlags;

use super::{Poll, SCAN_INTERVAL, Signals, inspect, release_streams};
use crate::process::termination::without_shared_daemons;
use crate::process::{
    Family, Part, Process, Reach, Reaped, SHUTDOWN_GRACE, Table, Termination, own_pid, reap, sys,
};

/// Exits once the whole tree is gone, with the agent's code, or 128 and its signal.
pub fn keep(program: &OsStr, arguments: &[OsString], signals: Signals) -> io::Result<ExitCode> {
    let mut command = Command::new(program);
    sys::in_new_session(command.args(arguments), None);
    let cannot_run = |error| io::Error::other(format!("cannot run {}: {error}", program.display()));
    let agent = command.spawn().map_err(cannot_run)?.id() as i32;
    release_streams()?;

    let root = inspect(agent)?;
    let mut family = Family::new(Reach::kept(root, inspect(own_pid())?, Part::Whole));
    let mut agent_status = None;
    let stderr = io::stderr();
    loop {
        // The server holds the other end of standard error, so that pipe breaks when the server dies.
        let mut poll = Poll::default();
        let server = poll.add(Some((stderr.as_fd(), PollFlags::HUP)));
        let scan_at = (!sys::HAS_SUBREAPER).then(|| Instant::now() + SCAN_INTERVAL);
        let server_died = signals.wait(poll, scan_at).has(server);
        reap_children(root, &mut agent_status);
        if server_died || agent_status.is_some() || signals.take_stop_signal().is_some() {
            break;
        }
        if !sys::HAS_SUBREAPER {
            // The family remembers what it has seen.
            family.members(&Table::everything());
        }
    }

    let mut termination = Termination::new(SHUTDOWN_GRACE);
    loop {
        let table = Table::around(own_pid());
        let mut members = without_shared_daemons(family.members(&table), &table);
        // The agent is ended even if its arguments are those of a shared daemon.
        if table.has(root) {
            members.insert(root);
        }
        if let Some(status) = agent_status
            && members.is_empty()
        {
            return Ok(exit_code(status));
        }
        termination.step(&members, &table);
        signals.wait(Poll::default(), Some(Instant::now() + Termination::INTERVAL));
        reap_children(root, &mut agent_status);
    }
}

fn reap_children(agent: Process, agent_status: &mut Option<ExitStatus>) {
    while let Reaped::Child(pid, status) = reap() {
        if pid == agent.pid {
            agent_status.get_or_insert(status);
        }
    }
}

fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    ExitCode::from(code.unwrap_or(1) as u8)
}
