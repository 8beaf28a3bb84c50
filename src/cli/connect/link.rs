//! The hidden subcommand that an agent's link runs: `__link AGENT STATE_DIR [ARGUMENT…]`, or `__link start STATE_DIR`.
//!
//! The agent must work as it did without us, so nothing here prints an error or fails.

use std::ffi::OsString;
use std::process::{Child, Command, ExitCode, Stdio};

use crate::agent::shared::watch::link::{LINK_SUBCOMMAND, LinkRecord};
use crate::agent::watchers;
use crate::cli::{background, block_on};
use crate::process::children::SESSION_VARIABLE;
use crate::store::StateDir;

const START: &str = "start";

pub fn main(arguments: &[OsString]) -> ExitCode {
    let arguments: Vec<_> =
        arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    // An agent that backroom itself runs loads the link too, and needs none.
    if let [name, state, rest @ ..] = &arguments[..]
        && std::env::var_os(SESSION_VARIABLE).is_none()
    {
        let state = StateDir::new(state.into());
        let mut connected =
            watchers().into_iter().filter(|watcher| LinkRecord::exists(&state, watcher.name()));
        if name == START && connected.next().is_some() {
            let _ = block_on(background::start(&state));
        } else if let Some(watcher) = connected.find(|watcher| watcher.name() == name) {
            if let Some(mut starter) = start_server(&state) {
                std::thread::spawn(move || starter.wait());
            }
            let _ = watcher.serve_link(&state, rest);
        }
    }
    ExitCode::SUCCESS
}

/// Starts a server, if one is needed, through a process that then exits. So the server is no descendant of the agent's,
/// which may end those when it quits.
fn start_server(state: &StateDir) -> Option<Child> {
    background::is_needed(&state.run().servers()).then_some(())?;
    let mut command = Command::new(std::env::current_exe().ok()?);
    command.args([LINK_SUBCOMMAND, START]).arg(state.path());
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}
