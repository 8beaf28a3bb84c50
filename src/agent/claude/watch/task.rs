//! One of Claude Code's commands: its file of output, its ending, and its stop.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde::Deserialize;

use super::{NAME, bridge};
use crate::agent::Error;
use crate::agent::claude::marks::TEMPORARY_FOLDER_VARIABLE;
use crate::agent::claude::work::output::{self, OutputFile, TaskFolders};
use crate::agent::shared::watch::mailbox::Mailbox;
use crate::agent::shared::watch::{FoundWork, Progress, Task, TaskPlace};
use crate::board::WorkHandle;
use crate::json;
use crate::process::{Accuracy, Process, STDOUT, Table, sampler};
use crate::store::StateDir;
use crate::util::{Millis, blocking, millis_of, now_millis, read_limited};
use crate::work::{Change, Details, Kind, Outcome, Role, Work};

/// How long the agent may take to write how a task ended.
const TRAILER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long after a Monitor's start the plugin may take to record it.
const RECORD_TIMEOUT: Millis = 2500;
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const MAX_RECORD_BYTES: usize = 1 << 20;

pub struct ClaudeTask {
    found: FoundWork,
    state: StateDir,
    id: String,
    output: OutputFile,
    /// The plugin's record, if it is a Monitor.
    record: Option<PathBuf>,
}

/// What the plugin writes when a Monitor has started. The file's name has the task id.
#[derive(Deserialize)]
struct MonitorRecord {
    command: String,
    description: Option<String>,
}

impl ClaudeTask {
    pub async fn find(found: &FoundWork, work: &mut Work, place: &TaskPlace) -> Option<Self> {
        let shell = found.leader;
        let (id, output, record) = match blocking(move || shell.path_of(STDOUT)).await {
            Some(file) => {
                let is_of_task = file.parent()?.ends_with("tasks") && file.extension()? == "output";
                let id = file.file_stem().filter(|_| is_of_task)?.to_str()?.to_owned();
                let opened = blocking(move || shell.open_file(STDOUT)).await.ok()?;
                (id, OutputFile::of_file(opened, place.log_bytes), None)
            }
            // A Monitor writes to a socket, and the agent creates its file with its first output.
            None => {
                let session = found.sign.conversation.as_ref()?;
                work.details = Details::new(Kind::Monitor);
                let (file, record) = wait_for_record(found, session, &place.state).await?;
                work.details.description = record.description;
                let id = file.file_stem()?.to_str()?.to_owned();
                let mut folders = TaskFolders::new(&temporary_folders(found).await);
                folders.add_session(session);
                (id.clone(), OutputFile::new(folders, &id, place.log_bytes), Some(file))
            }
        };
        let output = output.starting_at(place.positions.iter().flatten().next().copied().unwrap_or(0));
        Some(Self { found: found.clone(), state: place.state.clone(), id, output, record })
    }

    /// The agent appends a line about the ending to a task's file, and deletes a foreground command's.
    async fn wait_for_trailer(&mut self, work: &WorkHandle) -> Option<String> {
        let deadline = Instant::now() + TRAILER_TIMEOUT;
        loop {
            let trailer = self.output.last_trailer().await;
            if trailer.is_none() && self.output.is_deleted() {
                work.change(Change::Role(Role::Foreground));
                return None;
            }
            if trailer.is_some()
                || Instant::now() >= deadline
                || !self.found.interface.is_some_and(Process::is_alive)
            {
                return trailer;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

#[async_trait]
impl Task for ClaudeTask {
    async fn copy(&mut self, work: &mut WorkHandle) -> Progress {
        match self.output.copy(work.log(), true).await {
            output::Progress::Behind => Progress::Behind,
            output::Progress::Copied => Progress::Copied,
            output::Progress::None | output::Progress::AtTrailer => Progress::None,
        }
    }

    fn positions(&self) -> Vec<u64> {
        vec![self.output.position()]
    }

    async fn stop(&mut self) -> Result<(), Error> {
        match Mailbox::of_link(&self.state, &self.found) {
            Some(mailbox) => bridge::stop_task(&mailbox, &self.id, self.found.leader).await,
            None => Ok(()),
        }
    }

    async fn finish(&mut self, work: &mut WorkHandle) -> Outcome {
        let trailer = self.wait_for_trailer(work).await;
        // A Monitor that printed nothing has no file.
        let _ = self.output.finish(work.log(), trailer.as_deref()).await;
        if let Some(record) = &self.record {
            let _ = std::fs::remove_file(record);
        }
        trailer.map_or(Outcome::Lost, |trailer| outcome_of(&trailer))
    }
}

/// The folders beneath which the agent may keep its tasks' files. macOS may hide its shell's variables, but not its own.
async fn temporary_folders(found: &FoundWork) -> Vec<PathBuf> {
    const VARIABLES: [&str; 2] = [TEMPORARY_FOLDER_VARIABLE, "TMPDIR"];
    let processes = found.interface.into_iter().chain([found.leader]);
    let find = move |table: &Table| {
        let marks = processes.map(|process| table.marks(process, &VARIABLES));
        let named = marks.flat_map(|marks| VARIABLES.map(|name| marks.get(name).map(PathBuf::from)));
        named.flatten().chain(["/tmp".into()]).collect()
    };
    sampler::look(Accuracy::ForWatching, find).await
}

fn outcome_of(trailer: &str) -> Outcome {
    let code =
        trailer.trim().strip_prefix("[exited with code ").map(|rest| rest.trim_end_matches(']').parse());
    code.map_or(Outcome::Agent, |code| code.map_or(Outcome::Lost, Outcome::Exit))
}

/// The record of the Monitor with this command that was written soonest after the command began.
async fn wait_for_record(
    found: &FoundWork,
    session: &str,
    state: &StateDir,
) -> Option<(PathBuf, MonitorRecord)> {
    let started_at = found.leader.started_at();
    let read = |file: &Path| {
        let record: MonitorRecord = json::decode(&read_limited(file, MAX_RECORD_BYTES).ok()?).ok()?;
        let delay = millis_of(file.metadata().ok()?.modified().ok()?) - started_at;
        (record.command == found.command).then(|| (delay.abs(), file.to_owned(), record))
    };
    loop {
        let files = Mailbox::of_conversation(state, NAME, session).letters("monitor");
        let nearest = files.iter().filter_map(|file| read(file)).min_by_key(|(delay, ..)| *delay);
        let may_come = now_millis() < started_at + RECORD_TIMEOUT && Mailbox::of_link(state, found).is_some();
        if nearest.is_some() || !may_come {
            return nearest.map(|(_, file, record)| (file, record));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
