//! The subcommands that read a piece of work's output or wait for it: `logs` and `wait`.

mod printer;
mod wait;

use std::io;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use futures_util::future::try_join_all;
use printer::{Filter, Printer};
pub use wait::{exit_code, parse_duration};

use super::client::{Client, is_disconnect};
use super::servers::{Place, ask_owner, rediscover};
use crate::board::Item;
use crate::http::backroom::logs::Followed;
use crate::http::backroom::work::Scope;
use crate::json;
use crate::lines::Line;
use crate::log::{LastLine, LogDir, Pattern, PatternOptions, Reader};
use crate::opencode::{OutputPage, ShellId};

const MAX_CONTEXT_LINES: i64 = 1000;

#[derive(Subcommand)]
pub enum Verb {
    /// Print the output of one or more pieces of work
    Logs(Options),
    /// Wait for a piece of work to end, and exit with its code; or wait for a line or a port
    Wait(wait::Options),
}

#[derive(Args)]
#[group(id = "logs")]
pub struct Options {
    /// Keep printing until it ends
    #[arg(short, long)]
    follow: bool,
    /// Start with the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<usize>,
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
    /// Names, ids, or a unique prefix or suffix of each id. With several, each line starts with its own
    #[arg(required = true, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    #[command(flatten)]
    place: Place,
}

/// One log that is being printed.
struct Source {
    client: Client,
    id: ShellId,
    log: LogDir,
    printer: Printer,
}

pub async fn perform(verb: Verb) -> anyhow::Result<ExitCode> {
    match verb {
        Verb::Logs(options) => logs(options).await,
        Verb::Wait(options) => wait::wait(options).await,
    }
}

async fn logs(options: Options) -> anyhow::Result<ExitCode> {
    let pattern_options = PatternOptions { literal: false, ignore_case: options.ignore_case };
    let pattern = options.grep.map(|pattern| Pattern::new(&pattern, pattern_options)).transpose()?;
    let context = usize::from(options.context.unwrap_or(0));
    let width = options.ids.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let servers = options.place.servers().await?;
    let mut sources = Vec::new();
    for name in &options.ids {
        let (client, Item { id, .. }) = servers.find(name, Scope::All).await?;
        let prefix = if options.ids.len() > 1 { format!("{name:width$} | ") } else { String::new() };
        let filter = pattern.clone().map(|pattern| Filter::new(pattern, context));
        sources.push(Source { client, log: servers.log(&id), id, printer: Printer::new(prefix, filter) });
    }
    if options.follow {
        try_join_all(sources.iter_mut().map(|source| source.follow(options.tail))).await?;
    } else {
        for source in &mut sources {
            source.print(options.tail).await?;
        }
    }
    let found_nothing = sources.iter().all(|source| source.printer.found_nothing());
    Ok(if found_nothing { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Source {
    /// Prints what the log holds now, however fast it grows meanwhile. It reads the files, and spares the server.
    async fn print(&mut self, tail: Option<usize>) -> anyhow::Result<()> {
        let end = self.log.kept_range().with_context(|| self.unreadable())?.end;
        let mut reader = self.reader(tail, end)?;
        while reader.cursor() < end {
            let chunk = reader.read(LastLine::Take).with_context(|| self.unreadable())?;
            if chunk.dropped > 0 {
                self.printer.report_gap(&mut io::stdout())?;
            }
            self.printer.print(&chunk.text, &mut io::stdout())?;
            if chunk.at_end {
                break;
            }
        }
        self.printer.end_line(&mut io::stdout())?;
        // Only the work's record knows of output that was lost after the log's last byte.
        let path = format!("/backroom/work/{}/output?cursor={}&limit=0", self.id, reader.cursor());
        let last_page = async |client: &Client| client.get::<OutputPage>(&path).await;
        if ask_owner(&mut self.client, &self.id, is_disconnect, last_page).await?.truncated {
            self.printer.report_gap(&mut io::stdout())?;
        }
        Ok(())
    }

    async fn follow(&mut self, tail: Option<usize>) -> anyhow::Result<Item> {
        let end = self.log.kept_range().with_context(|| self.unreadable())?.end;
        let cursor = self.reader(tail, end)?.cursor();
        follow_from(&self.client, &self.id, cursor, &mut self.printer).await
    }

    /// A reader at the start of the log, or `tail` lines before `end`.
    fn reader(&self, tail: Option<usize>, end: u64) -> anyhow::Result<Reader> {
        let Some(lines) = tail else { return Ok(Reader::new(self.log.clone(), 0)) };
        let mut reader = Reader::new(self.log.clone(), end);
        reader.rewind_lines(lines).with_context(|| self.unreadable())?;
        Ok(reader)
    }

    fn unreadable(&self) -> String {
        format!("cannot read the log of {}", self.id)
    }
}

/// Prints all the output of a piece of work as it comes, and returns the work once it has ended.
pub async fn follow(client: &Client, id: &ShellId) -> anyhow::Result<Item> {
    follow_from(client, id, 0, &mut Printer::new(String::new(), None)).await
}

/// If the server goes away, it goes on at the same byte with the server that has the work next.
async fn follow_from(
    client: &Client,
    id: &ShellId,
    mut cursor: u64,
    printer: &mut Printer,
) -> anyhow::Result<Item> {
    let mut client = client.clone();
    loop {
        match follow_one_server(&client, id, &mut cursor, printer).await {
            Ok(Some(item)) => return Ok(item),
            Err(error) if !is_disconnect(&error) => return Err(error),
            Ok(None) | Err(_) => client = rediscover(&client, id).await?,
        }
    }
}

/// `None` if the stream stops before the work ends.
async fn follow_one_server(
    client: &Client,
    id: &ShellId,
    cursor: &mut u64,
    printer: &mut Printer,
) -> anyhow::Result<Option<Item>> {
    let mut lines = client.lines(&format!("/backroom/work/{id}/follow?cursor={cursor}")).await?;
    while let Some(Line::Whole(line)) = lines.next().await {
        if lines.was_cut() {
            break;
        }
        match json::decode(&line)? {
            Followed::Page(page) => {
                if page.truncated {
                    printer.report_gap(&mut io::stdout())?;
                }
                printer.print(&page.output, &mut io::stdout())?;
                *cursor = page.cursor;
            }
            Followed::Ended(item) | Followed::Released(item) => {
                printer.end_line(&mut io::stdout())?;
                return Ok(Some(*item));
            }
        }
    }
    Ok(None)
}
