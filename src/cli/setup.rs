//! `setup`: points OpenChamber at backroom, by one key of its settings. And `upgrade`, which its update button runs.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::settings::Settings;
use crate::json::{self, Object};
use crate::store::StateDir;
use crate::util::{create_private_dir, write_atomically};

const BINARY_KEY: &str = "opencodeBinary";

#[derive(Args)]
pub struct Setup {
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Put back what OpenChamber used before
    #[arg(long)]
    undo: bool,
}

/// What the key held before, kept for `--undo`.
#[derive(Default, Serialize, Deserialize)]
struct Before {
    value: Option<Value>,
}

/// OpenChamber's `settings.json`. Every key but ours is kept as it is.
pub struct Client {
    pub file: PathBuf,
    settings: Object,
}

impl Client {
    pub fn read() -> anyhow::Result<Self> {
        let usual = || Some(std::env::home_dir()?.join(".config/openchamber"));
        let folder = std::env::var_os("OPENCHAMBER_DATA_DIR")
            .map(PathBuf::from)
            .or_else(usual)
            .context("HOME is not set")?;
        let file = folder.join("settings.json");
        let settings = match std::fs::read(&file) {
            Ok(bytes) if bytes.trim_ascii().is_empty() => Ok(Object::new()),
            Ok(bytes) => json::decode(&bytes).map_err(io::Error::other),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Object::new()),
            Err(error) => Err(error),
        };
        Ok(Self {
            settings: settings
                .with_context(|| format!("{} cannot be read, and was left alone", file.display()))?,
            file,
        })
    }

    pub fn binary(&self) -> Option<&Path> {
        self.settings.get(BINARY_KEY)?.as_str().filter(|path| !path.is_empty()).map(Path::new)
    }

    fn write(mut self, binary: Option<Value>) -> anyhow::Result<()> {
        match binary {
            Some(binary) => self.settings.insert(BINARY_KEY.to_owned(), binary),
            None => self.settings.remove(BINARY_KEY),
        };
        // The file may be a link into a repository of dotfiles.
        let file = self.file.canonicalize().unwrap_or(self.file);
        create_private_dir(file.parent().unwrap_or(&file))?;
        let text = serde_json::to_string_pretty(&self.settings)? + "\n";
        write_atomically(&file, text.as_bytes()).with_context(|| format!("cannot write {}", file.display()))
    }
}

/// After a crash of its own, OpenChamber ends a server only if "opencode" is in its command line.
pub fn link(state: &StateDir) -> PathBuf {
    state.path().join("bin/opencode-backroom")
}

pub fn setup(Setup { dry_run, undo }: Setup) -> anyhow::Result<()> {
    let (state, client) = (Settings::default().complete()?.state()?, Client::read()?);
    let (link, memo, file) =
        (link(&state), state.path().join("before-setup.json"), client.file.display().to_string());
    let (mut out, ours) = (io::stdout(), client.binary() == Some(&link));
    let did = if dry_run { "Would set" } else { "Set" };
    if undo {
        if !ours {
            return Ok(writeln!(out, "OpenChamber does not use backroom, so there is nothing to undo.")?);
        }
        let before: Before =
            std::fs::read(&memo).ok().and_then(|bytes| json::decode(&bytes).ok()).unwrap_or_default();
        let shown = before.value.as_ref().map_or("nothing".to_owned(), Value::to_string);
        if !dry_run {
            client.write(before.value)?;
            let _ = (std::fs::remove_file(memo), std::fs::remove_file(link));
        }
        return Ok(writeln!(out, "{did} {BINARY_KEY} in {file} back to {shown}.")?);
    }
    let program = std::env::current_exe()?;
    if !dry_run {
        state.create().and_then(|()| create_private_dir(link.parent().unwrap_or(&link)))?;
        let _ = std::fs::remove_file(&link);
        std::os::unix::fs::symlink(&program, &link)
            .with_context(|| format!("cannot create {}", link.display()))?;
        if !ours {
            write_atomically(
                &memo,
                json::encode(&Before { value: client.settings.get(BINARY_KEY).cloned() }).as_bytes(),
            )?;
            client.write(Some(link.to_string_lossy().into()))?;
        }
    }
    writeln!(out, "{did} {BINARY_KEY} in {file}\n  to {}, a link to {}.", link.display(), program.display())?;
    if !dry_run {
        writeln!(
            out,
            "\nRestart OpenChamber. `backroom doctor` checks the rest, and `backroom setup --undo` goes back."
        )?;
        writeln!(
            out,
            "\nFor the Work Status section, run `backroom extension --out ~/backroom-work-status`,"
        )?;
        writeln!(out, "add that folder as an extension in OpenChamber's settings, and approve its service.")?;
    }
    Ok(())
}

/// We cannot upgrade ourselves, and OpenChamber takes success to mean that we did.
pub fn upgrade() -> anyhow::Error {
    anyhow::anyhow!(
        "this is backroom {}, which does not upgrade itself.\n\
         Run `cargo install --locked --git URL` with the repository that you installed it from, then restart OpenChamber.\n\
         Sessions and logs are kept.",
        env!("CARGO_PKG_VERSION")
    )
}
