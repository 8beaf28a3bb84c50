//! How to run a command, and the private file in which that is kept for a restart.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::json;
use crate::process::{Attributes, WindowSize};
use crate::util::{create_private_dir, private_file};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Invocation {
    /// The program and its arguments.
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Variables that win over `environment`. They are apart because a restart reads them anew.
    pub overrides: BTreeMap<String, String>,
    pub attributes: Attributes,
    pub timeout_millis: Option<u64>,
    /// The time between SIGTERM and SIGKILL.
    pub grace_millis: Option<u64>,
    pub tty: Option<WindowSize>,
    /// Whether it outlives the server. `None` leaves that to the server's settings.
    pub keep: Option<bool>,
}

impl Invocation {
    /// Runs a command line as OpenCode does: by the user's shell, in the server's environment.
    pub fn in_shell(line: &str, timeout_millis: Option<u64>) -> Self {
        let mut environment = own_environment();
        let shells = [environment.get("SHELL").map_or("", String::as_str), "/bin/bash"];
        let shell =
            shells.into_iter().find(|shell| Path::new(shell).is_file()).unwrap_or("/bin/sh").to_owned();
        environment.insert("TERM".into(), "xterm-256color".into());
        environment.insert("OPENCODE_TERMINAL".into(), "1".into());
        Self { argv: vec![shell, "-c".into(), line.into()], environment, timeout_millis, ..Self::default() }
    }

    pub(super) fn save(&self, file: &Path) -> io::Result<()> {
        if let Some(folder) = file.parent() {
            create_private_dir(folder)?;
        }
        private_file().open(file)?.write_all(json::encode(self).as_bytes())
    }

    pub(super) fn load(file: &Path) -> io::Result<Self> {
        json::decode_record(&std::fs::read(file)?).map_err(io::Error::other)
    }
}

/// This process's environment, but for any variable that is not UTF-8.
pub fn own_environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// A sentence for each variable that `own_environment` leaves out.
pub fn environment_warnings() -> impl Iterator<Item = String> {
    std::env::vars_os()
        .filter(|(name, value)| name.to_str().is_none() || value.to_str().is_none())
        .map(|(name, _)| format!("the variable {} is not UTF-8, so commands do not get it", name.display()))
}
