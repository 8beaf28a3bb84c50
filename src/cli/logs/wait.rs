//! The `wait` subcommand, and the exit code that stands for an ending.

use std::io::{self, Write};
use std::num::NonZeroU16;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::Args;

use crate::board::Item;
use crate::cli::client::{Client, is_disconnect};
use crate::cli::servers::{Target, rediscover};
use crate::cli::table;
use crate::http::backroom::logs::until::{WaitResult, Waited};
use crate::http::backroom::work::Scope;
use crate::log::Pattern;
use crate::opencode::{ShellId, ShellStatus};
use crate::process::signal_number;
use crate::util::sleep_until;

/// What `timeout` exits with.
const TIMED_OUT: u8 = 124;

#[derive(Args)]
pub struct Options {
    /// Wait until a line of its output matches, and print that line. Exit with 1 if it ends first
    #[arg(long = "match", value_name = "REGEX", conflicts_with = "port", allow_hyphen_values = true)]
    pattern: Option<String>,
    /// Wait until it listens on this TCP port. Exit with 1 if it ends first
    #[arg(long, value_name = "N")]
    port: Option<NonZeroU16>,
    /// Give up after this long, such as 30s or 5m, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, thiserror::Error)]
#[error("expected a duration such as 500ms, 30s, 5m or 1h30m")]
pub struct BadDuration;

/// A number with no unit is in seconds.
pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    if let Ok(seconds) = text.parse::<f64>() {
        return Duration::try_from_secs_f64(seconds).map_err(|_| BadDuration);
    }
    let signed: jiff::SignedDuration = text.parse().map_err(|_| BadDuration)?;
    signed.try_into().map_err(|_| BadDuration)
}

pub async fn wait(options: Options) -> anyhow::Result<ExitCode> {
    let mut query = form_urlencoded::Serializer::new(String::new());
    let mut goal = None;
    if let Some(pattern) = &options.pattern {
        Pattern::regex(pattern)?;
        query.append_pair("match", pattern);
        goal = Some(format!("a line matched `{pattern}`"));
    }
    if let Some(port) = options.port {
        query.append_pair("port", &port.to_string());
        goal = Some(format!("it listened on port {port}"));
    }
    let condition = query.finish();
    let deadline = options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));

    let (mut client, id) = options.target.find(Scope::All).await?;
    let waited = loop {
        match ask(&client, &id, &condition, deadline).await {
            Err(error) if is_disconnect(&error) => tokio::select! {
                successor = rediscover(&client, &id) => client = successor?,
                () = sleep_until(deadline) => return timed_out(&id, goal),
            },
            waited => break waited?,
        }
    };
    if let Some(line) = waited.line {
        writeln!(io::stdout(), "{}", line.text)?;
    }
    match (waited.result, goal) {
        (WaitResult::Matched | WaitResult::Listening, _) => Ok(ExitCode::SUCCESS),
        (WaitResult::Ended, None) => Ok(exit_code(&waited.item)),
        (WaitResult::Ended, Some(goal)) => bail!("{id} ended before {goal}: {}", table::state(&waited.item)),
        (WaitResult::Timeout, goal) => timed_out(&id, goal),
    }
}

/// Has one server wait. `condition` is a query string.
async fn ask(
    client: &Client,
    id: &ShellId,
    condition: &str,
    deadline: Option<Instant>,
) -> anyhow::Result<Waited> {
    let mut path = format!("/backroom/work/{id}/until?{condition}");
    if let Some(deadline) = deadline {
        path += &format!("&timeoutMillis={}", deadline.saturating_duration_since(Instant::now()).as_millis());
    }
    client.get(&path).await
}

fn timed_out(id: &ShellId, goal: Option<String>) -> anyhow::Result<ExitCode> {
    let goal = goal.as_deref().unwrap_or("it ended");
    writeln!(io::stderr(), "backroom: {id}: the wait timed out before {goal}")?;
    Ok(ExitCode::from(TIMED_OUT))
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
