//! Codex in the person's own terminal. Its interface starts a shared daemon, which runs the commands. We join that
//! [`daemon`] as one more client, so it needs no link.
//!
//! Live output goes only to a thread's subscribers, and a subscriber keeps the thread's commands alive.
//! [`subscriptions`] decides when we may be one.

mod commands;
mod daemon;
mod subscriptions;
mod task;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use daemon::Daemon;
use subscriptions::Interface;
use tokio::sync::{Mutex, watch};

use crate::agent::codex::work::{CALL_MARK, CommandId, THREAD_MARK};
use crate::agent::shared::watch::mailbox::Mailbox;
use crate::agent::shared::watch::{
    AgentPart, FoundWork, Link, RunningAgent, Sign, Task, TaskPlace, Watcher, file_name, program_of,
    shell_script,
};
use crate::agent::{Error, Finding};
use crate::process::{Mark, Marks};
use crate::store::StateDir;
use crate::util::spawn;
use crate::work::Work;

const NAME: &str = "codex";
/// The subcommands that are no interface, but may run commands.
const HELPERS: [&str; 2] = ["app-server", "mcp-server"];
/// With one of these, an interface runs its commands itself.
const WITHOUT_DAEMON: [&str; 5] = ["--no-daemon", "-c", "--config", "exec", "e"];
/// How long after a failure the daemon is left alone.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct CodexWatcher(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Those that use the daemon.
    interfaces: watch::Sender<Vec<Interface>>,
    last_attempt: Mutex<Option<Attempt>>,
}

struct Attempt {
    at: Instant,
    daemon: Result<Arc<Daemon>, Error>,
}

impl CodexWatcher {
    async fn daemon(&self, state: &StateDir) -> Result<Arc<Daemon>, Error> {
        let mut last = self.0.last_attempt.lock().await;
        match &*last {
            Some(Attempt { daemon: Ok(daemon), .. }) if daemon.is_open() => return Ok(daemon.clone()),
            Some(Attempt { daemon: Err(error), at }) if at.elapsed() < RETRY_INTERVAL => {
                return Err(error.clone());
            }
            _ => {}
        }
        let daemon = Daemon::join(self.0.interfaces.subscribe(), state.clone()).await.map(Arc::new);
        *last = Some(Attempt { at: Instant::now(), daemon: daemon.clone() });
        daemon
    }
}

#[async_trait]
impl Watcher for CodexWatcher {
    fn name(&self) -> &'static str {
        NAME
    }

    fn variables(&self) -> &'static [&'static str] {
        &[CALL_MARK, THREAD_MARK]
    }

    fn sign(&self, marks: &Marks) -> Option<Sign> {
        Some(sign_of(marks.get(THREAD_MARK)?, marks.get(CALL_MARK)?))
    }

    fn part(&self, arguments: &[String]) -> Option<AgentPart> {
        let (program, rest) = program_of(arguments).filter(|(program, _)| file_name(program) == NAME)?;
        // The same program is also the launcher of a sandboxed command.
        if rest.first().is_some_and(|first| first.starts_with("--sandbox-policy")) {
            return None;
        }
        let is_launcher = program != arguments[0];
        let is_helper = is_launcher || rest.iter().any(|argument| HELPERS.contains(&argument.as_str()));
        Some(if is_helper { AgentPart::Helper } else { AgentPart::Interface })
    }

    /// A script that restores the person's shell settings may come first. It ends with `exec 'SHELL' -c 'COMMAND'`.
    fn command_in(&self, arguments: &[String]) -> Option<String> {
        let script = shell_script(arguments)?;
        let last_line = script.find("\n\nexec '").and_then(|start| shell_words::split(&script[start..]).ok());
        Some(last_line.as_deref().and_then(shell_script).unwrap_or(script).to_owned())
    }

    fn has_sandbox(&self) -> bool {
        true
    }

    fn observe(&self, running: &[RunningAgent], state: &StateDir) {
        let interfaces: Vec<_> = running.iter().filter_map(interface_of).collect();
        if interfaces.is_empty() {
            // The connection closes once no task holds it.
            drop(self.0.last_attempt.try_lock().map(|mut last| last.take()));
        } else if self.0.last_attempt.try_lock().is_ok() {
            let (watcher, state) = (self.clone(), state.clone());
            spawn(async move { drop(watcher.daemon(&state).await) });
        }
        self.0
            .interfaces
            .send_if_modified(|known| std::mem::replace(known, interfaces.clone()) != interfaces);
    }

    /// The daemon gives no pids, so the command's text must fit just one of its commands.
    async fn ask_for_sign(&self, found: &FoundWork, state: &StateDir) -> Option<Sign> {
        let terminals = self.daemon(state).await.ok()?.terminals.clone();
        let mut fitting = Vec::new();
        for thread in terminals.0.loaded_threads().await.ok()? {
            let mut running = terminals.list(&thread).await.unwrap_or_default();
            running.retain(|terminal| terminal.command.contains(&found.command));
            fitting.extend(running.iter().map(|terminal| sign_of(&thread, &terminal.item_id)));
        }
        fitting.pop().filter(|_| fitting.is_empty())
    }

    async fn task(&self, found: &FoundWork, work: &mut Work, place: &TaskPlace) -> Option<Box<dyn Task>> {
        // A command that is the interface's own child is not the daemon's.
        if found.interface.is_some() {
            return None;
        }
        let mark = |name| {
            found.sign.command_marks.iter().find(|mark| mark.name == name).map(|mark| mark.value.clone())
        };
        let id = CommandId { thread: mark(THREAD_MARK)?, item: mark(CALL_MARK)? };
        let daemon = self.daemon(&place.state).await.ok()?;
        Some(Box::new(task::CodexTask::find(daemon, id, work, place).await?))
    }

    /// A note for a thread that the daemon has not loaded waits until it has.
    async fn tell(&self, found: &FoundWork, note: &str, state: &StateDir) -> Result<(), Error> {
        let thread = found.sign.conversation.as_ref();
        let thread = thread.ok_or_else(|| Error::Refused("its thread is not known".to_owned()))?;
        let inject = async { self.daemon(state).await?.terminals.0.inject(thread, note).await };
        inject.await.or_else(|_| Mailbox::of_conversation(state, NAME, thread).post_note(note))
    }

    fn tool_commands(&self, link: &Link) -> Option<[Vec<String>; 2]> {
        let add = [&["mcp", "add", "backroom", "--", &link.program], &link.mcp_arguments()[..]].concat();
        Some(
            [&add[..], &["mcp", "remove", "backroom"]]
                .map(|words| words.iter().map(|&word| word.into()).collect()),
        )
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("0.177.3")
    }

    async fn diagnose(&self, running: &[RunningAgent], state: &StateDir) -> Option<Finding> {
        let is_interface = |agent: &RunningAgent| agent.part == AgentPart::Interface;
        if !running.iter().any(is_interface) {
            return None;
        }
        let alone = running.iter().find(|agent| is_interface(agent) && interface_of(agent).is_none());
        let why = match alone {
            Some(alone) => format!("the Codex with pid {} does not use the daemon", alone.process.pid),
            None => format!("its daemon cannot be joined: {}", self.daemon(state).await.err()?),
        };
        Some(Finding::Note(format!("it has only the scan, with no live output, because {why}")))
    }
}

fn sign_of(thread: &str, call: &str) -> Sign {
    let command_marks = vec![Mark::new(CALL_MARK, call), Mark::new(THREAD_MARK, thread)];
    Sign { conversation: Some(thread.to_owned()), agent_pid: None, command_marks }
}

/// `None` unless it is an interface that uses the daemon.
fn interface_of(agent: &RunningAgent) -> Option<Interface> {
    let arguments = &agent.arguments;
    let is_alone = arguments.iter().any(|argument| WITHOUT_DAEMON.contains(&argument.as_str()));
    let chosen = arguments.windows(2).find(|pair| pair[0] == "-C" || pair[0] == "--cd").map(|pair| &*pair[1]);
    let chosen = chosen.or_else(|| arguments.iter().find_map(|argument| argument.strip_prefix("--cd=")));
    let directory: PathBuf = agent.directory.join(chosen.unwrap_or_default());
    (agent.part == AgentPart::Interface && !is_alone)
        .then_some(Interface { process: agent.process, directory })
}
