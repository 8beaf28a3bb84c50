//! The subcommands that read a piece of work's output or wait for it: `logs` and `wait`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::bail;
use clap::Subcommand;

use super::client::Client;
use super::servers::Target;
use super::table;
use crate::board::Item;
use crate::http::backroom::logs::Followed;
use crate::json;
use crate::lines::Line;
use crate::log::MAX_PAGE_BYTES;
use crate::opencode::{OutputPage, ShellId, ShellStatus};
use crate::process::signal_number;

#[derive(Subcommand)]
pub enum Verb {
    /// Print the output of a piece of work
    Logs {
        /// Keep printing until it ends
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Wait for a piece of work to end, and exit with its code
    Wait(Target),
}

pub async fn perform(verb: Verb) -> anyhow::Result<ExitCode> {
    match verb {
        Verb::Logs { follow: true, target } => {
            let (client, id) = target.find().await?;
            follow(&client, &id).await?;
        }
        Verb::Logs { follow: false, target } => {
            let (client, id) = target.find().await?;
            print_log(&client, &id).await?;
        }
        Verb::Wait(target) => {
            let (client, id) = target.find().await?;
            return Ok(exit_code(&client.post(&format!("/backroom/work/{id}/wait"), &()).await?));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints what the log holds now, however fast it grows meanwhile.
async fn print_log(client: &Client, id: &ShellId) -> anyhow::Result<()> {
    let (mut cursor, mut end) = (0, None);
    while end.is_none_or(|end| cursor < end) {
        let page: OutputPage =
            client.get(&format!("/backroom/work/{id}/output?cursor={cursor}&limit={MAX_PAGE_BYTES}")).await?;
        print_page(&page)?;
        end = if page.output.is_empty() { Some(0) } else { end.or(Some(page.size)) };
        cursor = page.cursor;
    }
    Ok(())
}

pub async fn follow(client: &Client, id: &ShellId) -> anyhow::Result<Item> {
    let mut lines = client.lines(&format!("/backroom/work/{id}/follow")).await?;
    while let Some(Line::Whole(line)) = lines.next().await {
        match json::decode(&line)? {
            Followed::Page(page) => print_page(&page)?,
            Followed::Ended(item) | Followed::Released(item) => return Ok(*item),
        }
    }
    bail!("the server went away before {id} ended")
}

fn print_page(page: &OutputPage) -> io::Result<()> {
    if page.truncated {
        writeln!(io::stderr(), "backroom: some output was dropped here")?;
    }
    let mut out = io::stdout().lock();
    out.write_all(page.output.as_bytes()).and_then(|()| out.flush())
}

/// The work's own code, or what a shell or `timeout` would give for its ending.
pub fn exit_code(item: &Item) -> ExitCode {
    let code = match (item.exit, item.signal.as_deref().and_then(signal_number), item.status) {
        (Some(code), ..) => code,
        (_, Some(signal), _) => 128 + signal,
        (.., ShellStatus::Timeout) => 124,
        (.., ShellStatus::Killed) => 143,
        _ => 125,
    };
    if item.exit.is_none() {
        let _ = writeln!(io::stderr(), "backroom: {}: {}", item.id, table::state(item));
    }
    ExitCode::from(u8::try_from(code).unwrap_or(1))
}
