//! The keeper of an agent. When the agent or the server goes, it ends all that the agent started.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Instant;

use rustix::event::PollFlags;

use super::{Poll, Signals, command_for, inspect, mark, release_streams};
use crate::process::family::ForkWatch;
use crate::process::{
    Accuracy, Evidence, Family, Part, Process, Reaped, SHUTDOWN_GRACE, Termination, own_pid, reap, sys,
    without_shared_daemons,
};

/// Exits once the whole tree is gone, with the agent's code, or 128 and its signal. It does not wait
/// for another user's processes, which it cannot end. The server lists those.
pub fn keep(program: &OsStr, arguments: &[OsString], signals: Signals) -> io::Result<ExitCode> {
    let keeper = inspect(own_pid())?;
    let mut command = command_for(program, std::env::var_os("PATH").as_deref(), ".".as_ref());
    mark(&mut command, keeper);
    sys::in_new_session(command.args(arguments), None);
    let cannot_run = |error| io::Error::other(format!("cannot run {}: {error}", program.display()));
    let agent = command.spawn().map_err(cannot_run)?.id() as i32;
    release_streams()?;

    let root = inspect(agent)?;
    let family = Family::new(Evidence::kept(keeper, Some(root), Part::Whole));
    let mut forks = ForkWatch::start(&family, root);
    let mut agent_status = None;
    let stderr = io::stderr();
    loop {
        // The server holds the other end of standard error, so that pipe breaks when the server dies.
        let mut poll = Poll::default();
        let server = poll.add(Some((stderr.as_fd(), PollFlags::HUP)));
        let forked = poll.readable(forks.as_ref().map(ForkWatch::descriptor));
        let ready = signals.wait(poll, None);
        if let Some(forks) = forks.as_mut().filter(|_| ready.has(forked)) {
            forks.catch_up();
        }
        reap_children(root, &mut agent_status);
        if ready.has(server) || agent_status.is_some() || signals.take_stop_signal().is_some() {
            break;
        }
    }

    let mut termination = Termination::new(SHUTDOWN_GRACE);
    loop {
        let table = family.table(Instant::now(), Accuracy::Exact);
        let mut members = without_shared_daemons(family.members(&table), &table);
        // The agent is ended even if its arguments are those of a shared daemon.
        if table.has(root) {
            members.insert(root);
        }
        if let Some(status) = agent_status
            && (members.is_empty() || termination.out_of_reach(&members).is_some())
        {
            return Ok(exit_code(status));
        }
        termination.step(&members, &table);
        signals.wait(Poll::default(), Some(termination.next_step(Instant::now())));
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
