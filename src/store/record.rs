//! What is stored of a session besides its messages.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::json::Raw;
use crate::opencode::{InboxItem, MessageId, SessionId, SessionInfo};
use crate::util::Millis;
use crate::work::ProcessIdentity;
use crate::work::todo::Phase;

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionRecord {
    /// Its metadata is stored in a row of its own.
    pub info: SessionInfo,
    /// Its directory with symlinks resolved: what it is listed under.
    pub real_directory: String,
    pub titled_by_user: bool,
    /// The `seq` of its next durable frame.
    pub seq: u64,
    /// Clients have been told that a run started, and not yet that it ended.
    pub running: bool,
    /// The assistant message that is being written.
    pub open_message: Option<MessageId>,
    /// The agent that it belongs to. `None` until one has started for it.
    pub agent: Option<AgentName>,
    pub resume: Option<ResumeToken>,
    /// The identity of its latest agent's process.
    pub agent_process: Option<ProcessIdentity>,
    #[serde(rename = "task")]
    pub subagent: Option<SubagentLink>,
    /// What the agent must be told before its next prompt.
    #[serde(rename = "untold")]
    pub pending_notes: Vec<String>,
    pub todo: Vec<Phase>,
    #[serde(default, skip_serializing_if = "RevertedFiles::is_empty")]
    pub reverted_files: RevertedFiles,
}

impl SessionRecord {
    pub fn new(info: SessionInfo, real_directory: String) -> Self {
        Self {
            real_directory,
            info,
            titled_by_user: false,
            seq: 0,
            running: false,
            open_message: None,
            agent: None,
            resume: None,
            agent_process: None,
            subagent: None,
            pending_notes: Vec::new(),
            todo: Vec::new(),
            reverted_files: RevertedFiles::default(),
        }
    }
}

/// Names one of the configured agents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentName {
    /// Any agent of this protocol can resume the session.
    pub protocol: String,
    /// The program's file name, for people. It is empty for a session from format 1.
    pub program: String,
}

impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.program.is_empty() { &self.protocol } else { &self.program })
    }
}

/// All that a driver needs to find a conversation again. It means nothing outside that driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ResumeToken(pub Raw);

/// A place at which a driver can cut a conversation. It means nothing outside that driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Checkpoint(pub Raw);

/// Makes a session the child session of a subagent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubagentLink {
    /// The session whose agent runs the subagent.
    #[serde(rename = "parent")]
    pub root: SessionId,
    /// The agent's own id for it.
    pub id: String,
}

/// What a root session knows of one of its subagents.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubagentRecord {
    pub session: SessionId,
    /// The agent's own id for it.
    pub id: String,
    /// The session that started it: the root, or another subagent's.
    pub parent: SessionId,
    pub title: String,
    pub kind: String,
    pub state: SubagentState,
    /// Why it failed.
    pub reason: Option<String>,
    /// It counts as failed because its agent ended. A resumed agent may yet say how it really ended.
    pub is_lost: bool,
    pub started_at: Millis,
    pub ended_at: Option<Millis>,
    /// In US dollars, if the agent gives a total.
    pub cost: Option<f64>,
    /// The sessions of the subagents that must finish before it starts.
    #[serde(default)]
    pub waits_for: Vec<SessionId>,
    #[serde(skip)]
    pub activity: Option<String>,
    /// It has asked for a permission, or has a form open.
    #[serde(skip)]
    pub waits_for_input: bool,
}

impl SubagentRecord {
    pub fn was_seen_to_end(&self) -> bool {
        self.state.has_ended() && !self.is_lost
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SubagentState {
    Pending,
    Running,
    /// It is not at work, and may be continued.
    Paused,
    Completed,
    Failed,
    Cancelled,
}

impl SubagentState {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

pub type Instructions = BTreeMap<String, Instruction>;

/// A client's standing instruction. With no value, it was removed and the agent does not know yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instruction {
    pub value: Option<Raw>,
    pub told: bool,
}

/// Something that a client has asked for and that waits for the agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InboxEntry {
    Message(Arc<InboxItem>),
    Compaction(MessageId),
}

impl InboxEntry {
    pub fn message(&self) -> Option<&Arc<InboxItem>> {
        match self {
            Self::Message(item) => Some(item),
            Self::Compaction(_) => None,
        }
    }

    pub fn id(&self) -> &MessageId {
        match self {
            Self::Message(item) => &item.id,
            Self::Compaction(id) => id,
        }
    }
}

/// A project's files at one moment. The ids are those of git objects.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub tree: String,
    /// The permissions of a file that is no exception. A snapshot of format 2 lacks this and the exceptions.
    pub usual_mode: Option<u32>,
    /// Lists the files that the tree does not describe exactly.
    pub exceptions: Option<String>,
}

/// The project's files around a span, which lasts from one prompt until the next or until the agent is quiet.
#[derive(Clone, Debug, Deserialize)]
pub struct SpanSnapshots {
    pub directory: String,
    /// `None` if it could not be taken.
    pub before: Option<Snapshot>,
    /// `None` also until the span has ended.
    pub after: Option<Snapshot>,
}

/// What a revert has done to the project's files. The names are those of sets of saved files.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RevertedFiles {
    /// What the staged revert has replaced.
    pub saved: Option<String>,
    /// What the staged revert could not restore, for people.
    pub unrestored: Option<String>,
    /// What an unfinished change has replaced so far, oldest first. These are put back unless it is finished.
    pub unfinished: Vec<String>,
}

impl RevertedFiles {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
