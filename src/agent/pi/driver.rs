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
use super::{catalog, companion};
use crate::agent::shared::generate;
use crate::agent::shared::jsonl::unreadable;
use crate::agent::shared::process::Program;
use crate::agent::{
    AgentKind, Capabilities, Catalogs, Connection, Driver, Error, Finding, Fork, Generate, Generated,
    ResumeToken, SessionFiles, Start, Started,
};
use crate::opencode::SessionId;
use crate::util::{blocking, spawn};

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
        let found = find_file(earlier_file.as_deref(), earlier_file.as_deref()).await;
        let listener = self.listen_for_subagents();
        let command = self.session_command(
            &start.location.directory,
            &start.session,
            found.as_deref(),
            listener.as_ref(),
        )?;
        let (mut agent, mut output) = Agent::start(&self.program, command).await?;
        let mut resumed = found.is_some();
        // The folder of sessions may have moved. Only a running agent knows where it is now.
        if !resumed
            && let Some(moved) =
                find_file(earlier_file.as_deref(), file_of(&agent, directory).as_deref()).await
        {
            drop(agent);
            output.exit().await;
            let command = self.session_command(
                &start.location.directory,
                &start.session,
                Some(&moved),
                listener.as_ref(),
            )?;
            (agent, output) = Agent::start(&self.program, command).await?;
            resumed = true;
        }
        let lost = earlier.filter(|_| !resumed);
        let resume = file_of(&agent, directory).map(|file| Resume::in_use(&file, resumed));
        let commands = agent.commands.iter().map(|command| command.name.clone());
        let host = output.host().await;
        let started = Started {
            capabilities: Capabilities {
                rewind: true,
                background: agent.companion == Some(CompanionHost::Pi),
                announces_stops: false,
            },
            resume: resume.as_ref().map(Resume::token),
            model: catalog::current_model(&agent.state),
            commands: commands.filter(|name| !name.starts_with(COMPANION_COMMAND_PREFIX)).collect(),
            process: Some(host.root.identity()),
            lost_context: lost.and_then(|lost| lost.loss()),
        };
        let tasks = Tasks::open(&agent, &start.location.directory, listener, resumed).await;
        let agent = Arc::new(agent);
        let work = PiWork::new(agent.clone(), start.lister.clone());
        let leftovers = start.lister.find_leftovers(host, work.signs.clone());
        let conversation = PiConversation::new(agent, work, resume, tasks);
        Ok(Connection::open(conversation, output, leftovers, started))
    }

    async fn catalog(&self, directory: &str) -> Result<Catalogs, Error> {
        // An agent that is never prompted leaves no session behind.
        let agent = self.start_for_questions(self.program.command(directory, None)?, directory).await?;
        catalog::ask(&agent, directory).await
    }

    /// The agent's own `fork` command kills its background work, so a second process does it. That one gets a copy:
    /// given the original, it would add entries of its own, and restart the session's persistent monitors.
    async fn fork(&self, fork: Fork) -> Result<Option<ResumeToken>, Error> {
        let cut = fork.before.as_ref().map(Cut::decode).transpose()?;
        let Some((_scratch, copy)) = self.copy_file(&fork.resume, &fork.directory, cut).await? else {
            return Ok(None);
        };
        let mut command = self.program.command(&fork.directory, None)?;
        command.arg("--fork").arg(copy);
        let _settings = isolate(&self.program, &mut command, &fork.directory).await?;
        let (agent, output) = Agent::start(&self.program, command).await?;
        let file = file_of(&agent, Path::new(&fork.directory));
        drop(agent);
        output.exit().await;
        Ok(file.map(|file| Resume::in_use(&file, true).token()))
    }

    async fn generate(&self, request: Generate) -> Result<Generated, Error> {
        let mut command = self.program.command(&request.directory, None)?;
        command.arg("--no-tools");
        let copy = match &request.context {
            Some(resume) => self.copy_file(resume, &request.directory, None).await?,
            None => None,
        };
        match &copy {
            Some((scratch, copy)) => command.arg("--fork").arg(copy).arg("--session-dir").arg(scratch.path()),
            None => command.arg("--no-session"),
        };
        let _settings = isolate(&self.program, &mut command, &request.directory).await?;
        let (agent, output) = Agent::start(&self.program, command).await?;
        let prompt = async {
            if let Some(model) = &request.model {
                agent.switch_model(catalog::current_model(&agent.state).as_ref(), model).await?;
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
            self.start_for_questions(
                self.session_command(directory, &SessionId::mint(), None, None)?,
                directory,
            )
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
    /// Starts an agent whose events nobody reads. It ends when it is dropped.
    async fn start_for_questions(
        &self,
        mut command: ProcessCommand,
        directory: &str,
    ) -> Result<Agent, Error> {
        let settings = isolate(&self.program, &mut command, directory).await?;
        let (agent, output) = Agent::start(&self.program, command).await?;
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

    fn session_command(
        &self,
        directory: &str,
        session: &SessionId,
        file: Option<&Path>,
        listener: Option<&Listener>,
    ) -> Result<ProcessCommand, Error> {
        let mut command = self.program.command(directory, Some(session))?;
        if let Some(file) = file {
            command.arg("--session").arg(file);
        }
        if let Some(socket) = &self.program.companion_socket {
            let entry = companion::install(&self.program.state).map_err(|error| {
                self.program.start_error(format!("its companion was not written: {error}"))
            })?;
            command.arg("-e").arg(entry).env("BACKROOM_SOCKET", socket);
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
        let Some(file) = find_file(Some(&file), Some(&file)).await else {
            return resume.loss().map_or(Ok(None), |loss| Err(Error::Refused(loss)));
        };
        let state = self.program.state.clone();
        blocking(move || {
            let scratch = tempfile::tempdir_in(state.path()).map_err(unreadable)?;
            let copy = scratch.path().join("session.jsonl");
            Ok(files::copy(&file, &copy, cut)?.then_some((scratch, copy)))
        })
        .await
    }
}

/// The agent resolves a relative path against its own directory.
fn file_of(agent: &Agent, directory: &Path) -> Option<PathBuf> {
    agent.state.session_file.as_ref().map(|file| directory.join(file))
}

/// Finds a session file where it was, or else under its name in the folder of sessions that holds `neighbour`.
async fn find_file(file: Option<&Path>, neighbour: Option<&Path>) -> Option<PathBuf> {
    let (file, neighbour) = (file?.to_owned(), neighbour?.to_owned());
    blocking(move || files::find(&file, &neighbour)).await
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
