//! An agent's process: it runs under a keeper, and reads and writes one JSON value a line.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::rpc::{self, Incoming, Router, Rpc};
use crate::agent::{AgentName, Error};
use crate::json;
use crate::lines::{Line, Lines};
use crate::opencode::SessionId;
use crate::process::{Process, Signal, children, keeper, outcome_of};
use crate::source::leftover::Host;
use crate::store::StateDir;
use crate::util::{self, blocking_if_large, folder};
use crate::work::Outcome;

/// The longest line that an agent may write. A longer one is skipped.
const MAX_FRAME_BYTES: usize = 64 << 20;
/// How many frames may wait for the session. Past that, the agent's pipe fills.
const MAX_UNREAD_FRAMES: usize = 16;
/// How many frames are kept from before the agent is ready. Later ones are dropped.
const MAX_EARLY_FRAMES: usize = 1024;
/// How much of the agent's standard error is kept, to be quoted when it dies.
const STDERR_TAIL_BYTES: usize = 2000;
/// How long a pipe may stay open after the process has gone, or the process after its pipe has closed.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(300);

/// How to run one of the configured agents.
#[derive(Clone)]
pub struct Program {
    pub name: AgentName,
    /// The program and its own arguments.
    pub words: Vec<String>,
    pub state: StateDir,
    /// Where a companion inside the agent reaches this server. `None` if the person has turned companions off.
    pub companion_socket: Option<PathBuf>,
}

impl Program {
    pub fn command_line(&self) -> String {
        shell_words::join(&self.words)
    }

    /// A command that runs the agent under a keeper. An agent that serves a session is marked with that session.
    pub async fn command(&self, directory: &str, session: Option<&SessionId>) -> Result<Command, Error> {
        if !folder::is_dir(directory).await? {
            return Err(self.start_error(format!("the directory {directory} does not exist")));
        }
        let mut command = keeper::for_agent(&self.words).map_err(|error| self.start_error(error))?;
        command.current_dir(directory).env("PWD", directory);
        if let Some(session) = session {
            command.env(children::SESSION_VARIABLE, &**session).env("BACKROOM_STATE_DIR", self.state.path());
        }
        Ok(command)
    }

    /// The output has the frames that are not replies.
    pub fn spawn<F: Incoming>(&self, command: Command) -> Result<Spawned<F>, Error> {
        spawn(command).map_err(|error| self.start_error(error))
    }

    /// Runs the first exchange with a new agent, and keeps the frames that come meanwhile. If it fails, the agent is
    /// ended, and the error has what the agent wrote to its standard error.
    pub async fn handshake<F: Incoming, T>(
        &self,
        mut output: AgentOutput<F>,
        exchange: impl Future<Output = Result<T, Error>>,
    ) -> Result<(T, AgentOutput<F>), Error> {
        let mut exchange = std::pin::pin!(exchange);
        let result = loop {
            tokio::select! {
                result = &mut exchange => break result,
                Some(frame) = output.frames.recv() => {
                    if output.early.len() < MAX_EARLY_FRAMES {
                        output.early.push_back(frame);
                    }
                }
            }
        };
        let error = match result {
            Ok(ready) => return Ok((ready, output)),
            Err(error) => error,
        };
        output.early.extend(std::iter::from_fn(|| output.frames.try_recv().ok()));
        let obstacle = output.early.iter().find_map(F::obstacle_to_start);
        let reason = if error == Error::Gone {
            format!("it {}", output.exit().await.account)
        } else {
            output.terminate();
            with_stderr(error.to_string(), &output.exit().await.stderr)
        };
        if matches!(error, Error::OpenElsewhere(_)) {
            return Err(error);
        }
        Err(self.start_error(obstacle.unwrap_or(reason)))
    }

    pub fn start_error(&self, reason: impl ToString) -> Error {
        Error::DidNotStart { command: self.command_line(), reason: reason.to_string() }
    }
}

type Spawned<F> = (AgentProcess, Rpc<<F as Incoming>::Reply>, AgentOutput<F>);

/// Dropping it ends the agent.
pub struct AgentProcess {
    pub keeper: Process,
}

impl Drop for AgentProcess {
    fn drop(&mut self) {
        terminate(self.keeper);
    }
}

/// The agent's frames, and then its exit.
pub struct AgentOutput<F> {
    keeper: Process,
    early: VecDeque<F>,
    frames: mpsc::Receiver<F>,
    supervisor: JoinHandle<Exit>,
}

pub struct Exit {
    /// The keeper was killed, so what became of the agent's work was not seen.
    pub keeper_lost: bool,
    /// Completes "The agent …", and quotes `stderr`.
    pub account: String,
    /// The end of what the agent wrote to its standard error.
    pub stderr: String,
}

impl<F> AgentOutput<F> {
    /// It is safe to cancel.
    pub async fn next(&mut self) -> Option<F> {
        match self.early.pop_front() {
            Some(frame) => Some(frame),
            None => self.frames.recv().await,
        }
    }

    /// The agent's process, and its keeper.
    pub async fn host(&self) -> Host {
        // An agent that has died already leaves nothing to find.
        Host { root: self.keeper.eldest_child().await.unwrap_or(self.keeper), keeper: Some(self.keeper) }
    }

    pub fn unread_frames(&self) -> usize {
        self.early.len() + self.frames.len()
    }

    /// Has the keeper end the agent and all that it started.
    pub fn terminate(&self) {
        terminate(self.keeper);
    }

    /// Drops all further frames. Replies still get through. Returns when the agent and all that it started are gone.
    pub async fn exit(self) -> Exit {
        drop(self.frames);
        self.supervisor.await.unwrap_or_else(|error| Exit {
            keeper_lost: true,
            account: format!("was lost: {error}"),
            stderr: String::new(),
        })
    }
}

fn spawn<F: Incoming>(mut command: Command) -> io::Result<Spawned<F>> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = children::spawn(&mut command)?;
    let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin, child.stdout, child.stderr) else {
        unreachable!("all three streams are piped");
    };
    let (rpc, router, unwritten) = rpc::channel();
    let process = AgentProcess { keeper: child.process };
    util::spawn(rpc::write_lines(pipe::Sender::from_owned_fd(stdin)?, unwritten));
    let (sender, frames) = mpsc::channel(MAX_UNREAD_FRAMES);
    let reader = read_frames(pipe::Receiver::from_owned_fd(stdout)?, router, sender);
    let supervisor = supervise(child.process, child.exit, reader, pipe::Receiver::from_owned_fd(stderr)?);
    let supervisor = util::spawn(supervisor.in_current_span());
    Ok((process, rpc, AgentOutput { keeper: child.process, early: VecDeque::new(), frames, supervisor }))
}

async fn read_frames<F: Incoming>(
    stdout: pipe::Receiver,
    mut router: Router<F::Reply>,
    frames: mpsc::Sender<F>,
) {
    let mut lines = Lines::new(stdout, MAX_FRAME_BYTES);
    let mut unreadable = 0u64;
    while let Some(line) = lines.next().await {
        let frame = match line {
            Line::Whole(bytes) => blocking_if_large(bytes.len(), move || json::decode(&bytes))
                .await
                .map_err(|error| error.to_string()),
            Line::TooLong => Err(format!("it has more than {MAX_FRAME_BYTES} bytes")),
        };
        match frame.map(|frame: F| frame.route(&mut router)) {
            Ok(Some(frame)) => {
                let _ = frames.send(frame).await;
            }
            Ok(None) => {}
            Err(reason) => {
                unreadable += 1;
                if unreadable.is_power_of_two() {
                    tracing::warn!("skipped a line from the agent ({unreadable} so far): {reason}");
                }
            }
        }
    }
}

async fn supervise(
    keeper: Process,
    mut exit: oneshot::Receiver<ExitStatus>,
    reader: impl Future<Output = ()>,
    mut stderr: pipe::Receiver,
) -> Exit {
    let mut stderr_tail = Vec::new();
    let mut status = None;
    {
        let read_stderr = async {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
                stderr_tail.extend(&chunk[..length]);
                stderr_tail.drain(..stderr_tail.len().saturating_sub(STDERR_TAIL_BYTES));
            }
        };
        let read_stdout = async {
            reader.await;
            // An agent that has closed its output is of no more use.
            util::spawn(async move {
                tokio::time::sleep(CLOSE_TIMEOUT).await;
                terminate(keeper);
            });
        };
        // A daemon that was spared may hold the pipes open for ever. If the keeper was killed, nothing more is read,
        // because the agent would report our ending of its work as that work's own ending.
        let wait_for_keeper = async {
            let keeper_status = status.insert((&mut exit).await);
            if keeper_status.as_ref().is_ok_and(|status| status.code().is_some()) {
                tokio::time::sleep(CLOSE_TIMEOUT).await;
            }
        };
        tokio::select! {
            biased;
            () = wait_for_keeper => {}
            _ = async { tokio::join!(read_stderr, read_stdout) } => {}
        }
    }
    let status = match status {
        Some(status) => status,
        None => exit.await,
    };
    let (keeper_lost, how) = match status.map(outcome_of) {
        Ok(Outcome::Exit(code @ 129..=159)) => (false, format!("was ended by signal {}", code - 128)),
        Ok(exit @ Outcome::Exit(_)) => (false, exit.to_string()),
        _ => {
            children::kill_orphans(keeper).await;
            (true, "lost its keeper".to_owned())
        }
    };
    let stderr = crate::log::clean(&String::from_utf8_lossy(&stderr_tail)).trim().to_owned();
    Exit { keeper_lost, account: with_stderr(how, &stderr), stderr }
}

/// A keeper that was suspended must run to end its agent.
fn terminate(keeper: Process) {
    keeper.signal(Signal::TERM);
    keeper.signal(Signal::CONT);
}

fn with_stderr(sentence: String, stderr: &str) -> String {
    if stderr.is_empty() { sentence } else { format!("{sentence}. Its error output ends with: {stderr}") }
}
