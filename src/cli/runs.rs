//! What the subcommands ask about the runs of a service, and how they explain one that went wrong.

use std::time::Instant;

use super::client::{Client, is_disconnect, refusal_code};
use super::servers::{Servers, ask_owner};
use super::table;
use crate::board::Item;
use crate::http::backroom::logs::until::Waited;
use crate::http::backroom::work::Scope;
use crate::http::backroom::work::services::Next;
use crate::log::Reader;
use crate::opencode::ShellId;

/// How much of a log explains a failure.
const LAST_LINES: usize = 15;
const LAST_LINES_BYTES: u64 = 8 << 10;

/// Whether the text by which a person found this work stands for its whole service. An id stands for itself.
pub fn means_service(text: &str, item: &Item) -> bool {
    item.options.name.as_ref().is_some_and(|name| name == text || text.starts_with(':'))
}

/// The command and the leftovers of the item's run, or of `all` the runs of its name. Oldest first, and never empty.
pub async fn of(servers: &Servers, item: &Item, all: bool) -> anyhow::Result<Vec<Item>> {
    if item.options.name.is_none() {
        return Ok(vec![item.clone()]);
    }
    Ok(servers.get(&format!("/backroom/work/{}/runs?all={all}", item.id)).await?.1)
}

/// What follows ended work in its service. A restart that is coming is waited for until the deadline.
pub async fn next(owner: &mut Client, id: &ShellId, deadline: Option<Instant>) -> anyhow::Result<Next> {
    let path = format!("/backroom/work/{id}/next");
    loop {
        match ask_owner(owner, id, is_disconnect, async |client| client.get(&path).await).await {
            Ok(Next::Coming) if deadline.is_none_or(|deadline| Instant::now() < deadline) => {}
            Err(error) if refusal_code(&error) == Some("unknown-work") => return Ok(Next::Nothing),
            next => return next,
        }
    }
}

/// The ports that a wait saw, with the one that `up` gave the work first.
pub fn ports_of(waited: &Waited) -> Vec<u16> {
    let mut ports = waited.ports.clone().unwrap_or_default();
    ports.sort_by_key(|&port| Some(port) != waited.item.service.assigned_port);
    ports
}

/// A sentence on who holds the port, unless nobody does, or the service of `item`.
pub async fn port_holder(servers: &Servers, port: u16, item: &Item) -> Option<String> {
    let holder = match servers.find(&format!(":{port}"), Scope::All).await {
        Ok((_, holder)) => holder,
        Err(error) => return (refusal_code(&error) == Some("port-unlisted")).then(|| error.to_string()),
    };
    let (label, directory) = (table::label(&holder), &holder.directory);
    let is_itself = label == table::label(item) && *directory == item.directory;
    (!is_itself).then(|| format!("Port {port} is held by {label} in {directory}: {}", holder.command))
}

/// The end of the work's log, as further lines of a message.
pub fn last_lines(servers: &Servers, item: &Item) -> String {
    let mut end =
        Reader::new(servers.log(&item.id), u64::MAX).read_back(LAST_LINES_BYTES).unwrap_or_default();
    end.keep_last_lines(LAST_LINES);
    let label = table::short_label(item);
    end.text.lines().map(|line| format!("\n{label} | {}", line.replace('\t', "    "))).collect()
}
