//! The work of agents that the person starts in their own terminal.
//!
//! We watch from outside, and never wrap or rewrite a command. Once a second, the [`survey`] applies the same rules
//! for all agents to the process table, and finds commands and leftovers by the marks in their environment. The
//! [`runner`] gives each a row, which a [`follower`] serves to its end. That alone lists and stops everything.
//!
//! An agent's [`Watcher`] names its marks, and adds what the table cannot give: output that is in no file of the
//! command's own, an exit code, a stop that the agent does not take for a failure, and a way to tell the model. Where
//! that takes code inside the agent, `backroom connect` writes a small link ([`link`]), which fetches what we
//! have for it from a [`mailbox`].

mod file_task;
mod follower;
pub mod link;
pub mod mailbox;
mod runner;
mod survey;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
pub use file_task::FileTask;
pub use link::{Link, LinkFile};
use mailbox::Mailbox;
pub use runner::Watching;
pub use survey::find_agents;

use crate::agent::{Error, Finding};
use crate::board::WorkHandle;
use crate::process::{Mark, Marks, Process};
use crate::store::StateDir;
use crate::work::{Outcome, Work};

/// All that is particular to one agent in the person's own terminal.
#[async_trait]
pub trait Watcher: Send + Sync {
    /// The name of its program. It is stored with its work, so it must never change.
    fn name(&self) -> &'static str;

    /// The variables that `sign` reads. No other part of any environment is kept.
    fn variables(&self) -> &'static [&'static str];

    /// What the variables say, if they are those that the agent gives its commands and not its MCP servers.
    fn sign(&self, marks: &Marks) -> Option<Sign>;

    /// What a process with these arguments is, if it is the agent itself.
    fn part(&self, arguments: &[String]) -> Option<AgentPart>;

    /// The command as the model wrote it, if these are the arguments of a shell in which the agent runs one.
    fn command_in(&self, arguments: &[String]) -> Option<String> {
        shell_script(arguments).map(str::to_owned)
    }

    /// A variable in which a command's shell gives its own pid to all that it starts.
    fn pid_mark(&self) -> Option<&'static str> {
        None
    }

    /// Whether the agent may run commands in a sandbox.
    fn has_sandbox(&self) -> bool {
        false
    }

    /// Learns after each survey which of the agent's processes run.
    fn observe(&self, _running: &[RunningAgent], _state: &StateDir) {}

    /// Asks the agent whose command this is, when none of its processes shows its marks.
    async fn ask_for_sign(&self, _found: &FoundWork, _state: &StateDir) -> Option<Sign> {
        None
    }

    /// Asks the agent about a command that it runs, and corrects `work` with the answer. `None` leaves the command to
    /// the scan.
    async fn task(&self, _found: &FoundWork, _work: &mut Work, _place: &TaskPlace) -> Option<Box<dyn Task>> {
        None
    }

    /// Adds a note to the context of the model that started `found`. It must start no turn.
    async fn tell(&self, found: &FoundWork, note: &str, state: &StateDir) -> Result<(), Error> {
        Mailbox::nearest(state, self.name(), found).post_note(note)
    }

    /// The files of its link.
    fn link_files(&self, _link: &Link) -> Vec<LinkFile> {
        Vec::new()
    }

    /// The arguments with which its own program registers `backroom mcp`, and those that undo it, if no file of the
    /// link can do so.
    fn tool_commands(&self, _link: &Link) -> Option<[Vec<String>; 2]> {
        None
    }

    /// Answers `backroom __link NAME`, which its link runs, on standard output. This blocks.
    fn serve_link(&self, _state: &StateDir, _arguments: &[String]) -> io::Result<()> {
        Ok(())
    }

    /// The version that its link and its marks were tested with, if any was.
    fn tested_version(&self) -> Option<&'static str>;

    /// What keeps us from more than the scan, for `backroom doctor`.
    async fn diagnose(&self, _running: &[RunningAgent], _state: &StateDir) -> Option<Finding> {
        None
    }
}

/// A running command, as its agent knows it.
#[async_trait]
pub trait Task: Send {
    /// Copies some new output to the log.
    async fn copy(&mut self, work: &mut WorkHandle) -> Progress;

    /// How much of each of its files has been copied, so that a later server can go on from there.
    fn positions(&self) -> Vec<u64> {
        Vec::new()
    }

    /// Whether the agent's own stop wakes the model, which must then have the note already.
    fn stop_wakes_model(&self) -> bool {
        false
    }

    /// Has the agent stop the command, if it has a way to. What it leaves is signalled afterwards.
    async fn stop(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// The command's first process is gone. Copies the rest of the output, and says how the agent saw it end.
    async fn finish(&mut self, work: &mut WorkHandle) -> Outcome;
}

/// How far a copy of output has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// Nothing was new.
    None,
    Copied,
    /// There is more to copy at once.
    Behind,
}

/// What a task needs of the server.
#[derive(Clone)]
pub struct TaskPlace {
    pub state: StateDir,
    /// The last `Task::positions` of an earlier server, if one had the row.
    pub positions: Option<Vec<u64>>,
    /// How much a log keeps.
    pub log_bytes: u64,
}

/// What the marks of a command's process say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sign {
    /// The agent's own id of the conversation.
    pub conversation: Option<String>,
    /// The pid of the agent's process.
    pub agent_pid: Option<i32>,
    /// The marks that only the processes of this one command have.
    pub command_marks: Vec<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentPart {
    /// What the person uses. The agent has gone when none is left.
    Interface,
    /// A launcher or a daemon. It may run commands too.
    Helper,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunningAgent {
    pub process: Process,
    pub part: AgentPart,
    pub arguments: Vec<String>,
    pub directory: PathBuf,
}

/// A command or a leftover, as the survey first saw it.
#[derive(Clone)]
pub struct FoundWork {
    pub watcher: Arc<dyn Watcher>,
    /// Its first process.
    pub leader: Process,
    pub sign: Sign,
    /// The agent is its parent. Otherwise it is a leftover, which we know only by the marks that it has inherited.
    pub is_command: bool,
    /// The interface that started it, where we can tell.
    pub interface: Option<Process>,
    pub command: String,
    pub cwd: PathBuf,
    /// The folder in which the agent works, where we can tell.
    pub agents_directory: Option<PathBuf>,
}

impl FoundWork {
    /// The folder under which it is listed.
    pub fn project(&self) -> &Path {
        self.agents_directory.as_ref().unwrap_or(&self.cwd)
    }
}

/// The script of `SHELL -c SCRIPT`, also where a sandbox's launcher comes before the shell.
pub fn shell_script(arguments: &[String]) -> Option<&str> {
    let [.., shell, flag, script] = arguments else { return None };
    (file_name(shell).ends_with("sh") && ["-c", "-lc"].contains(&flag.as_str())).then_some(script)
}

/// The name of the program, or of the script that it interprets, and the arguments after that.
pub fn program_of(arguments: &[String]) -> Option<(&str, &[String])> {
    let is_interpreter = ["node", "bun"].contains(&file_name(arguments.first()?));
    let is_script = |argument: &String| !argument.starts_with('-');
    let place = if is_interpreter { 1 + arguments[1..].iter().position(is_script)? } else { 0 };
    Some((&arguments[place], &arguments[place + 1..]))
}

/// Without `.exe`, `.js` and the like.
pub fn file_name(path: &str) -> &str {
    Path::new(path).file_stem().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The folder that a variable of ours names, or else one in the home.
pub fn folder(variable: &str, in_home: &str) -> PathBuf {
    let named = std::env::var_os(variable).filter(|folder| !folder.is_empty());
    named.map_or_else(|| std::env::home_dir().unwrap_or_default().join(in_home), PathBuf::from)
}
