//! `setup`: points OpenChamber at backroom, by one key of its settings.

use std::fmt;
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

use super::installation::Installation;
use super::settings::Settings;
use crate::agent::{self, HOW_TO_INSTALL};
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
    /// Print the agents that were found, and any warnings, as JSON
    #[arg(long, conflicts_with_all = ["dry_run", "undo"])]
    json: bool,
}

/// What decides whether OpenChamber will work with backroom.
#[derive(Serialize)]
struct Outlook {
    /// The known agents on `PATH`.
    agents: Vec<&'static str>,
    warnings: Vec<String>,
}

/// The change that takes `setup` back.
pub struct Undo {
    client: Client,
    previous: Option<Value>,
}

/// What the key held before, kept for `--undo`.
#[derive(Default, Serialize, Deserialize)]
struct PreviousBinary {
    value: Option<Value>,
    /// The settings file, which an extension finds in places where a terminal would not look.
    file: Option<PathBuf>,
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
        Self::at(std::path::absolute(folder.join("settings.json"))?)
    }

    fn at(file: PathBuf) -> anyhow::Result<Self> {
        let settings = match fs::read(&file) {
            Ok(bytes) if bytes.trim_ascii().is_empty() => Ok(IndexMap::new()),
            Ok(bytes) => json::decode(&bytes).map_err(io::Error::other),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(IndexMap::new()),
            Err(error) => Err(error),
        };
        let settings = settings.with_context(|| {
            format!("{} cannot be read, and was left alone. Correct it, and try again", file.display())
        })?;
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

pub fn setup(options: Setup) -> anyhow::Result<()> {
    let settings = Settings::default().complete()?;
    let state = settings.state()?;
    let report = match (options.undo, options.dry_run) {
        (false, _) => apply(&settings, &state, &options)?,
        (true, dry_run) => match Undo::find(&state)? {
            None => "OpenChamber does not use backroom, so there is nothing to undo.".to_owned(),
            Some(undo) if dry_run => format!("Would set {undo}."),
            Some(undo) => undo.perform(&state)?,
        },
    };
    Ok(writeln!(io::stdout(), "{report}")?)
}

/// Returns what to tell the person.
fn apply(settings: &Settings, state: &StateDir, options: &Setup) -> anyhow::Result<String> {
    let mut client = Client::read()?;
    let installation = Installation::of_this_program(state)?;
    let (link, program) = (state.openchamber_link(), installation.lasting_path(state));
    let outlook = Outlook::of(settings, &client);
    let change = format!(
        "{BINARY_KEY} in {}\n  to {}, a link to {}.\n{outlook}",
        client.file.display(),
        link.display(),
        program.display()
    );
    if options.dry_run {
        return Ok(format!("Would set {change}"));
    }

    state.create()?;
    installation.secure(state)?;
    create_private_dir(link.parent().unwrap_or(&link))?;
    let _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(&program, &link)
        .with_context(|| format!("cannot create {}", link.display()))?;
    // A second run must not record our own link as what was there before.
    if client.binary() != Some(&link) {
        let previous = PreviousBinary { value: client.get(BINARY_KEY), file: Some(client.file.clone()) };
        write_atomically(&state.before_setup(), &serde_json::to_vec(&previous)?)?;
        client.set_binary(Some(link.to_string_lossy().into()))?;
    }
    Ok(if options.json { json::encode(&outlook) } else { format!("Set {change}{NEXT_STEPS}") })
}

impl Outlook {
    fn of(settings: &Settings, client: &Client) -> Self {
        let mut warnings =
            Vec::from_iter(client.override_warning().map(|warning| warning + ". Turn it off."));
        if settings.wants_agent() && settings.agents().is_empty() {
            warnings.push(format!(
                "No agent is on PATH. {HOW_TO_INSTALL}. To keep OpenCode as your agent, put \
                 upstream_command = \"opencode\" in ~/.config/backroom/config.toml."
            ));
        }
        Self { agents: agent::installed().collect(), warnings }
    }
}

impl fmt::Display for Outlook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.agents.is_empty() {
            writeln!(f, "Agents on PATH: {}.", self.agents.join(", "))?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "Warning: {warning}"))
    }
}

impl Undo {
    /// There is none unless OpenChamber uses backroom.
    pub fn find(state: &StateDir) -> anyhow::Result<Option<Self>> {
        let saved = fs::read(state.before_setup()).unwrap_or_default();
        let PreviousBinary { value, file } = json::decode(&saved).unwrap_or_default();
        let uses_us = |client: &Client| client.binary() == Some(&state.openchamber_link());
        let client = match file.map(Client::at).transpose()?.filter(uses_us) {
            Some(recorded) => recorded,
            None => Client::read()?,
        };
        Ok(uses_us(&client).then_some(Self { client, previous: value }))
    }

    /// Returns what to tell the person.
    pub fn perform(mut self, state: &StateDir) -> anyhow::Result<String> {
        let report = format!("Set {self}.");
        self.client.set_binary(self.previous)?;
        let _ = fs::remove_file(state.before_setup());
        let _ = fs::remove_file(state.openchamber_link());
        Ok(report)
    }
}

impl fmt::Display for Undo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let previous = self.previous.as_ref().map_or("nothing".to_owned(), Value::to_string);
        write!(f, "{BINARY_KEY} in {} back to {previous}", self.client.file.display())
    }
}
