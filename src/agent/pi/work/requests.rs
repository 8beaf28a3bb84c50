//! What we ask of the agent about one piece of work, by whichever way this agent has.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::facts::{Fact, Feed};
use super::notices;
use super::parser::{Cell, EvalDetails};
use crate::agent::pi::{Agent, Caller, Command, CompanionHost, Error, Extension};
use crate::board::InputError;
use crate::work::{Kind, Outcome};

/// Who takes requests about one session's work.
#[derive(Clone)]
pub enum Peer {
    Agent(Arc<Agent>),
    /// The companion in a subagent's own process.
    Companion(Arc<Caller>),
    OutOfReach,
}

impl Peer {
    pub fn has_companion(&self) -> bool {
        match self {
            Self::Agent(agent) => agent.companion == Some(CompanionHost::Omo),
            Self::Companion(_) => true,
            Self::OutOfReach => false,
        }
    }

    pub fn reaches_cells(&self) -> bool {
        self.has_companion() || self.has_cell_commands()
    }

    fn has_cell_commands(&self) -> bool {
        matches!(self, Self::Agent(agent) if agent.eval_cells)
    }

    async fn call<T: DeserializeOwned>(&self, command: Command<'_>) -> Result<T, Error> {
        match self {
            Self::Agent(agent) => agent.call(command).await,
            Self::Companion(companion) => companion.call(command).await,
            Self::OutOfReach => Err(Error::Refused("this subagent takes no requests".to_owned())),
        }
    }
}

#[derive(Deserialize)]
struct Screen {
    text: String,
}

#[derive(Deserialize)]
struct StopAnswer {
    running: bool,
}

/// The latest output. It takes nothing away from the agent, and a failure ends nothing.
pub async fn peek(agent: &Peer, id: &str, kind: Kind) -> Vec<Fact> {
    let facts = if kind == Kind::Eval {
        let native = Command::PeekCell { cell_id: id, tail_bytes: Cell::TAIL_BYTES };
        cell(agent, native, Extension::PeekCell { id }).await.map(|cell| cell.facts(id, Feed::Peeks))
    } else {
        let view = agent.call::<Screen>(Command::ExtensionRequest(Extension::Screen { id })).await;
        view.and_then(|view| notices::screen(id, &view.text).ok_or(Error::Refused(view.text)))
    };
    facts.unwrap_or_else(|error| {
        tracing::debug!("a peek at {id} failed: {error}");
        if matches!(error, Error::Refused(_)) { vec![Fact::CannotPeek(id.to_owned())] } else { Vec::new() }
    })
}

/// Asks the agent to stop it. Returns whether it was still running, and what the answer said of it.
pub async fn stop(agent: &Peer, id: &str, kind: Kind) -> Result<(bool, Vec<Fact>), Error> {
    if kind == Kind::Eval {
        let cell = cell(agent, Command::StopCell { cell_id: id }, Extension::StopCell { id }).await?;
        Ok((cell.outcome().is_none_or(|outcome| outcome == Outcome::Agent), cell.facts(id, Feed::Peeks)))
    } else {
        let answer: StopAnswer =
            agent.call(Command::ExtensionRequest(Extension::StopTerminal { id })).await?;
        Ok((answer.running, Vec::new()))
    }
}

pub async fn type_into(agent: &Peer, id: &str, text: &str, close: bool) -> Result<(), InputError> {
    // A terminal's input is ended by typing Ctrl-D.
    let text = format!("{text}{}", if close { "\x04" } else { "" });
    agent
        .call::<IgnoredAny>(Command::ExtensionRequest(Extension::Input { id, text: &text }))
        .await
        .map(drop)
        .map_err(|error| InputError::Refused(error.to_string()))
}

async fn cell(agent: &Peer, native: Command<'_>, companion: Extension<'_>) -> Result<Cell, Error> {
    if agent.has_cell_commands() {
        return agent.call(native).await;
    }
    let details: EvalDetails = agent.call(Command::ExtensionRequest(companion)).await?;
    details
        .cells
        .into_iter()
        .next()
        .ok_or_else(|| Error::Refused("the agent does not know this cell".to_owned()))
}
