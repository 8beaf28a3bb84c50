//! Claude Code's list of its running processes, which has a file for each.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::agent::Error;
use crate::json;
use crate::process::Process;
use crate::util::{Millis, blocking, read_limited};

const MAX_FILES: usize = 4096;
const MAX_FILE_BYTES: usize = 64 << 10;
/// How far off the system may be in saying when a process started.
const START_TIME_MARGIN: Millis = 2000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registration {
    pid: i32,
    session_id: String,
    started_at: Millis,
}

/// Fails if a Claude Code other than `own` has this session file open. Two would each add a branch that the other's
/// model never sees.
pub async fn require_not_open(file: PathBuf, own: Option<i32>) -> Result<(), Error> {
    let is_open = blocking(move || is_open(&file, own)).await;
    if is_open { Err(Error::OpenElsewhere("Claude Code")) } else { Ok(()) }
}

fn is_open(file: &Path, own: Option<i32>) -> bool {
    let (Some(settings), Some(session)) = (file.ancestors().nth(3), file.file_stem()) else { return false };
    let read = |entry: std::fs::DirEntry| {
        let path = Some(entry.path()).filter(|path| path.extension().is_some_and(|end| end == "json"))?;
        json::decode::<Registration>(&read_limited(&path, MAX_FILE_BYTES).ok()?).ok()
    };
    let entries = std::fs::read_dir(settings.join("sessions")).into_iter().flatten().flatten();
    let mut registrations = entries.take(MAX_FILES).filter_map(read);
    registrations.any(|other| *other.session_id == *session && Some(other.pid) != own && other.is_running())
}

impl Registration {
    /// The file of a killed agent stays, and its pid may have passed to a later process.
    fn is_running(&self) -> bool {
        let is_same =
            |process: Process| process.started_at() <= self.started_at.saturating_add(START_TIME_MARGIN);
        Process::of(self.pid).is_some_and(|process| process.is_alive() && is_same(process))
    }
}
