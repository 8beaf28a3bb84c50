//! A Codex that we start, and the calls that only its driver makes.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::app_server::{AppServer, Introduction, ThreadAnswer, UPDATE_ADVICE};
pub use super::app_server::{Page, Thread};
use super::flags::Overrides;
use super::wire::{CodexFrame, RequestId, Turn};
use crate::agent::Error;
use crate::agent::shared::process::{AgentOutput, AgentProcess, Program};
use crate::json::{self, Object};
use crate::process::Process;

/// Opening a thread may read a long session file and start MCP servers.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Notifications that we do not use, and that are large or frequent.
const UNWANTED: [&str; 5] = [
    "account/rateLimits/updated",
    "thread/readState/changed",
    "thread/settings/updated",
    "thread/status/changed",
    "turn/diff/updated",
];
const METHOD_NOT_FOUND: i32 = -32601;

/// Dropping it ends Codex.
pub struct Client {
    process: AgentProcess,
    pub server: Arc<AppServer>,
    pub introduction: Introduction,
    pub overrides: Overrides,
}

#[derive(Deserialize)]
pub struct Configuration {
    pub model: Option<String>,
    pub model_context_window: Option<u64>,
    pub sandbox_mode: Option<IgnoredAny>,
    pub default_permissions: Option<IgnoredAny>,
    mcp_servers: Option<BTreeMap<String, IgnoredAny>>,
}

/// A thread that was started, resumed or forked, and its settings.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenThread {
    pub thread: Thread,
    pub model: String,
    pub reasoning_effort: Option<String>,
    pub sandbox: Value,
    pub active_permission_profile: Option<Profile>,
    pub collaboration_mode: Option<CollaborationMode>,
}

#[derive(Deserialize)]
pub struct Profile {
    pub id: String,
}

#[derive(Deserialize)]
pub struct CollaborationMode {
    pub mode: String,
}

impl Client {
    /// Starts `command` as an app server, and waits until it is ready.
    pub async fn start(
        program: &Program,
        mut command: Command,
    ) -> Result<(Self, AgentOutput<CodexFrame>), Error> {
        let overrides = Overrides::of_command(&program.words).map_err(|error| program.start_error(error))?;
        command.args(overrides.arguments()).arg("app-server");
        let (process, rpc, output) = program.spawn(command)?;
        let server = Arc::new(AppServer { rpc, call_timeout: CALL_TIMEOUT });
        let initialize = async move {
            Ok(Self { introduction: server.initialize(&UNWANTED).await?, process, server, overrides })
        };
        match program.handshake(output, initialize).await {
            // A Codex from before the app server takes the word for a prompt, and exits for lack of a terminal.
            Err(Error::DidNotStart { reason, .. }) if reason.contains("not a terminal") => {
                Err(program.start_error(format!("{}. {UPDATE_ADVICE}", reason.trim_end_matches('.'))))
            }
            result => result,
        }
    }

    pub fn keeper(&self) -> Process {
        self.process.keeper
    }

    pub async fn answer(&self, id: &RequestId, result: Value) -> Result<(), Error> {
        self.rpc.write(&json!({"id": id, "result": result})).await
    }

    /// Codex would wait for ever for the answer to a request that we do not know.
    pub async fn refuse(&self, id: &RequestId, method: &str) -> Result<(), Error> {
        let error = json!({"code": METHOD_NOT_FOUND, "message": format!("backroom cannot answer {method}")});
        self.rpc.write(&json!({"id": id, "error": error})).await
    }

    /// The person's settings as they hold in a directory. It fails if one of their files is invalid.
    pub async fn configuration(&self, directory: &str) -> Result<Configuration, Error> {
        #[derive(Deserialize)]
        struct Answer {
            config: Configuration,
        }
        Ok(self.call::<Answer>("config/read", json!({"cwd": directory})).await?.config)
    }

    /// The `config` of a thread that serves no session, which runs no hooks and starts no MCP servers.
    pub async fn hidden_config(&self, directory: &str) -> Result<Value, Error> {
        let servers = self.configuration(directory).await?.mcp_servers.unwrap_or_default().into_keys();
        Ok(json!({
            "features.apps": false,
            "features.hooks": false,
            "features.plugins": false,
            "mcp_servers": Object::from_iter(servers.map(|name| (name, json!({"enabled": false})))),
            "notify": [],
        }))
    }

    /// Whether Codex has the login that its model provider needs, if it needs one.
    pub async fn is_logged_in(&self, directory: &str) -> Result<bool, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Answer {
            account: Option<IgnoredAny>,
            requires_openai_auth: bool,
        }
        // With invalid settings Codex falls back to its default provider, and would ask for a login to that.
        self.configuration(directory).await?;
        let answer: Answer = self.call("account/read", json!({})).await?;
        Ok(answer.account.is_some() || !answer.requires_openai_auth)
    }

    /// Starts a turn with these `settings`, or joins the one that is running. Returns the turn's id.
    pub async fn start_turn(
        &self,
        thread: &str,
        client_id: &str,
        input: Vec<Value>,
        mut settings: Object,
    ) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Answer {
            turn: Turn,
        }
        settings.insert("threadId".to_owned(), thread.into());
        settings.insert("clientUserMessageId".to_owned(), client_id.into());
        settings.insert("input".to_owned(), input.into());
        Ok(self.call::<Answer>("turn/start", settings.into()).await?.turn.id)
    }

    /// Joins a turn. It fails if that turn is over, or is one that takes no input.
    pub async fn steer(&self, thread: &str, turn: &str, client_id: &str, input: Value) -> Result<(), Error> {
        let params = json!({"threadId": thread, "expectedTurnId": turn, "clientUserMessageId": client_id, "input": [input]});
        self.ask("turn/steer", params).await
    }

    /// Drops a turn and all later ones. Codex goes on in a new session file.
    pub async fn revert(&self, thread: &str, turn: &str) -> Result<Thread, Error> {
        let params = json!({"threadId": thread, "beforeTurnId": turn});
        Ok(self.call::<ThreadAnswer>("thread/revert", params).await?.thread)
    }

    /// Opens a copy of a thread up to a turn. With no model, Codex would switch the copy to its default one.
    pub async fn fork(
        &self,
        thread: &str,
        turn: &str,
        directory: &str,
        model: &str,
    ) -> Result<Thread, Error> {
        let mut params = self.overrides.resume_params();
        params.extend(json::object(&json!({
            "threadId": thread, "beforeTurnId": turn, "cwd": directory, "model": model,
            "excludeTurns": true, "deferGoalContinuation": true,
        })));
        Ok(self.call::<ThreadAnswer>("thread/fork", params.into()).await?.thread)
    }
}

impl Deref for Client {
    type Target = AppServer;

    fn deref(&self) -> &AppServer {
        &self.server
    }
}
