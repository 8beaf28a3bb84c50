//! Calls to a running Claude Code.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::marks;
use super::wire::{ClaudeFrame, Greeting, Response};
use crate::agent::shared::process::{AgentOutput, AgentProcess, Program};
use crate::agent::shared::rpc::{Incoming, Router, Rpc};
use crate::agent::shared::version;
use crate::agent::{Error, Image};
use crate::opencode::ModelRef;
use crate::process::Process;

/// The oldest version on which the protocol was seen to work as we use it.
const OLDEST_VERSION: [u64; 3] = [2, 1, 318];
pub const UPDATE_ADVICE: &str = "Update Claude Code with `claude update`.";
/// How long a call may take. The first one includes the agent's start.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const ARGUMENTS: &str = "-p --verbose --input-format stream-json --output-format stream-json \
    --include-partial-messages --include-hook-events \
    --replay-user-messages --permission-prompt-tool stdio --thinking-display summarized";

#[derive(Serialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum Control<'a> {
    #[serde(rename_all = "camelCase")]
    Initialize {
        /// Without it, an interrupt would end background subagents.
        per_task_stop_affordance: bool,
        forward_subagent_text: bool,
    },
    GetSettings,
    GetBinaryVersion,
    GetContextUsage {
        /// `summary` makes no call to the model's provider.
        detail: &'static str,
    },
    Interrupt {
        cancel_queued: bool,
    },
    SetModel {
        model: &'a str,
    },
    SetPermissionMode {
        mode: &'a str,
    },
    ApplyFlagSettings {
        settings: Value,
    },
    RenameSession {
        title: &'a str,
    },
    StopTask {
        task_id: &'a str,
    },
    /// Moves the task of a tool call to the background.
    BackgroundTasks {
        tool_use_id: &'a str,
    },
    RewindConversation {
        target_message_uuid: &'a str,
        /// Without it, only the newest prompt can be the target.
        last_seen_user_message_uuid: &'a str,
    },
}

/// A message for the model.
pub struct Message {
    pub uuid: String,
    pub text: String,
    pub images: Vec<Image>,
    /// False for a note.
    pub starts_turn: bool,
}

impl Message {
    pub fn new(text: String) -> Self {
        Self { uuid: uuid::Uuid::new_v4().to_string(), text, images: Vec::new(), starts_turn: true }
    }
}

/// Dropping it ends the agent.
pub struct Agent {
    process: AgentProcess,
    rpc: Rpc<Response>,
    /// As it was when the agent became ready.
    pub greeting: Greeting,
    pub version: String,
    /// The full name of the model that it started with.
    pub first_model: Option<String>,
    /// What the person's settings put in place of the variables that we gave the agent.
    pub variables: marks::Variables,
}

impl Incoming for ClaudeFrame {
    type Reply = Response;

    fn route(self, router: &mut Router<Self::Reply>) -> Option<Self> {
        match self {
            Self::ControlResponse { response } => router.resolve(&response.request_id.clone(), response),
            Self::Unknown => router.count_unknown(),
            frame => return Some(frame),
        }
        None
    }
}

impl Agent {
    /// Starts `command` on the stream-JSON protocol, and waits until the agent is ready.
    pub async fn start(
        program: &Program,
        mut command: Command,
    ) -> Result<(Self, AgentOutput<ClaudeFrame>), Error> {
        command.args(ARGUMENTS.split_whitespace());
        command.env("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "1");
        // A fork or a revert reads the session file, so a turn must be in it by the time that turn ends.
        command.env("CLAUDE_CODE_EAGER_FLUSH", "1");
        let (process, rpc, output) = program.spawn(command)?;
        let agent = Self {
            process,
            rpc,
            greeting: Greeting::default(),
            version: String::new(),
            first_model: None,
            variables: marks::Variables::default(),
        };
        program.handshake(output, agent.learn_setup()).await.map_err(|error| match error {
            Error::DidNotStart { reason, .. } if reason.contains("unknown option") => {
                program.start_error(format!("{reason}. It may be too old. {UPDATE_ADVICE}"))
            }
            error => error,
        })
    }

    async fn learn_setup(mut self) -> Result<Self, Error> {
        let (greeting, settings, version) = tokio::join!(
            self.initialize(),
            self.call::<Value>(Control::GetSettings),
            self.call::<Value>(Control::GetBinaryVersion),
        );
        self.greeting = greeting?;
        let settings = settings.unwrap_or_default();
        self.variables = marks::Variables::of_settings(&settings["effective"]["env"]);
        self.first_model = settings["applied"]["model"].as_str().map(str::to_owned);
        let asked = version.unwrap_or_default()["version"].as_str().map(str::to_owned);
        self.version = version::require(
            "Claude Code",
            self.greeting.claude_code_version.clone().or(asked).as_deref(),
            OLDEST_VERSION,
            UPDATE_ADVICE,
        )?;
        Ok(self)
    }

    /// It may be repeated, to learn the agent's timers.
    pub async fn initialize(&self) -> Result<Greeting, Error> {
        self.call(Control::Initialize { per_task_stop_affordance: true, forward_subagent_text: true }).await
    }

    pub fn keeper(&self) -> Process {
        self.process.keeper
    }

    /// The folder of the agent's settings, skills and sessions.
    pub fn settings_folder(&self) -> PathBuf {
        match self.greeting.user_output_styles_dir.as_deref().map(Path::new).and_then(Path::parent) {
            Some(folder) => folder.to_owned(),
            None => std::env::home_dir().unwrap_or_default().join(".claude"),
        }
    }

    /// A call whose answer says only yes or no.
    pub async fn ask(&self, request: Control<'_>) -> Result<(), Error> {
        self.call::<IgnoredAny>(request).await?;
        Ok(())
    }

    /// It also succeeds for a task that has ended, and it returns while the task's processes may still live.
    pub async fn stop_task(&self, task_id: &str) -> Result<(), Error> {
        self.ask(Control::StopTask { task_id }).await
    }

    pub async fn send(&self, message: &Message) -> Result<(), Error> {
        let image = |image: &Image| json!({"type": "image", "source": {"type": "base64", "media_type": image.mime, "data": image.data}});
        let mut content: Vec<_> = message.images.iter().map(image).collect();
        // The agent looks for a slash command in the last block. Anthropic's API refuses an empty one.
        if !message.text.is_empty() {
            content.push(json!({"type": "text", "text": message.text}));
        }
        let mut frame = json!({
            "type": "user", "uuid": message.uuid, "parent_tool_use_id": null,
            "message": {"role": "user", "content": content},
        });
        if !message.starts_turn {
            frame["shouldQuery"] = false.into();
        }
        self.rpc.write(&frame).await
    }

    /// Answers a request of the agent's.
    pub async fn respond(&self, id: &str, answer: Result<Value, &str>) -> Result<(), Error> {
        let response = match answer {
            Ok(response) => json!({"subtype": "success", "request_id": id, "response": response}),
            Err(error) => json!({"subtype": "error", "request_id": id, "error": error}),
        };
        self.rpc.write(&json!({"type": "control_response", "response": response})).await
    }

    /// Switches from the `current` model, sending only what differs. The person's settings are not written.
    pub async fn switch_model(&self, current: Option<&ModelRef>, wanted: &ModelRef) -> Result<(), Error> {
        if current.is_none_or(|current| current.id != wanted.id) {
            self.ask(Control::SetModel { model: &wanted.id }).await?;
        }
        if current.is_none_or(|current| current.effort() != wanted.effort()) {
            self.ask(Control::ApplyFlagSettings { settings: json!({"effortLevel": wanted.effort()}) })
                .await?;
        }
        Ok(())
    }

    /// Makes the context end just before the message `target`. The process, and so its work, goes on.
    pub async fn rewind(&self, target: &str, newest_prompt: &str) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Answer {
            rewound: bool,
            #[serde(default)]
            error: String,
        }
        let request = Control::RewindConversation {
            target_message_uuid: target,
            last_seen_user_message_uuid: newest_prompt,
        };
        match self.call(request).await? {
            Answer { rewound: true, .. } => Ok(()),
            Answer { error, .. } => Err(Error::Refused(format!("Claude Code would not rewind: {error}"))),
        }
    }

    pub async fn call<T: DeserializeOwned>(&self, request: Control<'_>) -> Result<T, Error> {
        let id = self.rpc.next_id().to_string();
        let frame = json!({"type": "control_request", "request_id": id, "request": request});
        let reply = self.rpc.call(&id, &frame, CALL_TIMEOUT).await?;
        if reply.subtype != "success" {
            return Err(Error::Refused(reply.error));
        }
        T::deserialize(reply.response).map_err(|error| Error::Malformed(error.to_string()))
    }
}
