//! `uninstall`: takes back all that backroom has set up, after saying what that is.
//!
//! Each step can be repeated, and the program goes last. So after a failure, the same command finishes the job.

use std::io::{self, BufRead, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::Args;

use super::installation::Installation;
use super::servers::{Place, Servers};
use super::table::{label, printable};
use super::{connect, setup, shutdown, stop};
use crate::board::Item;
use crate::http::backroom::work::Scope;
use crate::store::StateDir;

const MAX_ANSWER_BYTES: u64 = 1024;

#[derive(Args)]
pub struct Options {
    /// Also delete the state directory: sessions, logs, and the environments of commands
    #[arg(long)]
    purge: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    place: Place,
}

pub async fn uninstall(Options { purge, yes, place }: Options) -> anyhow::Result<()> {
    let state = place.state()?;
    let installation = Installation::of_this_program(&state)?;
    let steps = plan(&state, &installation, purge).await?;
    say(if steps.is_empty() { "backroom has set nothing up here." } else { "This will:" })?;
    steps.iter().try_for_each(|step| say(&format!("  {step}")))?;
    if !purge && state.exists() {
        let path = state.path().display();
        say(&format!(
            "Sessions, logs and the environments of commands stay in {path}. --purge deletes them."
        ))?;
    }
    if !steps.is_empty() {
        ensure!(yes || is_confirmed()?, "nothing was changed. To go on without being asked, pass --yes");
        carry_out(&state, &installation, purge).await?;
    }
    if let Some(how) = installation.how_to_remove() {
        say(&format!("To remove the program itself, {how}."))?;
    }
    Ok(())
}

async fn plan(state: &StateDir, installation: &Installation, purge: bool) -> anyhow::Result<Vec<String>> {
    let mut steps = Vec::from_iter(undo_of_setup(state)?.map(|undo| format!("Set {undo}")));
    let connected: Vec<_> = connect::connected(state).iter().map(|watcher| watcher.name()).collect();
    if !connected.is_empty() {
        steps.push(format!(
            "Disconnect {}. The work of agents in your own terminal runs on",
            connected.join(", ")
        ));
    }
    let servers = state.run().servers();
    steps.extend(servers.iter().map(|server| format!("End {}", shutdown::describe(server))));
    if state.has_database() {
        match own_work(state).await {
            Ok((_, work)) => {
                steps.extend(work.iter().map(|item| format!("Stop {}: {}", label(item), item.command)))
            }
            // A server of another version cannot be asked.
            Err(_) => steps.push("Stop all the work that backroom runs".to_owned()),
        }
    }
    if purge && state.exists() {
        steps.push(format!(
            "Delete the sessions, the logs and all else of backroom's in {}",
            state.path().display()
        ));
    }
    let programs =
        [installation.is_ours_to_delete().then(|| installation.program.clone()), Some(state.program_copy())];
    let programs = programs.into_iter().flatten().filter(|program| program.is_file());
    steps.extend(programs.map(|program| format!("Delete {}", program.display())));
    Ok(steps)
}

async fn carry_out(state: &StateDir, installation: &Installation, purge: bool) -> anyhow::Result<()> {
    // These come first, since OpenChamber and the agents' links would start a server again.
    if let Some(undo) = undo_of_setup(state)? {
        say(&undo.perform(state)?)?;
    }
    connect::disconnect_all(state)?;
    shutdown::end_all(state, &state.run().servers()).await?;
    if state.has_database() {
        // Only kept work is left. It takes a server to stop that and to record its ending.
        let (servers, work) = own_work(state).await?;
        if stop::stop_each(&servers, work, None).await != ExitCode::SUCCESS {
            bail!("some work could not be stopped. End it, and run `backroom uninstall` again");
        }
        shutdown::end_all(state, &state.run().servers()).await?;
        say("Stopped the work and the servers.")?;
    }
    let path = state.path().display();
    state.remove_programs().with_context(|| format!("cannot clear {path}/bin"))?;
    if purge && state.exists() {
        state.purge().with_context(|| format!("cannot clear {path}"))?;
        let gone = if state.path().exists() { "backroom's files in " } else { "" };
        say(&format!("Deleted {gone}{path}."))?;
    }
    if installation.is_ours_to_delete() {
        let program = installation.program.display();
        std::fs::remove_file(&installation.program).with_context(|| format!("cannot delete {program}"))?;
        say(&format!("Deleted {program}."))?;
    }
    Ok(())
}

/// Settings that cannot be read are an obstacle only if `setup` has been run.
fn undo_of_setup(state: &StateDir) -> anyhow::Result<Option<setup::Undo>> {
    setup::Undo::find(state)
        .or_else(|error| if state.before_setup().exists() { Err(error) } else { Ok(None) })
}

/// The work that backroom runs. What it only watches is the person's, and goes on as it would without backroom.
async fn own_work(state: &StateDir) -> anyhow::Result<(Servers, Vec<Item>)> {
    let servers = Servers::of(state.clone()).await?;
    let mut work = stop::active_work(&servers, Scope::All).await?;
    work.retain(|item| item.watched.is_none());
    Ok((servers, work))
}

fn is_confirmed() -> io::Result<bool> {
    write!(io::stdout(), "Go on? [y/N] ")?;
    io::stdout().flush()?;
    let mut answer = String::new();
    io::stdin().lock().take(MAX_ANSWER_BYTES).read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line))
}
