//! `stop` and `down`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use futures_util::future::try_join_all;

use super::client::refusal_code;
use super::duration::parse_duration;
use super::servers::{Place, Servers, scope_of};
use super::work::{MAX_CONCURRENT_REQUESTS, each};
use super::{run, runs, table, up};
use crate::board::Item;
use crate::http::backroom::work::Scope;

#[derive(Args)]
pub struct Options {
    /// Names, :PORT, ids, or a unique prefix or suffix of each id
    #[arg(required_unless_present_any = ["all", "here"], value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    /// Stop all running work that can be stopped, in every directory
    #[arg(short, long, conflicts_with = "ids")]
    all: bool,
    /// Stop all the work of this repository or worktree
    #[arg(long, conflicts_with = "ids")]
    here: bool,
    /// How long a command gets between SIGTERM and SIGKILL [default: as it was started, or 3s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
pub struct DownOptions {
    /// Stop only these
    #[arg(value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    services: Vec<String>,
    /// Stop the services of this Procfile, wherever it is
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// How long each gets between SIGTERM and SIGKILL [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,
    #[command(flatten)]
    place: Place,
}

pub async fn stop(Options { ids, here, grace, place, .. }: Options) -> anyhow::Result<ExitCode> {
    let servers = place.servers().await?;
    if ids.is_empty() {
        return Ok(stop_each(&servers, active_work(&servers, scope_of(here)).await?, grace).await);
    }
    Ok(each(&ids, MAX_CONCURRENT_REQUESTS, async |text| stop_named(&servers, text, grace).await).await)
}

pub async fn down(DownOptions { services, file, grace, place }: DownOptions) -> anyhow::Result<ExitCode> {
    let servers = place.servers().await?;
    let file = file.as_deref().map(up::real_place).transpose()?;
    if file.is_none() && !services.is_empty() {
        return Ok(each(&services, MAX_CONCURRENT_REQUESTS, async |name| {
            stop_named(&servers, name, grace).await
        })
        .await);
    }
    let mut items = active_work(&servers, scope_of(file.is_none())).await?;
    items.retain(|item| {
        let procfile = item.service.procfile.as_deref().map(Path::new);
        procfile.is_some_and(|procfile| file.as_ref().is_none_or(|file| file == procfile))
            && (services.is_empty() || services.iter().any(|name| name == table::label(item)))
    });
    if items.is_empty() {
        table::complain(&anyhow!("nothing that `up` started here is running"));
    }
    Ok(stop_each(&servers, items, grace).await)
}

/// What runs, and what waits to be started again.
pub async fn active_work(servers: &Servers, scope: Scope) -> anyhow::Result<Vec<Item>> {
    // A service may change between running and waiting, and be missed by one list. Any run's id stops its series.
    let mut services = servers.services(scope).await?;
    let mut items = servers.list(scope, 0).await?;
    services.retain(|service| {
        let may_restart = service.ended_at.is_none() && service.service.restart.is_some();
        (may_restart || service.service.restart_at.is_some())
            && items.iter().all(|item| item.id != service.id)
    });
    items.extend(services);
    Ok(items)
}

pub async fn stop_each(servers: &Servers, items: Vec<Item>, grace: Option<Duration>) -> ExitCode {
    let (stoppable, others): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| item.stoppable || item.ended_at.is_some());
    for item in others {
        table::complain(&anyhow!("{} cannot be stopped, and runs on", item.id));
    }
    let is_by_id_only = |item: &Item| item.watched.as_ref().is_some_and(|watched| watched.stop_by_id_only);
    let (spared, stoppable): (Vec<_>, Vec<_>) = stoppable.into_iter().partition(is_by_id_only);
    for Item { id, command, .. } in spared {
        let command = table::printable(&command);
        table::complain(&anyhow!(
            "{id} runs on, since you may be using it. Only its own id stops it: {command}"
        ));
    }
    let ids = Vec::from_iter(stoppable.iter().map(|item| item.id.to_string()));
    let stop = async |id: &String| match stop_named(servers, id, grace).await {
        // It has ended and been discarded since it was listed.
        Err(error) if refusal_code(&error) == Some("unknown-work") => Ok(()),
        stopped => stopped,
    };
    each(&ids, MAX_CONCURRENT_REQUESTS, stop).await
}

/// A name stands for all that runs of its command. A port stands only for the work that listens there.
async fn stop_named(servers: &Servers, text: &str, grace: Option<Duration>) -> anyhow::Result<()> {
    let (owner, item) = servers.find(text, Scope::Project).await?;
    let mut works = Vec::new();
    if item.options.name.as_deref() == Some(text) {
        works = runs::of(servers, &item, false).await?;
        works.retain(|work| work.ended_at.is_none() && work.id != item.id);
    }
    works.push(item);
    let stopped = try_join_all(works.iter().map(|work| run::stop(owner.clone(), &work.id, grace))).await?;
    stopped.iter().for_each(mention_sigkill);
    Ok(())
}

pub fn mention_sigkill(item: &Item) {
    if item.details.needed_kill == Some(true) {
        table::complain(&anyhow!("{} did not end within its grace period, and needed SIGKILL", item.id));
    }
}
