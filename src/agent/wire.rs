//! What OmO, senpi and pi write in RPC mode, as typed values. Unknown fields are ignored.

use serde::Deserialize;
use serde_json::Value;

use crate::json::{Object, lenient};

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Event {
    Response(Response),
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
    ExtensionUiRequest(Dialog),
    EntryAppended {
        entry: Entry,
    },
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

#[derive(Debug, Deserialize)]
#[serde(tag = "role", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Message {
    User {
        content: Content,
    },
    Assistant(Reply),
    Custom {
        custom_type: String,
        content: Content,
        #[serde(default)]
        details: Value,
    },
    #[serde(other)]
    Other,
}

/// A line of the agent's session file.
#[derive(Debug, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub body: EntryBody,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum EntryBody {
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
    pub fn text(&self) -> String {
        let text = |block: &Block| match block {
            Block::Text { text } => Some(text.clone()),
            _ => None,
        };
        match self {
            Self::Text(text) => text.clone(),
            Self::Blocks(blocks) => blocks.iter().filter_map(text).collect::<Vec<_>>().join("\n"),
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

/// An extension's request for the user's attention. Only some methods wait for an answer.
#[derive(Debug, Deserialize)]
pub struct Dialog {
    pub id: String,
    pub method: String,
    #[serde(default, deserialize_with = "lenient")]
    pub title: String,
}

impl Dialog {
    pub fn awaits_answer(&self) -> bool {
        matches!(&*self.method, "select" | "confirm" | "input" | "editor" | "question")
    }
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
