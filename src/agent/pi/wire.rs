//! What OmO, senpi and pi write in RPC mode, as typed values. Unknown fields are ignored.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::agent::Error;
use crate::json::{Object, lenient};
use crate::opencode::{Attachment, FileSource};
use crate::opencode::{Cache, Tokens};
use crate::util::{Millis, parse_millis};

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Event {
    Response(Response),
    /// The prompt with this id was a command, and the agent is done with it. We make this from the response.
    #[serde(skip)]
    Handled(String),
    AgentStart,
    /// The run is over, with its retries and its compaction.
    AgentSettled,
    /// One model call and its tools are over.
    TurnEnd,
    MessageStart {
        message: Message,
    },
    MessageUpdate {
        assistant_message_event: Delta,
    },
    MessageEnd {
        message: Message,
    },
    ToolExecutionStart {
        tool_call_id: String,
        tool_name: String,
        #[serde(default, deserialize_with = "lenient")]
        args: Object,
    },
    ToolExecutionUpdate {
        tool_call_id: String,
        partial_result: ToolResult,
    },
    ToolExecutionEnd {
        tool_call_id: String,
        tool_name: String,
        result: ToolResult,
        #[serde(default)]
        is_error: bool,
    },
    #[serde(rename = "extension_event")]
    Extension {
        name: String,
        #[serde(default)]
        data: Value,
    },
    ExtensionUiRequest(Box<Dialog>),
    QuestionResolved {
        id: String,
    },
    SessionInfoChanged {
        name: Option<String>,
    },
    AutoRetryStart {
        attempt: u32,
        delay_ms: f64,
        #[serde(default)]
        error_message: String,
    },
    CompactionStart {
        #[serde(default)]
        reason: String,
    },
    CompactionEnd {
        result: Option<Compacted>,
        error_message: Option<String>,
    },
    EntryAppended {
        entry: Entry,
    },
    ExtensionError {
        extension_path: String,
        error: String,
    },
    ContinuationError {
        error_message: String,
    },
    RetryFallbackApplied {
        from: String,
        to: String,
    },
    /// These are not shown:
    /// - `queue_update`, since clients show the session's own inbox;
    /// - `compaction_progress`, `summarization_retry_*`, `retry_probe_*` and the progress of hooks, which only move
    ///   a spinner;
    /// - `auto_retry_end` and the other `retry_fallback_*`, since the next step has the model or the error;
    /// - `model_changed` and `thinking_level_changed`: after a command the agent is asked for both;
    /// - `auth_login_*` and `bash_execution_update`, which answer requests that we never make.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Deserialize)]
pub struct Response {
    #[serde(default, deserialize_with = "lenient")]
    pub id: String,
    pub success: bool,
    #[serde(default)]
    pub data: Value,
    #[serde(default, deserialize_with = "lenient")]
    pub error: String,
}

impl Response {
    pub fn into_result<T: DeserializeOwned>(self) -> Result<T, Error> {
        if self.success {
            T::deserialize(self.data).map_err(|error| Error::Malformed(error.to_string()))
        } else {
            Err(Error::Refused(self.error))
        }
    }

    pub fn is_handled(&self) -> bool {
        self.success && self.data["disposition"] == "handled" && self.data["heldAsNotice"] != true
    }
}

#[derive(Debug, Deserialize)]
#[serde(tag = "role", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Message {
    User {
        content: Content,
        #[serde(default, deserialize_with = "lenient")]
        timestamp: Option<Millis>,
    },
    ToolResult {
        tool_call_id: String,
        #[serde(flatten)]
        result: ToolResult,
    },
    Assistant(Reply),
    /// An extension's message to the model. The second format of session files has the other name.
    #[serde(alias = "hookMessage")]
    Custom {
        custom_type: String,
        content: Content,
        #[serde(default, deserialize_with = "lenient")]
        display: bool,
        #[serde(default, deserialize_with = "lenient")]
        timestamp: Option<Millis>,
        #[serde(default)]
        details: Value,
    },
    /// A command that the person ran in the agent's own terminal.
    BashExecution {
        command: String,
        #[serde(default)]
        output: String,
        exit_code: Option<i32>,
    },
    #[serde(other)]
    Other,
}

/// A line of the agent's session file.
#[derive(Debug, Deserialize)]
pub struct Entry {
    #[serde(default)]
    pub id: String,
    #[serde(default, deserialize_with = "lenient")]
    pub timestamp: Option<String>,
    #[serde(flatten)]
    pub body: EntryBody,
}

impl Entry {
    pub fn time(&self) -> Option<Millis> {
        self.timestamp.as_deref().and_then(parse_millis)
    }
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum EntryBody {
    Message {
        message: Message,
    },
    ModelChange {
        provider: String,
        model_id: String,
    },
    SessionInfo {
        name: Option<String>,
    },
    Compaction {
        summary: String,
    },
    BranchSummary {
        summary: String,
    },
    CustomMessage {
        content: Content,
        #[serde(default, deserialize_with = "lenient")]
        display: bool,
    },
    /// An extension's own data, which the model never sees.
    Custom {
        custom_type: String,
        #[serde(default)]
        data: Value,
    },
    #[serde(other)]
    Other,
}

/// One answer of the model.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reply {
    pub content: Vec<Block>,
    pub provider: String,
    pub model: String,
    #[serde(deserialize_with = "lenient")]
    pub usage: Usage,
    #[serde(deserialize_with = "lenient")]
    pub stop_reason: StopReason,
    pub error_message: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StopReason {
    #[default]
    Stop,
    Length,
    ToolUse,
    Error,
    Aborted,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub reasoning: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub cost: Cost,
}

impl Usage {
    pub fn tokens(&self) -> Tokens {
        let cache = Cache { read: self.cache_read, write: self.cache_write };
        Tokens { input: self.input, output: self.output, reasoning: self.reasoning, cache }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cost {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    pub total: f64,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Blocks(Vec::new())
    }
}

impl Content {
    pub fn images(self) -> Vec<Attachment> {
        let Self::Blocks(blocks) = self else { return Vec::new() };
        let image = |block| match block {
            Block::Image { data, mime } => Some(Attachment {
                data,
                mime,
                source: FileSource::Inline,
                name: None,
                description: None,
                mention: None,
            }),
            _ => None,
        };
        blocks.into_iter().filter_map(image).collect()
    }

    pub fn text(&self) -> Cow<'_, str> {
        let blocks = match self {
            Self::Text(text) => return text.into(),
            Self::Blocks(blocks) => blocks,
        };
        let texts = blocks.iter().filter_map(|block| match block {
            Block::Text { text } => Some(text.as_str()),
            _ => None,
        });
        match texts.collect::<Vec<_>>()[..] {
            [only] => only.into(),
            ref several => several.join("\n").into(),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Block {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
    },
    ToolCall(ToolCall),
    Image {
        data: String,
        #[serde(rename = "mimeType")]
        mime: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Debug, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    #[serde(default, deserialize_with = "lenient")]
    pub arguments: Object,
}

/// A piece of a reply as it streams. Blocks can overlap.
#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Delta {
    #[serde(rename = "text_delta")]
    Text {
        content_index: usize,
        delta: String,
    },
    #[serde(rename = "thinking_delta")]
    Thinking {
        content_index: usize,
        delta: String,
    },
    TextEnd {
        content_index: usize,
        content: String,
    },
    ThinkingEnd {
        content_index: usize,
        content: String,
    },
    /// Older agents do not name the call yet.
    ToolcallStart {
        id: Option<String>,
        tool_name: Option<String>,
    },
    #[serde(other)]
    Other,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolResult {
    pub content: Content,
    /// Its shape depends on the tool.
    pub details: Value,
    pub is_error: bool,
}

#[derive(Debug, Deserialize)]
pub struct Compacted {
    pub summary: String,
}

/// An extension's request for the user's attention. Which fields it has depends on its method.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dialog {
    pub id: String,
    pub method: Method,
    #[serde(deserialize_with = "lenient")]
    pub title: String,
    #[serde(deserialize_with = "lenient")]
    pub message: String,
    #[serde(deserialize_with = "lenient")]
    pub notify_type: String,
    #[serde(deserialize_with = "lenient")]
    pub options: Vec<String>,
    pub placeholder: Option<String>,
    pub prefill: Option<String>,
    /// In milliseconds. Zero means none.
    #[serde(deserialize_with = "lenient")]
    pub timeout: u64,
    #[serde(deserialize_with = "lenient")]
    pub questions: Vec<Question>,
    pub tool_call_id: Option<String>,
    pub parent_tool_call_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Select,
    Confirm,
    Input,
    Editor,
    Question,
    /// This and the others wait for no answer.
    Notify,
    /// A status line, a widget, the terminal's title or the editor's text. Clients have no place for these.
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Question {
    pub id: String,
    pub header: Option<String>,
    pub question: String,
    pub options: Vec<Offered>,
    pub multi_select: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Offered {
    pub label: String,
    pub description: Option<String>,
}

/// The answers to `get_protocol_info`, `get_commands` and `get_available_models`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Offers {
    pub capabilities: Vec<String>,
    pub commands: Vec<SlashCommand>,
    pub models: Vec<Model>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SlashCommand {
    pub name: String,
    pub description: Option<String>,
    #[serde(deserialize_with = "lenient")]
    pub source_info: SourceInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SourceInfo {
    pub path: String,
    pub scope: String,
}

/// The answer to `get_state`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    #[serde(deserialize_with = "lenient")]
    pub model: Option<Model>,
    pub thinking_level: Option<String>,
    pub is_streaming: bool,
    pub is_compacting: bool,
    pub session_file: Option<String>,
    pub session_id: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Model {
    pub id: String,
    pub name: Option<String>,
    pub provider: String,
    pub reasoning: bool,
    pub input: Vec<String>,
    #[serde(deserialize_with = "lenient")]
    pub cost: Cost,
    #[serde(deserialize_with = "lenient")]
    pub context_window: u64,
    #[serde(deserialize_with = "lenient")]
    pub max_tokens: u64,
    pub supported_thinking_levels: Option<Vec<String>>,
}
