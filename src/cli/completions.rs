//! Completion in a shell. The shell's script calls this program at each Tab, so that the names of work complete too.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Arg, Command};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate, Shell};

use super::servers::Servers;
use super::settings::Settings;
use super::{background, table, up};
use crate::http::backroom::work::Scope;
use crate::source::command::own_environment;
use crate::source::service::Procfile;

/// The script sets it to the name of its shell.
const VARIABLE: &str = "BACKROOM_COMPLETE";
const PROGRAM: &str = "backroom";
const SERVER_TIMEOUT: Duration = Duration::from_secs(2);

pub fn write_script(shell: Shell) -> anyhow::Result<()> {
    let shells = Shells::builtins();
    let completer =
        shells.completer(&shell.to_string()).with_context(|| format!("{shell} has no completion"))?;
    Ok(completer.write_registration(VARIABLE, PROGRAM, PROGRAM, PROGRAM, &mut io::stdout())?)
}

/// If a shell's script is calling, this prints the candidates and exits.
pub fn answer_if_asked(program: fn() -> Command) {
    let with_candidates = || program().mut_subcommands(|subcommand| subcommand.mut_args(add_candidates));
    CompleteEnv::with_factory(with_candidates).var(VARIABLE).complete();
}

fn add_candidates(argument: Arg) -> Arg {
    let find = match argument.get_id().as_str() {
        "id" | "ids" => names_of_work,
        "services" => names_in_procfile,
        _ => return argument,
    };
    let candidates = move || find().unwrap_or_default().into_iter().map(CompletionCandidate::new).collect();
    argument.add(ArgValueCandidates::new(candidates))
}

/// The names of this project, and the ids of its running work that has none. A Tab starts no server.
fn names_of_work() -> anyhow::Result<BTreeSet<String>> {
    let state = Settings::default().complete()?.state()?;
    ensure!(!background::is_needed(&state.run().servers()), "no server is running");
    let list = async {
        let servers = Servers::of(state).await?;
        let (services, running) =
            tokio::try_join!(servers.services(Scope::Project), servers.list(Scope::Project, 0))?;
        let items = services.iter().chain(&running);
        Ok(items.map(|item| table::short_label(item).to_owned()).collect())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(SERVER_TIMEOUT, list).await })?
}

fn names_in_procfile() -> anyhow::Result<BTreeSet<String>> {
    let procfile = Procfile::read(&up::nearest_procfile()?, &own_environment())?;
    Ok(procfile.entries.into_iter().map(|entry| entry.name).collect())
}
