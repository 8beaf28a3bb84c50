//! `ps`: lists work, and names the services that have failed.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Args;

use super::servers::{Place, Servers, scope_of};
use super::{connect, table};
use crate::board::Item;
use crate::json;
use crate::opencode::ShellStatus;
use crate::util::{Millis, now_millis};

/// How many endings `--all` includes.
pub const LISTED_ENDINGS: u32 = 1000;
const MAX_NAMED_FAILURES: usize = 10;

#[derive(Args)]
pub struct Options {
    /// Also list work that has ended
    #[arg(short, long)]
    all: bool,
    /// List only the work of this repository or worktree
    #[arg(long)]
    here: bool,
    /// Print an array of work items
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

pub async fn ps(options: Options) -> anyhow::Result<ExitCode> {
    let state = options.place.state()?;
    let (servers, scope) = (Servers::of(state.clone()).await?, scope_of(options.here));
    let mut items = servers.list(scope, if options.all { LISTED_ENDINGS } else { 0 }).await?;
    let in_order = |item: &Item| (item.status == ShellStatus::Running, item.ended_at, item.started_at);
    if options.json {
        items.sort_by_key(in_order);
        writeln!(io::stdout(), "{}", table::escape_json(&json::encode(&items)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let failures = servers.services(scope).await?.into_iter().filter(|item| item.failed == Some(true));
    let (waiting, failed): (Vec<_>, Vec<_>) = failures.partition(|item| item.service.restart_at.is_some());
    items.retain(|item| waiting.iter().all(|waiting| waiting.id != item.id));
    items.extend(waiting);
    items.sort_by_key(in_order);

    let (now, home) = (now_millis(), std::env::home_dir());
    let terminal = io::stdout().is_terminal().then(table::Terminal::detect);
    io::stdout().write_all(table::render(&items, now, home.as_deref(), terminal).as_bytes())?;
    // These are no rows, so a program that reads the table does not get them.
    io::stderr().write_all(describe_failures(failed, now, home.as_deref()).as_bytes())?;
    if items.is_empty() {
        connect::mention_if_unused(&state);
    }
    Ok(ExitCode::SUCCESS)
}

/// The newest come first.
fn describe_failures(mut failed: Vec<Item>, now: Millis, home: Option<&Path>) -> String {
    if failed.is_empty() {
        return String::new();
    }
    failed.sort_by_key(|item| std::cmp::Reverse(item.ended_at));
    let mut text = String::from("\n");
    for item in failed.iter().take(MAX_NAMED_FAILURES) {
        let (name, directory) = (table::label(item), table::from_home(&item.directory, home));
        let ago = table::duration(now - item.ended_at.unwrap_or(now));
        let mut line = format!("{name} in {directory} {} {ago} ago", table::failure(item));
        line.extend(
            item.service.restart_error.iter().map(|why| format!(", and was not started again: {why}")),
        );
        text += &(table::printable(&line) + "\n");
    }
    if failed.len() > MAX_NAMED_FAILURES {
        text += &format!("{} more have failed\n", failed.len() - MAX_NAMED_FAILURES);
    }
    text + "`logs NAME` says why, `restart NAME` starts it, and `rm NAME` forgets it.\n"
}
