//! The messages of a session's history.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Created, Location, MessageId, ModelRef, OutputPage, Payload, RunOutcome, ShellId, ShellStatus, Tokens,
};
use crate::json::Object;
use crate::util::Millis;

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Message {
    User(Written),
    Synthetic(Written),
    Assistant(Assistant),
    ModelSwitched {
        id: MessageId,
        time: Created,
        model: ModelRef,
        previous: Option<ModelRef>,
    },
    AgentSwitched {
        id: MessageId,
        time: Created,
        agent: String,
        previous: Option<String>,
    },
    LocationSwitched {
        id: MessageId,
        time: Created,
        location: Location,
        #[serde(rename = "projectID")]
        project: String,
    },
    /// A command that the person typed after `!`.
    Shell {
        id: MessageId,
        time: StepTime,
        #[serde(rename = "shellID")]
        shell: ShellId,
        command: String,
        status: ShellStatus,
        exit: Option<i32>,
        output: Option<OutputPage>,
    },
    Compaction(Compaction),
    /// Closes a turn.
    Idle {
        id: MessageId,
        time: Created,
        outcome: RunOutcome,
        error: Option<Failure>,
    },
}

impl Message {
    pub fn id(&self) -> &MessageId {
        match self {
            Self::User(Written { id, .. })
            | Self::Synthetic(Written { id, .. })
            | Self::Assistant(Assistant { id, .. })
            | Self::ModelSwitched { id, .. }
            | Self::AgentSwitched { id, .. }
            | Self::LocationSwitched { id, .. }
            | Self::Shell { id, .. }
            | Self::Compaction(Compaction { id, .. })
            | Self::Idle { id, .. } => id,
        }
    }

    /// Its `type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::User(_) => "user",
            Self::Synthetic(_) => "synthetic",
            Self::Assistant(_) => "assistant",
            Self::ModelSwitched { .. } => "model-switched",
            Self::AgentSwitched { .. } => "agent-switched",
            Self::LocationSwitched { .. } => "location-switched",
            Self::Shell { .. } => "shell",
            Self::Compaction(_) => "compaction",
            Self::Idle { .. } => "idle",
        }
    }
}

/// A message that came through the inbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Written {
    pub id: MessageId,
    pub time: Created,
    #[serde(flatten)]
    pub payload: Payload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compaction {
    pub id: MessageId,
    pub time: Created,
    pub reason: CompactionReason,
    #[serde(flatten)]
    pub result: CompactionResult,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CompactionReason {
    Auto,
    Manual,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum CompactionResult {
    Completed { summary: String },
    Failed { error: Failure },
}

/// The step failed, and the agent will try again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retry {
    pub attempt: u32,
    pub at: Millis,
    pub error: Failure,
}

/// One step: a model call and the tools that it ran.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assistant {
    pub id: MessageId,
    pub time: StepTime,
    pub agent: String,
    pub model: ModelRef,
    pub content: Vec<Arc<Part>>,
    pub finish: Option<Finish>,
    pub cost: Option<f64>,
    pub tokens: Option<Tokens>,
    pub error: Option<Failure>,
    pub retry: Option<Retry>,
    pub snapshot: Option<StepSnapshot>,
}

/// Tells clients that a revert can restore the files of this step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepSnapshot {
    pub start: String,
}

impl Assistant {
    pub fn cards(&self) -> impl Iterator<Item = &Card> {
        self.content.iter().filter_map(|part| match &**part {
            Part::Tool(card) => Some(card),
            _ => None,
        })
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepTime {
    pub created: Millis,
    pub streamed: Option<Millis>,
    pub completed: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Finish {
    Stop,
    Length,
    ToolCalls,
    Error,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Part {
    Text { text: String },
    Reasoning { text: String },
    Tool(Card),
}

/// A tool call, as clients draw it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub id: String,
    pub name: String,
    pub state: CardState,
    pub time: CardTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum CardState {
    Streaming { input: String },
    Running { input: Object, metadata: Object },
    Completed { input: Object, content: Vec<Content>, metadata: Object },
    Error { input: Object, error: Failure, metadata: Object },
}

impl CardState {
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Completed { .. } | Self::Error { .. })
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardTime {
    pub created: Millis,
    pub ran: Option<Millis>,
    pub completed: Option<Millis>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Content {
    Text { text: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    #[serde(rename = "type")]
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    /// Clients draw this kind as an interruption, and not as an error.
    Aborted,
    Agent,
    AgentExit,
    Compaction,
    Provider,
    Subagent,
    Tool,
    UpstreamExit,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn aborted(message: impl ToString) -> Self {
        Self::new(FailureKind::Aborted, message)
    }

    pub fn is_aborted(&self) -> bool {
        self.kind == FailureKind::Aborted
    }
}
