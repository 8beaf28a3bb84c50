//! `up`: has a server start the services of a Procfile, and says how each is doing.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::client::{Client, is_disconnect};
use super::servers::{Place, Servers, ask_owner, current_directory};
use super::table::{self, complain};
use super::work::MAX_CONCURRENT_REQUESTS;
use super::{run, runs};
use crate::board::Item;
use crate::http::backroom::logs::until::Waited;
use crate::http::backroom::work::services::{Next, Up, UpResult};
use crate::http::backroom::work::{Scope, project_root};
use crate::opencode::ShellId;
use crate::process::children::SESSION_VARIABLE;
use crate::process::{Attributes, WindowSize};
use crate::source::command::{environment_warnings, own_environment};
use crate::util::{Millis, now_millis};
use crate::work::RestartPolicy;

/// In the order of preference.
const FILE_NAMES: [&str; 2] = ["Procfile.dev", "Procfile"];
/// A service that does not listen counts as started once it has lived this long.
const SETTLING_MILLIS: Millis = 1000;

#[derive(Args)]
pub struct Options {
    /// Start only these
    #[arg(value_name = "NAME")]
    services: Vec<String>,
    /// The Procfile [default: the nearest Procfile.dev or Procfile, up to the repository's root]
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Start each again when it fails, after a pause that doubles from 1s to 30s
    #[arg(long, value_name = "WHEN", value_parser = run::restart_policy())]
    restart: Option<RestartPolicy>,
    #[command(flatten)]
    place: Place,
}

pub async fn up(options: Options) -> anyhow::Result<ExitCode> {
    let file = real_place(&options.file.map_or_else(nearest_procfile, Ok)?)?;
    let mut environment = own_environment();
    // The services are the project's, whether a person or an agent brings them up.
    environment.remove(SESSION_VARIABLE);
    if options.place.state_dir.is_some() {
        // A line that runs `backroom wait` must reach the same servers.
        environment.insert("BACKROOM_STATE_DIR".into(), options.place.state()?.path().display().to_string());
    }
    let request = Up {
        procfile: file.to_str().context("the Procfile's path is not UTF-8")?.to_owned(),
        names: options.services,
        environment,
        // They are read first, because starting a background server raises one of our limits.
        attributes: Attributes::own(),
        size: WindowSize::of_own_terminal(),
        restart: options.restart,
    };
    environment_warnings().for_each(|warning| complain(&anyhow!(warning)));
    let servers = options.place.servers().await?;
    let start = async |client: &Client| client.post::<Vec<UpResult>>("/backroom/services/up", &request).await;
    let (_, results) = servers.first_to_accept(start).await?;
    for UpResult { started, .. } in &results {
        run::warn(started);
        if options.restart.is_some() && started.item.service.restart.is_none() {
            let name = table::label(&started.item);
            complain(&anyhow!("{name} already runs without --restart. To change that, stop it first"));
        }
    }

    // The second round sees what became of the quick ones while the slow ones were waited for.
    let first = settle_all(&servers, results.iter().map(|result| &result.started.item)).await?;
    let settled = settle_all(&servers, first.iter().map(|waited| &waited.item)).await?;
    report(&servers, &results, &settled).await
}

/// The Procfile that `up` takes when it is given none.
pub fn nearest_procfile() -> anyhow::Result<PathBuf> {
    let here = PathBuf::from(current_directory()?);
    let root = project_root(&here);
    let folders = here.ancestors().take_while(|folder| folder.starts_with(root));
    let mut files = folders.flat_map(|folder| FILE_NAMES.map(|name| folder.join(name)));
    files.find(|file| file.is_file()).with_context(|| {
        let above = if root == here { String::new() } else { format!(", or above it in {}", root.display()) };
        format!(
            "there is no Procfile.dev or Procfile in {}{above}. It has a line for each service, such as \
             `web: npm run dev`",
            here.display()
        )
    })
}

/// The file's path with its folder resolved. The file itself may be a link, and its services still start here.
pub fn real_place(file: &Path) -> anyhow::Result<PathBuf> {
    let file = std::path::absolute(file)?;
    let (folder, name) =
        file.parent().zip(file.file_name()).with_context(|| format!("{} is no file", file.display()))?;
    Ok(folder.canonicalize().with_context(|| folder.display().to_string())?.join(name))
}

async fn settle_all(servers: &Servers, items: impl Iterator<Item = &Item>) -> anyhow::Result<Vec<Waited>> {
    let waits = stream::iter(items).map(|item| settle(servers, &item.id));
    waits.buffered(MAX_CONCURRENT_REQUESTS).try_collect().await
}

/// Waits until the work listens, has ended or has lived long enough. A command that leaves its server running and
/// exits with 0 is followed to that server.
async fn settle(servers: &Servers, id: &ShellId) -> anyhow::Result<Waited> {
    let (mut client, mut item) = servers.find(id, Scope::All).await?;
    let settled_at = item.started_at + SETTLING_MILLIS;
    loop {
        let left = (settled_at - now_millis()).clamp(0, SETTLING_MILLIS);
        let path = format!("/backroom/work/{}/until?port=any&timeoutMillis={left}", item.id);
        let waited: Waited =
            ask_owner(&mut client, &item.id, is_disconnect, async |client| client.get(&path).await).await?;
        if waited.item.exit != Some(0) {
            return Ok(waited);
        }
        match runs::next(&mut client, &item.id, None).await? {
            Next::Found { item: leftover } => item = *leftover,
            Next::Coming | Next::Nothing => return Ok(waited),
        }
    }
}

async fn report(servers: &Servers, results: &[UpResult], settled: &[Waited]) -> anyhow::Result<ExitCode> {
    let width = settled.iter().map(|waited| table::label(&waited.item).chars().count()).max().unwrap_or(0);
    for (result, waited) in results.iter().zip(settled) {
        let (item, ports) = (&waited.item, runs::ports_of(waited));
        let state = match item.service.assigned_port {
            _ if item.ended_at.is_some() => table::state(item),
            _ if !ports.is_empty() => format!("listening on {}", table::ports(&ports)),
            Some(port) => format!("running with PORT={port}"),
            None => "running".to_owned(),
        };
        let since = if result.was_running { " (already up)" } else { "" };
        writeln!(io::stdout(), "{:width$}  {state}{since}", table::label(item))?;
    }
    let mut code = ExitCode::SUCCESS;
    for item in settled
        .iter()
        .map(|waited| &waited.item)
        .filter(|item| item.ended_at.is_some() && item.exit != Some(0))
    {
        let mut message = format!("{} did not stay up: {}", table::label(item), table::state(item));
        if item.service.restart.is_some() {
            message += ". It is started again until you stop it";
        }
        if let Some(port) = item.service.assigned_port {
            message.extend(runs::port_holder(servers, port, item).await.map(|holder| format!("\n{holder}")));
        }
        complain(&anyhow!(message + &runs::last_lines(servers, item)));
        code = ExitCode::FAILURE;
    }
    Ok(code)
}
