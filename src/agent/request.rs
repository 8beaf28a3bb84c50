//! What a session asks of its agent.

use crate::opencode::{Answers, Decision, MessageId, ModelRef};
use crate::store::Checkpoint;

/// Each request gets one reply, and a driver may work on several at once. The session sends a note only after the
/// previous note's reply, and a prompt only after the replies to all earlier notes and prompts.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Starts a turn, or steers the one that is running. After a successful reply the driver must give
    /// `AgentEvent::Accepted` or `AgentEvent::Returned` for it, unless the agent exits first.
    Prompt(Prompt),
    /// Puts text in the model's context, ahead of any later notice of the agent's own. It starts no turn.
    Note(String),
    /// Tells the model of work that it is waiting for, and starts a turn if none is running.
    Wake(String),
    /// Ends the turn and its foreground command. Background work runs on. Prompts that have not entered the context
    /// are returned. It may be sent when no turn is running. The reply comes when that command is gone.
    Interrupt,
    /// The reply comes when the compaction is over.
    Compact,
    /// Makes the context end just before the checkpoint. It must end no work. The reply comes when the agent's
    /// session file has the change. If it is refused, the session goes on in a fork.
    Rewind(Checkpoint),
    Answer {
        id: String,
        answer: Answer,
    },
    /// A person has named the session.
    Rename(String),
    /// Lets the commands that the turn is waiting for run on without it.
    MoveToBackground,
    /// Continues the agent's goal now, and not when its timer fires.
    FireGoal,
    /// The reply says that the agent took the request. `AgentEvent::Subagent` says when the subagent has stopped.
    /// For one that has ended, it means that the end of its work must not continue it.
    StopSubagent(String),
    /// Like `Note`, for a subagent that is at work. If it is refused, the session tells the main model instead.
    NoteToSubagent {
        id: String,
        text: String,
    },
    SendToSubagent {
        id: String,
        text: String,
    },
}

impl Request {
    /// What to tell a person whose agent has no way to do this.
    pub fn refusal(&self, agent: &str) -> String {
        match self {
            Self::FireGoal => format!("{agent} has no goal timer"),
            Self::NoteToSubagent { .. } | Self::SendToSubagent { .. } => {
                format!("{agent} takes no messages for a subagent. Ask the main agent to pass it on")
            }
            _ => format!("{agent} cannot do this"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Prompt {
    pub id: MessageId,
    pub text: String,
    pub images: Vec<Image>,
    /// The model to switch to first, unless the agent already uses it.
    pub model: Option<ModelRef>,
    /// The id of one of the catalog's modes. `None` means the agent's default.
    pub mode: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// Base64.
    pub data: String,
    pub mime: String,
}

/// A person's answer to an `Ask`.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Permission {
        decision: Decision,
        /// The reason for a rejection.
        message: Option<String>,
    },
    /// By field key. The session has checked each answer against its field.
    Form(Answers),
    Cancelled,
}
