//! The subcommands for work: `restart`, `rm`, and the list of the others. They reach every live server.

use std::process::ExitCode;
use std::time::Duration;

use clap::Subcommand;
use clap::builder::NonEmptyStringValueParser;
use futures_util::StreamExt;

use super::client::{Client, is_disconnect, refusal_code, was_missed};
use super::duration::{millis, parse_duration};
use super::servers::{Place, Servers, ask_owner, own_session};
use super::{ps, report, run, stop, table, up};
use crate::board::Item;
use crate::http::backroom::work::{Scope, Started, Stop};

/// Each request takes a descriptor, and its pings another.
pub const MAX_CONCURRENT_REQUESTS: usize = 100;

#[derive(Subcommand)]
pub enum Verb {
    /// Start a command in this directory and environment, and print its id
    Run(run::Options),
    /// List running work, and the services that have failed
    Ps(ps::Options),
    /// Stop work with all its descendants. Its log is kept
    Stop(stop::Options),
    /// Stop commands if they still run, start them again as they were started, and print the new ids
    Restart {
        /// Names, :PORT, ids, or a unique prefix or suffix of each id
        #[arg(required = true, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
        ids: Vec<String>,
        /// How long each gets between SIGTERM and SIGKILL [default: as it was started, or 3s]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        grace: Option<Duration>,
        #[command(flatten)]
        place: Place,
    },
    /// Start the services of this project's Procfile that are not running, and print their ports
    Up(up::Options),
    /// Stop the services that `up` started in this project
    Down(stop::DownOptions),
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
        Verb::Ps(options) => ps::ps(options).await,
        Verb::Stop(options) => stop::stop(options).await,
        Verb::Restart { ids, grace, place } => {
            let servers = place.servers().await?;
            // One after the other, since a later one may wait for an earlier one.
            Ok(each(&ids, 1, async |name| restart(&servers, name, grace).await).await)
        }
        Verb::Up(options) => up::up(options).await,
        Verb::Down(options) => stop::down(options).await,
        Verb::Rm { ids, place } => {
            let servers = place.servers().await?;
            Ok(each(&ids, MAX_CONCURRENT_REQUESTS, async |name| remove(&servers, name).await).await)
        }
        Verb::Report(options) => report::report(options).await,
    }
}

/// Acts on all the named work, `at_once` at a time. One failure does not keep the others from being tried.
pub async fn each(
    names: &[String],
    at_once: usize,
    act: impl AsyncFn(&String) -> anyhow::Result<()>,
) -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    let mut results = futures_util::stream::iter(names).map(|name| act(name)).buffered(at_once);
    while let Some(result) = results.next().await {
        if let Err(error) = result {
            table::complain(&error);
            code = ExitCode::FAILURE;
        }
    }
    code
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

async fn restart(servers: &Servers, name: &str, grace: Option<Duration>) -> anyhow::Result<()> {
    let (mut owner, Item { id, ended_at, .. }) = servers.find(name, Scope::Project).await?;
    let stop = Stop { session: own_session(), grace_millis: grace.map(millis) };
    let path = format!("/backroom/work/{id}/restart");
    let restart = async |client: &Client| client.post::<Started>(&path, &stop).await;
    // Ended work has no server, but its session may have one.
    if ended_at.is_some() {
        return Ok(run::announce(&servers.first_to_accept(restart).await?.1)?);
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
        stop::mention_sigkill(&stopped);
    }
    Ok(())
}
