//! The items of a turn: a prompt, a piece of the model's reply, or a tool call.

use serde::Deserialize;
use serde_json::Value;

use crate::json::{Object, lenient};
use crate::opencode::{Attachment, FileSource, Payload};

#[derive(Debug, Deserialize)]
#[serde(try_from = "Object")]
pub struct Item {
    pub id: String,
    pub body: Body,
}

#[derive(Debug, thiserror::Error)]
#[error("an item needs an id and a type")]
pub struct NotAnItem;

/// An item of a type that we do not know, or in a shape that we do not know, is kept as `Body::Other`.
impl TryFrom<Object> for Item {
    type Error = NotAnItem;

    fn try_from(mut fields: Object) -> Result<Self, NotAnItem> {
        let text = |key| fields.get(key).and_then(Value::as_str).map(str::to_owned).ok_or(NotAnItem);
        let (id, kind) = (text("id")?, text("type")?);
        let body = Body::deserialize(&fields).unwrap_or_else(|_| {
            fields.retain(|key, value| {
                !value.is_null() && !matches!(&**key, "id" | "type" | "startedAtMs" | "completedAtMs")
            });
            Body::Other { kind, fields }
        });
        Ok(Self { id, body })
    }
}

/// The aliases are the names that session files have for the items whose fields are the same there.
#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Body {
    #[serde(alias = "UserMessage")]
    UserMessage {
        /// The id that we sent with it.
        #[serde(alias = "client_id")]
        client_id: Option<String>,
        #[serde(default, deserialize_with = "lenient")]
        content: Vec<Part>,
    },
    #[serde(alias = "plan", alias = "Plan")]
    AgentMessage {
        text: String,
    },
    #[serde(alias = "Reasoning")]
    Reasoning {
        #[serde(default, alias = "summary_text")]
        summary: Vec<String>,
        #[serde(default, alias = "raw_content")]
        content: Vec<String>,
    },
    CommandExecution(Command),
    FileChange {
        changes: Vec<Change>,
        status: Status,
    },
    #[serde(alias = "McpToolCall")]
    McpToolCall(McpCall),
    #[serde(alias = "WebSearch")]
    WebSearch {
        query: String,
    },
    #[serde(alias = "ImageView")]
    ImageView {
        path: String,
    },
    /// A call of one of the older tools for subagents.
    #[serde(alias = "CollabAgentToolCall")]
    CollabAgentToolCall(SubagentCall),
    /// What the newer tools for subagents did.
    #[serde(alias = "SubAgentActivity")]
    SubAgentActivity(SubagentActivity),
    #[serde(alias = "ContextCompaction")]
    ContextCompaction {},
    /// Text that Codex gives its model, and does not show to people.
    #[serde(alias = "HookPrompt", alias = "functionCallOutput", alias = "FunctionCallOutput")]
    HookPrompt {},
    #[serde(skip)]
    Other {
        kind: String,
        fields: Object,
    },
}

/// A piece of a message or of a tool's result.
#[derive(Debug, Default, Deserialize)]
pub struct Part {
    pub text: Option<String>,
    #[serde(alias = "image_url")]
    pub url: Option<String>,
}

pub fn text_of(parts: &[Part]) -> String {
    parts.iter().filter_map(|part| part.text.as_deref()).collect::<Vec<_>>().join("\n")
}

/// A prompt with its images. An image that is only a path on disk is left out.
pub fn payload_of(parts: &[Part]) -> Payload {
    let image = |part: &Part| {
        let (mime, data) = part.url.as_deref()?.strip_prefix("data:")?.split_once(";base64,")?;
        Some(Attachment {
            data: data.to_owned(),
            mime: mime.to_owned(),
            source: FileSource::Inline,
            name: None,
            description: None,
            mention: None,
        })
    };
    Payload { text: text_of(parts), files: parts.iter().filter_map(image).collect(), ..Payload::default() }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    Completed,
    Failed,
    Declined,
    #[default]
    #[serde(other)]
    InProgress,
}

/// Only `command` is required, so that a surprise in another field cannot hide a command's ending.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    /// With the shell that runs it, such as `/bin/bash -lc 'make test'`.
    pub command: String,
    #[serde(default, deserialize_with = "lenient")]
    pub cwd: Option<String>,
    /// Codex's own number for it. A command that waits for approval has none.
    #[serde(default, deserialize_with = "lenient")]
    pub process_id: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    pub status: Status,
    #[serde(default, deserialize_with = "lenient")]
    pub command_actions: Vec<Action>,
    #[serde(default, deserialize_with = "lenient")]
    pub aggregated_output: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    pub exit_code: Option<i32>,
}

/// Splits a command line into its shell and the script that the model wrote. The shell is empty if there is none.
pub fn split_shell(command_line: &str) -> (String, String) {
    match shell_words::split(command_line).as_deref() {
        Ok([shell, flag, script]) if flag == "-lc" || flag == "-c" => (shell.clone(), script.clone()),
        _ => (String::new(), command_line.to_owned()),
    }
}

/// What Codex makes of a part of a command.
#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Action {
    Read {
        path: String,
    },
    Search {
        query: Option<String>,
        path: Option<String>,
    },
    #[serde(other)]
    Other,
}

#[derive(Debug, Deserialize)]
pub struct Change {
    pub path: String,
    pub kind: ChangeKind,
    /// The hunks of an update, or the whole content of a file that is added or deleted.
    pub diff: String,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ChangeKind {
    Add,
    Delete,
    Update { move_path: Option<String> },
}

#[derive(Debug, Deserialize)]
pub struct McpCall {
    pub server: String,
    pub tool: String,
    #[serde(default)]
    pub status: Status,
    #[serde(default, deserialize_with = "lenient")]
    pub arguments: Object,
    #[serde(default, deserialize_with = "lenient")]
    pub result: McpResult,
    #[serde(default, deserialize_with = "lenient")]
    pub error: Option<McpError>,
}

#[derive(Debug, Default, Deserialize)]
pub struct McpResult {
    pub content: Vec<Part>,
}

#[derive(Debug, Deserialize)]
pub struct McpError {
    pub message: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubagentCall {
    pub tool: String,
    #[serde(default)]
    pub status: Status,
    #[serde(alias = "receiver_thread_ids")]
    pub receiver_thread_ids: Vec<String>,
    pub prompt: Option<String>,
    pub model: Option<String>,
}

impl SubagentCall {
    pub fn is_spawn(&self) -> bool {
        matches!(&*self.tool, "spawnAgent" | "spawn_agent")
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubagentActivity {
    /// `started`, `interacted`, `interrupted` or `completed`.
    pub kind: String,
    #[serde(alias = "agent_thread_id")]
    pub agent_thread_id: String,
    /// Such as `/root/tests`.
    #[serde(alias = "agent_path")]
    pub agent_path: String,
    pub model: Option<String>,
}

impl SubagentActivity {
    pub fn is_spawn(&self) -> bool {
        self.kind == "started"
    }

    pub fn name(&self) -> &str {
        self.agent_path.rsplit('/').next().unwrap_or_default()
    }
}
