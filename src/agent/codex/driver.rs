//! Starts a Codex for each purpose: a session, the catalog, a fork, generated text or a diagnosis.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::json;

use super::catalog;
use super::client::{Client, OpenThread};
use super::conversation::CodexConversation;
use super::generate::{self, Answer};
use super::history::replay::CodexSessionFiles;
use super::history::resume::{self, Resume};
use super::settings::Settings;
use super::trust::Trust;
use super::wire::CodexFrame;
use super::work::{CodexWork, Terminals};
use crate::agent::shared;
use crate::agent::shared::process::{AgentOutput, Program};
use crate::agent::{
    AgentKind, Capabilities, Catalogs, Connection, Driver, Error, Finding, Fork, Generate, Generated,
    ResumeToken, SessionFiles, Start, Started,
};
use crate::json;
use crate::util::spawn;

const LOGIN_ADVICE: &str = "Run `codex login` in a terminal.";
/// How Codex's refusal begins when it has no such thread.
const NO_SUCH_THREAD: &str = "no rollout found";
/// How it ends when another process has the thread open. Both refusals have the same code.
const OPEN_ELSEWHERE: &str = "already has an active writer";

pub const KIND: AgentKind = AgentKind {
    protocol: "codex",
    programs: &["codex"],
    driver: |program| Arc::new(CodexDriver { program }),
};

struct CodexDriver {
    program: Program,
}

#[async_trait]
impl Driver for CodexDriver {
    fn program(&self) -> &Program {
        &self.program
    }

    async fn start(&self, start: Start) -> Result<Connection, Error> {
        let directory = &start.location.directory;
        let command = self.program.command(directory, Some(&start.session)).await?;
        let (client, output) = Client::start(&self.program, command).await?;
        let earlier = start.resume.as_ref().and_then(Resume::decode);
        let open = async {
            let ((opened, resume), ()) = tokio::try_join!(
                open_thread(&client, directory, earlier.as_ref()),
                require_login(&client, directory)
            )?;
            let trust = if resume.written {
                Trust::Settled
            } else {
                Trust::of_new_thread(&client, &opened, &start.lister.folder.real).await?
            };
            Ok((opened, resume, trust))
        };
        let ((opened, resume, trust), output) = self.program.handshake(output, open).await?;
        let settings = Settings::new(&opened, resume.extra.used_permission_mode);
        let lost = earlier.filter(|earlier| earlier.extra.thread != resume.extra.thread);
        let host = output.host().await;
        let started = Started {
            capabilities: Capabilities { background: true, announces_stops: false },
            resume: Some(resume.token()),
            model: Some(settings.model()),
            commands: Vec::new(),
            process: Some(host.root.identity()),
            lost_context: lost.and_then(|lost| lost.loss()),
        };
        let client = Arc::new(client);
        let work = CodexWork::new(Terminals(client.server.clone()), client.keeper(), start.lister.clone());
        let leftovers = start.lister.find_leftovers(host, work.signs.clone());
        let conversation =
            CodexConversation::new(client, work, start.location.directory, resume, settings, trust);
        Ok(Connection::open(conversation, output, leftovers, started))
    }

    async fn catalog(&self, directory: &str) -> Result<Catalogs, Error> {
        let (started, sizes) = tokio::join!(
            self.start_without_session(directory),
            catalog::context_sizes(&self.program, directory)
        );
        let (client, output) = started?;
        spawn(output.exit());
        catalog::ask(&client, directory, sizes).await
    }

    async fn fork(&self, fork: Fork) -> Result<Option<ResumeToken>, Error> {
        let Some(original) = Resume::decode(&fork.resume).filter(|resume| resume.written) else {
            return Ok(None);
        };
        // With no model, Codex would switch the copy to its default one, and compact it for that.
        let mut params = json!({
            "threadId": original.extra.thread,
            "beforeTurnId": fork.before.as_ref().map(resume::turn_of).transpose()?,
            "cwd": fork.directory,
            "model": fork.model.map(|model| model.id),
            "excludeTurns": true,
            "deferGoalContinuation": true,
        });
        let (client, output) = self.start_without_session(&fork.directory).await?;
        let exit = spawn(output.exit());
        params["config"] = client.hidden_config(&fork.directory).await?;
        let copy: OpenThread = client.call("thread/fork", params).await?;
        // Only one process can have a thread open.
        drop(client);
        let _ = exit.await;
        Ok(Some(original.continued_in(&copy.thread).token()))
    }

    async fn generate(&self, request: Generate) -> Result<Generated, Error> {
        let (client, output) = self.start_without_session(&request.directory).await?;
        let prompt = async {
            require_login(&client, &request.directory).await?;
            generate::prompt(&client, request).await
        };
        let mut answer = Answer::default();
        shared::generate::generate(output, prompt, |frame| answer.read(frame)).await
    }

    async fn diagnose(&self, directory: &str) -> Vec<(&'static str, Finding)> {
        let (client, output) = match self.start_without_session(directory).await {
            Ok(started) => started,
            Err(error) => return vec![("agent", Finding::fault(error, "Run it in a terminal to see why."))],
        };
        spawn(output.exit());
        let version = &client.introduction.version;
        let finding = match tokio::try_join!(
            client.is_logged_in(directory),
            catalog::models(&client, directory, Default::default())
        ) {
            Ok((true, models)) => Finding::Fine(format!("Codex {version} starts; models: {}", models.len())),
            Ok((false, _)) => {
                Finding::fault(format!("Codex {version} starts, but is not logged in"), LOGIN_ADVICE)
            }
            Err(error) => Finding::fault(
                format!("Codex {version} starts, but lists no models: {error}"),
                "Run it in a terminal to see why.",
            ),
        };
        vec![("agent", finding)]
    }

    fn session_files(&self) -> Option<Arc<dyn SessionFiles>> {
        Some(Arc::new(CodexSessionFiles))
    }
}

impl CodexDriver {
    async fn start_without_session(
        &self,
        directory: &str,
    ) -> Result<(Client, AgentOutput<CodexFrame>), Error> {
        Client::start(&self.program, self.program.command(directory, None).await?).await
    }
}

async fn require_login(client: &Client, directory: &str) -> Result<(), Error> {
    if client.is_logged_in(directory).await? {
        return Ok(());
    }
    Err(Error::Refused(format!("Codex is not logged in. {}", LOGIN_ADVICE.trim_end_matches('.'))))
}

/// Resumes the `earlier` thread, or starts a new one if Codex does not have it.
async fn open_thread(
    client: &Client,
    directory: &str,
    earlier: Option<&Resume>,
) -> Result<(OpenThread, Resume), Error> {
    if let Some(earlier) = earlier {
        let mut params = client.overrides.resume_params();
        params.extend(json::object(
            &json!({"threadId": earlier.extra.thread, "cwd": directory, "excludeTurns": true}),
        ));
        match client.call::<OpenThread>("thread/resume", params.into()).await {
            Ok(opened) => {
                let resume = earlier.continued_in(&opened.thread);
                return Ok((opened, resume));
            }
            Err(Error::Refused(reason)) if reason.starts_with(NO_SUCH_THREAD) => {}
            Err(Error::Refused(reason)) if reason.ends_with(OPEN_ELSEWHERE) => {
                return Err(Error::OpenElsewhere("Codex"));
            }
            Err(error) => return Err(error),
        }
    }
    let opened: OpenThread = client.call("thread/start", json!({"cwd": directory})).await?;
    let resume = Resume::of_thread(&opened.thread);
    Ok((opened, resume))
}
