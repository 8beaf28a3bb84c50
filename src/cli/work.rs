//! The subcommands for work: `run`, `ps`, `stop`, `restart`, `rm` and `report`. They reach every live server.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use clap::Subcommand;
use clap::builder::NonEmptyStringValueParser;
use futures_util::StreamExt;

use super::client::{Client, is_disconnect, refusal_code, was_missed};
use super::logs::parse_duration;
use super::run::{self, millis};
use super::servers::{Place, Servers, Target, ask_owner, own_session};
use super::{report, table};
use crate::board::Item;
use crate::http::backroom::work::{Scope, Started, Stop};
use crate::json;
use crate::opencode::ShellStatus;

/// How many endings `ps --all` shows.
const LISTED_ENDINGS: u32 = 1000;
/// Each request takes a descriptor, and its pings another.
const MAX_CONCURRENT_REQUESTS: usize = 100;

#[derive(Subcommand)]
pub enum Verb {
    /// Start a command in this directory and environment, and print its id
    Run(run::Options),
    /// List running work
    Ps {
        /// Also list work that has ended
        #[arg(short, long)]
        all: bool,
        /// Print an array of work items
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Stop work with all its descendants. Its log is kept
    Stop {
        /// Names, ids, or a unique prefix or suffix of each id
        #[arg(required_unless_present = "all", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
        ids: Vec<String>,
        /// Stop all running work that can be stopped, in every directory
        #[arg(short, long, conflicts_with = "ids")]
        all: bool,
        /// How long a command gets between SIGTERM and SIGKILL [default: as it was started, or 3s]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        grace: Option<Duration>,
        #[command(flatten)]
        place: Place,
    },
    /// Stop a command if it still runs, start it again as it was started, and print the new id
    Restart {
        #[command(flatten)]
        target: Target,
        /// How long it gets between SIGTERM and SIGKILL [default: as it was started, or 3s]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        grace: Option<Duration>,
    },
    /// Discard ended work and its log
    Rm {
        /// Names, ids, or a unique prefix or suffix of each id
        #[arg(required = true, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
        ids: Vec<String>,
        #[command(flatten)]
        place: Place,
    },
    /// List work that runs elsewhere, from the execution events on standard input
    Report(report::Options),
}

pub async fn perform(verb: Verb) -> anyhow::Result<ExitCode> {
    match verb {
        Verb::Run(options) => run::run(options).await,
        Verb::Ps { all, json, place } => ps(&place.servers().await?, all, json).await,
        Verb::Stop { ids, all, grace, place } => {
            let servers = place.servers().await?;
            let ids = if all { stoppable_ids(&servers).await? } else { ids };
            let stop = async |name: &String| match stop(&servers, name, grace).await {
                // It has ended and been discarded since it was listed.
                Err(error) if all && refusal_code(&error) == Some("unknown-work") => Ok(()),
                stopped => stopped,
            };
            Ok(each(&ids, stop).await)
        }
        Verb::Restart { target, grace } => restart(target, grace).await,
        Verb::Rm { ids, place } => {
            let servers = place.servers().await?;
            Ok(each(&ids, async |name| remove(&servers, name).await).await)
        }
        Verb::Report(options) => report::report(options).await,
    }
}

async fn ps(servers: &Servers, all: bool, as_json: bool) -> anyhow::Result<ExitCode> {
    let mut items = list(servers, if all { LISTED_ENDINGS } else { 0 }).await?;
    items.sort_by_key(|item| (item.status == ShellStatus::Running, item.ended_at, item.started_at));
    let text = if as_json {
        table::escape_json(&json::encode(&items)) + "\n"
    } else {
        let terminal = io::stdout().is_terminal().then(table::Terminal::detect);
        table::render(&items, crate::util::now_millis(), std::env::home_dir().as_deref(), terminal)
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// The running work of all servers, and the newest `endings`.
async fn list(servers: &Servers, endings: u32) -> anyhow::Result<Vec<Item>> {
    Ok(servers.get(&format!("/backroom/work?servers=all&ended={endings}")).await?.1)
}

async fn stoppable_ids(servers: &Servers) -> anyhow::Result<Vec<String>> {
    let (stoppable, others): (Vec<_>, Vec<_>) =
        list(servers, 0).await?.into_iter().partition(|item| item.stoppable);
    for item in others {
        table::complain(&anyhow!("{} cannot be stopped, and runs on", item.id));
    }
    Ok(stoppable.iter().map(|item| item.id.to_string()).collect())
}

/// Acts on all the named work at once. One failure does not keep the others from being tried.
async fn each(names: &[String], act: impl AsyncFn(&String) -> anyhow::Result<()>) -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    let mut results =
        futures_util::stream::iter(names).map(|name| act(name)).buffered(MAX_CONCURRENT_REQUESTS);
    while let Some(result) = results.next().await {
        if let Err(error) = result {
            table::complain(&error);
            code = ExitCode::FAILURE;
        }
    }
    code
}

async fn stop(servers: &Servers, name: &str, grace: Option<Duration>) -> anyhow::Result<()> {
    let (owner, item) = servers.find(name, Scope::Project).await?;
    mention_sigkill(&run::stop(owner, &item.id, grace).await?);
    Ok(())
}

async fn remove(servers: &Servers, name: &str) -> anyhow::Result<()> {
    let (mut owner, Item { id, .. }) = servers.find(name, Scope::Project).await?;
    let remove = async |client: &Client| client.delete(&format!("/backroom/work/{id}")).await;
    match ask_owner(&mut owner, &id, is_disconnect, remove).await {
        // A server removed it, and went away before it could answer.
        Err(error) if refusal_code(&error) == Some("unknown-work") => Ok(()),
        removed => removed,
    }
}

async fn restart(target: Target, grace: Option<Duration>) -> anyhow::Result<ExitCode> {
    let servers = target.place.servers().await?;
    let (mut owner, Item { id, ended_at, .. }) = servers.find(&target.id, Scope::Project).await?;
    let stop = Stop { session: own_session(), grace_millis: grace.map(millis) };
    let path = format!("/backroom/work/{id}/restart");
    let restart = async |client: &Client| client.post::<Started>(&path, &stop).await;
    // Ended work has no server, but its session may have one.
    if ended_at.is_some() {
        run::announce(&servers.first_to_accept(restart).await?.1)?;
        return Ok(ExitCode::SUCCESS);
    }
    let started = match ask_owner(&mut owner, &id, was_missed, &restart).await {
        Err(error) if is_disconnect(&error) => {
            // The server has crashed. If the work still runs, the server cannot have started it again.
            let (mut owner, item) = Servers::after(&owner).await?.find(&id, Scope::All).await?;
            if item.ended_at.is_some() {
                return Err(error
                    .context(format!("{id} has ended. See `backroom ps` for whether it was started again")));
            }
            ask_owner(&mut owner, &id, was_missed, &restart).await?
        }
        started => started?,
    };
    run::announce(&started)?;
    if let Ok((_, stopped)) = servers.find(&id, Scope::All).await {
        mention_sigkill(&stopped);
    }
    Ok(ExitCode::SUCCESS)
}

fn mention_sigkill(item: &Item) {
    if item.details.needed_kill == Some(true) {
        table::complain(&anyhow!("{} did not end within its grace period, and needed SIGKILL", item.id));
    }
}
