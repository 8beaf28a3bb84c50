//! What an agent tells its session.
//!
//! Tool names, inputs and metadata are already those that OpenCode's clients draw cards for.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::json::Object;
use crate::opencode::{Failure, Field, Finish, MessageId, ModelRef, Payload, Tokens};
pub use crate::store::SubagentState;
use crate::store::{Checkpoint, ResumeToken};
use crate::util::Millis;
use crate::work::todo::Phase;

/// The name of the card for a command. Its input has `command`, by which the card is linked to its work.
pub const SHELL_CARD: &str = "shell";
pub const SUBAGENT_CARD: &str = "subagent";
/// How many subagents a driver follows at once. A session shows fewer, and so is the one to say that some are left out.
pub const MAX_FOLLOWED_SUBAGENTS: usize = 2048;

#[derive(Clone, Debug)]
pub enum AgentEvent {
    /// The prompt has entered the context, or the agent has dealt with it as a command. If the prompt starts a
    /// turn, `TurnStarted` must come first.
    Accepted {
        id: MessageId,
        checkpoint: Option<Checkpoint>,
    },
    /// An interrupt kept the prompt out of the context. The session may send it again.
    Returned(MessageId),
    /// A prompt that was returned has entered the context after all, because the agent could not give it up.
    AcceptedAfterAll {
        id: MessageId,
        payload: Payload,
        checkpoint: Option<Checkpoint>,
    },
    /// It also comes for a turn that the agent starts by itself.
    TurnStarted,
    /// The turn is over, with its retries and any compaction that belongs to it.
    TurnEnded(TurnEnding),
    Content(Content),
    Ask(Ask),
    /// The agent no longer waits for this answer.
    AskWithdrawn(String),
    WakeSources(WakeSources),
    /// The conversation is from now on resumed with this token.
    ResumeChanged(ResumeToken),
    /// A subagent's whole state, given whenever it changes. Subagents at any depth are reported this way.
    Subagent(Subagent),
    /// A piece of a subagent's conversation. `Subagent` must have announced the id.
    SubagentContent {
        id: String,
        content: Content,
    },
    /// The agent has ended with these notes or wake-ups still in its queue. It comes just before `Exited`.
    NotesLost(Vec<String>),
    /// The agent and all that it started are gone. This is the last event. The text completes "The agent …".
    Exited(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TurnEnding {
    Completed,
    Interrupted,
    Failed(Failure),
}

/// What a conversation shows. A live agent and a stored session file both give these.
#[derive(Clone, Debug)]
pub enum Content {
    /// A prompt that did not come through this session's inbox.
    Prompt {
        payload: Payload,
        checkpoint: Option<Checkpoint>,
    },
    /// The conversation can be cut before the next step, although no prompt precedes that step.
    Checkpoint(Checkpoint),
    Step(StepUpdate),
    CompactionStarted {
        manual: bool,
    },
    /// With the summary.
    CompactionEnded(Result<String, Failure>),
    /// A folded row for people. The model does not get it from us.
    Notice {
        title: String,
        text: String,
    },
    /// A command that the person ran in the agent's own terminal.
    UserCommand {
        command: String,
        output: String,
        exit: Option<i32>,
    },
    Title(String),
    Todos(Vec<Phase>),
    /// The session's model has changed, and not at our request.
    Model(ModelRef),
    /// The person has chosen a model with a command of the agent's own.
    ModelChosen(ModelRef),
    /// The session's mode has changed, and not at our request. `None` is the default mode.
    Mode(Option<String>),
}

impl Content {
    /// A row whose title is all of its text, since OpenCode's TUI shows nothing else of it.
    pub fn notice(text: &str) -> Self {
        Self::Notice { title: text.trim().to_owned(), text: text.trim().to_owned() }
    }

    /// Tells the person that a stored conversation is shown with gaps.
    pub fn skipped_entries(count: usize, file: &Path) -> Self {
        let entries = if count == 1 { "entry" } else { "entries" };
        Self::Notice {
            title: format!("{count} {entries} of the agent's session file could not be read"),
            text: format!("The conversation is shown without them. The file is {}.", file.display()),
        }
    }
}

/// A step is one model call and the tools that it runs. It ends at `Ended`, at the next `Started`, or with the turn.
#[derive(Clone, Debug)]
pub enum StepUpdate {
    Started {
        provider: String,
        model: String,
    },
    /// `index` tells the step's blocks apart. Blocks may overlap.
    Text {
        index: usize,
        kind: TextKind,
        delta: String,
    },
    /// The block's whole text. It may come with no deltas before it. A repeat is ignored.
    TextEnded {
        index: usize,
        kind: TextKind,
        text: String,
    },
    /// The model has begun to write a call. This is optional.
    ToolAnnounced {
        id: String,
        card: String,
    },
    ToolStarted {
        id: String,
        card: String,
        input: Object,
    },
    /// All output so far, or its end.
    ToolUpdated {
        id: String,
        output: String,
    },
    ToolEnded {
        id: String,
        result: ToolResult,
    },
    /// The model's reply is complete. Its tools may still run.
    Usage {
        finish: Finish,
        cost: f64,
        tokens: Tokens,
    },
    /// The model call failed or was interrupted. This ends the step.
    Failed(Failure),
    /// The agent will repeat the step that has just failed.
    RetryScheduled {
        attempt: u32,
        delay: Duration,
        error: String,
    },
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TextKind {
    Answer,
    Reasoning,
}

#[derive(Clone, Debug, Default)]
pub struct ToolResult {
    pub text: String,
    pub failed: bool,
    pub metadata: Object,
    /// Replaces the card's input, for a tool whose result says more than its call did.
    pub input: Option<Object>,
}

/// The agent waits for a person.
#[derive(Clone, Debug)]
pub struct Ask {
    pub id: String,
    /// The id of the subagent that asks, if the main agent does not.
    pub subagent: Option<String>,
    /// The ids of the tool calls that it may be about.
    pub calls: Vec<String>,
    /// After this long the agent stops waiting without saying so.
    pub timeout: Option<Duration>,
    pub question: Question,
}

#[derive(Clone, Debug)]
pub enum Question {
    Permission {
        /// The name of the tool's card.
        action: String,
        resources: Vec<String>,
        /// What "always" would allow. Clients offer it only if this is not empty.
        save: Vec<String>,
        metadata: Object,
        message: String,
    },
    Form {
        title: String,
        fields: Vec<Field>,
    },
}

/// What will wake the agent besides its listed work. It lasts as long as the agent's process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WakeSources {
    pub goal: Option<Goal>,
    pub sources: Vec<WakeSource>,
}

impl WakeSources {
    pub fn will_wake(&self, now: Millis) -> bool {
        let is_pending = |goal: &Goal| goal.armed && goal.expires_at.is_none_or(|expiry| now <= expiry);
        !self.sources.is_empty() || self.goal.as_ref().is_some_and(is_pending)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Goal {
    pub armed: bool,
    pub kind: Option<String>,
    pub due_at_ms: Option<Millis>,
    /// How many things the goal waits for, by source.
    pub wake_sources: Option<BTreeMap<String, u64>>,
    /// When to stop believing `armed`, for an agent that does not say when its timer is disarmed.
    #[serde(skip)]
    pub expires_at: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WakeSource {
    pub source: String,
    pub active_count: u64,
    #[serde(default)]
    pub items: Vec<WakeItem>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WakeItem {
    pub id: String,
    pub description: Option<String>,
    pub started_at_ms: Option<Millis>,
}

/// Its session's id is `SessionId::of_subagent`. Work that it starts belongs to that session.
#[derive(Clone, Debug, PartialEq)]
pub struct Subagent {
    /// The agent's own id for it.
    pub id: String,
    /// The subagent that started it, if the main agent did not.
    pub parent: Option<String>,
    /// The tool call that started it, if known.
    pub call: Option<String>,
    /// Empty while it is not known.
    pub title: String,
    /// Its type, such as `explore`.
    pub kind: String,
    pub state: SubagentState,
    /// Its final answer, or the reason why it failed.
    pub result: Option<String>,
    /// In US dollars, if the agent gives a total. Otherwise the costs of its steps are added up.
    pub cost: Option<f64>,
    pub activity: Option<String>,
    /// The ids of the subagents that must finish before it starts.
    pub waits_for: Vec<String>,
    /// Its conversation, if that is in a session file and does not come as `SubagentContent`.
    pub transcript: Option<ResumeToken>,
}
