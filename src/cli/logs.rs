//! The `logs` subcommand.

mod filter;
mod printer;
mod source;

use std::cell::Cell;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use filter::Filter;
use futures_util::future::try_join_all;
use jiff::tz::TimeZone;
use printer::{Printer, Times};
pub use source::follow;
use source::{Extent, Source};

use super::client::Client;
use super::duration::{millis, parse_duration};
use super::ps::LISTED_ENDINGS;
use super::servers::{Place, Servers, scope_of};
use super::{runs, table};
use crate::board::Item;
use crate::http::backroom::work::Scope;
use crate::log::{Pattern, PatternOptions};
use crate::util::now_millis;

const MAX_CONTEXT_LINES: i64 = 1000;

#[derive(Args)]
pub struct Options {
    /// Keep printing until it ends. A name is followed across restarts
    #[arg(short, long)]
    follow: bool,
    /// Start with the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<usize>,
    /// Print only what was written in this last span of time, such as 30s or 5m. Several logs are merged by time
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Start each line with the time at which it was written. Several logs are merged by time
    #[arg(short, long)]
    timestamps: bool,
    /// Include a name's earlier runs, and with --here all work that has ended
    #[arg(short, long)]
    all: bool,
    /// Look only in this repository or worktree. With no ID, print all that runs or has failed in it
    #[arg(long)]
    here: bool,
    /// Print only the lines that match. Exit with 1 if none does
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Also print N lines before and after each match
    #[arg(short = 'C', long, value_name = "N", requires = "grep")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=MAX_CONTEXT_LINES))]
    context: Option<u16>,
    /// Match upper and lower case alike
    #[arg(short, long, requires = "grep")]
    ignore_case: bool,
    /// Names, :PORT, ids, or a unique prefix or suffix of each id. With several, each line starts with its own
    #[arg(required_unless_present = "here", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    #[command(flatten)]
    place: Place,
}

/// A piece of work whose log is wanted, and what the person calls it.
struct Wanted {
    label: String,
    client: Client,
    item: Item,
}

pub async fn logs(options: Options) -> anyhow::Result<ExitCode> {
    let pattern_options = PatternOptions { literal: false, ignore_case: options.ignore_case };
    let pattern = options.grep.as_ref().map(|pattern| Pattern::new(pattern, pattern_options)).transpose()?;
    let context = usize::from(options.context.unwrap_or(0));
    let since = options.since.map(|span| now_millis().saturating_sub_unsigned(millis(span)));
    let extent = Extent { tail: options.tail, since, follows: options.follow };
    let times = match (options.timestamps, since) {
        (true, _) => Times::Shown(TimeZone::system()),
        (false, Some(_)) => Times::Ordering,
        (false, None) => Times::Unused,
    };

    let servers = options.place.servers().await?;
    let wanted = wanted(&servers, &options).await?;
    let width = wanted.iter().map(|wanted| wanted.label.chars().count()).max().unwrap_or(0);
    let mut sources = Vec::new();
    for Wanted { label, client, item } in wanted {
        let prefix = if options.ids.len() == 1 { String::new() } else { format!("{label:width$} | ") };
        let filter = pattern.clone().map(|pattern| Filter::new(pattern, context));
        let is_service = runs::means_service(&label, &item);
        let works = if is_service || options.all {
            runs::of(&servers, &item, options.all).await?
        } else {
            vec![item]
        };
        let printer = Printer::new(prefix, filter, times.clone());
        sources.push(Source::open(servers.clone(), client, works, is_service, extent, printer)?);
    }

    let merged_at_once = if matches!(times, Times::Unused) { 1 } else { sources.len() };
    for group in sources.chunks_mut(merged_at_once) {
        print_merged(group).await?;
    }
    if options.follow {
        let active = Cell::new(sources.len());
        try_join_all(sources.iter_mut().map(|source| source.follow(&active))).await?;
    }
    let found_nothing = sources.iter().all(|source| source.printer.found_nothing());
    Ok(if found_nothing { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// There is at least one.
async fn wanted(servers: &Servers, options: &Options) -> anyhow::Result<Vec<Wanted>> {
    let mut wanted = Vec::new();
    for label in &options.ids {
        let (client, item) = servers.find(label, scope_of(options.here)).await?;
        wanted.push(Wanted { label: label.clone(), client, item });
    }
    if !wanted.is_empty() {
        return Ok(wanted);
    }
    let mut items = servers.services(Scope::Project).await?;
    items.retain(|item| options.all || item.ended_at.is_none() || item.failed == Some(true));
    let mut unnamed = servers.list(Scope::Project, if options.all { LISTED_ENDINGS } else { 0 }).await?;
    unnamed.retain(|item| item.options.name.is_none());
    items.extend(unnamed);
    items.sort_by_key(|item| item.started_at);
    ensure!(!items.is_empty(), "nothing runs in this project. --all includes work that has ended");
    for item in items {
        let label = table::short_label(&item).to_owned();
        wanted.push(Wanted { label, client: servers.newest().clone(), item });
    }
    Ok(wanted)
}

/// Prints what the logs hold now, in the order of time.
async fn print_merged(sources: &mut [Source]) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout());
    loop {
        for source in sources.iter_mut() {
            while source.printer.next_time().is_none() && source.read().await? {}
        }
        let printers = sources.iter_mut().map(|source| &mut source.printer);
        match printers
            .filter(|printer| printer.next_time().is_some())
            .min_by_key(|printer| printer.next_time())
        {
            Some(earliest) => earliest.print_next(&mut out)?,
            None => return Ok(out.flush()?),
        }
    }
}
