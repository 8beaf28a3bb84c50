//! Gemini CLI in the person's own terminal.
//!
//! It keeps a log of each background command, and has no way to stop one, so we signal it. Its commands do not know
//! their session. The link is an extension with one hook, which fetches our notes before each prompt.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::json;

use crate::agent::shared::watch::link::{LINK_SUBCOMMAND, SIGNATURE};
use crate::agent::shared::watch::mailbox::Mailbox;
use crate::agent::shared::watch::{
    AgentPart, FileTask, FoundWork, Link, LinkFile, Progress, Sign, Task, TaskPlace, Watcher, file_name,
    folder, program_of, shell_script,
};
use crate::board::WorkHandle;
use crate::process::{Marks, Process, own_pid};
use crate::store::StateDir;
use crate::util::{Millis, millis_of};
use crate::work::{Change, Outcome, Role, Work};

const NAME: &str = "gemini";
const SHELL_VARIABLE: &str = "GEMINI_CLI_IN_SHELL";
/// A hook runs in a shell, which is a child of the agent.
const HOOK_DEPTH: usize = 2;
/// A process's start is known less exactly than a file's time.
const START_TOLERANCE: Millis = 1000;

pub struct GeminiWatcher;

#[async_trait]
impl Watcher for GeminiWatcher {
    fn name(&self) -> &'static str {
        NAME
    }

    fn variables(&self) -> &'static [&'static str] {
        &[SHELL_VARIABLE]
    }

    fn sign(&self, marks: &Marks) -> Option<Sign> {
        marks.get(SHELL_VARIABLE).map(|_| Sign::default())
    }

    fn part(&self, arguments: &[String]) -> Option<AgentPart> {
        let (program, _) = program_of(arguments)?;
        (file_name(program) == NAME || program.contains("/gemini-cli/")).then_some(AgentPart::Interface)
    }

    /// The command is in a subshell, after a line that sets a trap.
    fn command_in(&self, arguments: &[String]) -> Option<String> {
        let (_, rest) = shell_script(arguments)?.split_once("' EXIT\n")?;
        Some(rest.rsplit_once("\n)\n")?.0.to_owned())
    }

    fn has_sandbox(&self) -> bool {
        true
    }

    async fn task(&self, found: &FoundWork, work: &mut Work, place: &TaskPlace) -> Option<Box<dyn Task>> {
        let log = own_folder().join(format!("tmp/background-processes/background-{}.log", found.leader.pid));
        let mut task = GeminiTask {
            log,
            started_at: work.started_at,
            place: place.clone(),
            opened: None,
            is_explained: false,
        };
        if !task.open() {
            work.role = Role::Foreground;
        }
        Some(Box::new(task))
    }

    fn link_files(&self, link: &Link) -> Vec<LinkFile> {
        let extension = own_folder().join("extensions/backroom");
        let mut manifest = json!({"name": "backroom", "version": "1.0.0", "description": SIGNATURE});
        if link.tools {
            manifest["mcpServers"] =
                json!({"backroom": {"command": link.program, "args": link.mcp_arguments()}});
        }
        // A hook that fails blocks the prompt, and backroom may have been deleted.
        let command =
            shell_words::join([&*link.program, LINK_SUBCOMMAND, NAME, &link.state]) + " 2>/dev/null || true";
        let hook =
            json!({"type": "command", "name": "backroom", "description": SIGNATURE, "command": command});
        vec![
            LinkFile::json(
                extension.join("hooks/hooks.json"),
                &json!({"hooks": {"BeforeAgent": [{"hooks": [hook]}]}}),
            ),
            LinkFile::json(extension.join("gemini-extension.json"), &manifest),
        ]
    }

    fn serve_link(&self, state: &StateDir, _: &[String]) -> io::Result<()> {
        let parent = Process::of(own_pid()).and_then(Process::parent);
        let ancestors = std::iter::successors(parent, |process| process.parent()).take(HOOK_DEPTH);
        let mut notes = Mailbox::of_project(state, NAME, &std::env::current_dir()?).take_notes();
        if let Some(agent) = ancestors.into_iter().find(|ancestor| self.part(&ancestor.arguments()).is_some())
        {
            let mailbox = Mailbox::of_process(state, NAME, agent);
            mailbox.open()?;
            notes.extend(mailbox.take_notes());
        }
        if notes.is_empty() {
            return Ok(());
        }
        let output = json!({"hookEventName": "BeforeAgent", "additionalContext": notes.join("\n\n")});
        writeln!(io::stdout(), "{}", json!({"hookSpecificOutput": output}))
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("0.72.0")
    }
}

fn own_folder() -> PathBuf {
    folder("GEMINI_CLI_HOME", "").join(".gemini")
}

/// A command has a log only once it is in the background.
struct GeminiTask {
    log: PathBuf,
    started_at: Millis,
    place: TaskPlace,
    opened: Option<FileTask>,
    /// Our log says why it has no output yet.
    is_explained: bool,
}

impl GeminiTask {
    /// The log of an earlier process with the same pid stays, so an older file does not count.
    fn open(&mut self) -> bool {
        let written =
            self.log.metadata().ok().filter(|file| file.is_file()).and_then(|file| file.modified().ok());
        if written.is_some_and(|written| millis_of(written) + START_TOLERANCE >= self.started_at) {
            self.opened = File::open(&self.log).ok().map(|file| FileTask::new(file, &self.place));
        }
        self.opened.is_some()
    }
}

#[async_trait]
impl Task for GeminiTask {
    async fn copy(&mut self, work: &mut WorkHandle) -> Progress {
        if self.opened.is_none() && self.open() {
            work.change(Change::Role(Role::Background));
        }
        if let Some(log) = &mut self.opened {
            return log.copy(work).await;
        }
        if !std::mem::replace(&mut self.is_explained, true) {
            work.log()
                .remark("Gemini CLI keeps a command's output only once that command is in the background");
        }
        Progress::None
    }

    fn positions(&self) -> Vec<u64> {
        self.opened.as_ref().map(FileTask::positions).unwrap_or_default()
    }

    async fn finish(&mut self, work: &mut WorkHandle) -> Outcome {
        match &mut self.opened {
            Some(log) => log.finish(work).await,
            None => Outcome::Lost,
        }
    }
}
