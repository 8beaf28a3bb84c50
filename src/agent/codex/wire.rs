//! What Codex writes to its standard output. Only the fields that we use are named.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::item::Item;
use crate::json::{Object, lenient};
use crate::opencode::{Cache, Tokens};

#[derive(Debug, Deserialize)]
#[serde(from = "Envelope")]
pub enum CodexFrame {
    /// The answer to a call of ours: its result, or Codex's reason for refusing it.
    Response {
        id: String,
        result: Result<Box<RawValue>, Problem>,
    },
    /// Codex waits for our answer.
    Request {
        id: RequestId,
        request: ServerRequest,
    },
    Event {
        thread: String,
        turn: Option<String>,
        event: Event,
    },
    /// A notification that we do not use, or cannot read.
    Unknown,
}

/// Codex's id for a request of its own. It is sent back exactly as it came.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestId(Value);

impl RequestId {
    pub fn key(&self) -> String {
        self.0.to_string()
    }
}

#[derive(Deserialize)]
struct Envelope {
    id: Option<RequestId>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
    error: Option<Problem>,
}

impl From<Envelope> for CodexFrame {
    fn from(Envelope { id, method, params, result, error }: Envelope) -> Self {
        let params = params.as_deref().unwrap_or(RawValue::NULL);
        match (id, method) {
            (Some(id), Some(method)) => {
                let request = ServerRequest::decode(&method, params);
                Self::Request { id, request: request.unwrap_or(ServerRequest::Unsupported(method)) }
            }
            (Some(id), None) => {
                let result = match error {
                    Some(error) => Err(error),
                    None => Ok(result.unwrap_or_else(|| RawValue::NULL.to_owned())),
                };
                Self::Response { id: id.key(), result }
            }
            (None, Some(method)) => decode_notification(&method, params).unwrap_or(Self::Unknown),
            (None, None) => Self::Unknown,
        }
    }
}

fn decode<T: DeserializeOwned>(params: &RawValue) -> Option<T> {
    serde_json::from_str(params.get()).ok()
}

/// Something that happened in one thread.
#[derive(Debug)]
pub enum Event {
    TurnStarted(Turn),
    TurnCompleted(Turn),
    ItemStarted(Item),
    ItemCompleted(Item),
    AnswerDelta(Delta),
    ReasoningDelta(Delta),
    OutputDelta(Delta),
    /// The model typed into a command's terminal.
    Typed(Typed),
    /// It comes when a model call and the tools that it ran are over, and at some other times with the same total.
    Usage(ThreadUsage),
    Plan(Vec<PlanStep>),
    /// A model call failed, and Codex will repeat it.
    Retry(Problem),
    RequestResolved(RequestId),
    Warning(String),
}

fn decode_notification(method: &str, params: &RawValue) -> Option<CodexFrame> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Params {
        thread_id: String,
        turn_id: Option<String>,
        turn: Option<Turn>,
        item: Option<Item>,
        token_usage: Option<ThreadUsage>,
        plan: Option<Vec<PlanStep>>,
        error: Option<Problem>,
        will_retry: Option<bool>,
        request_id: Option<RequestId>,
        message: Option<String>,
    }
    let common: Params = decode(params)?;
    let event = match method {
        "turn/started" => Event::TurnStarted(common.turn?),
        "turn/completed" => Event::TurnCompleted(common.turn?),
        "item/started" => Event::ItemStarted(common.item?),
        "item/completed" => Event::ItemCompleted(common.item?),
        "item/agentMessage/delta" | "item/plan/delta" => Event::AnswerDelta(decode(params)?),
        "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => {
            Event::ReasoningDelta(decode(params)?)
        }
        "item/commandExecution/outputDelta" => Event::OutputDelta(decode(params)?),
        "item/commandExecution/terminalInteraction" => Event::Typed(decode(params)?),
        "thread/tokenUsage/updated" => Event::Usage(common.token_usage?),
        "turn/plan/updated" => Event::Plan(common.plan?),
        "error" if common.will_retry == Some(true) => Event::Retry(common.error?),
        "serverRequest/resolved" => Event::RequestResolved(common.request_id?),
        "warning" => Event::Warning(common.message?),
        _ => return None,
    };
    Some(CodexFrame::Event { thread: common.thread_id, turn: common.turn_id, event })
}

#[derive(Debug, Deserialize)]
pub struct Turn {
    pub id: String,
    #[serde(default, deserialize_with = "lenient")]
    pub status: TurnStatus,
    #[serde(default, deserialize_with = "lenient")]
    pub error: Option<Problem>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TurnStatus {
    Completed,
    Interrupted,
    /// It failed, or has a status that we do not know.
    #[default]
    Other,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Problem {
    pub message: String,
    pub additional_details: Option<String>,
    pub codex_error_info: Value,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delta {
    pub item_id: String,
    pub delta: String,
    /// Which paragraph of a reasoning summary it belongs to.
    #[serde(default)]
    pub summary_index: u64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Typed {
    pub process_id: String,
    pub stdin: String,
}

/// Session files have the same numbers under the aliases.
#[derive(Debug, Deserialize)]
pub struct ThreadUsage {
    #[serde(alias = "total_token_usage")]
    pub total: Usage,
    #[serde(alias = "last_token_usage")]
    pub last: Usage,
}

/// Input includes what was cached, and output includes reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Usage {
    #[serde(alias = "inputTokens")]
    pub input_tokens: u64,
    #[serde(alias = "cachedInputTokens")]
    pub cached_input_tokens: u64,
    #[serde(alias = "cacheWriteInputTokens")]
    pub cache_write_input_tokens: u64,
    #[serde(alias = "outputTokens")]
    pub output_tokens: u64,
    #[serde(alias = "reasoningOutputTokens")]
    pub reasoning_output_tokens: u64,
}

impl Usage {
    /// Codex counts cached tokens as input, and reasoning as output. OpenCode counts each apart.
    pub fn tokens(&self) -> Tokens {
        let cache = Cache { read: self.cached_input_tokens, write: self.cache_write_input_tokens };
        Tokens {
            input: self.input_tokens.saturating_sub(cache.read).saturating_sub(cache.write),
            output: self.output_tokens.saturating_sub(self.reasoning_output_tokens),
            reasoning: self.reasoning_output_tokens,
            cache,
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct PlanStep {
    pub step: String,
    pub status: String,
}

#[derive(Debug)]
pub enum ServerRequest {
    Command(CommandApproval),
    FileChange(FileChangeApproval),
    Permissions(PermissionsApproval),
    Questions(Questions),
    /// An MCP server asks the person, or Codex asks whether an MCP tool may run.
    Elicitation(Elicitation),
    /// With its method.
    Unsupported(String),
}

impl ServerRequest {
    fn decode(method: &str, params: &RawValue) -> Option<Self> {
        match method {
            "item/commandExecution/requestApproval" => decode(params).map(Self::Command),
            "item/fileChange/requestApproval" => decode(params).map(Self::FileChange),
            "item/permissions/requestApproval" => decode(params).map(Self::Permissions),
            "item/tool/requestUserInput" => decode(params).map(Self::Questions),
            "mcpServer/elicitation/request" => decode(params).map(Self::Elicitation),
            _ => None,
        }
    }

    pub fn thread(&self) -> Option<&str> {
        match self {
            Self::Command(CommandApproval { thread_id, .. })
            | Self::FileChange(FileChangeApproval { thread_id, .. })
            | Self::Permissions(PermissionsApproval { thread_id, .. })
            | Self::Questions(Questions { thread_id, .. })
            | Self::Elicitation(Elicitation { thread_id, .. }) => Some(thread_id),
            Self::Unsupported(_) => None,
        }
    }

    /// The tool call that it is about.
    pub fn item(&self) -> Option<&str> {
        match self {
            Self::Command(CommandApproval { item_id, .. })
            | Self::FileChange(FileChangeApproval { item_id, .. })
            | Self::Permissions(PermissionsApproval { item_id, .. })
            | Self::Questions(Questions { item_id, .. }) => Some(item_id),
            Self::Elicitation(_) | Self::Unsupported(_) => None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandApproval {
    pub thread_id: String,
    pub item_id: String,
    pub command: Option<String>,
    pub reason: Option<String>,
    pub network_approval_context: Option<NetworkTarget>,
    pub additional_permissions: Option<Object>,
    /// Each is a word, or an object with one key.
    pub available_decisions: Option<Vec<Value>>,
}

#[derive(Debug, Deserialize)]
pub struct NetworkTarget {
    pub host: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileChangeApproval {
    pub thread_id: String,
    pub item_id: String,
    pub reason: Option<String>,
    /// The folder that Codex asks to write in for the rest of the session.
    pub grant_root: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionsApproval {
    pub thread_id: String,
    pub item_id: String,
    pub reason: Option<String>,
    pub permissions: Object,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Questions {
    pub thread_id: String,
    pub item_id: String,
    pub questions: Vec<Question>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub id: String,
    pub header: Option<String>,
    pub question: String,
    #[serde(default, deserialize_with = "lenient")]
    pub options: Vec<QuestionOption>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QuestionOption {
    pub label: String,
    pub description: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Elicitation {
    pub thread_id: String,
    pub server_name: String,
    pub message: String,
    pub url: Option<String>,
    #[serde(default)]
    pub requested_schema: FormSchema,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct FormSchema {
    pub properties: BTreeMap<String, FormProperty>,
    #[serde(deserialize_with = "lenient")]
    pub required: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct FormProperty {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: Option<String>,
    pub description: Option<String>,
    #[serde(rename = "enum")]
    pub choices: Option<Vec<String>>,
}
