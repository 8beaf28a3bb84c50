//! Serves one row of watched work to its end: its output, its condition and a Stop.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;

use super::survey::{Condition, writers_beside};
use super::{FoundWork, Progress, Task};
use crate::agent::shared::{marked, within};
use crate::board::{Board, Control, WorkHandle};
use crate::json;
use crate::log::LogDir;
use crate::process::sampler::{self, Accuracy};
use crate::process::{Family, Table};
use crate::store::StateDir;
use crate::util::{now_millis, write_atomically};
use crate::work::{Change, NotStopped, Outcome, Work, wording};

/// How often output is looked for. While nothing is new, the pause doubles up to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// After a crash, at most this much of the output's time repeats.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(5);
const TELL_TIMEOUT: Duration = Duration::from_secs(2);

/// What the survey has to say of a row.
#[derive(Clone, Copy, PartialEq)]
pub enum News {
    Condition(Condition),
    /// Its agent was disconnected, or another source lists it.
    Unwanted,
}

/// Where a later server goes on copying. It is kept beside the log.
#[derive(Default, Serialize, Deserialize)]
pub struct Bookmark {
    pub positions: Vec<u64>,
    /// The log ends exactly there. After a crash it may hold more.
    pub exact: bool,
}

impl Bookmark {
    pub fn read(log: &LogDir) -> Self {
        json::decode(&std::fs::read(Self::path(log)).unwrap_or_default()).unwrap_or_default()
    }

    fn path(log: &LogDir) -> PathBuf {
        log.latest().with_file_name("bookmark.json")
    }
}

pub struct Follower {
    pub found: FoundWork,
    pub family: Family,
    pub task: Box<dyn Task>,
    pub work: WorkHandle,
    pub news: watch::Receiver<News>,
    pub board: Board,
    pub state: StateDir,
}

/// Why a row is no longer followed.
enum End {
    ByItself,
    Stopped(Outcome),
    Unwanted,
    /// The work is not ours to end, so the next server takes its row.
    Shutdown,
}

impl Follower {
    pub async fn run(mut self) {
        self.save(false);
        let stopped = match self.follow().await {
            End::ByItself => None,
            End::Stopped(outcome) => Some(outcome),
            End::Unwanted => return withdraw(self.work, &self.board).await,
            End::Shutdown => {
                self.work.log().finish();
                self.save(true);
                return self.work.leave();
            }
        };
        let ended_at = now_millis();
        self.work.mark_over();
        let seen = self.task.finish(&mut self.work).await;
        self.work.end_at(stopped.unwrap_or(seen), ended_at);
    }

    async fn follow(&mut self) -> End {
        let mut pause = Duration::ZERO;
        let mut saved = (Instant::now(), self.task.positions());
        self.news.mark_changed();
        loop {
            tokio::select! {
                biased;
                Control::Stop(outcome) = self.work.control() => match outcome {
                    Outcome::Shutdown => return End::Shutdown,
                    outcome => match self.stop(outcome).await {
                        Ok(end) => return end,
                        Err(failure) => self.work.stop_failed(failure),
                    },
                },
                Ok(()) = self.news.changed() => match self.latest_news() {
                    News::Unwanted => return End::Unwanted,
                    News::Condition(Condition { is_over: true, .. }) => return End::ByItself,
                    News::Condition(condition) => self.work.change(Change::Watched(condition.of(&self.found))),
                },
                () = sleep(pause) => {}
            }
            if self.found.is_command && !self.found.leader.is_alive() {
                return End::ByItself;
            }
            pause = match self.task.copy(&mut self.work).await {
                Progress::Behind => Duration::ZERO,
                Progress::Copied => SHORTEST_PAUSE,
                Progress::None => (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            };
            if saved.1 != self.task.positions() && saved.0.elapsed() >= BOOKMARK_INTERVAL {
                self.save(false);
                saved = (Instant::now(), self.task.positions());
            }
        }
    }

    fn latest_news(&self) -> News {
        *self.news.borrow()
    }

    /// The model is told only of a stop that has happened, unless the stop itself would wake it.
    async fn stop(&mut self, outcome: Outcome) -> Result<End, marked::StopFailure> {
        let (found, family) = (self.found.clone(), self.family.clone());
        let is_running = move |table: &Table| {
            family.adopt(writers_beside(&found, table));
            let members = family.members(table);
            if found.is_command { members.contains(&found.leader) } else { !members.is_empty() }
        };
        let is_running = sampler::look(Accuracy::Exact, is_running).await;
        let (true, Some(work)) = (is_running, self.board.known(self.work.id())) else {
            return Ok(End::ByItself);
        };
        let tells_first = self.task.stop_wakes_model();
        if tells_first {
            self.tell(&work, &outcome, wording::stopped(&work)).await;
        }
        match marked::stop(self.family.clone(), self.task.stop()).await {
            Ok(_) if tells_first => {}
            Ok(_) => self.tell(&work, &outcome, wording::stopped(&work)).await,
            Err(failure) => {
                if tells_first {
                    let why = NotStopped::Failed(failure.to_string());
                    self.tell(&work, &outcome, wording::correction(&work, &why)).await;
                }
                return Err(failure);
            }
        }
        Ok(End::Stopped(outcome))
    }

    async fn tell(&mut self, work: &Work, outcome: &Outcome, note: String) {
        if *outcome != Outcome::User {
            return;
        }
        let told = within(TELL_TIMEOUT, self.found.watcher.tell(&self.found, &note, &self.state)).await;
        if let Err(error) = told {
            self.work.log().remark(&format!("the agent was not told of the stop of {}: {error}", work.id));
        }
    }

    fn save(&self, exact: bool) {
        let bookmark = json::encode(&Bookmark { positions: self.task.positions(), exact });
        let path = Bookmark::path(&self.board.log(self.work.id()));
        if let Err(error) = write_atomically(&path, bookmark.as_bytes()) {
            tracing::debug!("could not write {}: {error}", path.display());
        }
    }
}

/// Takes a row off the board although its work runs on. No record is kept, since it would have no true ending.
pub async fn withdraw(work: WorkHandle, board: &Board) {
    let id = work.id().clone();
    work.end(Outcome::Lost);
    if let Err(error) = board.remove(&id).await {
        tracing::warn!("could not remove {id}, which is not watched any more: {error}");
    }
}
