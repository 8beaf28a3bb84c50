//! What the other subcommands say about connections.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures_util::future::join_all;

use super::is_installed;
use crate::agent::shared::watch::link::LinkRecord;
use crate::agent::shared::watch::{RunningAgent, Watcher, find_agents};
use crate::agent::{Finding, watchers};
use crate::cli::table::complain;
use crate::http::peers;
use crate::process::{Marks, Signal, children};
use crate::store::{RunRecord, StateDir};
use crate::util::blocking;

const VERSION_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_VERSION_BYTES: u64 = 4096;

/// For a `ps` that has nothing to show.
pub fn mention_if_unused(state: &StateDir) {
    if !LinkRecord::all(state).is_empty() {
        return;
    }
    let installed: Vec<_> =
        watchers().iter().map(|watcher| watcher.name()).filter(|name| is_installed(name)).collect();
    if !installed.is_empty() {
        complain(&anyhow!(
            "to list the background work of {} too, run `backroom connect`",
            installed.join(", ")
        ));
    }
}

/// Fails, with the way out, if an agent runs us in a sandbox that lets us neither reach a server nor start one.
pub fn ensure_outside_sandbox(state: &StateDir, server: Option<&RunRecord>) -> anyhow::Result<()> {
    let runs_us = |watcher: &dyn Watcher| watcher.sign(&Marks::own(watcher.variables())).is_some();
    let Some(watcher) = watchers().into_iter().find(|watcher| watcher.has_sandbox() && runs_us(&**watcher))
    else {
        return Ok(());
    };
    let attempt = match server {
        Some(server) => peers::connect(&state.run().socket(&server.name)).map(drop),
        None => state.create(),
    };
    match attempt {
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => {
            bail!(
                "the sandbox of {name} keeps this command from backroom's server: {error}. Use the tools work_output, \
             work_search and work_wait of `backroom mcp` instead. To get them, the user runs \
             `backroom connect --tools {name}` outside the sandbox",
                name = watcher.name()
            )
        }
        _ => Ok(()),
    }
}

/// A finding for each agent that is connected or installed, for `doctor`.
pub async fn diagnose(state: &StateDir) -> Vec<(&'static str, Finding)> {
    let watchers = watchers();
    let is_connected = !LinkRecord::all(state).is_empty();
    let running = if is_connected { find_agents(&watchers).await } else { vec![Vec::new(); watchers.len()] };
    let check = async |watcher: &dyn Watcher, running: &[RunningAgent]| {
        let finding = match check_connection(watcher, running, state).await? {
            Finding::Fine(text) => Finding::Fine(format!("{}: {text}", watcher.name())),
            Finding::Note(text) => Finding::Note(format!("{}: {text}", watcher.name())),
            Finding::Fault { what, fix } => {
                Finding::Fault { what: format!("{}: {what}", watcher.name()), fix }
            }
        };
        Some(("connect", finding))
    };
    let checks = watchers.iter().zip(&running).map(|(watcher, running)| check(&**watcher, running));
    join_all(checks).await.into_iter().flatten().collect()
}

async fn check_connection(
    watcher: &dyn Watcher,
    running: &[RunningAgent],
    state: &StateDir,
) -> Option<Finding> {
    let name = watcher.name();
    if !LinkRecord::exists(state, name) {
        let advice = format!(
            "not connected. To list the work that it starts in your terminal, run `backroom connect {name}`"
        );
        return is_installed(name).then_some(Finding::Note(advice));
    }
    let fault = |what: String| Some(Finding::fault(what, &format!("Run `backroom connect {name}`.")));
    let Some(LinkRecord { link, .. }) = LinkRecord::read(state, name) else {
        return fault(format!("{} cannot be read", LinkRecord::file(state, name).display()));
    };
    let files = watcher.link_files(&link);
    if (link.tools || !files.is_empty()) && which::which(&link.program).is_err() {
        return fault(format!("its link starts {}, which is gone", link.program));
    }
    for file in files {
        if !std::fs::read_to_string(&file.path).is_ok_and(|content| content == file.content) {
            return fault(format!("{} is missing, changed or of another version", file.path.display()));
        }
    }
    if let Some(finding) = watcher.diagnose(running, state).await {
        return Some(finding);
    }
    let connected = if link.tools { "connected, with tools" } else { "connected" };
    Some(match (installed_version(name).await, watcher.tested_version()) {
        (None, _) => Finding::Note(format!("{connected}, but `{name} --version` gives no version")),
        (Some(found), Some(tested)) if is_compatible(&found, tested) => {
            Finding::Fine(format!("{found}, {connected}"))
        }
        (Some(found), _) => Finding::Note(format!(
            "{connected}, but backroom was not tested with version {found}. What it does not understand is left to the \
             scan of processes, which lists and stops work, but may have no output and no note"
        )),
    })
}

async fn installed_version(program: &str) -> Option<String> {
    let mut command = Command::new(program);
    command.arg("--version").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let child = children::spawn(&mut command).ok()?;
    let output = File::from(child.stdout?).take(MAX_VERSION_BYTES);
    let printed =
        tokio::time::timeout(VERSION_TIMEOUT, blocking(move || std::io::read_to_string(output))).await;
    let printed = printed.inspect_err(|_| child.process.signal(Signal::KILL)).ok()?.ok()?;
    let number = regex::Regex::new(r"[0-9]+\.[0-9]+\.[0-9]+").expect("the pattern is valid");
    Some(number.find(&printed)?.as_str().to_owned())
}

/// The tested version, or a later one with the same first number.
fn is_compatible(found: &str, tested: &str) -> bool {
    let [found, tested] =
        [found, tested].map(|text| Vec::from_iter(text.split('.').map(|part| part.parse::<u64>().ok())));
    found[0] == tested[0] && found >= tested
}
