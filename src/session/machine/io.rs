//! What goes into a conversation, and what comes out.

use std::sync::Arc;
use std::time::Instant;

use crate::agent::{self, AgentEvent, AgentName, Batch, Content, Request, ResumeToken, Started};
use crate::json::{Raw, RawObject};
use crate::opencode::{
    Answers, Decision, Delivery, DialogEvent, Failure, FormId, InboxItem, Location, MessageId, ModelRef,
    OutputPage, Payload, PermissionId, Revert, SessionId, ShellId, ShellInfo, Tokens,
};
use crate::session::error::StartError;
use crate::session::transcript::{SessionFrame, SubagentCard};
use crate::store::{RevertedFiles, SessionWrite, Snapshot, SubagentRecord};
use crate::util::Millis;
use crate::work::todo::Phase;
use crate::work::{NotStopped, Note, Outcome, Work};

/// The time of an input: by the calendar for history, and by a steady clock for deadlines.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub millis: Millis,
    pub instant: Instant,
}

/// Names one request to one agent. It is never used twice, so a reply from an earlier agent matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub u64);

#[derive(Debug)]
pub enum Input {
    /// The first input. `abandoned` says that the server which held the session has died.
    Opened {
        abandoned: bool,
    },
    /// It must be stored before it takes effect or is answered.
    Change(Change),
    Action(Action),
    Agent(AgentInput),
    /// Of a subagent's work, the root session gets only the updates that a model must be told of.
    Work(Arc<Work>, WorkUpdate),
    /// For the session of a subagent.
    Child(ChildInput),
    /// `None` if none could be taken.
    Snapshot(Option<Snapshot>),
    /// A deadline has come.
    Tick {
        /// Work of the session or of its subagents is running.
        has_work: bool,
        /// The agent's events are being left unread, so its silence means nothing.
        is_paused: bool,
    },
}

/// What a client changes.
#[derive(Clone, Debug)]
pub enum Change {
    Submit {
        item: Arc<InboxItem>,
        starts_run: bool,
    },
    /// Changes when a waiting message goes to the agent, or with no `delivery` takes it back.
    Amend {
        id: MessageId,
        delivery: Option<Delivery>,
    },
    Compact(MessageId),
    /// Sets a standing instruction, or with no value removes it.
    Instruct {
        key: String,
        value: Option<Raw>,
    },
    Edit(Edit),
    Revert(RevertChange),
    Delete,
}

impl Change {
    /// The size of the message that it adds, if it adds one.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Submit { item, .. } => item.message.payload.bytes(),
            _ => 0,
        }
    }
}

/// A change to the session itself, which sends nothing to the model.
#[derive(Clone, Debug)]
pub enum Edit {
    /// What is `None` stays as it is.
    Update {
        title: Option<String>,
        metadata: Option<RawObject>,
        archived: Option<bool>,
    },
    /// A title that a later one from the agent may replace.
    SuggestTitle(String),
    Viewed(Millis),
    SelectMode(String),
    /// `agent` is the one that offers the model, if that is not the session's own.
    SelectModel {
        model: ModelRef,
        agent: Option<AgentName>,
    },
    /// `resume` stands for the copy of the conversation in the new directory.
    Move {
        location: Location,
        real_directory: String,
        project: String,
        resume: Option<ResumeToken>,
    },
    /// The agent's file has changed at this time, or has moved.
    FileChanged {
        modified: Millis,
        resume: Option<ResumeToken>,
    },
}

#[derive(Clone, Debug)]
pub enum RevertChange {
    /// Files are about to be overwritten, and this names their copies.
    ReplacingFiles(String),
    Stage {
        revert: Revert,
        files: RevertedFiles,
    },
    Clear,
}

/// A revert whose turns have left the agent's context.
#[derive(Debug)]
pub struct CommittedRevert {
    /// The first message to go.
    pub message: MessageId,
    /// `Some` if the session goes on in a copy of the conversation. It has no token if nothing is left.
    pub copy: Option<Option<ResumeToken>>,
    /// The todo list before the undone turns, if it is known.
    pub todo: Option<Vec<Phase>>,
    /// The prompt from which the session has its title is among them.
    pub withdraws_title: bool,
    /// The work of earlier turns whose ending was told during them, each with the end of its log.
    pub ended_work: Vec<(Work, OutputPage)>,
}

/// What a client or the server asks for that must work even when nothing can be stored.
#[derive(Debug)]
pub enum Action {
    /// It is answered by `Effect::AgentReady`.
    StartAgent,
    /// Shows what others have added to the agent's session file.
    Refresh,
    /// With `resume`, waiting messages then start a new run.
    Interrupt {
        resume: bool,
    },
    Decide {
        id: PermissionId,
        decision: Decision,
        message: Option<String>,
    },
    /// With no answers, dismisses the form.
    AnswerForm {
        id: FormId,
        answers: Option<Answers>,
    },
    /// Holds the agent, and keeps any other step of a revert out, until `EndRevertStep`.
    BeginRevertStep,
    EndRevertStep,
    /// All that an unfinished step had overwritten is back.
    FilesPutBack,
    CommitRevert(Box<CommittedRevert>),
    /// Ends the agent, and the work inside it.
    EndAgent,
    /// Keeps a client's note until the subagent has really stopped.
    HoldSubagentNote {
        child: SessionId,
        note: Note,
    },
    /// A person is stopping this subagent, those beneath it and their work.
    BeginSubagentStop {
        child: SessionId,
        has_work: bool,
    },
    /// That stop is over. `is_complete` says that nothing of the branch is left.
    EndSubagentStop {
        child: SessionId,
        is_complete: bool,
    },
    /// Counts a model call that was made outside the conversation.
    AddUsage {
        cost: f64,
        tokens: Tokens,
    },
    /// Ends the agent if it has nothing to do. It must not be sent while the session has running work.
    Evict,
    Shutdown,
}

#[derive(Debug)]
pub enum AgentInput {
    Imported(Batch),
    ImportEnded,
    Started(Result<(AgentName, Started), StartError>),
    Event(AgentEvent),
    Replied(CallId, Result<(), agent::Error>),
    /// The token has changed while no agent is running.
    ResumeChanged(ResumeToken),
}

/// The board's `WorkEvent`, with what the session needs from the board and from the log.
#[derive(Debug)]
pub enum WorkUpdate {
    Listed(Box<ShellInfo>),
    Unlisted,
    Unstoppable,
    /// It is answered by `Effect::StopAnnounced`.
    Stopping,
    NotStopped(NotStopped),
    EndedAfterFailedStop,
    /// It takes the place of the work that had this id.
    Restarted(ShellId),
    Stopped(Note),
    /// `output` is the end of the log.
    Ended {
        info: Box<ShellInfo>,
        output: OutputPage,
    },
    Matched(String),
}

/// What the session of a subagent must show.
#[derive(Clone, Debug)]
pub enum ChildInput {
    /// The subagent is at work. `cost` is its total so far.
    Running {
        cost: Option<f64>,
    },
    /// Its conversation is in this file.
    File(ResumeToken),
    Content(Content),
    /// It has started a subagent of its own, or that one's state has changed.
    Card(SubagentCard),
    /// A row about a subagent of its own.
    Post(Option<MessageId>, Payload),
    /// It has ended or paused.
    Finished {
        failure: Option<Failure>,
        answer: Option<String>,
        cost: Option<f64>,
    },
    /// The agent that ran it has ended.
    Lost(Failure),
}

/// What a root session has for the session of one of its subagents.
#[derive(Clone, Debug)]
pub enum ChildUpdate {
    Create(Box<SubagentRecord>),
    Input(SessionId, ChildInput),
}

/// The writes are stored first, and the rest is then carried out in order.
#[derive(Debug, Default)]
pub struct Output {
    pub writes: Vec<SessionWrite>,
    pub effects: Vec<Effect>,
}

#[derive(Clone, Debug)]
pub enum Effect {
    Frame(Box<SessionFrame>),
    DialogFrame(Box<DialogEvent>),
    /// Read what is unread in the agent's file. Answer with `Imported` inputs and then `ImportEnded`.
    Import(ResumeToken),
    /// Answer with `Started`.
    StartAgent,
    /// Answer with `Replied`.
    Call(CallId, Request),
    /// End the agent, and give its work this outcome. `AgentEvent::Exited` follows.
    StopAgent(Outcome),
    /// The agent is gone. The commands that its tool calls were waiting for run on without them.
    AgentGone,
    /// The session has a new resume token, whose file must not be listed as another session.
    RegisterFile(ResumeToken),
    AgentReady(Result<(), StartError>),
    /// Answer with `Input::Snapshot`.
    TakeSnapshot,
    /// The agent knows that this work is being stopped, or will be told before its next prompt.
    StopAnnounced(ShellId),
    Child(ChildUpdate),
}
