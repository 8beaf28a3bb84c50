//! What a card stands for besides its tool call: a piece of work or a subagent.
//!
//! OpenChamber lists a shell in its strip only after a card has succeeded with the marker in its metadata.

use serde::Serialize;
use serde_json::json;
use serde_with::skip_serializing_none;

use crate::agent::{SHELL_CARD, SUBAGENT_CARD, SubagentState};
use crate::json::{self, Object};
use crate::opencode::{Card, CardState, SessionId, ShellId};
use crate::work::{Role, Work};

#[derive(Clone)]
pub enum Link {
    Shell(ShellLink),
    Subagent(SubagentCard),
}

#[derive(Clone)]
pub struct ShellLink {
    id: ShellId,
    command: String,
    noun: &'static str,
    background: bool,
}

#[derive(Clone, Debug)]
pub struct SubagentCard {
    pub session: SessionId,
    /// The tool call that started it, if known.
    pub call: Option<String>,
    pub title: String,
    pub kind: String,
    pub state: SubagentState,
    /// It has no card yet.
    pub is_new: bool,
}

/// A card for something that has no tool call of its own.
pub struct OwnCard {
    pub id: String,
    pub name: &'static str,
    pub input: Object,
    pub text: String,
}

#[skip_serializing_none]
#[derive(Default, Serialize)]
struct Metadata<'a> {
    status: Option<&'static str>,
    #[serde(rename = "shellID")]
    shell: Option<&'a ShellId>,
    #[serde(rename = "sessionID")]
    session: Option<&'a SessionId>,
}

impl ShellLink {
    pub fn new(work: &Work) -> Self {
        Self {
            id: work.id.clone(),
            command: work.command.clone(),
            noun: work.kind().noun(),
            background: work.role != Role::Foreground,
        }
    }
}

impl Link {
    pub fn is_for_the_same_thing(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Shell(ours), Self::Shell(theirs)) => ours.id == theirs.id,
            (Self::Subagent(ours), Self::Subagent(theirs)) => ours.session == theirs.session,
            _ => false,
        }
    }

    /// Whether this card's call is the one that started the work or the subagent.
    pub fn fits(&self, card: &Card) -> bool {
        let CardState::Running { input, .. } = &card.state else { return false };
        match self {
            Self::Shell(shell) => {
                card.name == SHELL_CARD
                    && input.get("command").is_some_and(|command| *command == *shell.command)
            }
            Self::Subagent(SubagentCard { call: Some(call), .. }) => card.id == *call,
            Self::Subagent(_) => card.name == SUBAGENT_CARD,
        }
    }

    /// Whether it goes on after its call has returned.
    pub fn outlasts_its_call(&self) -> bool {
        match self {
            Self::Shell(shell) => shell.background,
            Self::Subagent(subagent) => !subagent.state.has_ended(),
        }
    }

    /// An agent may report the call of a failed subagent as a success.
    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Subagent(SubagentCard { state: SubagentState::Failed, .. }))
    }

    pub fn running_metadata(&self) -> Object {
        json::object(&match self {
            Self::Shell(shell) => Metadata { shell: Some(&shell.id), ..Metadata::default() },
            Self::Subagent(subagent) => Metadata { session: Some(&subagent.session), ..Metadata::default() },
        })
    }

    /// What a card that has succeeded gets.
    pub fn final_metadata(&self) -> Object {
        let status = Some(if self.outlasts_its_call() { "running" } else { "completed" });
        json::object(&match self {
            Self::Shell(shell) if shell.background => {
                Metadata { status, shell: Some(&shell.id), session: None }
            }
            Self::Shell(_) => Metadata::default(),
            Self::Subagent(subagent) => Metadata { status, shell: None, session: Some(&subagent.session) },
        })
    }

    /// `None` for a foreground command, which is only ever shown on its call's card.
    pub fn own_card(&self) -> Option<OwnCard> {
        match self {
            Self::Shell(shell) if !shell.background => None,
            Self::Shell(ShellLink { id, command, noun, .. }) => Some(OwnCard {
                id: format!("call_{id}"),
                name: SHELL_CARD,
                input: json::object(&json!({"command": command, "background": true})),
                text: format!("This {noun} runs in the background (shell ID: {id})."),
            }),
            Self::Subagent(SubagentCard { session, title, kind, .. }) => Some(OwnCard {
                id: format!("call_{session}"),
                name: SUBAGENT_CARD,
                input: json::object(&json!({"description": title, "agent": kind, "background": true})),
                text: format!("This subagent runs in a session of its own ({session})."),
            }),
        }
    }
}
