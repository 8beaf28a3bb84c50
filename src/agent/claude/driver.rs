//! Starts a Claude Code for each purpose: a session, the catalog, generated text or a diagnosis.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use uuid::Uuid;

use super::client::{Agent, Control, Message};
use super::conversation::ClaudeConversation;
use super::history::files::{self, Cut, Resume};
use super::history::replay::{ClaudeSessionFiles, todos_before};
use super::steps::LOGIN_ADVICE;
use super::todos::Todos;
use super::wire::{Account, ClaudeFrame, TurnResult};
use super::work::ClaudeWork;
use super::{catalog, marks, registry};
use crate::agent::shared::generate;
use crate::agent::shared::process::Program;
use crate::agent::{
    AgentKind, Capabilities, Catalogs, Connection, Driver, Error, Finding, Fork, Generate, Generated,
    ResumeToken, SessionFiles, Start, Started,
};
use crate::util::{blocking, spawn};

/// An agent that serves no session leaves no file, starts no MCP server and runs none of the person's hooks. The same
/// setting in `--settings` would replace any that the person's command has there.
const WITHOUT_SESSION: [&str; 4] =
    ["--no-session-persistence", "--strict-mcp-config", "--managed-settings", r#"{"disableAllHooks":true}"#];

pub const KIND: AgentKind = AgentKind {
    protocol: "claude",
    programs: &["claude"],
    driver: |program| Arc::new(ClaudeDriver { program }),
};

struct ClaudeDriver {
    program: Program,
}

#[async_trait]
impl Driver for ClaudeDriver {
    fn program(&self) -> &Program {
        &self.program
    }

    async fn start(&self, start: Start) -> Result<Connection, Error> {
        let earlier = start.resume.as_ref().and_then(Resume::decode);
        let found = find_file(earlier.as_ref()).await;
        if let Some(file) = &found {
            registry::require_not_open(file.clone(), None).await?;
        }
        let mut command = self.program.command(&start.location.directory, Some(&start.session)).await?;
        marks::install(&mut command, &self.program.state).map_err(|error| {
            self.program.start_error(format!("the script that marks its commands was not written: {error}"))
        })?;
        let new_id = Uuid::new_v4().to_string();
        match &found {
            Some(file) => command.arg("--resume").arg(file),
            None => command.arg("--session-id").arg(&new_id),
        };
        let (agent, output) = Agent::start(&self.program, command).await?;
        // These hold for this process of the agent only, and are written nowhere.
        if let Some(settings) = agent.variables.settings_that_restore_marks(&self.program.state)
            && let Err(error) = agent.ask(Control::ApplyFlagSettings { settings }).await
        {
            tracing::warn!(
                "the agent's commands have no mark, so what they detach gets its own row: {error}"
            );
        }
        let lost = earlier.filter(|_| found.is_none());
        let (resume, todos) = match found {
            Some(file) => (
                Resume::in_use(&file, true),
                blocking(move || todos_before(&file, u64::MAX)).await.unwrap_or_default(),
            ),
            None => {
                let root = files::sessions_root(&agent.settings_folder());
                (
                    Resume::in_use(&files::expected(&root, &start.lister.folder.real, &new_id), false),
                    Todos::default(),
                )
            }
        };
        let host = output.host().await;
        let started = Started {
            capabilities: Capabilities { background: true, announces_stops: true },
            resume: Some(resume.token()),
            model: catalog::first_model(&agent),
            commands: catalog::commands(&agent).map(|command| command.name.clone()).collect(),
            process: Some(host.root.identity()),
            lost_context: lost.and_then(|lost| lost.loss()),
        };
        let agent = Arc::new(agent);
        let work = ClaudeWork::new(agent.clone(), start.lister.clone());
        let leftovers = start.lister.find_leftovers(host, work.signs.clone());
        Ok(Connection::open(ClaudeConversation::new(agent, work, resume, todos), output, leftovers, started))
    }

    async fn catalog(&self, directory: &str) -> Result<Catalogs, Error> {
        let agent = self.start_for_questions(directory).await?;
        catalog::describe(&agent, directory).await
    }

    /// The agent writes a fork of its own only with the fork's first turn, by which time the original may have
    /// changed. So we write the copy.
    async fn fork(&self, fork: Fork) -> Result<Option<ResumeToken>, Error> {
        let cut = fork.before.as_ref().map(Cut::decode).transpose()?;
        let Some(original) = Resume::decode(&fork.resume) else { return Ok(None) };
        let Some(file) = find_file(Some(&original)).await else {
            return original.loss().map_or(Ok(None), |loss| Err(Error::Refused(loss)));
        };
        let copy = blocking(move || files::fork(&file, cut.as_ref(), Path::new(&fork.directory))).await?;
        Ok(copy.map(|copy| Resume::in_use(&copy, true).token()))
    }

    async fn generate(&self, request: Generate) -> Result<Generated, Error> {
        let mut command = self.program.command(&request.directory, None).await?;
        command.args(WITHOUT_SESSION).args(["--tools", "", "--disable-slash-commands"]);
        if let Some(file) = find_file(request.context.as_ref().and_then(Resume::decode).as_ref()).await {
            command.arg("--fork-session").arg("--resume").arg(file);
        }
        let (agent, output) = Agent::start(&self.program, command).await?;
        let prompt = async {
            if let Some(model) = &request.model {
                agent.switch_model(catalog::first_model(&agent).as_ref(), model).await?;
            }
            agent.send(&Message::new(request.prompt)).await
        };
        generate::generate(output, prompt, read_answer).await
    }

    async fn diagnose(&self, directory: &str) -> Vec<(&'static str, Finding)> {
        let finding = match self.start_for_questions(directory).await {
            Ok(agent) if lacks_login(&agent.greeting.account) => Finding::fault(
                format!("Claude Code {} starts, but is not logged in", agent.version),
                LOGIN_ADVICE,
            ),
            Ok(agent) => Finding::Fine(format!(
                "Claude Code {} starts; models: {}",
                agent.version,
                agent.greeting.models.len()
            )),
            Err(error) => Finding::fault(
                error,
                "Run it in a terminal to see why. To install it: npm install -g @anthropic-ai/claude-code",
            ),
        };
        vec![("agent", finding)]
    }

    fn session_files(&self) -> Option<Arc<dyn SessionFiles>> {
        Some(Arc::new(ClaudeSessionFiles))
    }
}

impl ClaudeDriver {
    /// Starts an agent that is never prompted.
    async fn start_for_questions(&self, directory: &str) -> Result<Agent, Error> {
        let mut command = self.program.command(directory, None).await?;
        command.args(WITHOUT_SESSION);
        let (agent, output) = Agent::start(&self.program, command).await?;
        spawn(output.exit());
        Ok(agent)
    }
}

/// With another provider than Anthropic, the agent does not say whether it has credentials.
fn lacks_login(account: &Account) -> bool {
    account.api_provider.as_deref() == Some("firstParty")
        && account.token_source.as_deref() == Some("none")
        && account.api_key_source.is_none()
}

async fn find_file(resume: Option<&Resume>) -> Option<PathBuf> {
    let expected = PathBuf::from(&resume?.file);
    blocking(move || files::find(&expected)).await
}

fn read_answer(frame: ClaudeFrame) -> Option<Result<Generated, Error>> {
    // A resumed agent may first report the end of tasks that it no longer has.
    let ClaudeFrame::Result(turn @ TurnResult { origin: None, .. }) = frame else { return None };
    let (tokens, cost) = (turn.usage.tokens(), turn.cost());
    let text = turn.result.unwrap_or_else(|| turn.errors.join("\n"));
    Some(if turn.is_error { Err(Error::Refused(text)) } else { Ok(Generated { text, tokens, cost }) })
}
