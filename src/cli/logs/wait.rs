//! The `wait` subcommand, and the exit code that stands for an ending.

use std::io::{self, Write};
use std::num::NonZeroU16;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use crate::board::Item;
use crate::cli::servers::Target;
use crate::cli::table;
use crate::http::backroom::logs::until::{WaitResult, Waited};
use crate::log::Pattern;
use crate::opencode::ShellStatus;
use crate::process::signal_number;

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
    if let Some(timeout) = options.timeout {
        query.append_pair("timeoutMillis", &timeout.as_millis().to_string());
    }
    let query = query.finish();

    let (client, id) = options.target.find().await?;
    if query.is_empty() {
        // A server of an earlier version, which may still hold the work, has only this route.
        return Ok(exit_code(&client.post(&format!("/backroom/work/{id}/wait"), &()).await?));
    }
    let Waited { result, line, item } = client.get(&format!("/backroom/work/{id}/until?{query}")).await?;
    if let Some(line) = line {
        writeln!(io::stdout(), "{}", line.text)?;
    }
    Ok(match (result, goal) {
        (WaitResult::Matched | WaitResult::Listening, _) => ExitCode::SUCCESS,
        (WaitResult::Ended, None) => exit_code(&item),
        (WaitResult::Ended, Some(goal)) => {
            writeln!(io::stderr(), "backroom: {id} ended before {goal}: {}", table::state(&item))?;
            ExitCode::FAILURE
        }
        (WaitResult::Timeout, goal) => {
            let goal = goal.as_deref().unwrap_or("it ended");
            writeln!(io::stderr(), "backroom: {id}: the wait timed out before {goal}")?;
            ExitCode::from(TIMED_OUT)
        }
    })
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
