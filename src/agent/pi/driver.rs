//! Starts an OmO, senpi or pi for each purpose: a session, the catalog, a fork, generated text or a diagnosis.

use std::path::{Path, PathBuf};
use std::process::Command as ProcessCommand;
use std::sync::Arc;

use async_trait::async_trait;
use tempfile::TempDir;

use super::client::{Agent, COMPANION_COMMAND_PREFIX, CompanionHost};
use super::commands::Command;
use super::conversation::PiConversation;
use super::history::files::{self, Cut, Resume};
use super::history::replay::PiSessionFiles;
use super::tasks::{Listener, Tasks, isolate};
use super::wire::{Content, Event, Message, Offers, StopReason};
use super::work::PiWork;
use super::{catalog, companion, models};
use crate::agent::shared::generate;
use crate::agent::shared::jsonl::unreadable;
use crate::agent::shared::process::{AgentOutput, Program};
use crate::agent::{
    AgentKind, Capabilities, Catalogs, Connection, Driver, Error, Finding, Fork, Generate, Generated,
    ResumeToken, SessionFiles, Start, Started,
};
use crate::util::{folder, spawn};

const NO_MCP: &str = "--no-mcp";

pub const KIND: AgentKind = AgentKind {
    protocol: "pi",
    programs: &["omo", "senpi", "pi"],
    driver: |program| Arc::new(PiDriver { program }),
};

struct PiDriver {
    program: Program,
}

#[async_trait]
impl Driver for PiDriver {
    fn program(&self) -> &Program {
        &self.program
    }

    async fn start(&self, start: Start) -> Result<Connection, Error> {
        let directory = Path::new(&start.location.directory);
        let earlier = start.resume.as_ref().and_then(Resume::decode);
        let earlier_file = earlier.as_ref().map(|earlier| directory.join(&earlier.file));
        let found = find_file(directory, earlier_file.as_deref(), earlier_file.as_deref()).await?;
        let listener = self.listen_for_subagents();
        let command = self.session_command(&start, found.as_deref(), listener.as_ref()).await?;
        let (mut agent, mut output) = Agent::start(&self.program, command).await?;
        let mut resumed = found.is_some();
        // The folder of sessions may have moved. Only a running agent knows where it is now.
        if !resumed
            && let Some(moved) =
                find_file(directory, earlier_file.as_deref(), file_of(&agent, directory).as_deref()).await?
        {
            drop(agent);
            output.exit().await;
            let command = self.session_command(&start, Some(&moved), listener.as_ref()).await?;
            (agent, output) = Agent::start(&self.program, command).await?;
            resumed = true;
        }
        let lost = earlier.filter(|_| !resumed);
        let resume = file_of(&agent, directory).map(|file| Resume::in_use(&file, resumed));
        let commands = agent.commands.iter().map(|command| command.name.clone());
        let host = output.host().await;
        let started = Started {
            capabilities: Capabilities {
                background: agent.companion == Some(CompanionHost::Pi),
                announces_stops: false,
            },
            resume: resume.as_ref().map(Resume::token),
            model: catalog::current_model(&agent.state),
            commands: commands.filter(|name| !name.starts_with(COMPANION_COMMAND_PREFIX)).collect(),
            process: Some(host.root.identity()),
            lost_context: lost.and_then(|lost| lost.loss()),
        };
        let tasks = Tasks::open(&agent, &start.location.directory, listener, resumed).await?;
        let has_own_level = resumed && !self.program.words.iter().any(|word| word == "--thinking");
        let usual_model = started.model.clone().filter(|_| !has_own_level);
        let agent = Arc::new(agent);
        let work = PiWork::new(agent.clone(), start.lister.clone());
        let leftovers = start.lister.find_leftovers(host, work.signs.clone());
        let conversation = PiConversation::new(agent, work, resume, tasks, usual_model);
        Ok(Connection::open(conversation, output, leftovers, started))
    }

    async fn catalog(&self, directory: &str) -> Result<Catalogs, Error> {
        // An agent that is never prompted leaves no session behind.
        let agent = self.start_for_questions(directory, |_| {}).await?;
        catalog::ask(&agent, directory).await
    }

    /// The agent's own `fork` command kills its background work, so a second process does it. That one gets a copy:
    /// given the original, it would add entries of its own, and restart the session's persistent monitors.
    async fn fork(&self, fork: Fork) -> Result<Option<ResumeToken>, Error> {
        let cut = fork.before.as_ref().map(Cut::decode).transpose()?;
        let Some((_scratch, copy)) = self.copy_file(&fork.resume, &fork.directory, cut).await? else {
            return Ok(None);
        };
        let arguments = |command: &mut ProcessCommand| {
            command.arg("--fork").arg(&copy);
        };
        let (agent, output, _settings) = self.start_hidden(&fork.directory, arguments).await?;
        let file = file_of(&agent, Path::new(&fork.directory));
        drop(agent);
        output.exit().await;
        Ok(file.map(|file| Resume::in_use(&file, true).token()))
    }

    async fn generate(&self, request: Generate) -> Result<Generated, Error> {
        let copy = match &request.context {
            Some(resume) => self.copy_file(resume, &request.directory, None).await?,
            None => None,
        };
        let arguments = |command: &mut ProcessCommand| {
            command.arg("--no-tools").args(request.model.iter().flat_map(models::arguments));
            match &copy {
                Some((scratch, copy)) => {
                    command.arg("--fork").arg(copy).arg("--session-dir").arg(scratch.path())
                }
                None => command.arg("--no-session"),
            };
        };
        let (agent, output, _settings) = self.start_hidden(&request.directory, arguments).await?;
        let prompt = async {
            if let Some(model) = &request.model {
                let current = catalog::current_model(&agent.state);
                models::switch(&agent, current.as_ref(), model, current.as_ref()).await?;
            }
            // The space keeps a prompt that starts with a slash from being run as a command.
            let separator = if request.prompt.starts_with('/') { " " } else { "" };
            agent.send_text(&format!("{separator}{}", request.prompt)).await
        };
        let mut last_reply = None;
        generate::generate(output, prompt, |event| read_answer(event, &mut last_reply)).await
    }

    async fn diagnose(&self, directory: &str) -> Vec<(&'static str, Finding)> {
        let started = async {
            let companion = self.install_companion()?;
            self.start_for_questions(directory, |command| self.add_companion(command, companion.as_deref()))
                .await
        };
        let agent = match started.await {
            Ok(agent) => agent,
            Err(error) => {
                let fix = "Run it in a terminal to see why, or set BACKROOM_AGENT. \
                           To install pi: npm install -g @earendil-works/pi-coding-agent";
                return vec![("agent", Finding::fault(error, fix))];
            }
        };
        let name = &self.program.name.program;
        let models = agent.call::<Offers>(Command::GetAvailableModels).await.unwrap_or_default().models;
        let models = match models.len() {
            0 => Finding::fault(
                format!("{name} starts, but has no model"),
                &format!("Run `{name}` in a terminal, and use /login."),
            ),
            count => Finding::Fine(format!("{name} starts; models: {count}")),
        };
        let companion = match agent.companion {
            Some(CompanionHost::Omo) => Finding::Fine("it is loaded, for live output and Stop".to_owned()),
            Some(CompanionHost::Pi) => {
                Finding::Fine("it is loaded, and gives pi background tools".to_owned())
            }
            None if self.program.companion_socket.is_none() => {
                Finding::Note("it is turned off, so some work has no live output and no Stop".to_owned())
            }
            None => Finding::fault(
                "the agent did not load it",
                "Let the agent's command pass on `-e FILE`, or set BACKROOM_NO_COMPANION=1.",
            ),
        };
        vec![("agent", models), ("companion", companion)]
    }

    fn session_files(&self) -> Option<Arc<dyn SessionFiles>> {
        Some(Arc::new(PiSessionFiles))
    }
}

impl PiDriver {
    /// Starts an agent that serves no session. Its settings must be kept until it has ended.
    async fn start_hidden(
        &self,
        directory: &str,
        add_arguments: impl Fn(&mut ProcessCommand),
    ) -> Result<(Agent, AgentOutput<Event>, Option<TempDir>), Error> {
        // senpi and OmO have no way to leave out their MCP servers.
        let is_pi = self.program.name.program == "pi";
        let mut without_mcp = is_pi;
        loop {
            let mut command = self.program.command(directory, None).await?;
            command.args(without_mcp.then_some(NO_MCP));
            if is_pi && let Some(companion) = self.install_companion()? {
                command.arg("-e").arg(companion.join("hidden.ts"));
            }
            add_arguments(&mut command);
            let settings = isolate(&self.program, &mut command, directory).await?;
            match Agent::start(&self.program, command).await {
                // A pi from before MCP refuses the flag.
                Err(error) if without_mcp && error.to_string().contains(NO_MCP) => without_mcp = false,
                started => return started.map(|(agent, output)| (agent, output, settings)),
            }
        }
    }

    /// Starts an agent whose events nobody reads. It ends when it is dropped.
    async fn start_for_questions(
        &self,
        directory: &str,
        add_arguments: impl Fn(&mut ProcessCommand),
    ) -> Result<Agent, Error> {
        let (agent, output, settings) = self.start_hidden(directory, add_arguments).await?;
        spawn(async move {
            output.exit().await;
            drop(settings);
        });
        Ok(agent)
    }

    /// Without this socket the agent still runs, and its subagents' work is known from their manifests only.
    fn listen_for_subagents(&self) -> Option<Listener> {
        let bound = Listener::bind(self.program.companion_socket.as_ref()?);
        bound
            .inspect_err(|error| tracing::warn!("could not make a socket for the agent's subagents: {error}"))
            .ok()
    }

    /// Returns its folder, unless the person has turned it off.
    fn install_companion(&self) -> Result<Option<PathBuf>, Error> {
        let installed =
            self.program.companion_socket.as_ref().map(|_| companion::install(&self.program.state));
        installed
            .transpose()
            .map_err(|error| self.program.start_error(format!("its companion was not written: {error}")))
    }

    fn add_companion(&self, command: &mut ProcessCommand, folder: Option<&Path>) {
        if let Some((folder, socket)) = folder.zip(self.program.companion_socket.as_ref()) {
            command.arg("-e").arg(folder.join("entry.ts")).env("BACKROOM_SOCKET", socket);
        }
    }

    async fn session_command(
        &self,
        start: &Start,
        file: Option<&Path>,
        listener: Option<&Listener>,
    ) -> Result<ProcessCommand, Error> {
        let mut command = self.program.command(&start.location.directory, Some(&start.session)).await?;
        if let Some(file) = file {
            command.arg("--session").arg(file);
        }
        let companion = self.install_companion()?;
        self.add_companion(&mut command, companion.as_deref());
        if companion.is_none() {
            command.args(start.model.iter().flat_map(models::arguments));
        }
        match listener {
            Some(listener) => command.env("BACKROOM_SUBAGENT_SOCKET", listener.path()),
            None => command.env_remove("BACKROOM_SUBAGENT_SOCKET"),
        };
        Ok(command)
    }

    /// Copies a session file, up to the cut, into a folder that is removed when it is dropped.
    async fn copy_file(
        &self,
        resume: &ResumeToken,
        directory: &str,
        cut: Option<Cut>,
    ) -> Result<Option<(TempDir, PathBuf)>, Error> {
        let Some(resume) = Resume::decode(resume) else { return Ok(None) };
        let file = Path::new(directory).join(&resume.file);
        let Some(file) = find_file(Path::new(directory), Some(&file), Some(&file)).await? else {
            return resume.loss().map_or(Ok(None), |loss| Err(Error::Refused(loss)));
        };
        let state = self.program.state.clone();
        folder::read(directory, move || {
            let scratch = tempfile::tempdir_in(state.path()).map_err(unreadable)?;
            let copy = scratch.path().join("session.jsonl");
            Ok(files::copy(&file, &copy, cut)?.then_some((scratch, copy)))
        })
        .await?
    }
}

/// The agent resolves a relative path against its own directory.
fn file_of(agent: &Agent, directory: &Path) -> Option<PathBuf> {
    agent.state.session_file.as_ref().map(|file| directory.join(file))
}

/// Finds a session file where it was, or else under its name in the folder of sessions that holds `neighbour`.
async fn find_file(
    project: &Path,
    file: Option<&Path>,
    neighbour: Option<&Path>,
) -> Result<Option<PathBuf>, Error> {
    let (Some(file), Some(neighbour)) = (file.map(Path::to_owned), neighbour.map(Path::to_owned)) else {
        return Ok(None);
    };
    Ok(folder::read(project, move || files::find(&file, &neighbour)).await?)
}

/// The text of the last reply of the next run.
fn read_answer(
    event: Event,
    last_reply: &mut Option<Result<Generated, Error>>,
) -> Option<Result<Generated, Error>> {
    match event {
        Event::MessageEnd { message: Message::Assistant(reply) } => {
            *last_reply = Some(match reply.stop_reason {
                StopReason::Error | StopReason::Aborted => {
                    Err(Error::Refused(reply.error_message.unwrap_or_else(|| "the model failed".to_owned())))
                }
                _ => Ok(Generated {
                    tokens: reply.usage.tokens(),
                    cost: reply.usage.cost.total,
                    text: Content::Blocks(reply.content).text().into_owned(),
                }),
            });
            None
        }
        Event::AgentSettled => {
            last_reply.take().or(Some(Err(Error::Refused("the model gave no answer".to_owned()))))
        }
        _ => None,
    }
}
