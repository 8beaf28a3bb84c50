//! The `wait` subcommand, and the exit code that stands for an ending.

mod http;

use std::io::{self, Write};
use std::num::NonZeroU16;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use clap::Args;
use http::HttpTarget;

use super::client::{Client, is_disconnect};
use super::duration::{millis, parse_duration};
use super::runs::{self, port_holder};
use super::servers::{Servers, Target, encode, rediscover};
use super::table::{self, complain};
use crate::board::Item;
use crate::http::backroom::logs::until::{WaitResult, Waited};
use crate::http::backroom::work::Scope;
use crate::http::backroom::work::services::Next;
use crate::log::Pattern;
use crate::opencode::ShellStatus;
use crate::process::signal_number;
use crate::util::sleep_until;

/// What `timeout` exits with.
const TIMED_OUT: u8 = 124;
/// How often a wait for one port looks at whether the work has taken another.
const OTHER_PORT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a wait that has failed may take to find out who holds its port.
const HOLDER_TIMEOUT: Duration = Duration::from_secs(3);
const HTTP_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Options {
    /// Wait until a line of its output matches, and print that line. Exit with 1 if it ends first
    #[arg(long = "match", value_name = "REGEX", conflicts_with_all = ["port", "http"], allow_hyphen_values = true)]
    pattern: Option<String>,
    /// Match only output from now on
    #[arg(long, requires = "pattern")]
    new: bool,
    /// Wait until it listens on this TCP port, or on any, which is then printed. Exit with 1 if it ends first
    #[arg(long, value_name = "N")]
    port: Option<Option<NonZeroU16>>,
    /// Wait until this path on one of its ports, or this URL, answers with a status below 400
    #[arg(long, value_name = "PATH_OR_URL")]
    http: Option<HttpTarget>,
    /// Give up after this long, such as 30s or 5m, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    target: Target,
}

/// How the wait for one piece of work came out.
enum Progress {
    /// With what is to be printed.
    Reached(Option<String>),
    Ended,
    TimedOut,
}

struct Waiter {
    servers: Servers,
    client: Client,
    /// The work that is being waited for, as it was last seen.
    item: Item,
    deadline: Option<Instant>,
    /// What was last seen that fell short of the goal.
    obstacle: Option<String>,
}

impl Options {
    fn wanted_port(&self) -> Option<u16> {
        self.port.flatten().map(NonZeroU16::get)
    }

    /// Completes "It ended before …". `None` for a plain wait.
    fn goal(&self) -> Option<String> {
        match (&self.pattern, &self.http, self.port) {
            (Some(pattern), ..) => Some(format!("a line matched `{pattern}`")),
            (_, Some(target), _) => Some(format!("{target} answered")),
            (.., Some(Some(port))) => Some(format!("it listened on port {port}")),
            (.., Some(None)) => Some("it listened on a port".to_owned()),
            (None, None, None) => None,
        }
    }
}

pub async fn wait(options: Options) -> anyhow::Result<ExitCode> {
    options.pattern.as_deref().map(Pattern::regex).transpose()?;
    let deadline = options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let servers = options.target.place.servers().await?;
    let (client, mut item) = servers.find(&options.target.id, Scope::All).await?;
    let follows_name = runs::means_service(&options.target.id, &item) && options.goal().is_some();
    if follows_name && options.pattern.is_some() {
        // The line may be from the command that left this work running. New lines go to the first that runs.
        let run = runs::of(&servers, &item, false).await?;
        item = run.into_iter().find(|work| !options.new || work.ended_at.is_none()).unwrap_or(item);
    }
    let mut cursor = if options.new { servers.log(&item.id).kept_range()?.end } else { 0 };
    let mut waiter = Waiter { servers, client, item, deadline, obstacle: None };
    let progress = loop {
        match waiter.pursue(&options, std::mem::take(&mut cursor)).await? {
            Progress::Ended if follows_name => {
                if let Some(progress) = waiter.move_on().await? {
                    break progress;
                }
            }
            progress => break progress,
        }
    };
    waiter.conclude(progress, &options).await
}

impl Waiter {
    async fn pursue(&mut self, options: &Options, cursor: u64) -> anyhow::Result<Progress> {
        match (&options.pattern, &options.http, options.port) {
            (Some(pattern), ..) => {
                let waited = self.ask(&format!("match={}&cursor={cursor}", encode(pattern)), None).await?;
                Ok(progress_of(waited, |waited| waited.line.map(|line| line.text)))
            }
            (_, Some(target), _) => self.until_answered(target, options.wanted_port()).await,
            (.., Some(Some(port))) => self.until_listening_on(port.get()).await,
            (.., Some(None)) => {
                let waited = self.ask("port=any", None).await?;
                Ok(progress_of(waited, |waited| runs::ports_of(&waited).first().map(u16::to_string)))
            }
            (None, None, None) => Ok(progress_of(self.ask("", None).await?, |_| None)),
        }
    }

    /// A program may open several ports in turn, so another port is a failure only if the wanted one is taken.
    async fn until_listening_on(&mut self, port: u16) -> anyhow::Result<Progress> {
        let mut others = Vec::new();
        loop {
            let waited = self.ask(&format!("port={port}"), Some(OTHER_PORT_INTERVAL)).await?;
            if waited.result != WaitResult::Timeout {
                return Ok(progress_of(waited, |_| None));
            }
            let seen = runs::ports_of(&waited);
            if !seen.is_empty() && seen != others {
                let elsewhere =
                    format!("{} listens on {}, not on {port}", table::label(&self.item), table::ports(&seen));
                if let Some(holder) = port_holder(&self.servers, port, &self.item).await {
                    bail!("{elsewhere}\n{holder}{}", runs::last_lines(&self.servers, &self.item));
                }
                complain(&anyhow!(elsewhere));
                others = seen;
            }
            if self.is_overdue() {
                return Ok(Progress::TimedOut);
            }
        }
    }

    /// A path is tried on `port`, or else on each port of the work.
    async fn until_answered(&mut self, target: &HttpTarget, port: Option<u16>) -> anyhow::Result<Progress> {
        loop {
            let mut ports = Vec::new();
            if target.needs_port() {
                let condition = port.map_or("port=any".to_owned(), |port| format!("port={port}"));
                match self.ask(&condition, None).await? {
                    waited if waited.result != WaitResult::Listening => {
                        return Ok(progress_of(waited, |_| None));
                    }
                    waited => ports = port.map_or_else(|| runs::ports_of(&waited), |port| vec![port]),
                }
            }
            // A wait that is overdue already still gets one try.
            let cut_off = self.deadline.map(|deadline| deadline.max(Instant::now() + HTTP_INTERVAL));
            tokio::select! {
                answer = target.probe(&ports) => match answer {
                    Ok(url) => return Ok(Progress::Reached(Some(url))),
                    Err(obstacle) => self.obstacle = Some(obstacle),
                },
                () = sleep_until(cut_off) => return Ok(Progress::TimedOut),
            }
            let waited = self.ask("", Some(HTTP_INTERVAL)).await?;
            if waited.result == WaitResult::Ended || self.is_overdue() {
                return Ok(progress_of(waited, |_| None));
            }
        }
    }

    /// Has the work's server wait, for `longest` at most. `condition` is a query string.
    async fn ask(&mut self, condition: &str, longest: Option<Duration>) -> anyhow::Result<Waited> {
        loop {
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let mut path = format!("/backroom/work/{}/until?{condition}", self.item.id);
            path.extend(
                left.into_iter().chain(longest).min().map(|time| format!("&timeoutMillis={}", millis(time))),
            );
            match self.client.get::<Waited>(&path).await {
                Err(error) if is_disconnect(&error) => tokio::select! {
                    successor = rediscover(&self.client, &self.item.id) => self.client = successor?,
                    () = sleep_until(self.deadline) => {
                        return Ok(Waited { result: WaitResult::Timeout, line: None, ports: None, item: self.item.clone() });
                    }
                },
                waited => return waited.inspect(|waited| self.item = waited.item.clone()),
            }
        }
    }

    /// Goes on to what follows the ended work in its service. Gives how the wait came out if nothing does.
    async fn move_on(&mut self) -> anyhow::Result<Option<Progress>> {
        if self.item.service.restart_at.is_some() {
            complain(&anyhow!(
                "{}: {}, so it is started again",
                table::label(&self.item),
                table::state(&self.item)
            ));
        }
        Ok(match runs::next(&mut self.client, &self.item.id, self.deadline).await? {
            Next::Found { item } => {
                self.item = *item;
                None
            }
            Next::Coming => Some(Progress::TimedOut),
            Next::Nothing => Some(Progress::Ended),
        })
    }

    fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    async fn conclude(self, progress: Progress, options: &Options) -> anyhow::Result<ExitCode> {
        let (item, id) = (&self.item, &self.item.id);
        let (mut message, code) = match (progress, options.goal()) {
            (Progress::Reached(text), _) => {
                text.map(|text| writeln!(io::stdout(), "{text}")).transpose()?;
                return Ok(ExitCode::SUCCESS);
            }
            (Progress::Ended, None) => return Ok(exit_code(item)),
            (Progress::Ended, Some(goal)) => (format!("{id} ended before {goal}: {}", table::state(item)), 1),
            (Progress::TimedOut, goal) => (
                format!("{id}: the wait timed out before {}", goal.as_deref().unwrap_or("it ended")),
                TIMED_OUT,
            ),
        };
        message.extend(self.obstacle.map(|obstacle| format!("\n{obstacle}")));
        if options.port.is_some() || options.http.is_some() {
            // A server that has gone would be waited for, and the time is up.
            if let Some(port) = options.wanted_port().or(item.service.assigned_port)
                && let Ok(Some(holder)) =
                    tokio::time::timeout(HOLDER_TIMEOUT, port_holder(&self.servers, port, item)).await
            {
                message += &format!("\n{holder}");
            }
            message += &runs::last_lines(&self.servers, item);
        }
        complain(&anyhow!(message));
        Ok(ExitCode::from(code))
    }
}

fn progress_of(waited: Waited, to_print: impl FnOnce(Waited) -> Option<String>) -> Progress {
    match waited.result {
        WaitResult::Matched | WaitResult::Listening => Progress::Reached(to_print(waited)),
        WaitResult::Ended => Progress::Ended,
        WaitResult::Timeout => Progress::TimedOut,
    }
}

/// The work's own code, or what a shell or `timeout` would give for its ending.
pub fn exit_code(item: &Item) -> ExitCode {
    if let Some(code) = item.exit {
        return ExitCode::from(u8::try_from(code).unwrap_or(1));
    }
    let _ = writeln!(io::stderr(), "backroom: {}: {}", item.id, table::state(item));
    ExitCode::from(match (item.signal.as_deref().and_then(signal_number), item.status) {
        (Some(signal), _) => u8::try_from(128 + signal).unwrap_or(1),
        (None, ShellStatus::Timeout) => TIMED_OUT,
        (None, ShellStatus::Killed) => 143,
        (None, _) => 125,
    })
}
