//! Runs `opencode serve` under a keeper, and starts it again whenever it ends.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde::Deserialize;
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Address, Availability, Client, Upstream};
use crate::json;
use crate::lines::{Line, Lines};
use crate::process::{Signal, children, keeper, outcome_of};
use crate::util::spawn;
use crate::work::Outcome;

/// With `--stdio`, OpenCode keeps its password from its shells. A backroom named by mistake refuses that flag.
const ARGUMENTS: [&str; 6] = ["serve", "--stdio", "--hostname", "127.0.0.1", "--port", "0"];
/// OpenCode is ended if it has not said where it listens by then.
const READY_TIMEOUT: Duration = Duration::from_secs(60);
/// The pause before the next start. It doubles for as long as each run is shorter than the longest pause.
const FIRST_RESTART_DELAY: Duration = Duration::from_millis(250);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(30);
/// A longer line of its output is skipped.
const MAX_LINE_BYTES: usize = 2000;
/// How many lines of its standard error are quoted when it ends.
const QUOTED_STDERR_LINES: usize = 5;
/// How long its standard error may stay open after it has ended.
const STDERR_CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Supervisor {
    closing: CancellationToken,
    task: JoinHandle<()>,
}

struct Launcher {
    client: Client,
    command: Vec<String>,
    password: String,
    state_dir: PathBuf,
    closing: CancellationToken,
}

#[derive(Deserialize)]
struct Ready {
    url: String,
}

impl Supervisor {
    /// `command` is the program and its own arguments. Its shells reach us through `state_dir`.
    pub fn start(command: Vec<String>, password: String, state_dir: PathBuf) -> (Self, Upstream) {
        let client =
            Client::new(format!("`{}`", shell_words::join(&command)), Availability::Starting, &password);
        let closing = CancellationToken::new();
        let launcher =
            Launcher { client: client.clone(), command, password, state_dir, closing: closing.clone() };
        (Self { closing, task: spawn(launcher.keep_running()) }, Upstream::new(client))
    }

    /// Returns once OpenCode and everything that it started are gone.
    pub async fn shut_down(self) {
        self.closing.cancel();
        let _ = self.task.await;
    }
}

impl Launcher {
    async fn keep_running(self) {
        let mut pause = FIRST_RESTART_DELAY;
        loop {
            let began = Instant::now();
            let reason = self.run().await.unwrap_or_else(|error| format!("it did not start: {error}"));
            if self.closing.is_cancelled() {
                return;
            }
            pause = if began.elapsed() > MAX_RESTART_DELAY {
                FIRST_RESTART_DELAY
            } else {
                MAX_RESTART_DELAY.min(pause * 2)
            };
            tracing::warn!(
                "The upstream OpenCode {} starts again in {pause:?}: {reason:?}",
                self.client.name()
            );
            self.client.set_availability(Availability::Down(reason));
            if self.closing.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return;
            }
            self.client.set_availability(Availability::Starting);
        }
    }

    /// Runs OpenCode once, and says how it ended.
    async fn run(&self) -> io::Result<String> {
        let mut command = keeper::for_agent(&self.command)?;
        command.args(ARGUMENTS).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("OPENCODE_PASSWORD", &self.password).env("BACKROOM_STATE_DIR", &self.state_dir);
        // Its standard input stays open in `child`, since it exits when that closes.
        let mut child = children::spawn(&mut command)?;
        let lines = |stream: Option<_>| {
            let pipe = pipe::Receiver::from_owned_fd(stream.expect("both outputs are piped"));
            pipe.map(|pipe| Lines::new(pipe, MAX_LINE_BYTES))
        };
        let stdout = lines(child.stdout.take())?;
        let stderr_tail = spawn(stderr_tail(lines(child.stderr.take())?));
        let status = tokio::select! {
            status = &mut child.exit => status,
            _ = self.closing.run_until_cancelled(self.listen(stdout)) => {
                child.process.signal(Signal::TERM);
                (&mut child.exit).await
            }
        };
        let outcome = status.map_or(Outcome::Lost, outcome_of);
        if !matches!(outcome, Outcome::Exit(_)) {
            // The keeper itself was killed, and has left its tree to us.
            children::kill_orphans(child.process).await;
        }
        Ok(match tokio::time::timeout(STDERR_CLOSE_TIMEOUT, stderr_tail).await {
            Ok(Ok(words)) if !words.is_empty() => {
                format!("it {outcome}. Its error output ends with: {words}")
            }
            _ => format!("it {outcome}"),
        })
    }

    /// Learns where it listens. Returns only if it has not said so in time.
    async fn listen(&self, mut stdout: Lines<pipe::Receiver>) {
        let ready = async {
            while let Some(line) = stdout.next().await {
                if let Some(address) = address_in(line) {
                    return address;
                }
            }
            std::future::pending().await
        };
        if let Ok(address) = tokio::time::timeout(READY_TIMEOUT, ready).await {
            self.client.set_availability(Availability::Listening(address));
            while stdout.next().await.is_some() {}
            std::future::pending().await
        }
    }
}

fn address_in(line: Line) -> Option<Address> {
    let Line::Whole(line) = line else { return None };
    json::decode::<Ready>(&line).ok()?.url.parse().ok()
}

async fn stderr_tail(mut stderr: Lines<pipe::Receiver>) -> String {
    let mut lines = Vec::new();
    while let Some(line) = stderr.next().await {
        if let Line::Whole(line) = line {
            lines.push(crate::log::clean(&String::from_utf8_lossy(&line)));
            lines.drain(..lines.len().saturating_sub(QUOTED_STDERR_LINES));
        }
    }
    lines.join("\n").trim().to_owned()
}
