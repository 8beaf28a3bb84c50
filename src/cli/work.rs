//! The subcommands for work: `run`, `ps`, `logs`, `wait`, `send`, `stop`, `rm` and `report`.
//! They reach every live server.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::signal::unix::{SignalKind, signal};

use super::client::Client;
use super::settings::{self, Settings};
use super::{report, table};
use crate::board::Item;
use crate::http::work::{Followed, Found, Run, Stop, Typed};
use crate::json;
use crate::lines::Line;
use crate::log::MAX_PAGE_BYTES;
use crate::opencode::{OutputPage, SessionId, ShellId, ShellStatus};
use crate::process::signal_number;
use crate::source::command::{Invocation, own_environment};
use crate::store::{RunRecord, StateDir};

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
    /// Type a line into a piece of work
    Send {
        #[command(flatten)]
        target: Target,
        #[arg(required_unless_present = "eof", allow_hyphen_values = true)]
        text: Option<String>,
        /// Then end its input
        #[arg(long)]
        eof: bool,
    },
    /// Stop work with all its descendants. Its log is kept
    Stop(Targets),
    /// Discard ended work and its log
    Rm(Targets),
    /// List work that runs elsewhere, from the execution events on standard input
    Report(report::Options),
}

#[derive(Args)]
pub struct Place {
    /// The state directory of the servers to reach
    #[arg(long, value_name = "DIR", value_parser = settings::folder)]
    state_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Target {
    /// An id, or a unique prefix or suffix of one
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
pub struct Targets {
    /// Ids, or a unique prefix or suffix of each
    #[arg(required = true, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    #[command(flatten)]
    place: Place,
}

/// The live servers of one state directory. There is at least one.
pub struct Servers {
    state: StateDir,
    /// Newest first.
    records: Vec<RunRecord>,
}

impl Place {
    pub fn servers(self) -> anyhow::Result<Servers> {
        let state = Settings::with_state_dir(self.state_dir).complete()?.state()?;
        let records = state.servers();
        if records.is_empty() {
            bail!("no server is running in {}. Start one with `backroom serve`", state.path().display());
        }
        Ok(Servers { state, records })
    }
}

impl Servers {
    pub fn clients(&self) -> impl Iterator<Item = Client> {
        self.records.iter().map(|record| Client::Socket(self.state.socket(&record.name)))
    }

    /// The work that a person means, and the server to ask about it.
    async fn find(&self, part: &str) -> anyhow::Result<(Client, ShellId)> {
        let newest = &self.records[0].name;
        let path = format!("/backroom/work/{}", utf8_percent_encode(part, NON_ALPHANUMERIC));
        let Found { item, server } = Client::Socket(self.state.socket(newest)).get(&path).await?;
        let owner = server.as_ref().filter(|server| self.state.is_alive(server)).unwrap_or(newest);
        Ok((Client::Socket(self.state.socket(owner)), item.id))
    }
}

impl Target {
    async fn find(self) -> anyhow::Result<(Client, ShellId)> {
        self.place.servers()?.find(&self.id).await
    }
}

impl Targets {
    /// Acts on all at once. One failure does not keep the others from being tried.
    async fn each(
        self,
        act: impl AsyncFn(Client, ShellId) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        let servers = self.place.servers()?;
        let one = async |part: &String| {
            let (client, id) = servers.find(part).await?;
            act(client, id).await
        };
        let results = futures_util::future::join_all(self.ids.iter().map(one)).await;
        let failures = results.into_iter().filter_map(Result::err).inspect(super::complain).count();
        Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

pub async fn perform(verb: Verb) -> anyhow::Result<ExitCode> {
    match verb {
        Verb::Run { session, wait, command, place } => {
            return run(&place.servers()?, session, wait, command).await;
        }
        Verb::Ps { all, json, place } => ps(&place.servers()?, all, json).await?,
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
        Verb::Send { target, text, eof } => {
            let (client, id) = target.find().await?;
            let typed = Typed { text: text.map(|text| text + "\n").unwrap_or_default(), close: eof };
            client.post::<()>(&format!("/backroom/work/{id}/input"), &typed).await?;
        }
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

/// The session of the agent that started us, if one did.
pub fn own_session() -> Option<SessionId> {
    std::env::var(crate::process::children::SESSION_VARIABLE).ok()?.parse().ok()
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

async fn follow(client: &Client, id: &ShellId) -> anyhow::Result<Item> {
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
fn exit_code(item: &Item) -> ExitCode {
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
