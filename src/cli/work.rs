//! The subcommands for work: `run`, `ps`, `stop`, `rm` and `report`. They reach every live server.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::Subcommand;
use tokio::signal::unix::{SignalKind, signal};

use super::client::Client;
use super::logs::{exit_code, follow};
use super::servers::{Place, Servers, Targets, own_session};
use super::{report, table};
use crate::board::Item;
use crate::http::backroom::work::{Run, Stop};
use crate::json;
use crate::opencode::{SessionId, ShellId, ShellStatus};
use crate::source::command::{Invocation, own_environment};

/// How many endings `ps --all` shows.
const LISTED_ENDINGS: u32 = 1000;

#[derive(Subcommand)]
pub enum Verb {
    /// Start a command in this directory and environment, and print its id
    Run {
        /// The session that it belongs to [default: $BACKROOM_SESSION]
        #[arg(long, value_name = "ID")]
        session: Option<SessionId>,
        /// Print its output instead, and exit with its code. Ctrl-C stops it
        #[arg(long)]
        wait: bool,
        /// The program and its arguments, or one quoted line for your shell
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<String>,
        #[command(flatten)]
        place: Place,
    },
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
    Stop(Targets),
    /// Discard ended work and its log
    Rm(Targets),
    /// List work that runs elsewhere, from the execution events on standard input
    Report(report::Options),
}

pub async fn perform(verb: Verb) -> anyhow::Result<ExitCode> {
    match verb {
        Verb::Run { session, wait, command, place } => {
            return run(&place.servers()?, session, wait, command).await;
        }
        Verb::Ps { all, json, place } => ps(&place.servers()?, all, json).await?,
        Verb::Stop(targets) => return targets.each(async |client, id| stop(&client, &id).await).await,
        Verb::Report(options) => return report::report(options).await,
        Verb::Rm(targets) => {
            return targets
                .each(async |client, id| client.delete(&format!("/backroom/work/{id}")).await)
                .await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn run(
    servers: &Servers,
    session: Option<SessionId>,
    wait: bool,
    words: Vec<String>,
) -> anyhow::Result<ExitCode> {
    let (argv, command) = match &words[..] {
        [line] if line.contains(char::is_whitespace) && !std::path::Path::new(line).is_file() => {
            (Invocation::in_shell(line, None).argv, Some(line.clone()))
        }
        _ => (words, None),
    };
    let cwd =
        std::env::current_dir().context("cannot read the current directory")?.to_string_lossy().into_owned();
    let run = Run {
        argv,
        command,
        cwd,
        environment: own_environment(),
        session: session.or_else(own_session),
        ..Run::default()
    };
    let mut interrupt = signal(SignalKind::interrupt())?;
    // A server refuses a session that is live in another, so the first to accept is the right one.
    let mut started = Err(anyhow::anyhow!("no server answered"));
    for client in servers.clients().take(if run.session.is_some() { usize::MAX } else { 1 }) {
        started = client.post::<Item>("/backroom/work", &run).await.map(|item| (client, item.id));
        if started.is_ok() {
            break;
        }
    }
    let (client, id) = started?;
    if !wait {
        writeln!(io::stdout(), "{id}")?;
        return Ok(ExitCode::SUCCESS);
    }
    tokio::select! {
        ended = follow(&client, &id) => Ok(exit_code(&ended?)),
        _ = interrupt.recv() => stop(&client, &id).await.map(|()| ExitCode::from(130)),
    }
}

async fn ps(servers: &Servers, all: bool, as_json: bool) -> anyhow::Result<()> {
    let mut items: Vec<Item> = Vec::new();
    for (index, client) in servers.clients().enumerate() {
        // Endings are in the shared database, so one server gives them all.
        let ended = if all && index == 0 { LISTED_ENDINGS } else { 0 };
        items.extend(client.get::<Vec<Item>>(&format!("/backroom/work?ended={ended}")).await?);
    }
    items.sort_by_key(|item| (item.status == ShellStatus::Running, item.ended_at, item.started_at));
    let text = match as_json {
        true => table::escape_json(&json::encode(&items)) + "\n",
        false => table::render(
            &items,
            crate::util::now_millis(),
            io::stdout().is_terminal().then(table::Terminal::detect),
        ),
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

async fn stop(client: &Client, id: &ShellId) -> anyhow::Result<()> {
    client
        .post::<Item>(&format!("/backroom/work/{id}/stop"), &Stop { session: own_session() })
        .await
        .map(drop)
}
