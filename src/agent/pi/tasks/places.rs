//! The folders in which OmO may keep its store of tasks. These calls block.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

use crate::json;
use crate::util::read_limited;

const MAX_FILE_BYTES: usize = 4 << 20;
/// How many entries of one folder, or of OmO's list of stores, are looked at.
const MAX_ENTRIES: usize = 8192;

/// The stores that a project has by default or by its settings.
pub fn of_project(project: &Path) -> Vec<PathBuf> {
    let user_folders = [user_settings_root().join("omo"), home().join(".omo")];
    let mut stores = named_by_project(project);
    stores.extend(user_folders.iter().flat_map(|folder| named_in(folder, project)));
    stores.push(project.join(".omo/senpi-task"));
    stores
}

/// The stores of all projects that newer versions keep in the agent's folder, or list there.
pub fn of_agent(agent_home: &Path) -> Vec<PathBuf> {
    let registry = read_json(&agent_home.join("rpc/task-stores.json")).unwrap_or_default();
    let registered = registry["stores"].as_object().into_iter().flat_map(|stores| stores.keys());
    let kept = entries(&agent_home.join("projects")).map(|project| project.join("senpi-task"));
    kept.chain(registered.take(MAX_ENTRIES).map(PathBuf::from)).collect()
}

/// The values of `task.state_dir` in the settings of the project and of the folders above it.
pub fn named_by_project(project: &Path) -> Vec<PathBuf> {
    project.ancestors().flat_map(|folder| named_in(&folder.join(".omo"), project)).collect()
}

/// The folder that holds the settings of all the user's programs.
pub fn user_settings_root() -> PathBuf {
    match std::env::var_os("XDG_CONFIG_HOME") {
        Some(folder) if !folder.is_empty() => folder.into(),
        _ => home().join(".config"),
    }
}

/// The settings may have comments, so they are searched and not parsed. A false match costs one look at a folder.
fn named_in(folder: &Path, project: &Path) -> Vec<PathBuf> {
    static STATE_DIR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""state_dir"\s*:\s*("(?:[^"\\]|\\.)*")"#).expect("a valid pattern"));
    let mut stores = Vec::new();
    for name in ["omo.jsonc", "omo.json"] {
        let settings = read_limited(&folder.join(name), MAX_FILE_BYTES).unwrap_or_default();
        let values = STATE_DIR.captures_iter(&settings).take(MAX_ENTRIES);
        let paths = values.filter_map(|found| json::decode::<String>(&found[1]).ok());
        stores.extend(paths.map(|path| project.join(path)));
    }
    stores
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES).map(|entry| entry.path())
}

pub fn read_json(path: &Path) -> Option<Value> {
    json::decode(&read_limited(path, MAX_FILE_BYTES).ok()?).ok()
}
