//! The frames of `GET /api/event`.

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::{
    Boundary, CompactionReason, Content, Delivery, EventId, Failure, Finish, InboxMessage, Location,
    MessageId, ModelRef, OutputPage, Retry, Revert, SessionId, ShellId, ShellInfo, ShellStatus, Tokens,
};
use crate::json::{Object, RawObject};
use crate::util::{Millis, now_millis};

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Frame<'a, T> {
    pub id: EventId,
    pub created: Option<Millis>,
    #[serde(rename = "type")]
    pub name: &'static str,
    pub location: Option<&'a Location>,
    pub data: T,
    pub durable: Option<Durable<'a>>,
}

impl<'a, T> Frame<'a, T> {
    pub fn new(name: &'static str, location: Option<&'a Location>, data: T) -> Self {
        Self { id: EventId::mint(), created: Some(now_millis()), name, location, data, durable: None }
    }
}

/// A frame's place in its session. OpenChamber drops a frame whose `seq` does not rise.
#[derive(Serialize)]
pub struct Durable<'a> {
    #[serde(rename = "aggregateID")]
    pub session: &'a SessionId,
    pub seq: u64,
    pub version: u8,
}

/// The data of a frame that carries none.
#[derive(Clone, Copy, Serialize)]
pub struct Nothing {}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(untagged)]
pub enum ShellEvent {
    Created { info: Box<ShellInfo> },
    Exited { id: ShellId, status: ShellStatus, exit: Option<i32> },
    Deleted { id: ShellId },
}

impl ShellEvent {
    pub fn frame(self, location: &Location) -> Frame<'_, Self> {
        let name = match self {
            Self::Created { .. } => "shell.created",
            Self::Exited { .. } => "shell.exited",
            Self::Deleted { .. } => "shell.deleted",
        };
        Frame::new(name, Some(location), self)
    }
}

/// The data of a `session.*` frame.
#[derive(Serialize)]
pub struct SessionData<'a> {
    #[serde(rename = "sessionID")]
    pub session: &'a SessionId,
    #[serde(flatten)]
    pub event: &'a SessionEvent,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum SessionEvent {
    Created {
        #[serde(rename = "projectID")]
        project: String,
        #[serde(rename = "parentID")]
        parent: Option<SessionId>,
        location: Location,
        slug: String,
        version: &'static str,
        title: Option<String>,
        agent: Option<String>,
        model: Option<ModelRef>,
        metadata: Option<RawObject>,
    },
    Deleted {},
    Forked {
        #[serde(rename = "parentID")]
        parent: SessionId,
        boundary: Boundary,
    },
    Renamed {
        title: String,
    },
    MetadataUpdated {
        metadata: RawObject,
    },
    Archived {},
    Unarchived {},
    RevertStaged {
        revert: Revert,
    },
    RevertCleared {},
    RevertCommitted {
        to: MessageId,
    },
    ShellStarted {
        shell: Box<ShellInfo>,
    },
    ShellEnded {
        shell: Box<ShellInfo>,
        output: OutputPage,
        #[serde(skip)]
        message: MessageId,
    },
    CompactionStarted {
        reason: CompactionReason,
        #[serde(rename = "inputID")]
        input: Option<MessageId>,
    },
    CompactionEnded {
        reason: CompactionReason,
        text: String,
    },
    CompactionFailed {
        reason: CompactionReason,
        error: Failure,
    },
    Viewed {
        idle: Millis,
    },
    ModelSelected {
        model: ModelRef,
        previous: Option<ModelRef>,
    },
    AgentSelected {
        agent: String,
        previous: Option<String>,
    },
    Moved {
        location: Location,
        #[serde(rename = "projectID")]
        project: String,
    },
    UsageUpdated {
        cost: f64,
        tokens: Tokens,
    },
    Enqueued {
        #[serde(rename = "inboxID")]
        id: MessageId,
        item: InboxMessage,
    },
    Delivered {
        #[serde(rename = "inboxID")]
        id: MessageId,
    },
    Cancelled {
        #[serde(rename = "inboxID")]
        id: MessageId,
    },
    DeliveryChanged {
        #[serde(rename = "inboxID")]
        id: MessageId,
        delivery: Delivery,
    },
    ExecutionStarted {},
    ExecutionSucceeded {},
    ExecutionFailed {
        error: Failure,
    },
    ExecutionInterrupted {
        reason: &'static str,
    },
    Step {
        #[serde(rename = "assistantMessageID")]
        message: MessageId,
        #[serde(flatten)]
        event: StepEvent,
    },
}

/// What happens inside one assistant message.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum StepEvent {
    Started {
        agent: String,
        model: ModelRef,
        started: Millis,
        /// The files as they were when its span began.
        #[serde(skip_serializing_if = "Option::is_none")]
        snapshot: Option<String>,
    },
    ProseStarted {
        #[serde(flatten)]
        part: Prose,
    },
    ProseDelta {
        #[serde(flatten)]
        part: Prose,
        delta: String,
    },
    ProseEnded {
        #[serde(flatten)]
        part: Prose,
        text: String,
    },
    InputStarted {
        id: String,
        name: String,
    },
    InputEnded {
        id: String,
        text: String,
    },
    ToolCalled {
        id: String,
        input: Object,
        executed: bool,
    },
    ToolProgress {
        id: String,
        metadata: Object,
    },
    ToolSucceeded {
        id: String,
        content: Vec<Content>,
        metadata: Object,
        executed: bool,
    },
    ToolFailed {
        id: String,
        error: Failure,
        metadata: Object,
        executed: bool,
    },
    Streamed {},
    RetryScheduled(Retry),
    Ended {
        finish: Finish,
        cost: f64,
        tokens: Tokens,
    },
    Failed {
        error: Failure,
    },
}

/// Names a streamed part. Text and reasoning are counted apart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Prose {
    #[serde(skip)]
    pub reasoning: bool,
    pub ordinal: usize,
}

/// A frame's type, and its version if it is durable.
type Signature = (&'static str, Option<u8>);

impl SessionEvent {
    /// Whether it is numbered and stored. The rest is only shown to clients that are watching.
    pub fn is_durable(&self) -> bool {
        self.signature().1.is_some()
    }

    pub fn signature(&self) -> Signature {
        match self {
            Self::Created { .. } => ("session.created", Some(1)),
            Self::Deleted {} => ("session.deleted", Some(2)),
            Self::Forked { .. } => ("session.forked", Some(2)),
            Self::Renamed { .. } => ("session.renamed", Some(1)),
            Self::MetadataUpdated { .. } => ("session.metadata.updated", Some(1)),
            Self::Archived {} => ("session.archived", Some(1)),
            Self::Unarchived {} => ("session.unarchived", Some(1)),
            Self::RevertStaged { .. } => ("session.revert.staged", Some(1)),
            Self::RevertCleared {} => ("session.revert.cleared", Some(1)),
            Self::RevertCommitted { .. } => ("session.revert.committed", Some(1)),
            Self::ShellStarted { .. } => ("session.shell.started", Some(1)),
            Self::ShellEnded { .. } => ("session.shell.ended", Some(1)),
            Self::CompactionStarted { .. } => ("session.compaction.started", Some(1)),
            Self::CompactionEnded { .. } => ("session.compaction.ended", Some(1)),
            Self::CompactionFailed { .. } => ("session.compaction.failed", Some(1)),
            Self::Viewed { .. } => ("session.viewed", Some(1)),
            Self::ModelSelected { .. } => ("session.model.selected", Some(1)),
            Self::AgentSelected { .. } => ("session.agent.selected", Some(1)),
            Self::Moved { .. } => ("session.moved", Some(1)),
            Self::UsageUpdated { .. } => ("session.usage.updated", None),
            Self::Enqueued { .. } => ("session.inbox.enqueued", Some(1)),
            Self::Delivered { .. } => ("session.inbox.delivered", Some(1)),
            Self::Cancelled { .. } => ("session.inbox.cancelled", Some(1)),
            Self::DeliveryChanged { .. } => ("session.inbox.delivery.changed", Some(1)),
            Self::ExecutionStarted {} => ("session.execution.started", Some(1)),
            Self::ExecutionSucceeded {} => ("session.execution.succeeded", Some(1)),
            Self::ExecutionFailed { .. } => ("session.execution.failed", Some(1)),
            Self::ExecutionInterrupted { .. } => ("session.execution.interrupted", Some(1)),
            Self::Step { event, .. } => event.signature(),
        }
    }
}

impl StepEvent {
    fn signature(&self) -> Signature {
        match self {
            Self::Started { .. } => ("session.step.started", Some(1)),
            Self::ProseStarted { part } if part.reasoning => ("session.reasoning.started", Some(1)),
            Self::ProseDelta { part, .. } if part.reasoning => ("session.reasoning.delta", None),
            Self::ProseEnded { part, .. } if part.reasoning => ("session.reasoning.ended", Some(1)),
            Self::ProseStarted { .. } => ("session.text.started", Some(1)),
            Self::ProseDelta { .. } => ("session.text.delta", None),
            Self::ProseEnded { .. } => ("session.text.ended", Some(1)),
            Self::InputStarted { .. } => ("session.tool.input.started", Some(1)),
            Self::InputEnded { .. } => ("session.tool.input.ended", Some(1)),
            Self::ToolCalled { .. } => ("session.tool.called", Some(1)),
            Self::ToolProgress { .. } => ("session.tool.progress", None),
            Self::ToolSucceeded { .. } => ("session.tool.success", Some(2)),
            Self::ToolFailed { .. } => ("session.tool.failed", Some(2)),
            Self::RetryScheduled(_) => ("session.retry.scheduled", Some(1)),
            Self::Streamed {} => ("session.step.streamed", Some(1)),
            Self::Ended { .. } => ("session.step.ended", Some(1)),
            Self::Failed { .. } => ("session.step.failed", Some(1)),
        }
    }
}
