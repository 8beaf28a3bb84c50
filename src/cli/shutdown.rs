//! `servers` and `shutdown`. They go by the run records alone, so they work on a server of any version, and start none.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::Args;
use futures_util::future::join_all;
use serde::Serialize;

use super::servers::Place;
use super::table::{self, printable};
use crate::json;
use crate::process::Signal;
use crate::store::{RunRecord, StateDir};
use crate::util::{now_millis, parse_millis};

/// A server needs about 2 s at most.
const EXIT_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Args)]
pub struct ListOptions {
    /// Print an array of servers
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
pub struct Options {
    /// End only the servers with these process ids
    #[arg(value_name = "PID")]
    pids: Vec<i32>,
    #[command(flatten)]
    place: Place,
}

/// A run record without its token.
#[derive(Serialize)]
struct Listed {
    pid: i32,
    version: String,
    url: String,
    started: String,
    background: bool,
}

pub fn list(options: ListOptions) -> anyhow::Result<()> {
    let listed = |RunRecord { pid, version, url, started, background, .. }| Listed {
        pid,
        version,
        url,
        started,
        background,
    };
    let servers: Vec<_> = options.place.state()?.run().servers().into_iter().map(listed).collect();
    let mut out = io::stdout();
    if options.json {
        return Ok(writeln!(out, "{}", table::escape_json(&json::encode(&servers)))?);
    }
    writeln!(out, "{:9}{:9}{:12}{:8}URL", "PID", "VERSION", "KIND", "TIME")?;
    for Listed { pid, version, url, started, background } in servers {
        let kind = if background { "background" } else { "serve" };
        let time = table::duration(parse_millis(&started).map_or(0, |started| now_millis() - started));
        writeln!(out, "{pid:<8} {:8} {kind:11} {time:7} {}", printable(&version), printable(&url))?;
    }
    Ok(())
}

pub async fn shutdown(Options { pids, place }: Options) -> anyhow::Result<()> {
    let state = place.state()?;
    let mut servers = state.run().servers();
    if let Some(pid) = pids.iter().find(|pid| servers.iter().all(|server| server.pid != **pid)) {
        bail!("no server has the pid {pid}. `backroom servers` lists them");
    }
    servers.retain(|server| pids.is_empty() || pids.contains(&server.pid));
    if servers.is_empty() {
        writeln!(io::stdout(), "No server is running.")?;
    }
    end_all(&state, &servers).await?;
    Ok(servers.iter().try_for_each(|server| writeln!(io::stdout(), "Ended {}.", describe(server)))?)
}

/// One failure does not keep the others from ending.
pub async fn end_all(state: &StateDir, servers: &[RunRecord]) -> anyhow::Result<()> {
    let end_one =
        async |server| end(state, server).await.with_context(|| format!("cannot end {}", describe(server)));
    join_all(servers.iter().map(end_one)).await.into_iter().collect()
}

pub fn describe(server: &RunRecord) -> String {
    format!("the server at {} (pid {})", printable(&server.url), server.pid)
}

async fn end(state: &StateDir, server: &RunRecord) -> anyhow::Result<()> {
    let Some(process) = server.name.process() else {
        if state.run().is_alive(&server.name) {
            bail!("its process cannot be seen from here. It may be in a container");
        }
        return Ok(());
    };
    process.signal(Signal::TERM);
    // A suspended server would not act on the first signal.
    process.signal(Signal::CONT);
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while process.is_alive() {
        if Instant::now() >= deadline {
            bail!("it still runs {} s after SIGTERM", EXIT_TIMEOUT.as_secs());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
