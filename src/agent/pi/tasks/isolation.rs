//! Keeps the agents that we start for a catalog, a fork, a text or a diagnosis away from other agents' subagents.
//!
//! When OmO 4.19 starts, it kills every subagent process in its project's store and starts it again as its own. So
//! where that version has been at work, such an agent gets user settings that name an empty store.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::places;
use super::records::Record;
use crate::agent::Error;
use crate::agent::shared::process::Program;
use crate::process::Process;
use crate::util::folder;

/// Returns the folder of those settings, if they are needed. It must be kept until the agent has ended.
pub async fn isolate(
    program: &Program,
    command: &mut Command,
    directory: &str,
) -> Result<Option<TempDir>, Error> {
    let (program, project) = (program.clone(), PathBuf::from(directory));
    let settings = folder::read(directory, move || prepare(&program, &project)).await??;
    if let Some(settings) = &settings {
        command.env("XDG_CONFIG_HOME", settings.path());
    }
    Ok(settings)
}

fn prepare(program: &Program, project: &Path) -> Result<Option<TempDir>, Error> {
    // A project's settings win over the user's, so a store that they name cannot be replaced.
    let is_alive = |record: Record| {
        record.task.is_loaded() && record.placement.pid.and_then(Process::of).is_some_and(Process::is_alive)
    };
    if old_process_records(places::named_by_project(project)).any(is_alive) {
        return Err(program.start_error("it would take over the subagents that are running in this project"));
    }
    if old_process_records(places::of_project(project)).next().is_none() {
        return Ok(None);
    }
    let written = write_settings(program.state.path());
    written.map(Some).map_err(|error| program.start_error(format!("its settings were not written: {error}")))
}

/// Newer versions, which leave other agents' subagents alone, record the id of a subagent's session.
fn old_process_records(stores: Vec<PathBuf>) -> impl Iterator<Item = Record> {
    let files = stores.into_iter().flat_map(|store| places::entries(&store.join("tasks")));
    files
        .filter_map(|path| Record::read(&path))
        .filter(|record| record.task.has_own_process() && record.task.child_session_id.is_none())
}

/// The settings of the user's other programs are linked, since the agent may need one of them for its credentials.
fn write_settings(parent: &Path) -> io::Result<TempDir> {
    let root = tempfile::tempdir_in(parent)?;
    for entry in places::entries(&places::user_settings_root()) {
        if let Some(name) = entry.file_name().filter(|name| *name != "omo") {
            std::os::unix::fs::symlink(&entry, root.path().join(name))?;
        }
    }
    let folder = root.path().join("omo");
    let settings = json!({"task": {"state_dir": folder.join("store").to_string_lossy()}});
    std::fs::create_dir(&folder)?;
    std::fs::write(folder.join("omo.json"), settings.to_string())?;
    Ok(root)
}
