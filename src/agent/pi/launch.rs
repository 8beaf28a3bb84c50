//! Starts an agent under its keeper, and watches it until it and all that it started are gone.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::rpc::Rpc;
use super::wire::Event;
use super::{Agent, companion};
use crate::opencode::SessionId;
use crate::process::{Process, Signal, children, keeper, outcome_of};
use crate::store::StateDir;
use crate::work::Outcome;

/// How much of the agent's standard error is kept, to be quoted when it dies.
const LAST_WORDS_BYTES: usize = 2000;
/// How many events may come before the agent is ready. Later ones are dropped.
const MAX_EARLY_EVENTS: usize = 1024;
/// How long a pipe may stay open after the process has gone, or the process after its pipe has closed.
const LINGER: Duration = Duration::from_millis(300);

/// How to start the configured agent.
#[derive(Clone)]
pub struct Launcher {
    /// The program and its own arguments.
    pub command: Vec<String>,
    pub companion: bool,
    pub state: StateDir,
    /// Where the companion reaches this server.
    pub socket: PathBuf,
}

pub enum Purpose<'a> {
    /// To be asked what it offers. It is never prompted, so it leaves no session behind.
    Survey,
    /// To open a copy of a session, and fork that into `folder`.
    Fork {
        copy: &'a Path,
        folder: &'a Path,
    },
    Converse {
        session: &'a SessionId,
        resume: Option<&'a str>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("The agent `{command}` did not start: {reason}")]
pub struct StartError {
    command: String,
    reason: String,
}

/// The agent's events, and then its end.
pub struct Feed {
    early: VecDeque<Event>,
    events: mpsc::Receiver<Event>,
    supervisor: JoinHandle<Death>,
}

pub struct Death {
    /// The keeper was killed, so what became of the agent's work was not seen.
    pub unseen: bool,
    /// Completes "The agent …", with its last words.
    pub account: String,
}

impl Feed {
    pub async fn next(&mut self) -> Option<Event> {
        match self.early.pop_front() {
            Some(event) => Some(event),
            None => self.events.recv().await,
        }
    }

    /// Reads and drops the events, so that the agent's answers get through.
    pub fn ignore(mut self) {
        tokio::spawn(async move { while self.next().await.is_some() {} });
    }

    /// Waits until the agent and all that it started are gone.
    pub async fn death(self) -> Death {
        drop(self.events);
        self.supervisor
            .await
            .unwrap_or_else(|error| Death { unseen: true, account: format!("was lost: {error}") })
    }
}

impl Launcher {
    /// The program's name, for people.
    pub fn name(&self) -> String {
        let program = Path::new(self.command.first().map_or("", String::as_str));
        program.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub async fn start(
        &self,
        directory: &str,
        purpose: Purpose<'_>,
    ) -> Result<(Arc<Agent>, Feed), StartError> {
        let failed = |reason: String| StartError { command: shell_words::join(&self.command), reason };
        if !Path::new(directory).is_dir() {
            return Err(failed(format!("the directory {directory} does not exist")));
        }
        let (rpc, keeper, mut feed) =
            self.spawn(directory, purpose).map_err(|error| failed(error.to_string()))?;
        let mut greeting = std::pin::pin!(Agent::greet(rpc, keeper));
        let greeted = loop {
            tokio::select! {
                greeted = &mut greeting => break greeted,
                Some(event) = feed.events.recv() => {
                    feed.early.extend((feed.early.len() < MAX_EARLY_EVENTS).then_some(event));
                }
            }
        };
        match greeted {
            Ok(agent) => Ok((Arc::new(agent), feed)),
            Err(super::Error::Gone) => Err(failed(format!("it {}", feed.death().await.account))),
            Err(error) => Err(failed(format!("{error}, and {}", feed.death().await.account))),
        }
    }

    fn spawn(&self, directory: &str, purpose: Purpose<'_>) -> io::Result<(Rpc, Process, Feed)> {
        let mut command = keeper::for_agent(&self.command)?;
        command.args(["--mode", "rpc"]).current_dir(directory).env("PWD", directory);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Under OmO, the OMO_ twin of a variable wins.
        for variable in ["SENPI_RPC_CLIENT_CAPABILITIES", "OMO_RPC_CLIENT_CAPABILITIES"] {
            command.env(variable, "extension_events,question,auto_title_sessions");
        }
        match purpose {
            Purpose::Survey => {}
            Purpose::Fork { copy, folder } => {
                command.arg("--session").arg(copy).arg("--session-dir").arg(folder);
            }
            Purpose::Converse { session, resume } => {
                command
                    .env(children::SESSION_VARIABLE, &**session)
                    .env("BACKROOM_STATE_DIR", self.state.path());
                // The agent creates its file only with the first turn.
                if let Some(file) = resume.filter(|file| Path::new(file).exists()) {
                    command.args(["--session", file]);
                }
                if self.companion {
                    command
                        .arg("-e")
                        .arg(companion::install(&self.state)?)
                        .env("BACKROOM_SOCKET", &self.socket);
                }
            }
        }
        let child = children::spawn(&mut command)?;
        let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin, child.stdout, child.stderr) else {
            unreachable!("all three streams are piped");
        };
        let (rpc, events, reader) =
            Rpc::connect(pipe::Sender::from_owned_fd(stdin)?, pipe::Receiver::from_owned_fd(stdout)?);
        let stderr = pipe::Receiver::from_owned_fd(stderr)?;
        let supervisor = tokio::spawn(supervise(child.process, child.exit, reader, stderr));
        Ok((rpc, child.process, Feed { early: VecDeque::new(), events, supervisor }))
    }
}

async fn supervise(
    keeper: Process,
    mut exit: oneshot::Receiver<ExitStatus>,
    reader: impl Future<Output = ()>,
    mut stderr: pipe::Receiver,
) -> Death {
    let mut last_words = Vec::new();
    let mut status = None;
    {
        let listen = async {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
                last_words.extend(&chunk[..length]);
                last_words.drain(..last_words.len().saturating_sub(LAST_WORDS_BYTES));
            }
        };
        let read = async {
            reader.await;
            // An agent that has closed its output is of no more use.
            tokio::spawn(async move {
                tokio::time::sleep(LINGER).await;
                keeper.signal(Signal::TERM);
            });
        };
        // A daemon that was spared may hold the pipes open for ever. An agent whose keeper was killed is not heard
        // again: it would report our ending of its work as the work's own.
        let outlast = async {
            if status.insert((&mut exit).await).as_ref().is_ok_and(|status| status.code().is_some()) {
                tokio::time::sleep(LINGER).await;
            }
        };
        tokio::select! {
            biased;
            () = outlast => {}
            _ = async { tokio::join!(listen, read) } => {}
        }
    }
    let status = match status {
        Some(status) => status,
        None => exit.await,
    };
    let (unseen, how) = match status.map(outcome_of) {
        Ok(Outcome::Exit(code @ 129..=159)) => (false, format!("was ended by signal {}", code - 128)),
        Ok(exit @ Outcome::Exit(_)) => (false, exit.to_string()),
        _ => {
            children::kill_orphans().await;
            (true, "lost its keeper".to_owned())
        }
    };
    let account = match crate::log::clean(&String::from_utf8_lossy(&last_words)).trim() {
        "" => how,
        words => format!("{how}. Its last words: {words}"),
    };
    Death { unseen, account }
}
