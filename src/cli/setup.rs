//! `setup`: points OpenChamber at backroom, by one key of its settings. And `upgrade`, which its update button runs.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::settings::Settings;
use crate::json;
use crate::store::StateDir;
use crate::util::{create_private_dir, write_atomically};

const BINARY_KEY: &str = "opencodeBinary";
const GLOBAL_SERVICE_KEY: &str = "useGlobalOpenCodeService";
/// How many links in a row are followed.
const MAX_LINKS: usize = 40;
const NEXT_STEPS: &str = "
Restart OpenChamber. `backroom doctor` checks the rest, and `backroom setup --undo` goes back.

For the Work Status section, run `backroom extension --out ~/backroom-work-status`,
add that folder as an extension in OpenChamber's settings, and approve its service.";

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
struct PreviousBinary {
    value: Option<Value>,
}

/// OpenChamber's `settings.json`. Every key but ours keeps its place and its text.
pub struct Client {
    pub file: PathBuf,
    settings: IndexMap<String, Box<RawValue>>,
    binary: Option<PathBuf>,
}

impl Client {
    pub fn read() -> anyhow::Result<Self> {
        let folder = match std::env::var_os("OPENCHAMBER_DATA_DIR") {
            Some(folder) => PathBuf::from(folder),
            None => std::env::home_dir().context("HOME is not set")?.join(".config/openchamber"),
        };
        let file = folder.join("settings.json");
        let settings = match fs::read(&file) {
            Ok(bytes) if bytes.trim_ascii().is_empty() => Ok(IndexMap::new()),
            Ok(bytes) => json::decode(&bytes).map_err(io::Error::other),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(IndexMap::new()),
            Err(error) => Err(error),
        };
        let settings =
            settings.with_context(|| format!("{} cannot be read, and was left alone", file.display()))?;
        let mut client = Self { file, settings, binary: None };
        client.binary = client.get::<PathBuf>(BINARY_KEY).filter(|path| path != Path::new(""));
        Ok(client)
    }

    pub fn binary(&self) -> Option<&Path> {
        self.binary.as_deref()
    }

    /// Says so if a setting makes OpenChamber use another server, whatever binary it is given.
    pub fn override_warning(&self) -> Option<String> {
        if self.get(GLOBAL_SERVICE_KEY) != Some(true) {
            return None;
        }
        Some(format!(
            "{GLOBAL_SERVICE_KEY} is on in {}, so OpenChamber uses OpenCode's shared service and ignores backroom",
            self.file.display()
        ))
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        json::decode(self.settings.get(key)?.get().as_bytes()).ok()
    }

    fn set_binary(&mut self, binary: Option<Value>) -> anyhow::Result<()> {
        match binary {
            Some(binary) => self.settings.insert(BINARY_KEY.to_owned(), json::raw(&binary)),
            None => self.settings.shift_remove(BINARY_KEY),
        };
        let text = serde_json::to_string_pretty(&self.settings)? + "\n";
        let file = follow_links(&self.file)?;
        replace_content(&file, &text).with_context(|| format!("cannot write {}", file.display()))
    }
}

/// The file may be a link into a repository of dotfiles, and its target need not exist yet.
fn follow_links(path: &Path) -> anyhow::Result<PathBuf> {
    let mut target = path.to_owned();
    for _ in 0..MAX_LINKS {
        match fs::read_link(&target) {
            Ok(next) => target = target.with_file_name("").join(next),
            Err(_) => return Ok(target),
        }
    }
    bail!("{} is a loop of links", path.display())
}

fn replace_content(file: &Path, text: &str) -> io::Result<()> {
    let existing = file.metadata().ok();
    create_private_dir(file.parent().unwrap_or(file))?;
    write_atomically(file, text.as_bytes())?;
    if let Some(metadata) = existing {
        fs::set_permissions(file, metadata.permissions())?;
    }
    Ok(())
}

/// After a crash of its own, OpenChamber ends a server only if "opencode" is in its command line.
pub fn link(state: &StateDir) -> PathBuf {
    state.path().join("bin/opencode-backroom")
}

fn previous_binary_file(state: &StateDir) -> PathBuf {
    state.path().join("before-setup.json")
}

pub fn setup(options: Setup) -> anyhow::Result<()> {
    let state = Settings::default().complete()?.state()?;
    let client = Client::read()?;
    let report = if options.undo {
        undo(&state, client, options.dry_run)?
    } else {
        apply(&state, client, options.dry_run)?
    };
    Ok(writeln!(io::stdout(), "{report}")?)
}

/// Returns what to tell the person.
fn apply(state: &StateDir, mut client: Client, dry_run: bool) -> anyhow::Result<String> {
    let link = link(state);
    let program = std::env::current_exe()?;
    let mut change = format!(
        "{BINARY_KEY} in {}\n  to {}, a link to {}.",
        client.file.display(),
        link.display(),
        program.display()
    );
    if let Some(warning) = client.override_warning() {
        change.push_str(&format!("\n\nWarning: {warning}. Turn it off."));
    }
    if dry_run {
        return Ok(format!("Would set {change}"));
    }

    state.create()?;
    create_private_dir(link.parent().unwrap_or(&link))?;
    let _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(&program, &link)
        .with_context(|| format!("cannot create {}", link.display()))?;
    // A second run must not record our own link as what was there before.
    if client.binary() != Some(&link) {
        let previous = PreviousBinary { value: client.get(BINARY_KEY) };
        write_atomically(&previous_binary_file(state), json::encode(&previous).as_bytes())?;
        client.set_binary(Some(link.to_string_lossy().into()))?;
    }
    Ok(format!("Set {change}\n{NEXT_STEPS}"))
}

/// Returns what to tell the person.
fn undo(state: &StateDir, mut client: Client, dry_run: bool) -> anyhow::Result<String> {
    if client.binary() != Some(&link(state)) {
        return Ok("OpenChamber does not use backroom, so there is nothing to undo.".to_owned());
    }
    let saved = fs::read(previous_binary_file(state)).unwrap_or_default();
    let previous: PreviousBinary = json::decode(&saved).unwrap_or_default();
    let shown = previous.value.as_ref().map_or("nothing".to_owned(), Value::to_string);
    let change = format!("{BINARY_KEY} in {} back to {shown}.", client.file.display());
    if dry_run {
        return Ok(format!("Would set {change}"));
    }

    client.set_binary(previous.value)?;
    let _ = fs::remove_file(previous_binary_file(state));
    let _ = fs::remove_file(link(state));
    Ok(format!("Set {change}"))
}

/// We cannot upgrade ourselves, and OpenChamber takes success to mean that we did.
pub fn upgrade() -> anyhow::Error {
    anyhow::anyhow!(
        "this is backroom {}, which does not upgrade itself.\n\
         Run `cargo install --locked --git URL` with the repository that you installed it from.\n\
         Then stop every running backroom server, and restart OpenChamber.\n\
         Sessions and logs are kept.",
        env!("CARGO_PKG_VERSION")
    )
}
