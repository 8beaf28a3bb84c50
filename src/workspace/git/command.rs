//! Runs the user's own `git`, with a deadline and a limit on its output.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::Semaphore;
use tokio::sync::oneshot::error::TryRecvError;

use crate::process::{Signal, children};
use crate::util::{blocking, folder, spawn};

const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// How much of its standard error is quoted when it fails.
const MAX_QUOTED_BYTES: u64 = 1000;
const TIMEOUT: Duration = Duration::from_secs(25);
/// In all folders. One folder gets only a few of these turns, so one that hangs leaves the rest to others.
const MAX_RUNNING: usize = 16;
/// With these, git starts no hook or daemon, and writes nothing beside a scratch index.
const SETTINGS: [&str; 5] = [
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.splitIndex=false",
    "core.ignoreStat=false",
    "core.safecrlf=false",
];

static RUNNING: Semaphore = Semaphore::const_new(MAX_RUNNING);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("git took over {} s", TIMEOUT.as_secs())]
    Timeout,
    #[error("git's answer is over the limit of {MAX_OUTPUT_BYTES} bytes")]
    TooMuchOutput,
    #[error("git {subcommand} failed with {status}: {stderr}")]
    Failed { subcommand: String, status: ExitStatus, stderr: String },
    #[error("git could not be run: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Folder(#[from] folder::Unresponsive),
    #[error("there is no default branch; give a base")]
    NoDefaultBranch,
    #[error("base: {0} has no commit in common with HEAD")]
    UnrelatedBase(String),
    #[error("Choose a review base")]
    AmbiguousBase,
    #[error("Project already has version control")]
    AlreadyRepository,
}

/// Git, as run in one directory. Paths are relative to that directory.
#[derive(Clone)]
pub struct Git {
    directory: PathBuf,
    environment: Vec<(&'static str, OsString)>,
    settings: Vec<String>,
}

/// The start of what git printed.
pub(super) struct Output {
    pub bytes: Vec<u8>,
    pub truncated: bool,
}

/// Kills git when it is dropped unfinished: at the deadline, at the limit, or because the client has gone.
struct Running(children::Child);

impl Drop for Running {
    fn drop(&mut self) {
        if self.0.exit.try_recv() == Err(TryRecvError::Empty) {
            self.0.process.signal_group(Signal::KILL);
        }
    }
}

impl Git {
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: directory.into(),
            environment: Vec::new(),
            settings: SETTINGS.map(str::to_owned).into(),
        }
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(in crate::workspace) fn with_variable(&self, name: &'static str, value: impl Into<OsString>) -> Self {
        let mut git = self.clone();
        git.environment.push((name, value.into()));
        git
    }

    pub(in crate::workspace) fn with_setting(&self, setting: String) -> Self {
        let mut git = self.clone();
        git.settings.push(setting);
        git
    }

    /// The trimmed output, if git succeeded and printed something.
    pub(in crate::workspace) async fn text(&self, arguments: &[&str]) -> Option<String> {
        let output = self.run(arguments).await.ok()?;
        let text = String::from_utf8_lossy(output.trim_ascii());
        if text.is_empty() { None } else { Some(text.into_owned()) }
    }

    /// The one path that `git rev-parse` prints for these options.
    pub(in crate::workspace) async fn path(&self, options: &[&str]) -> Result<PathBuf, Error> {
        let mut line = self.run(&[&["rev-parse"], options].concat()).await?;
        line.pop();
        Ok(self.directory.join(OsString::from_vec(line)))
    }

    /// The way from the top of the working tree to the directory. It is empty, or ends in a slash.
    pub(in crate::workspace) async fn prefix(&self) -> Result<Vec<u8>, Error> {
        let mut line = self.run(&["rev-parse", "--show-prefix"]).await?;
        line.pop();
        Ok(line)
    }

    pub(in crate::workspace) async fn run(&self, arguments: &[&str]) -> Result<Vec<u8>, Error> {
        self.run_with_input(arguments, Stdio::null()).await
    }

    pub(super) async fn run_with_input(&self, arguments: &[&str], input: Stdio) -> Result<Vec<u8>, Error> {
        let output = self.run_up_to(MAX_OUTPUT_BYTES, arguments, input).await?;
        if output.truncated { Err(Error::TooMuchOutput) } else { Ok(output.bytes) }
    }

    /// Ends git once it has printed more than `limit` bytes.
    pub(super) async fn run_up_to(
        &self,
        limit: usize,
        arguments: &[&str],
        input: Stdio,
    ) -> Result<Output, Error> {
        self.execute(limit, arguments, input, Stdio::piped()).await
    }

    /// For output that is too large for memory.
    pub(super) async fn run_into(&self, arguments: &[&str], input: Stdio, output: File) -> Result<(), Error> {
        self.execute(0, arguments, input, output.into()).await.map(drop)
    }

    async fn execute(
        &self,
        limit: usize,
        arguments: &[&str],
        input: Stdio,
        output: Stdio,
    ) -> Result<Output, Error> {
        let run = async {
            let _permits = (folder::turn(&self.directory, TIMEOUT).await, RUNNING.acquire().await);
            let mut running = Running(children::spawn(self.command(arguments).stdin(input).stdout(output))?);
            let stderr = spawn(read_start(pipe::Receiver::from_owned_fd(
                running.0.stderr.take().expect("it is piped"),
            )?));
            let mut bytes = Vec::new();
            if let Some(stdout) = running.0.stdout.take() {
                pipe::Receiver::from_owned_fd(stdout)?.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
            }
            if bytes.len() > limit {
                return Ok(Output { bytes, truncated: true });
            }
            let status = (&mut running.0.exit).await.map_err(io::Error::other)?;
            if !status.success() {
                let stderr = stderr.await.unwrap_or_default();
                return Err(Error::Failed { subcommand: arguments[0].to_owned(), status, stderr });
            }
            Ok(Output { bytes, truncated: false })
        };
        tokio::time::timeout(TIMEOUT, run).await.map_err(|_| Error::Timeout)?
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        // Git enters the directory itself, because spawning would wait for that.
        command.arg("-C").arg(&self.directory);
        command.args(["--no-optional-locks", "--literal-pathspecs"]);
        for setting in &self.settings {
            command.args(["-c", setting]);
        }
        command.args(arguments).current_dir("/");
        // This variable would override `--unified`.
        command.env_remove("GIT_DIFF_OPTS").envs(self.environment.clone());
        command.stderr(Stdio::piped());
        command
    }
}

/// A file, and not a pipe, so that writing git's input never waits for git.
pub(super) async fn input_file(content: Vec<u8>) -> io::Result<Stdio> {
    blocking(move || {
        let mut file = tempfile::tempfile()?;
        file.write_all(&content)?;
        file.rewind()?;
        Ok(file.into())
    })
    .await
}

/// Keeps the start of a stream, and discards the rest so that its writer is never blocked.
async fn read_start(mut stream: pipe::Receiver) -> String {
    let mut start = Vec::new();
    let _ = (&mut stream).take(MAX_QUOTED_BYTES).read_to_end(&mut start).await;
    let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    String::from_utf8_lossy(start.trim_ascii()).into_owned()
}

/// The records of output that was asked for with `-z`.
pub(in crate::workspace) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

/// The reverse of `records`.
pub(in crate::workspace) fn to_records(paths: &[PathBuf]) -> Vec<u8> {
    paths.iter().flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"].concat()).collect()
}
