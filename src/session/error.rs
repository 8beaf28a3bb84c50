//! Why a session refuses something. `http/errors.rs` gives each its status and its code.

use crate::agent::AgentName;
use crate::opencode::{FormId, MessageId, PermissionId, SessionId};
use crate::util::folder::Unresponsive;
use crate::workspace::snapshots;
use crate::{agent, board, store};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Session not found: {0}")]
    UnknownSession(SessionId),
    #[error("Message not found: {1}")]
    UnknownMessage(SessionId, MessageId),
    #[error("Permission request not found: {0}")]
    UnknownPermission(PermissionId),
    #[error("Form not found: {0}")]
    UnknownForm(FormId),
    #[error("Form already settled: {0}")]
    FormSettled(FormId),
    #[error("{key}: {problem}")]
    InvalidAnswer { form: FormId, key: String, problem: &'static str },
    #[error("Command not found: {0}")]
    UnknownCommand(String),
    #[error("agent: {given} is unknown. This session can use {}", known.join(", "))]
    UnknownMode { given: String, known: Vec<String> },
    #[error("Session is busy: {0}")]
    Busy(SessionId),
    #[error("The id {0} belongs to another kind of message")]
    IdInUse(MessageId),
    #[error("{session} is live in {server}")]
    HeldElsewhere { session: SessionId, server: String },
    #[error("An inbox holds {items} messages or {bytes} bytes")]
    InboxFull { items: usize, bytes: usize },
    #[error("{0} is no longer waiting: the agent has it, or it was taken back")]
    NotWaiting(MessageId),
    #[error("An entry may have {limit} bytes")]
    InstructionTooLarge { bytes: usize, limit: usize },
    #[error("A session may have {0} instruction entries")]
    TooManyInstructions(usize),
    #[error(
        "This session's conversation is with {ours}, and that model is {theirs}'s. Start a new session to use it"
    )]
    OtherAgentsModel { ours: AgentName, theirs: AgentName },
    #[error("The agent can only go back to just before a prompt")]
    InsideTurn,
    #[error(
        "Nothing was reverted. The agent can go back to that message only by being restarted, which would end work \
         that earlier turns started. Stop that work first, go back to the start of the turn, or fork the session"
    )]
    RevertWouldEndWork,
    #[error("Another step of a revert is under way")]
    RevertUnderWay,
    #[error("Your files were left as they were, since some could not be replaced: {0}")]
    FilesNotReplaced(std::io::Error),
    #[error("The session was moved to another directory between those two prompts")]
    ChangesSpanMove,
    #[error("There is nothing to fork yet")]
    NothingToFork,
    #[error("This agent cannot {0}")]
    Unsupported(&'static str),
    #[error("No goal timer is armed: the agent is not running")]
    NoGoalTimer,
    #[error("The agent that started this subagent is not running")]
    ParentNotRunning,
    #[error("Nothing was stopped. {0} is not a running subagent of this session")]
    NoSuchSubagent(SessionId),
    #[error("{0} could not be stopped: it is still running")]
    SubagentStillRunning(SessionId),
    #[error("The turn of {0} could not be interrupted: it is still running")]
    TurnStillRunning(SessionId),
    #[error(
        "The session was not moved: its agent has background work, which would end. Stop that work first"
    )]
    HasAgentWork,
    #[error("{0} texts are waiting to be generated. Try again later")]
    TooManyGenerations(usize),
    #[error("The agent did not {action}: {source}")]
    Failed { action: &'static str, source: agent::Error },
    #[error(transparent)]
    Agent(#[from] agent::Error),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Board(#[from] board::Error),
    #[error(transparent)]
    Snapshot(#[from] snapshots::Error),
    #[error(transparent)]
    Folder(#[from] Unresponsive),
    #[error("the task of session {0} has ended")]
    TaskEnded(SessionId),
}

/// Why a session has no agent.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StartError {
    /// The text says how to get one.
    #[error("backroom has no agent to prompt. {0}, and restart it")]
    NoAgent(&'static str),
    #[error("This session belongs to the agent {0}, which this server does not run. Add it with --agent")]
    AgentNotConfigured(String),
    #[error(
        "{0} agents are running, which is the limit, and each has a turn or live work. \
         Stop some of that, or raise BACKROOM_MAX_AGENTS"
    )]
    TooManyAgents(usize),
    #[error("A subagent has no agent of its own to do that")]
    IsSubagent,
    #[error("The server is shutting down")]
    ShuttingDown,
    #[error("The session was deleted")]
    Deleted,
    /// The task that was starting it was cancelled, or failed.
    #[error("The agent was not started: {0}")]
    Abandoned(String),
    #[error(transparent)]
    Agent(#[from] agent::Error),
}
