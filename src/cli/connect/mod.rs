//! `connect`: has backroom watch the agents that the person starts in their own terminal.

mod files;
pub mod link;
mod report;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
pub use report::{diagnose, ensure_outside_sandbox, mention_if_unused};

use super::installation::Installation;
use super::servers::Place;
use super::table::{complain, printable};
use crate::agent::shared::watch::link::LinkRecord;
use crate::agent::shared::watch::{Link, Watcher};
use crate::agent::watchers;
use crate::store::StateDir;

#[derive(Args)]
pub struct Options {
    /// The agents [default: those on PATH, or with --undo, all]
    #[arg(value_name = "AGENT", value_parser = PossibleValuesParser::new(watchers().iter().map(|one| one.name())))]
    agents: Vec<String>,
    /// Also give the agents the tools of `backroom mcp`, which list, read and wait for a project's work
    #[arg(long, conflicts_with = "undo")]
    tools: bool,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Stop watching, and remove all that was written
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    place: Place,
}

/// Makes changes and says so, or only says what they would be.
struct Changes {
    state: StateDir,
    dry_run: bool,
}

pub fn connect(options: Options) -> anyhow::Result<ExitCode> {
    let changes = Changes { state: options.place.state()?, dry_run: options.dry_run };
    ensure!(std::env::home_dir().is_some_and(|home| home.is_absolute()), "HOME is not set");
    let is_chosen = |watcher: &Arc<dyn Watcher>| match &options.agents[..] {
        [] => options.undo || is_installed(watcher.name()),
        named => named.iter().any(|name| name == watcher.name()),
    };
    let chosen: Vec<_> = watchers().into_iter().filter(is_chosen).collect();
    if chosen.is_empty() {
        let names: Vec<_> = watchers().iter().map(|watcher| watcher.name()).collect();
        bail!("no agent is on PATH. Name those that you use: {}", names.join(", "));
    }
    let (mut code, mut done) = (ExitCode::SUCCESS, Vec::new());
    for watcher in &chosen {
        let result = if options.undo {
            changes.disconnect(&**watcher)
        } else {
            changes.connect(&**watcher, options.tools)
        };
        match result {
            Ok(true) => done.push(watcher.name()),
            Ok(false) => {}
            Err(error) => {
                complain(&error.context(watcher.name()));
                code = ExitCode::FAILURE;
            }
        }
    }
    let summary = match (done.join(", "), options.undo, options.dry_run) {
        (none, true, _) if none.is_empty() && code == ExitCode::SUCCESS => "Nothing is connected.".to_owned(),
        (none, ..) if none.is_empty() => return Ok(code),
        (names, true, true) => format!("Would disconnect {names}."),
        (names, true, false) => format!("Disconnected {names}."),
        (names, false, true) => format!("Would connect {names}."),
        (names, false, false) => format!(
            "Connected {names}. `backroom ps` lists the background work, also what runs already.\n\
             An agent that is running loads its files when it next starts. `backroom connect --undo` goes back."
        ),
    };
    writeln!(io::stdout(), "{summary}")?;
    Ok(code)
}

fn is_installed(agent: &str) -> bool {
    which::which(agent).is_ok()
}

/// The agents that have a record or a file of ours.
pub fn connected(state: &StateDir) -> Vec<Arc<dyn Watcher>> {
    let is_connected = |watcher: &Arc<dyn Watcher>| {
        LinkRecord::exists(state, watcher.name())
            || possible_files(&**watcher).any(|file| files::is_ours(&file))
    };
    watchers().into_iter().filter(is_connected).collect()
}

pub fn disconnect_all(state: &StateDir) -> anyhow::Result<()> {
    let changes = Changes { state: state.clone(), dry_run: false };
    connected(state)
        .iter()
        .try_for_each(|watcher| changes.disconnect(&**watcher).map(drop).context(watcher.name()))
}

/// Every file that the agent's link can have.
fn possible_files(watcher: &dyn Watcher) -> impl Iterator<Item = PathBuf> {
    let fullest = Link { program: String::new(), state: String::new(), tools: true };
    watcher.link_files(&fullest).into_iter().map(|file| file.path)
}

impl Changes {
    /// Tools that were asked for earlier stay.
    fn connect(&self, watcher: &dyn Watcher, tools: bool) -> anyhow::Result<bool> {
        let earlier = LinkRecord::read(&self.state, watcher.name());
        let had_tools = earlier.as_ref().is_some_and(|earlier| earlier.link.tools);
        let state = self.state.path().to_string_lossy().into_owned();
        let installation = Installation::of_this_program(&self.state)?;
        let program = installation.lasting_path(&self.state);
        let program = program.to_str().context("the path of backroom's own program is not UTF-8")?.to_owned();
        let link = Link { program, state, tools: tools || had_tools };
        let wanted = watcher.link_files(&link);
        wanted.iter().try_for_each(|file| files::ensure_ours(&file.path))?;
        if !self.dry_run {
            installation.secure(&self.state)?;
        }

        // The record comes first, so that `--undo` can take back a run that failed halfway.
        let has_moved = earlier.as_ref().is_some_and(|earlier| earlier.link.program != link.program);
        let (mut files, mut folders) =
            earlier.map(|earlier| (earlier.files, earlier.folders)).unwrap_or_default();
        files.extend(wanted.iter().map(|file| file.path.clone()));
        folders.extend(wanted.iter().flat_map(|file| files::missing_folders(&file.path)));
        let commands = watcher.tool_commands(&link).filter(|_| link.tools && (!had_tools || has_moved));
        if let Some([register, _]) = commands {
            self.run(watcher, &register)?;
        }
        if !self.dry_run {
            let connection = LinkRecord { link, files, folders };
            let saved = self.state.create().and_then(|()| connection.save(&self.state, watcher.name()));
            saved.with_context(|| format!("cannot write in {}", self.state.path().display()))?;
        }
        for file in wanted {
            let is_current = std::fs::read_to_string(&file.path).is_ok_and(|content| content == file.content);
            let verbs = if is_current { ["Would keep", "Kept"] } else { ["Would write", "Wrote"] };
            self.change(verbs, &file.path.to_string_lossy(), || {
                if is_current { Ok(()) } else { files::write(&file) }
            })?;
        }
        Ok(true)
    }

    /// Says whether there was anything to undo. The files are found even if the state directory has been deleted.
    fn disconnect(&self, watcher: &dyn Watcher) -> anyhow::Result<bool> {
        let connection = LinkRecord::read(&self.state, watcher.name());
        let was_connected = LinkRecord::exists(&self.state, watcher.name());
        if let Some(LinkRecord { link: link @ Link { tools: true, .. }, .. }) = &connection
            && let Some([_, unregister]) = watcher.tool_commands(link)
            && is_installed(watcher.name())
        {
            self.run(watcher, &unregister)?;
        }
        let (mut files, mut folders) =
            connection.map(|known| (known.files, known.folders)).unwrap_or_default();
        files.extend(possible_files(watcher));
        files.retain(|file| files::is_ours(file));
        for file in &files {
            self.change(["Would remove", "Removed"], &file.to_string_lossy(), || {
                Ok(std::fs::remove_file(file)?)
            })?;
            folders.extend(files::own_folders(file));
        }
        if !self.dry_run {
            // The deepest come first. One that has gained other files stays.
            folders.iter().rev().for_each(|folder| drop(std::fs::remove_dir(folder)));
            if was_connected {
                let record = LinkRecord::file(&self.state, watcher.name());
                std::fs::remove_file(&record)
                    .with_context(|| format!("cannot remove {}", record.display()))?;
            }
        }
        Ok(was_connected || !files.is_empty())
    }

    /// Has the agent's own program change its settings.
    fn run(&self, watcher: &dyn Watcher, arguments: &[String]) -> anyhow::Result<()> {
        let line = format!("`{} {}`", watcher.name(), shell_words::join(arguments));
        self.change(["Would run", "Ran"], &line, || {
            let output = Command::new(watcher.name()).args(arguments).stdin(Stdio::null()).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
            Ok(())
        })
    }

    /// `verbs` are for a dry run and for a real one.
    fn change(
        &self,
        verbs: [&str; 2],
        object: &str,
        make: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if !self.dry_run {
            make().with_context(|| object.to_owned())?;
        }
        Ok(writeln!(io::stdout(), "{} {}", verbs[usize::from(!self.dry_run)], printable(object))?)
    }
}
