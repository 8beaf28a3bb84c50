//! Follows one shell of the upstream to its end, and stops it when the board says so.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Mirror;
use super::output::{Original, Output};
use crate::board::{Control, WorkHandle};
use crate::json;
use crate::log::LogDir;
use crate::opencode::{Location, ShellId, ShellInfo, ShellStatus};
use crate::process::{
    Evidence, Family, Keeper, Process, SHUTDOWN_GRACE, STOP_GRACE, Survivors, Termination, boot_id,
};
use crate::upstream::{self, Exit};
use crate::util::{lock, sleep_until, write_atomically};
use crate::work::{Change, KILL_TIMEOUT, Outcome};

/// How often we ask for the state of a shell: one that the upstream will send a frame for, and one that it will not.
const RUNNING_INTERVAL: Duration = Duration::from_secs(5);
const UNREACHABLE_INTERVAL: Duration = Duration::from_millis(500);

/// What a later server needs to go on from where we were. It is kept beside the log.
#[derive(Default, Serialize, Deserialize)]
pub struct Bookmark {
    /// The upstream's output file, if that may be on this machine.
    file: Option<PathBuf>,
    cursor: u64,
    /// The log ends exactly at `cursor`. After a crash it may hold more.
    exact: bool,
    /// The shell's process, if it is on this machine, and the boot in which it ran.
    root: Option<(Process, String)>,
}

impl Bookmark {
    /// An upstream cannot have us open any file but one that is named for the shell.
    pub fn at_start(info: &ShellInfo, on_this_machine: bool) -> Self {
        let file = Path::new(&info.file);
        let trusted = on_this_machine && file.is_absolute() && file.ends_with(format!("{}.out", info.id));
        Self { file: trusted.then(|| file.to_owned()), exact: true, ..Self::default() }
    }

    /// Whether the shell's files are on this machine.
    pub fn is_local(&self) -> bool {
        self.file.as_deref().and_then(Path::parent).is_some_and(Path::is_dir)
    }

    pub fn read(log: &LogDir) -> Self {
        let bytes = std::fs::read(Self::path(log)).unwrap_or_default();
        json::decode(&bytes).unwrap_or_default()
    }

    fn path(log: &LogDir) -> PathBuf {
        log.latest().with_file_name("bookmark.json")
    }
}

pub struct Follower {
    mirror: Mirror,
    id: ShellId,
    location: Location,
    exit_frame: watch::Receiver<Option<Exit>>,
    output: Output,
    bookmark: Bookmark,
    /// Its processes, if they are known to be on this machine.
    family: Option<Family>,
    /// What to call it when the upstream says "killed".
    kill_outcome: Outcome,
}

enum ShellState {
    /// The upstream runs it.
    Running,
    /// As far as we know it runs, but the upstream cannot stop it, for this reason.
    Unreachable(Error),
    /// The upstream has signalled it.
    Killed,
    Ended(Outcome),
}

/// Why a shell could not be stopped.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("OpenCode has forgotten it")]
    Forgotten,
    #[error(transparent)]
    Upstream(#[from] upstream::Error),
    #[error(transparent)]
    Survivors(#[from] Survivors),
}

impl Follower {
    pub fn new(
        mirror: Mirror,
        mut work: WorkHandle,
        location: Location,
        bookmark: Bookmark,
        exit_frame: watch::Receiver<Option<Exit>>,
    ) -> Self {
        let id = work.id().clone();
        if !bookmark.exact {
            work.log().remark("backroom crashed here, so some output may repeat");
        }
        let upstream = mirror.upstream.clone();
        let path = bookmark.file.clone();
        let original = Original { upstream, location: location.clone(), id: id.clone(), path };
        let output = Output::new(original, bookmark.cursor, work, mirror.board.log_bytes());
        Self {
            mirror,
            id,
            location,
            exit_frame,
            output,
            bookmark,
            family: None,
            kill_outcome: Outcome::Agent,
        }
    }

    pub async fn run(mut self) {
        let mirror = self.mirror.clone();
        if let Some((root, _)) = self.bookmark.root.as_ref().filter(|(_, boot)| *boot == boot_id()) {
            self.set_root(*root);
        }
        self.save(false);
        let outcome = match mirror.closing.run_until_cancelled(self.follow()).await {
            None if mirror.supervised => Some(self.end_with_the_upstream().await),
            outcome => outcome,
        };
        lock(&mirror.followers).remove(&self.id);
        match outcome {
            Some(outcome) => {
                self.output.work.end(outcome);
                mirror.sweep().await;
            }
            None => {
                self.output.work.log().finish();
                self.save(true);
                self.output.work.leave();
            }
        }
    }

    /// Returns when the shell is gone and its output is copied.
    async fn follow(&mut self) -> Outcome {
        let mut read_at = Instant::now();
        let mut ask_at = read_at;
        let outcome = loop {
            tokio::select! {
                biased;
                Control::Stop(outcome) = self.output.work.control() => match self.stop(outcome).await {
                    Ok(outcome) => break outcome,
                    Err(reason) => self.output.work.stop_failed(reason),
                },
                Ok(()) = self.exit_frame.changed() => ask_at = Instant::now(),
                () = sleep_until(Some(ask_at)) => {
                    let pause = match self.ask().await {
                        ShellState::Ended(outcome) => break outcome,
                        ShellState::Killed if self.terminate(true, STOP_GRACE).await.is_ok() => break self.kill_outcome.clone(),
                        ShellState::Running => RUNNING_INTERVAL,
                        ShellState::Killed | ShellState::Unreachable(_) => UNREACHABLE_INTERVAL,
                    };
                    ask_at = Instant::now() + pause;
                    if self.bookmark.cursor != self.output.cursor {
                        self.save(false);
                    }
                }
                () = sleep_until(Some(read_at)) => {
                    read_at = self.output.advance().await;
                    tokio::task::yield_now().await;
                }
            }
        };
        self.output.work.mark_over();
        self.output.finish().await;
        outcome
    }

    async fn ask(&mut self) -> ShellState {
        let announced = |exit_frame: &watch::Receiver<Option<Exit>>| exit_frame.borrow().clone();
        // Only for a death by signal does the frame leave something out.
        if let Some(Exit { status, exit, .. }) = announced(&self.exit_frame)
            && (status != ShellStatus::Exited || exit.is_some())
        {
            return state_of(status, exit, None);
        }
        match (self.mirror.upstream.api.shell(&self.location, &self.id).await, announced(&self.exit_frame)) {
            (Ok(Some(info)), _) => {
                self.identify(&info);
                state_of(info.status, info.exit, info.signal)
            }
            (_, Some(Exit { status, exit, .. })) => state_of(status, exit, None),
            (Ok(None), None) if self.is_alive().await => ShellState::Unreachable(Error::Forgotten),
            (Ok(None), None) => ShellState::Ended(Outcome::Lost),
            (Err(error), None) if error.is_down() && self.family.is_some() && !self.is_alive().await => {
                ShellState::Ended(Outcome::Lost)
            }
            (Err(error), None) => ShellState::Unreachable(error.into()),
        }
    }

    /// Behind a tunnel or in a container, the same pid is another process. So all that we can check must fit.
    fn identify(&mut self, info: &ShellInfo) {
        if self.family.is_some() || info.status != ShellStatus::Running {
            return;
        }
        self.output.work.change(Change::Pid(info.pid));
        if let Some(root) = info.pid.and_then(Process::of)
            && self.mirror.host().is_some_and(|host| root.parent() == Some(host.root))
            && self.bookmark.is_local()
        {
            self.set_root(root);
            self.bookmark.root = Some((root, boot_id()));
            self.save(false);
        }
    }

    fn set_root(&mut self, root: Process) {
        let keeper = self.mirror.host().and_then(|host| host.keeper).map_or(Keeper::None, Keeper::Shared);
        let family = Family::new(Evidence { leader: Some(root), keeper, ..Evidence::default() });
        self.output.work.locate(family.clone());
        self.family = Some(family);
    }

    async fn is_alive(&mut self) -> bool {
        let Some(family) = &self.family else { return false };
        family.leader().is_some_and(Process::is_alive) || !family.scan().await.is_empty()
    }

    /// Gives how it ended, which may be by itself.
    async fn stop(&mut self, outcome: Outcome) -> Result<Outcome, Error> {
        self.output.save_before_deletion().await;
        let state = self.ask().await;
        // Descendants are easiest to find while their parents still live.
        if let Some(family) = &self.family {
            family.scan().await;
        }
        let signalled = match state {
            ShellState::Ended(own) => return Ok(own),
            ShellState::Killed => Ok(()),
            ShellState::Unreachable(reason) => Err(reason),
            ShellState::Running => {
                self.mirror.upstream.api.delete_shell(&self.location, &self.id).await.map_err(Error::from)
            }
        };
        // Where we know the processes, the stop depends neither on the upstream's help nor on what it says.
        if self.family.is_none() {
            return signalled.map(|()| outcome);
        }
        self.kill_outcome = outcome.clone();
        self.terminate(signalled.is_ok(), STOP_GRACE).await.map(|()| outcome)
    }

    /// The upstream's keeper is ending everything.
    async fn end_with_the_upstream(&mut self) -> Outcome {
        let gone = self.terminate(true, SHUTDOWN_GRACE).await;
        self.output.finish().await;
        gone.map_or(Outcome::Lost, |()| Outcome::Shutdown)
    }

    /// Ends the processes that we know of. `signalled`: the shell's own group has had its SIGTERM.
    async fn terminate(&mut self, signalled: bool, grace: Duration) -> Result<(), Error> {
        let Some(family) = &self.family else { return Ok(()) };
        let mut termination = Termination::new(grace);
        if signalled && let Some(root) = family.leader() {
            termination.spare_group(root);
        }
        family.end(termination, KILL_TIMEOUT).await?;
        Ok(())
    }

    fn save(&mut self, exact: bool) {
        self.bookmark.cursor = self.output.cursor;
        self.bookmark.exact = exact;
        let path = Bookmark::path(&self.mirror.board.log(&self.id));
        if let Err(error) = write_atomically(&path, json::encode(&self.bookmark).as_bytes()) {
            tracing::debug!("could not write {}: {error}", path.display());
        }
    }
}

fn state_of(status: ShellStatus, exit: Option<i32>, signal: Option<String>) -> ShellState {
    match status {
        ShellStatus::Running => ShellState::Running,
        ShellStatus::Killed => ShellState::Killed,
        ShellStatus::Timeout => ShellState::Ended(Outcome::Timeout),
        ShellStatus::Exited => ShellState::Ended(
            exit.map(Outcome::Exit).or(signal.map(Outcome::Signal)).unwrap_or(Outcome::Lost),
        ),
    }
}
