//! What Codex writes to its standard output. Only the fields that we use are named.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::item::Item;
use crate::agent::shared::elicitation::Elicitation;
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
    /// A warning that belongs to no thread.
    Warning(String),
    /// A notification that we cannot read, or do not show:
    /// - `*/started`, `*/progress`, `item/fileChange/*`, `model/safetyBuffering/*` and `modelProvider/*` only move a
    ///   spinner, and the item or the turn has the result;
    /// - `item/autoApprovalReview/*`: a refusal is on the call's card, and comes as a `guardianWarning`;
    /// - `turn/diff/updated`: clients get a turn's changes from snapshots;
    /// - `account/*` and `thread/goal/*` fill a status line, which clients do not have;
    /// - the rest answer requests that we never make, as for voice, search, apps, logins and projects.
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
    HookCompleted(HookRun),
    Named(String),
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    pub event_name: String,
    pub status: String,
    pub entries: Vec<HookEntry>,
}

#[derive(Debug, Deserialize)]
pub struct HookEntry {
    /// All kinds but `context` are meant for the person.
    pub kind: String,
    pub text: String,
}

/// The text of a notification that is only words for the person.
fn decode_warning(method: &str, params: &RawValue) -> Option<String> {
    let params = || decode::<Value>(params).unwrap_or_default();
    let text = |name: &str| params()[name].as_str().map(str::to_owned);
    match method {
        "warning" | "guardianWarning" => text("message"),
        // One with no details is about the machine, such as a missing helper program, and comes with every start.
        "configWarning" | "deprecationNotice" => Some(format!("{} {}", text("summary")?, text("details")?)),
        "model/rerouted" => Some(format!("{} answers in place of {}", text("toModel")?, text("fromModel")?)),
        "mcpServer/startupStatus/updated" if text("status")? == "failed" => Some(format!(
            "The MCP server {} failed to start. {}",
            text("name")?,
            text("error").unwrap_or_default()
        )),
        _ => None,
    }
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
        run: Option<HookRun>,
        thread_name: Option<String>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Subject {
        thread_id: String,
    }
    if let Some(text) = decode_warning(method, params) {
        return Some(match decode(params) {
            Some(Subject { thread_id }) => {
                CodexFrame::Event { thread: thread_id, turn: None, event: Event::Warning(text) }
            }
            None => CodexFrame::Warning(text),
        });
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
        "hook/completed" => Event::HookCompleted(common.run?),
        "thread/name/updated" => Event::Named(common.thread_name?),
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
    Elicitation(McpRequest),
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
            | Self::Elicitation(McpRequest { thread_id, .. }) => Some(thread_id),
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
pub struct McpRequest {
    pub thread_id: String,
    /// It is set if Codex asks whether a tool may run.
    #[serde(default, rename = "_meta", deserialize_with = "lenient")]
    pub call: Option<McpApproval>,
    #[serde(flatten)]
    pub asked: Box<Elicitation>,
}

#[derive(Debug, Deserialize)]
pub struct McpApproval {
    pub tool_name: String,
    #[serde(default, deserialize_with = "lenient")]
    pub tool_params: Object,
}
