//! Sets the agent up so that its commands' processes and output can be found.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::store::StateDir;
use crate::util::{create_private_dir, write_atomically};

/// The agent runs the text of the file that this names in each command's shell, before the command.
const ENV_FILE_VARIABLE: &str = "CLAUDE_ENV_FILE";
pub const TEMPORARY_FOLDER_VARIABLE: &str = "CLAUDE_CODE_TMPDIR";
const THEIR_FILE_VARIABLE: &str = "BACKROOM_CLAUDE_ENV_FILE";
const SCRIPT_NAME: &str = "backroom-claude-mark.sh";
/// It runs the person's own file, if they have one, and marks all that the shell starts with the shell's pid.
const SCRIPT: &str = r#"if [ -r "${BACKROOM_CLAUDE_ENV_FILE-}" ]; then . "$BACKROOM_CLAUDE_ENV_FILE"; fi
export BACKROOM_CLAUDE_SHELL=$$
"#;

/// The descendants of a command's shell have that shell's pid in this variable.
pub const SHELL_MARK: &str = "BACKROOM_CLAUDE_SHELL";

/// The values that the `env` of the agent's settings gives the two variables that we set.
#[derive(Default)]
pub struct Variables {
    env_file: Option<String>,
    temporary_folder: Option<String>,
}

impl Variables {
    pub fn of_settings(env: &Value) -> Self {
        let value_of = |name| env[name].as_str().map(str::to_owned);
        Self { env_file: value_of(ENV_FILE_VARIABLE), temporary_folder: value_of(TEMPORARY_FOLDER_VARIABLE) }
    }

    /// If the person's settings have put their own file in place of our script, these settings put the script back,
    /// and have it run their file.
    pub fn settings_that_restore_marks(&self, state: &StateDir) -> Option<Value> {
        let theirs = self.env_file.as_ref().filter(|file| !file.ends_with(SCRIPT_NAME))?;
        let script = state.path().join(SCRIPT_NAME);
        Some(json!({"env": {ENV_FILE_VARIABLE: script.to_string_lossy(), THEIR_FILE_VARIABLE: theirs}}))
    }

    /// The folders beneath which the agent may keep its commands' output. It ignores one that a project names.
    pub fn temporary_folders(&self) -> Vec<PathBuf> {
        let chosen = |folder: &String| if folder.is_empty() { std::env::temp_dir() } else { folder.into() };
        self.temporary_folder.iter().map(chosen).chain([temporary_folder()]).collect()
    }
}

fn temporary_folder() -> PathBuf {
    let chosen = std::env::var_os(TEMPORARY_FOLDER_VARIABLE).filter(|folder| !folder.is_empty());
    chosen.map_or_else(std::env::temp_dir, PathBuf::from)
}

pub fn install(command: &mut Command, state: &StateDir) -> io::Result<()> {
    let script = state.path().join(SCRIPT_NAME);
    if !std::fs::read(&script).is_ok_and(|written| written == SCRIPT.as_bytes()) {
        create_private_dir(state.path())?;
        write_atomically(&script, SCRIPT.as_bytes())?;
    }
    // A server that runs beneath another one inherits this script, which must not include itself.
    if let Some(theirs) = std::env::var_os(ENV_FILE_VARIABLE)
        && !Path::new(&theirs).ends_with(SCRIPT_NAME)
    {
        command.env(THEIR_FILE_VARIABLE, theirs);
    }
    command.env(ENV_FILE_VARIABLE, script).env(TEMPORARY_FOLDER_VARIABLE, temporary_folder());
    Ok(())
}
