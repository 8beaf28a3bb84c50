//! Keepers: this binary, with no async runtime, as the parent of one command or one agent.
//!
//! On Linux a keeper is a subreaper, so whatever its child starts stays beneath it, however it detaches. On
//! macOS it follows its child's forks, and marks the child's environment.

mod agent;
mod command;
mod link;
pub mod protocol;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::poll::{Poll, Signals};
use super::{Mark, Process, sys};

/// The hidden subcommand.
pub const SUBCOMMAND: &str = "__keeper";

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

/// The command for a program that a person has named. A shell runs a script that has no `#!` line, and so do the other C
/// libraries, but musl does not. So on Linux a file that the kernel may not know is left to a shell.
fn command_for(program: &OsStr, search_path: Option<&OsStr>, folder: &Path) -> Command {
    let mut start = [0; 4];
    let file = which::which_in(program, search_path, folder).ok().and_then(|path| File::open(path).ok());
    let is_read = file.is_some_and(|mut file| file.read(&mut start).is_ok());
    if cfg!(target_os = "linux") && is_read && !matches!(&start, [b'#', b'!', ..] | b"\x7fELF") {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"exec "$0" "$@""#]).arg(program);
        return shell;
    }
    Command::new(program)
}

/// Runs as a keeper. `arguments` are those after the subcommand.
pub fn main(arguments: &[OsString]) -> ExitCode {
    sys::name_self();
    sys::become_subreaper();
    let result = Signals::listen(&[SIGTERM, SIGINT, SIGHUP], SIGCHLD).and_then(|signals| match arguments {
        [kind] if kind == "command" => command::keep(signals),
        [kind, program, arguments @ ..] if kind == "agent" => agent::keep(program, arguments, signals),
        _ => Err(io::Error::other("keepers are started by the server")),
    });
    result.unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::from(127)
    })
}

fn mark(command: &mut Command, keeper: Process) {
    let Mark { name, value } = Mark::of_keeper(keeper);
    command.env(name, value);
}

fn inspect(pid: i32) -> io::Result<Process> {
    Process::of(pid).ok_or_else(|| io::Error::other("processes cannot be inspected"))
}

/// Points standard input and output at `/dev/null`, so that the keeper holds no pipe open for its child.
fn release_streams() -> io::Result<()> {
    let null = std::fs::OpenOptions::new().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    Ok(rustix::stdio::dup2_stdout(&null)?)
}
