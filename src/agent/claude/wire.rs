//! What Claude Code writes. Only the fields that we use are here, and most may be missing.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use crate::agent::shared::elicitation::Elicitation;
use crate::agent::shared::task_id::TaskId;
use crate::json::{Object, lenient};
use crate::opencode::{Cache, Tokens};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ClaudeFrame {
    StreamEvent {
        event: StreamEvent,
        agent_id: Option<String>,
    },
    Assistant(Assistant),
    User(User),
    System(System),
    Result(TurnResult),
    CommandLifecycle {
        command_uuid: String,
        state: Lifecycle,
    },
    ControlRequest {
        request_id: String,
        /// `None` for a request that we do not know. It still needs an answer.
        #[serde(default, deserialize_with = "lenient")]
        request: Option<AgentRequest>,
    },
    ControlCancelRequest {
        request_id: String,
    },
    ControlResponse {
        response: Response,
    },
    RateLimitEvent {
        rate_limit_info: RateLimit,
    },
    AuthStatus {
        error: Option<String>,
    },
    /// These are not shown:
    /// - `tool_progress` and `tool_use_summary`, since a card has its own clock and its whole result;
    /// - `prompt_suggestion`, for which clients have no place;
    /// - `conversation_reset`, since the next `init` says the same.
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
pub struct RateLimit {
    pub status: String,
    /// From 0 to 1.
    pub utilization: Option<f64>,
}

#[derive(Deserialize)]
pub struct Response {
    pub request_id: String,
    pub subtype: String,
    #[serde(default)]
    pub response: Value,
    #[serde(default)]
    pub error: String,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum AgentRequest {
    CanUseTool(ToolRequest),
    Elicitation(Elicitation),
}

#[derive(Deserialize)]
pub struct ToolRequest {
    pub tool_name: String,
    pub input: Object,
    pub tool_use_id: Option<String>,
    /// The subagent that asks.
    pub agent_id: Option<String>,
    /// The changes to its permissions that would allow such calls from now on.
    #[serde(default, deserialize_with = "lenient")]
    pub permission_suggestions: Vec<Value>,
    #[serde(default, deserialize_with = "lenient")]
    pub decision_reason: Option<String>,
}

/// What has become of a message that we sent.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifecycle {
    Started,
    Completed,
    #[serde(alias = "discarded")]
    Cancelled,
    #[serde(other)]
    Other,
}

/// An event of Anthropic's own stream.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum StreamEvent {
    MessageStart {
        message: Reply,
    },
    ContentBlockStart {
        index: usize,
        content_block: Block,
    },
    ContentBlockDelta {
        index: usize,
        delta: Delta,
    },
    MessageDelta {
        delta: ReplyEnd,
        #[serde(default, deserialize_with = "lenient")]
        usage: Usage,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
pub enum Delta {
    #[serde(rename = "text_delta")]
    Text { text: String },
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: String },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct ReplyEnd {
    pub stop_reason: Option<String>,
}

/// One block of a reply. A session file has the same, under the aliases.
#[derive(Deserialize)]
pub struct Assistant {
    pub message: Reply,
    pub uuid: Option<String>,
    /// The subagent that wrote it.
    pub agent_id: Option<String>,
    /// The model call failed, and the text says why.
    #[serde(default, deserialize_with = "lenient")]
    pub error: Option<String>,
    #[serde(default, alias = "isAbortedMidStream")]
    pub aborted: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub id: String,
    pub model: String,
    pub content: Body,
    pub stop_reason: Option<String>,
    #[serde(deserialize_with = "lenient")]
    pub usage: Usage,
}

impl Reply {
    /// Claude Code wrote it itself: it is an error, or the output of a slash command.
    pub fn is_synthetic(&self) -> bool {
        self.model == "<synthetic>"
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cache_read_input_tokens: Option<u64>,
    pub cache_creation_input_tokens: Option<u64>,
}

impl Usage {
    pub fn tokens(&self) -> Tokens {
        Tokens {
            input: self.input_tokens.unwrap_or(0),
            output: self.output_tokens.unwrap_or(0),
            reasoning: 0,
            cache: Cache {
                read: self.cache_read_input_tokens.unwrap_or(0),
                write: self.cache_creation_input_tokens.unwrap_or(0),
            },
        }
    }
}

/// A prompt, a notice or the results of tools. A session file has the same, under the alias.
#[derive(Deserialize)]
pub struct User {
    pub message: UserMessage,
    pub uuid: Option<String>,
    pub agent_id: Option<String>,
    /// A tool's result as structured data. A subagent's tools give none.
    #[serde(default, alias = "toolUseResult")]
    pub tool_use_result: Value,
    /// It is set if a hook wrote the message, to make the model go on.
    #[serde(alias = "hookText")]
    pub hook_feedback: Option<Value>,
}

#[derive(Deserialize)]
pub struct UserMessage {
    pub content: Body,
}

/// The content of a message, which may be written as one string.
#[derive(Default, Deserialize)]
#[serde(from = "WrittenBody")]
pub struct Body(pub Vec<Block>);

#[derive(Deserialize)]
#[serde(untagged)]
enum WrittenBody {
    Text(String),
    Blocks(Vec<LenientBlock>),
}

#[derive(Deserialize)]
struct LenientBlock(#[serde(deserialize_with = "lenient")] Block);

impl From<WrittenBody> for Body {
    fn from(written: WrittenBody) -> Self {
        match written {
            WrittenBody::Text(text) => Self(vec![Block::Text { text }]),
            WrittenBody::Blocks(blocks) => Self(blocks.into_iter().map(|block| block.0).collect()),
        }
    }
}

impl Body {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|block| match block {
            Block::Text { text } => Some(text.as_str()),
            _ => None,
        })
    }

    pub fn text(&self) -> String {
        self.texts().collect::<Vec<_>>().join("\n")
    }

    pub fn has_tool_result(&self) -> bool {
        self.0.iter().any(|block| matches!(block, Block::ToolResult { .. }))
    }
}

#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
    },
    Image {
        source: ImageSource,
    },
    ToolUse {
        id: String,
        name: String,
        #[serde(default, deserialize_with = "lenient")]
        input: Object,
    },
    ToolResult {
        tool_use_id: String,
        #[serde(default, deserialize_with = "lenient")]
        content: Body,
        #[serde(default, deserialize_with = "lenient")]
        is_error: bool,
    },
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct ImageSource {
    pub media_type: String,
    pub data: String,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum System {
    /// It comes with each turn.
    Init {
        session_id: String,
        #[serde(default, deserialize_with = "lenient")]
        mcp_servers: Vec<McpServer>,
    },
    /// Words for the person, such as a hook's reason or warning.
    #[serde(
        alias = "local_command_output",
        alias = "model_refusal_fallback",
        alias = "model_refusal_no_fallback"
    )]
    Informational(Information),
    Notification {
        key: String,
        text: String,
        priority: String,
    },
    HookResponse(HookResponse),
    /// The disk is full, so its session file has gaps.
    SessionWritesLost,
    Status(Status),
    SessionStateChanged {
        state: String,
    },
    SessionTitleChanged {
        title: String,
    },
    CompactBoundary,
    ApiRetry {
        attempt: u32,
        retry_delay_ms: f64,
        error_status: Option<u16>,
        #[serde(default, deserialize_with = "lenient")]
        error: String,
    },
    TaskStarted(TaskStarted),
    TaskUpdated {
        task_id: TaskId,
        patch: TaskPatch,
    },
    TaskProgress {
        task_id: TaskId,
        description: String,
    },
    TaskNotification(TaskEnded),
    BackgroundTasksChanged {
        tasks: Vec<ListedTask>,
    },
    /// These are not shown:
    /// - `hook_started`, `hook_progress`, `plugin_install`, `thinking_tokens` and `control_request_progress`, which
    ///   only move a spinner;
    /// - `permission_denied`, since the call's card has the reason;
    /// - `elicitation_complete`, since the person has answered that form;
    /// - `commands_changed`, `memory_recall`, `files_persisted`, `mirror_error` and `worker_shutting_down`, which are
    ///   the agent's own housekeeping.
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct McpServer {
    pub name: String,
    pub status: String,
}

#[derive(Deserialize)]
pub struct Information {
    pub content: String,
    /// Claude Code itself hides the level `info`.
    pub level: Option<String>,
    #[serde(default)]
    pub prevent_continuation: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HookResponse {
    pub hook_name: String,
    pub hook_event: String,
    pub outcome: String,
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Deserialize)]
pub struct Status {
    /// `requesting` or `compacting`.
    pub status: Option<String>,
    #[serde(rename = "permissionMode")]
    pub permission_mode: Option<String>,
    /// `success` or `failed`.
    pub compact_result: Option<String>,
    pub compact_error: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum TaskType {
    /// A command or a Monitor.
    #[serde(rename = "local_bash")]
    Shell,
    #[serde(rename = "local_agent")]
    Subagent,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct TaskStarted {
    pub task_id: TaskId,
    #[serde(default)]
    pub task_type: TaskType,
    pub tool_use_id: Option<String>,
    #[serde(default)]
    pub description: String,
    pub is_backgrounded: Option<bool>,
    /// The subagent that started it.
    pub parent_task_id: Option<TaskId>,
    pub subagent_type: Option<String>,
    pub prompt: Option<String>,
}

#[derive(Deserialize)]
pub struct TaskPatch {
    pub is_backgrounded: Option<bool>,
}

#[derive(Deserialize)]
pub struct TaskEnded {
    pub task_id: TaskId,
    pub status: TaskStatus,
    #[serde(default)]
    pub summary: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    Completed,
    Stopped,
    #[serde(other)]
    Failed,
}

#[derive(Deserialize)]
pub struct ListedTask {
    /// A task of a type that we do not know may have any id.
    pub task_id: String,
    #[serde(default)]
    pub task_type: TaskType,
    pub description: Option<String>,
    /// It is the agent's own housekeeping.
    #[serde(default)]
    pub ambient: bool,
}

/// It ends a turn. It also follows a note, a slash command and a resume, with no turns.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TurnResult {
    pub is_error: bool,
    pub num_turns: u64,
    pub result: Option<String>,
    #[serde(deserialize_with = "lenient")]
    pub errors: Vec<String>,
    pub terminal_reason: Option<String>,
    /// What began the turn, if it was no message of ours.
    pub origin: Option<Value>,
    /// The name of the slash command that it ends, if the agent ran one by itself.
    #[serde(deserialize_with = "lenient")]
    pub local_command: Option<String>,
    /// By model, with that of subagents.
    #[serde(deserialize_with = "lenient")]
    pub model_usage_since_last_result: HashMap<String, ModelUsage>,
    #[serde(deserialize_with = "lenient")]
    pub usage: Usage,
}

impl TurnResult {
    /// In US dollars.
    pub fn cost(&self) -> f64 {
        self.model_usage_since_last_result.values().map(|usage| usage.cost).sum()
    }
}

#[derive(Deserialize)]
pub struct ModelUsage {
    #[serde(rename = "costUSD")]
    pub cost: f64,
}

/// The reply to `initialize`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Greeting {
    pub claude_code_version: Option<String>,
    pub pid: Option<i32>,
    pub commands: Vec<SlashCommand>,
    pub models: Vec<Model>,
    #[serde(deserialize_with = "lenient")]
    pub account: Account,
    pub current_permission_mode: Option<String>,
    /// It is a subfolder of the agent's settings folder, which no field names.
    pub user_output_styles_dir: Option<String>,
    #[serde(deserialize_with = "lenient")]
    pub work_in_flight: WorkInFlight,
}

#[derive(Deserialize)]
pub struct SlashCommand {
    pub name: String,
    pub description: Option<String>,
    /// `user` or `project`, for one that is not built in.
    #[serde(default, deserialize_with = "lenient")]
    pub source: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Model {
    /// An alias, such as `sonnet`.
    pub value: String,
    pub resolved_model: Option<String>,
    pub display_name: Option<String>,
    pub supported_effort_levels: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Account {
    pub token_source: Option<String>,
    pub api_key_source: Option<String>,
    pub api_provider: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WorkInFlight {
    pub session_cron_list: Vec<Timer>,
}

#[derive(Deserialize)]
pub struct Timer {
    pub id: String,
    pub prompt: Option<String>,
}
